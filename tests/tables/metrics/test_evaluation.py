"""`evaluate` and `report` on tables."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import sigmaspace as ss
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.model.codec import TableCodec

OPTIONS = {"evals": 4, "quiet": True}
EMAIL = "someone{}@example.com".format


def sales(count, seed):
    random = np.random.default_rng(seed)
    columns = {
        "gain": np.where(random.random(count) < 0.88, 0, random.lognormal(5, 1, count).round(1)),
        "amount": np.where(np.arange(count) < 2, 3e6, random.lognormal(np.log(138), 0.6, count).round(2)),
        "day": random.choice(pd.date_range("2020-01-01", "2023-12-31").strftime("%Y%m%d").astype(int), count),
        "postcode": random.choice([10001, 30301, 60614, 73301, 94110], count),
    }
    return pd.DataFrame(columns)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["real", "held", "other"]):
        sales(400, seed).to_csv(f"{name}.csv", index=False)


def affine():
    """As a saved model may be: its codec only standardises, and rounds the integers."""
    real = sales(400, 0)
    whole = [(index, real.iloc[:, index].min(), real.iloc[:, index].max()) for index in (2, 3)]
    codec = ss.Codec((4,), "first", "float64", list(real.mean()), list(2 * real.std()), names=list(real), whole=whole)
    return ss.Model(ss.GaussianMixture(torch.zeros(1, 4), 0.5), codec)


def untrained(table):
    """A model with a table's own codec, whose denoiser takes the columns to be independent."""
    sheet = read_sheet(table)
    schema = Schema.infer(sheet)
    codec = TableCodec.of(schema.values(sheet), schema)
    return ss.Model(ss.GaussianMixture(torch.zeros(1, len(schema.columns)), 0.5), codec)


@pytest.fixture
def no_trees(monkeypatch):
    monkeypatch.setattr("sigmaspace.tables.metrics.trees.available", lambda: False)


def mixed_table():
    towns = np.random.default_rng(0).choice(["<b>Ayr", "$Ely$", None], 400)
    return sales(400, 0).assign(town=towns, email=list(map(EMAIL, range(400))))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, brief_validation):
    """A folder with a table of several types, and a run that has barely begun to learn it, given its amounts."""
    folder = tmp_path_factory.mktemp("mixed")
    mixed_table().to_csv(folder / "real.csv", index=False)
    ss.train(folder / "real.csv", folder / "run", steps=2, condition_columns=["amount"], device="cpu", quiet=True)
    return folder


def test_a_model_with_the_right_moments_is_rated_worse_than_real_data(files):
    result = ss.evaluate(affine(), "real.csv", **OPTIONS)
    printed = str(result)
    for words in (
        "The samples are worse than real data",
        "'gain' has a negative value",
        "'gain' is 0.0 in 0% of the samples",
        "'amount' has more than 2 decimals",
        "'day' has a date that does not exist",
        "'postcode' has a value that the real rows never have",
    ):
        assert words in printed
    assert "Frechet" not in printed
    assert (result.scores["impossible_rows"], result.samples.shape, result.reference.shape) == (1, (1200, 4), (200, 4))
    assert result.scores["detector_auc"] > 0.95
    assert {"frechet", "kernel", "sliced_wasserstein", "worst_marginal", "worst_correlation"} < set(result.floor)
    assert "Frechet" in str(ss.evaluate(affine(), "real.csv", features="values", n=8, **OPTIONS))


def test_a_table_from_elsewhere_is_scored_in_place_of_samples(files):
    sound = ss.evaluate(affine(), "real.csv", samples="other.csv", held_out="held.csv", target="postcode", quiet=True)
    assert not sound.table.faults
    assert not sound.memorising.flagged
    assert sound.scores["nearer_to_training"] == pytest.approx(0.5, abs=0.1)
    copied = ss.evaluate(affine(), "real.csv", samples=sales(400, 0).iloc[:, ::-1], held_out="held.csv", quiet=True)
    assert copied.memorising.flagged
    assert (copied.scores["exact_copies"], copied.scores["nearer_to_training"]) == (1, 1)
    gaps = ss.evaluate(affine(), "real.csv", samples=sales(100, 2).mask(np.eye(100, 4) > 0), quiet=True)
    assert gaps.scores["impossible_rows"] == 0.04


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "gains"}, "Did you mean 'gain'"),
        ({"samples": sales(3, 0)}, "at least 4 rows"),
        ({"samples": sales(9, 0).drop(columns="day")}, "no column 'day'"),
        ({"samples": sales(9, 0).assign(gain=1e200)}, "standard deviations from"),
    ],
)
def test_what_cannot_be_scored_is_refused(files, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(affine(), "real.csv", **options, **OPTIONS)


@pytest.mark.parametrize("option", ["target", "samples"])
def test_only_a_table_takes_a_target_or_samples(option):
    model = ss.Model(ss.GaussianMixture(torch.zeros(1, 1, 4, 4), 1.0), ss.Codec((1, 4, 4)))
    with pytest.raises(ss.InputError, match=f"--{option} is for tables"):
        ss.evaluate(model, np.zeros((8, 1, 4, 4)), **{option: "x0"})


def test_what_the_models_columns_cannot_hold_is_measured_and_not_refused(no_trees):
    real = mixed_table()
    samples = real.assign(amount=lambda table: table["amount"] + 1e-4)
    samples.loc[:299, "day"], samples.loc[:199, "town"], samples.loc[:99, "postcode"] = 20210230, "Oz", 10002
    table = ss.evaluate(untrained(real), real, samples=samples, quiet=True).table
    assert [(*one.columns, one.reason, one.share.model) for one in table.impossible] == [
        ("amount", "more than 2 decimals", 1),
        ("day", "a date that does not exist", 0.75),
        ("town", "a value that the real rows never have", 0.5),
        ("postcode", "a value that the real rows never have", 0.25),
    ]


def copied_rows(seed):
    return pd.DataFrame(np.random.default_rng(seed).integers(1, 999, (24, 6)).repeat(30, 0), columns=list("abcdef"))


def purchases(seed):
    random = np.random.default_rng(seed)
    joined = random.integers(1, 900, 28)
    customers = {
        "customer_id": [f"C{number:04d}" for number in range(28)],
        "salary": random.integers(20_000, 90_000, 28),
        "joined": joined,
        "left": joined + random.integers(1, 60, 28),
    }
    rows = pd.DataFrame(customers).sample(1000, replace=True, random_state=seed)
    return rows.assign(amount=random.normal(50, 10, 1000).round(2))


@pytest.mark.parametrize("make", [copied_rows, purchases])
def test_rows_that_repeat_a_few_people_do_not_make_other_people_impossible(make, tmp_path, no_trees, brief_validation):
    model = ss.train(make(0), tmp_path, steps=2, rules=False, quiet=True)
    table = ss.evaluate(model, make(0), samples=make(1), quiet=True).table
    assert set(table.rules) <= {"left >= joined"}
    assert table.impossible == []


def test_a_numeric_tables_samples_are_its_own_numbers(files, no_trees):
    model = untrained(sales(400, 0))
    seen = []
    result = ss.evaluate(model, "real.csv", n=40, features=lambda rows: seen.append(rows) or rows, **OPTIONS)
    for rows in (result.samples, result.reference, seen[0].numpy()):
        assert set(rows[:, 3]) <= {10001, 30301, 60614, 73301, 94110}
        assert rows[:, 2].min() >= 20200101


def test_a_report_takes_the_rows_that_the_run_held_out_as_new(mixed, run, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # rendering is slow
    run("report", mixed / "run", "--target", "town", "-n", 100, "--real-examples")
    page = (mixed / "run/report.html").read_text("utf-8")
    assert all(words in page for words in ("nearer to training", "usefulness (AUC)", "&lt;b&gt;Ayr", "Closest records"))
    assert not any(words in page for words in ("<b>", "@example.com", "no held-out rows"))


def test_the_json_has_every_column_and_pair_of_a_conditional_model(mixed, run):
    printed = run("evaluate", mixed / "run", mixed / "real.csv", "--target", "gain", "--evals", 2, "-n", 40, "--json")
    found = json.loads(printed.splitlines()[0])
    assert list(found["table"]["columns"]) == ["gain", "day", "postcode", "town"]
    assert [pair["columns"] for pair in found["table"]["pairs"]][-1] == ["postcode", "town"]
    assert found["table"]["target"] == {"column": "gain", "measure": "R^2"}
    distances = [one["model"] for one in found["table"]["columns"].values()]
    assert found["scores"]["column_distance"] == pytest.approx(np.mean(distances))
    assert found["scores"].keys() == found["floor"].keys()
