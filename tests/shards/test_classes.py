"""Samples of a stream's model draw each class as often as the stream has it."""

import numpy as np
import pytest
import torch
from runs import stopping_at, train
from sharding import batches, numbers, opened, order, record, skipped, write_parquet, write_shards

import sigmaspace as ss
from sigmaspace.shards import classes, stream

TINY = {"batch": 20, "net": "mlp:width=8,blocks=1", "preconditioning": "edm", "snapshots": 0, "holdout": 0}
pytestmark = pytest.mark.usefixtures("blank_previews")
PICTURE = record(0)["png"]


@pytest.fixture
def small_surveys(monkeypatch):
    """So that a few hundred records are more than is read at the start."""
    for module in (stream, classes):
        monkeypatch.setattr(module, "FIRST_BUFFER_RECORDS", 16)
    monkeypatch.setattr(classes, "RECORDS_AT_STARTS", 8)


def counts_of(found):
    return dict(zip(found.names, found.counts, strict=True))


def sorted_shards(folder, lengths, ending):
    """The last twentieth of the records are of the class 1."""
    return write_shards(folder, lengths, ending, lambda n: {"png": PICTURE, "cls": str(int(n >= 0.95 * sum(lengths)))})


def sorted_stream(shards):
    datasets = pytest.importorskip("datasets")
    columns = {"image": [{"bytes": PICTURE, "path": None}] * 200, "label": [0] * 190 + [1] * 10}
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["0", "1"])})
    return datasets.Dataset.from_dict(columns, features).to_iterable_dataset(num_shards=shards)


@pytest.mark.parametrize("lengths", [[200], [190, 10], [10] * 20], ids=len)
@pytest.mark.parametrize("ending", [".tar", ".tar.gz", ".parquet"])
@pytest.mark.usefixtures("small_surveys")
def test_sorted_shards_are_counted(tmp_path, ending, lengths):
    assert counts_of(opened(sorted_shards(tmp_path, lengths, ending)).data.classes) == {"0": 190, "1": 10}


@pytest.mark.parametrize("shards", [1, 20])
@pytest.mark.usefixtures("small_surveys")
def test_a_sorted_iterable_dataset_is_counted(shards):
    assert counts_of(opened(sorted_stream(shards)).data.classes) == {"0": 190, "1": 10}


@pytest.mark.parametrize("lengths", [[2000], [1900, 100], [50] * 40], ids=len)
@pytest.mark.usefixtures("small_surveys")
def test_large_tars_are_sampled_fairly_whatever_their_order_and_their_records_sizes(tmp_path, monkeypatch, lengths):
    def make(number):
        if 1100 <= number < 1200:
            return {"png": PICTURE, "cls": "rare", "extra": bytes(9000)}
        return {"png": PICTURE, "cls": "usual"}

    monkeypatch.setattr(classes, "RECORDS_SAMPLED", 500)
    counts = counts_of(opened(write_shards(tmp_path, lengths, make=make)).data.classes)
    assert sum(counts.values()) < 700
    assert counts["rare"] / sum(counts.values()) == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize("form", ["tars", "stream"])
@pytest.mark.usefixtures("small_surveys")
def test_what_is_too_large_to_count_first_is_counted_once_as_it_is_trained_on(tmp_path, monkeypatch, form):
    monkeypatch.setattr(classes, "MAX_RECORDS_COUNTED", 50)
    data = sorted_shards(tmp_path / "shards", [180, 20], ".tar.gz") if form == "tars" else sorted_stream(1)
    assert sum(opened(data).data.classes.counts) < 50
    with stopping_at(6):
        train(data, tmp_path / "run", steps=14, **TINY)
    for _ in ("resumed", "already finished"):
        train(data, tmp_path / "run", steps=14, **TINY)
        assert counts_of(ss.load(tmp_path / "run").classes) == {"0": 190, "1": 10}


@pytest.mark.usefixtures("small_surveys")
def test_named_classes_get_their_shares_unless_their_counts_are_given(tmp_path):
    shards = sorted_shards(tmp_path / "shards", [100, 100], ".tar")
    named = {"label": 'classes:names=["1","0","2"]'}
    model = train(shards, tmp_path / "run", steps=1, conditioner=named, **TINY)
    assert counts_of(model.classes) == {"1": 10, "0": 190, "2": 0}
    drawn = model.classes.examples([torch.Generator().manual_seed(seed) for seed in range(2000)])
    assert drawn.count("1") / 2000 == pytest.approx(0.05, abs=0.015) and "2" not in drawn
    assert opened(shards, conditioner={"label": ss.conditioners.Classes(["0", "1"], [1, 1])}).data.classes.counts == [
        1,
        1,
    ]


def test_a_source_that_names_its_classes_keeps_their_shares():
    class Skewed(ss.Source):
        def class_names(self):
            return ["usual", "rare"]

        def batches(self, size, seed, first_step, share):
            yield ss.Batch(np.zeros((size, 2)), {"label": np.where(np.arange(size) % 16, "usual", "rare")})

    usual, rare = Skewed().dataset().classes.counts
    assert usual == 15 * rare


@pytest.mark.usefixtures("skips_records")
def test_the_names_of_a_class_label_are_the_classes(tmp_path):
    labels = [1, 1, 0, -1]
    write_parquet(tmp_path / "0.parquet", {n: record(n, one) for n, one in enumerate(labels)}, ["tea", "ale", "rum"])
    classes = (source := opened(tmp_path / "0.parquet")).dataset().classes
    assert (classes.names, classes.counts) == (["tea", "ale", "rum"], [1, 2, 0])
    (batch,) = batches(source, 1)
    assert set(zip(numbers(batch.y), batch.condition["label"], strict=True)) == {(0, "ale"), (1, "ale"), (2, "tea")}


@pytest.mark.usefixtures("skips_records")
def test_a_class_that_first_appears_late(tmp_path, small_buffers, monkeypatch):
    monkeypatch.setattr("sigmaspace.shards.classes.RECORDS_AT_STARTS", 0)
    monkeypatch.setattr("sigmaspace.shards.classes.RECORDS_SAMPLED", 0)
    late = {10: "at a start", 28: "hidden", 77: "at the end"}
    monkeypatch.setattr("sigmaspace.shards.classes.FIRST_BUFFER_RECORDS", 100)
    source = opened(write_shards(tmp_path / "names", [10] * 8, make=lambda n: record(n, late.get(n, "usual"))))
    assert source.class_names() == ["at a start", "at the end", "usual"]
    assert set(order(source, 8)) == set(range(80)) - {28}
    assert "'hidden' is not one of the model's" in skipped(source)["002.tar/28"]
    named = {"label": ss.conditioners.Classes(["usual", *late.values()])}
    assert set(order(opened(tmp_path / "names", conditioner=named), 8)) == set(range(80))

    for ending in (".tar", ".parquet"):
        source = opened(write_shards(tmp_path / ending[1:], [10] * 8, ending, lambda n: record(n, n // 4)))
        assert source.class_names() == list(map(str, range(20)))
