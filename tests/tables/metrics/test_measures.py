"""The measures of a synthetic table, as functions of value matrices."""

import json
import math
import sys

import numpy as np
import pandas as pd
import pytest

from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.metrics import measures as table_measures
from sigmaspace.tables.metrics import records as table_records
from sigmaspace.tables.metrics.impossible import RealRows
from sigmaspace.tables.metrics.measures import measure
from sigmaspace.tables.rules.search.finding import find_rules

NAN = math.nan
NAMES = ["gain", "amount", "price", "day", "postcode", "rare"]
NUMBERS = Schema.of_numbers(NAMES, [False, False, False, True, True, True])
DAYS = pd.date_range("2020-01-01", "2023-12-31").strftime("%Y%m%d").astype(int).to_numpy()
FAULTS = {
    "no zeros": ("gain", lambda x, random: x + random.normal(0, 3, len(x)).round(1), "has a negative value"),
    "lost zeros": ("gain", lambda x, random: np.where(x == 0, random.integers(1, 30, len(x)) / 10, x), "is 0.0 in 0%"),
    "median": ("amount", lambda x, random: (x * 1444 / 138).round(2), "is at most"),
    "decimals": ("price", lambda x, random: x + random.uniform(0, 0.004, len(x)), "has more than 2 decimals"),
    "dates": ("day", lambda x, random: x + random.integers(99, size=len(x)), "has a date that does not exist"),
    "postcodes": ("postcode", lambda x, random: x + (random.random(len(x)) < 0.85), "has a value that the real rows"),
    "gaps": ("price", lambda x, random: np.where(random.random(len(x)) < 0.05, NAN, x), "has a gap"),
    "range": ("price", lambda x, random: np.where(x > 85, 2 * x, x), "has a value far outside"),
}


def sales(count, seed):
    random = np.random.default_rng(seed)
    columns = [
        np.where(random.random(count) < 0.88, 0, random.lognormal(5, 1, count).round(1)),
        np.where(random.random(count) < 0.002, 3e6, random.lognormal(np.log(138), 0.6, count).round(2)),
        random.uniform(5, 90, count).round(2),
        random.choice(DAYS, count),
        random.choice([10001, 30301, 60614, 73301, 94110], count),
        random.random(count) < 0.01,
    ]
    return np.column_stack(columns).astype(float)


def measured(samples, real, schema=NUMBERS, held_out=None, target=None):
    count = min(len(samples), len(real) // 2)
    all_real = RealRows(real, find_rules(schema, real))
    return measure(schema, samples, real[:count], real[count:], all_real, real, held_out, target)


def numbers(width):
    return Schema.of_numbers([f"x{index}" for index in range(width)], [False] * width)


@pytest.fixture
def no_trees(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.ensemble", None)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_in_its_own_column_alone(fault, no_trees):
    (name, spoil, words), samples = FAULTS[fault], sales(1500, 1)
    samples[:, NAMES.index(name)] = spoil(samples[:, NAMES.index(name)], np.random.default_rng(2))
    scores = measured(samples, sales(3000, 0))
    assert any(f"'{name}' {words}" in sentence for sentence in scores.faults), scores.faults
    assert all(f"'{name}'" in sentence for sentence in scores.faults)
    assert "worse than real data" in str(scores)


def test_a_rare_class_that_is_too_common_is_found_in_enough_rows(no_trees):
    samples, real = (np.c_[np.arange(count) % 2000 < share] * 1.0 for count, share in ((10_000, 33), (20_000, 20)))
    faults = measured(samples, real, Schema.of_numbers(["rare"], [True])).faults
    assert len(faults) == 1
    assert faults[0] == "'rare' is 1 in 1.65% of the samples, and in 1.00% of the real rows."


@pytest.mark.parametrize("count", [16, 100, 1000])
def test_real_rows_raise_no_alarm(count, no_trees):
    for seed in range(0, 30, 3):
        held_out = sales(count // 2, seed + 2) if seed % 2 else None
        assert not measured(sales(max(count, 64), seed), sales(count, seed + 1), held_out=held_out).faults


def test_mixed_columns_are_held_to_their_dependence():
    random = np.random.default_rng(0)
    city, size = random.integers(6, size=900), random.normal(size=900)
    frame = pd.DataFrame({"id": [f"user-{index}" for index in range(900)], "size": size, "area": size**2})
    frame["city"], frame["country"] = np.array(list("abcdef"))[city], np.array(["north", "south", None])[city // 2]
    schema = Schema.infer(sheet := read_sheet(frame))
    samples, real = np.split(schema.values(sheet), [300])
    sound = measured(samples, real, schema, target="country")
    assert (sound.faults, sound.usefulness, sound.target) == ([], (1, 1), ("country", "AUC"))
    assert list(sound.columns) == ["size", "area", "city", "country"]
    samples[:, [2, 4]] = random.permutation(samples[:, [2, 4]])
    scores = measured(samples, real, schema)
    broken = [fault.split("'")[1] for fault in scores.faults if "break the rule" in fault]
    assert broken == ["area == size * size", "city determines where country is empty", "city determines country"]
    assert any(fault.startswith("'size' and 'area' do not go together") for fault in scores.faults)
    assert scores.faults[-1].startswith("Boosted trees")


@pytest.mark.parametrize("held_out", [None, sales(400, 1)])
def test_copies_are_found_whether_exact_or_near(held_out, no_trees):
    real = sales(400, 0)
    real[::2, 0] = NAN
    exact = measured(real[::-1], real, held_out=held_out)
    assert exact.summary["exact_copies"] == (1, 0)
    assert exact.closest.nearer == (None if held_out is None else 1)
    assert "100.0% of the samples are exact copies" in exact.faults[0]
    near = measured(real[::-1] + np.eye(6)[2] / 100, real, held_out=held_out)
    assert near.summary["exact_copies"] == (0, 0)
    assert "memorising" in near.faults[0]
    assert any("no held-out rows" in note for note in near.notes) == (held_out is None)


def test_rows_that_repeat_by_nature_are_not_called_copies(no_trees):
    samples, real, held_out = np.random.default_rng(0).integers(3, size=(3, 400, 2)) * 1.0
    scores = measured(samples, real, numbers(2), held_out)
    assert (scores.faults, scores.summary["exact_copies"], scores.closest.nearer) == ([], (1, 1), 0.5)


@pytest.mark.parametrize(
    "column", [np.zeros(16), np.full(16, NAN), np.r_[1, [NAN] * 15], np.arange(16.0) * 1e298, np.arange(16) * 1e-300]
)
@pytest.mark.parametrize("width", [1, 2])
def test_tiny_and_degenerate_tables_give_plain_json(column, width):
    real = np.column_stack([column, np.arange(16.0)])[:, :width]
    scores = measured(real[::-1], real, numbers(width), target="x0" if width > 1 else None)
    json.dumps([scores.as_json(), scores.summary], allow_nan=False)
    assert str(scores)


def test_the_cost_is_bounded_and_the_notes_say_how(monkeypatch, no_trees):
    monkeypatch.setattr(table_measures, "MAX_PAIRED", 4)
    monkeypatch.setattr(table_measures, "MAX_REAL_CELLS", 1800)
    monkeypatch.setattr(table_records, "MAX_SEARCHED", 1200)
    scores = measured(sales(100, 1), sales(2000, 0))
    assert (len(scores.columns), len(scores.pairs), scores.counts) == (6, 6, (100, 300))
    notes = " ".join(scores.notes)
    assert all(words in notes for words in ("4 of the 6 columns", "100 of the training", "pip install scikit-learn"))
