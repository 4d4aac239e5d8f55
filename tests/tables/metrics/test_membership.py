"""Membership inference, and what `evaluate` and `report` say of a table's rules and its privacy."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from runs import train
from scipy.stats import norm
from tables.ruled import bookings, orders, trips

import sigmaspace as ss
from sigmaspace.tables.metrics import membership

pytestmark = pytest.mark.usefixtures("brief_validation", "blank_previews")

SMALL = {"net": "table:width=16,blocks=1", "snapshots": 0}


def untrained(table, folder, **options):
    return train(table, folder, steps=1, **SMALL, **options)


def test_an_attack_has_the_figures_of_its_roc_curve():
    scores = norm.ppf((np.arange(4000) + 0.5) / 4000)
    attack = membership._attack("samples", None, scores + 1, scores, [])
    assert attack.auc == pytest.approx(norm.cdf(1 / np.sqrt(2)), abs=1e-3)
    assert attack.true_positives == pytest.approx(norm.sf(norm.ppf(0.9) - 1), abs=1e-3)
    tied = membership._attack("samples", None, np.zeros(50), np.zeros(33), [])
    assert (tied.auc, tied.true_positives) == pytest.approx((0.5, 0.1))


def test_the_rows_of_one_key_count_as_one():
    random = np.random.default_rng(0)
    keys = np.repeat(np.arange(1, 21), 50)
    members, others = random.normal(size=(2, 21))[:, keys]
    attack = membership._attack("weights", None, members, others, [(keys, keys + 100)])
    assert attack.error == pytest.approx(np.sqrt(2 / 20 / 12), rel=0.3)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return untrained(trips(600), tmp_path_factory.mktemp("trips"), rules=False)


@pytest.mark.parametrize("held_out", [None, trips(600, 1)])
def test_fresh_rows_with_two_related_times_are_not_copies(plain, held_out):
    table = ss.evaluate(plain, trips(600), samples=trips(600, 2), held_out=held_out, quiet=True).table
    assert (table.faults, table.is_sound) == ([], True)
    assert table.as_json().get("membership_auc") == (None if held_out is None else pytest.approx(0.5, abs=0.05))
    assert ("Privacy is not measured" in str(table)) == (held_out is None)


def test_samples_that_are_noisy_copies_are_caught(plain):
    copies = trips(600).add(pd.Series(pd.to_timedelta(np.arange(600) % 3, "min")), axis=0)
    table = ss.evaluate(plain, trips(600), samples=copies, held_out=trips(600, 1), quiet=True).table
    assert [attack.on for attack in table.membership.attacks] == ["samples"]
    assert table.membership_auc > 0.9
    assert table.faults[0].startswith("Someone who has the samples can tell who was in the training data, clearly")


def test_a_model_that_was_made_to_overfit_is_caught_by_row_and_by_key(tmp_path):
    def patients(seed):
        random = np.random.default_rng(seed)
        patient = np.repeat(np.arange(20), 2)
        measures = random.normal(size=(20, 5))[patient] + random.normal(0, 0.05, (40, 5))
        return pd.DataFrame(measures.round(3), columns=list("vwxyz")).assign(patient_id=1000 * (seed + 1) + patient)

    model = train(patients(0), tmp_path, steps=250, holdout=0, net="table:width=64,blocks=1", snapshots=0, min_count=1)
    held_out = pd.concat([patients(seed) for seed in (1, 2, 3)], ignore_index=True)
    result = ss.evaluate(model, patients(0), held_out=held_out, evals=12, quiet=True)
    attacks = {(attack["on"], attack["key"]): attack for attack in result.as_json()["table"]["membership"]}
    assert list(attacks) == [(on, key) for on in ("samples", "weights") for key in (None, "patient_id")]
    assert (attacks["weights", "patient_id"]["members"], attacks["weights", "patient_id"]["non_members"]) == (20, 60)
    assert min(attack["auc"] for attack in attacks.values()) > 0.75
    assert (result.table.membership.leaks, result.has_copies) == (True, True)


def test_broken_rules_are_seen_in_any_tools_samples(tmp_path):
    real = pd.concat([bookings(400), orders(400, 5)], axis=1)
    samples = pd.concat([bookings(400, 1), orders(400, 6)], axis=1)
    samples.loc[:99, "until"] -= pd.Timedelta(minutes=95)
    samples.loc[:79, "total"] += 0.01
    samples.loc[:59, "required"] += pd.Timedelta(days=7)
    table = ss.evaluate(untrained(real, tmp_path, rules=False), real, samples=samples, quiet=True).table
    assert [(one.reason, one.share) for one in table.impossible] == [
        ("a breach of the rule: until >= when", (0.25, 0)),
        ("a breach of the rule: total == postage + packing + goods", (0.2, 0)),
        ("a difference that the real rows never have", (0.15, 0)),
    ]
    assert table.impossible_rows.model == 0.25
    assert str(table).startswith("The samples are worse than real data:\n- 25% of the samples break the rule 'until >=")
    assert "impossible rows" in [line.measure for line in table.lines if line.is_faulty]


def test_the_detector_sees_a_difference_that_breaks_no_rule(plain):
    """Every trip takes from 5 to 90 minutes, but the long ones are as common as the short ones were."""
    samples = trips(600, 2)
    samples["end"] = samples["start"] + (pd.Timedelta(minutes=95) - (samples["end"] - samples["start"]))
    table = ss.evaluate(plain, trips(600), samples=samples, quiet=True).table
    assert (table.impossible_rows.model, table.detector.model > 0.7) == (0, True)


def test_evaluate_and_report_agree(run, tmp_path):
    data = tmp_path / "trips.csv"
    trips(400).assign(town=["Bari", "Bonn"] * 198 + list("abcd")).to_csv(data, index=False)
    untrained(data, tmp_path / "run", rules=False)
    printed = run("evaluate", tmp_path / "run", data, "-n", 100, "--quiet")
    figures = json.loads(run("evaluate", tmp_path / "run", data, "-n", 100, "--quiet", "--json"))["table"]
    page = html.unescape(ss.report(tmp_path / "run", n=100, quiet=True).read_text("utf-8"))
    cells = re.findall(r"<th>([^<]+)</th><td>([\d.%]+)</td><td>([\d.%]+)</td>", page)
    assert len(cells) == 13
    for name, first, second in cells:
        assert re.search(rf"{re.escape(name)} +{first} +{second}", printed), name
    assert page.index(figures["verdict"]) < page.index("Privacy") < page.index("Measures of the table")
    assert f"<td>{figures['membership_auc']:.3f}</td>" in page
