"""The rules that a user writes."""

import numpy as np
import pandas as pd
import pytest
from runs import train
from tables.ruled import invoices, rules_of, trips

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation", "blank_previews")

UNTRAINED = {"steps": 1, "net": "table:width=16,blocks=1", "snapshots": 0}


def journeys(count=300):
    random = np.random.default_rng(1)
    origin = random.integers(0, 4, count)
    places = np.array(["Bari", "Bonn", "Lyon", "Oslo"])
    table = trips(count).assign(origin=places[origin], goal=places[(origin + random.integers(1, 4, count)) % 4])
    table["seats taken"] = random.integers(1, 40, count)
    table["seats-max"] = table["seats taken"] + random.integers(0, 60, count)
    return table.assign(email=[f"p{index}@example.org" for index in range(count)])


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("end>=start", ["end >= start"]),
        ("END - Start >= 5*minutes", ["end - start >= 5 * minutes"]),
        ("0 < seats taken <= seats-max", ["0 < `seats taken`", "`seats taken` <= `seats-max`"]),
        ("`seats-max` - 'seats taken' >= -0", ["`seats-max` - `seats taken` >= -0"]),
        ("max(seats taken, 1, 0) / (2 * 1e0) <= seats-max", ["max(`seats taken`, max(1, 0)) / (2 * 1) <= `seats-max`"]),
        ("origin != goal", ["origin != goal"]),
    ],
)
def test_a_rule_is_read_as_people_write_it(text, spelt):
    assert [rule.text for rule in rules_of(journeys(), declared=[text], searches=False)] == spelt


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("end >= strat", "no column 'strat'. Did you mean 'start'"),
        ("end - start", "is not a comparison"),
        ("end >=", "cannot be read"),
        ("end >= start and start > 0", "is not a comparison"),
        ("print(1) == end", "other than numbers, columns and arithmetic"),
        ("end ** 2 > start", "other than numbers, columns and arithmetic"),
        ("1 < 2", "compares no column"),
        ("end <= start", "100% of the rows break the rule 'end <= start', first row 1"),
        ("end >= start + 5", "Times count in days"),
        ("origin > goal", "takes 'origin' for a number or a time"),
        ("email > 0", "takes 'email' for a number or a time"),
        ("end > " + "1 + " * 150 + "start", "more than 100 operations"),
        ("end > " + "(" * 2000, "at most 1,000 characters"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(text, message):
    with pytest.raises(ss.InputError, match=message):
        rules_of(journeys(), declared=[text])


def test_even_an_untrained_model_keeps_them_though_some_rows_do_not(tmp_path):
    table = pd.concat([journeys(), invoices(300)], axis=1)
    table.loc[:9, "end"] -= pd.Timedelta(days=1)
    table.loc[:9, "total"] += 1
    declared = [
        "end >= start",
        "origin != goal",
        "seats taken <= seats-max",
        "total - goods - postage = packing",
        "postage * packing < 230",
    ]
    rows = train(table, tmp_path, rule=declared, rules=False, **UNTRAINED).sample(1000, evals=6)
    assert (rows["end"] >= rows["start"]).all()
    assert (rows["origin"] != rows["goal"]).all()
    assert (rows["seats taken"] <= rows["seats-max"]).all()
    assert (rows["total"] - rows["goods"] - rows["postage"]).to_numpy() == pytest.approx(rows["packing"])
    assert (rows["postage"] * rows["packing"] < 230).all()
    assert ((rows["goods"] - rows["price"] * rows["count"] * rows["rate"]).abs() > 0.01).mean() > 0.9


def test_the_command_prints_its_rules_and_repeats_them(run, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    journeys().to_csv("trips.csv", index=False)
    small = ("--steps", 1, "--net", UNTRAINED["net"])
    printed = run("train", "trips.csv", "--out", "run", "--rule", "origin != goal", *small)
    assert "--rule             origin != goal\n                   end >= start\n" in printed
    assert "origin != goal" in run("train", "--config", "run/config.toml", "--out", "again")
    assert "end >= start" not in run("train", "trips.csv", "--out", "bare", "--no-rules", *small)

    assert "Remove --rule" in refused("train", "trips.csv", "--out", "tuned", "--init", "run", "--rule", "end > start")
    journeys().assign(goal=lambda table: table["origin"]).to_csv("loops.csv", index=False)
    assert "break the model's rule 'origin != goal'" in refused("train", "loops.csv", "--out", "tuned", "--init", "run")
    np.save("rows.npy", np.random.default_rng(0).random((40, 3)))
    assert "Only a table" in refused("train", "rows.npy", "--out", "array", "--no-rules")
    with pytest.raises(ss.InputError, match="rules must be True or False"):
        ss.train("trips.csv", "mistake", rules=["end > start"])
