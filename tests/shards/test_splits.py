"""Shards, and folders inside tars, of other splits than the training split are left out."""

import pytest
from sharding import numbers, png, write_files

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset


@pytest.mark.parametrize(
    ("kept", "others"),
    [
        (["train-0"], ["evaluation-0", "holdout-0", "hold_out-1", "Dev-0", "val2017"]),
        (["data-0", "data-1"], ["holdout-0", "test/data-0"]),
        (["train/test-tube-0", "train/cat-0"], ["test/train-0", "evaluation/cat-0"]),
        (["flux-dev-0", "flux-dev-1"], ["flux-dev-val-0"]),
        (["train/dev-0"], ["dev/dev-0"]),
        (["latest-0", "contest-0", "trainval-0"], []),
    ],
)
def test_shards_of_other_splits_are_left_out(tmp_path, kept, others):
    for number, name in enumerate([*kept, *others]):
        write_files(tmp_path / f"{name}.tar", {"0.png": png(number)})
    assert sorted(numbers(read_dataset(tmp_path).examples)) == list(range(len(kept)))


def test_folders_of_other_splits_inside_tars_are_left_out_unless_they_are_all(tmp_path):
    write_files(tmp_path / "0.tar", {"set/test/a.png": png(0), "set/test/b.png": png(1)})
    write_files(tmp_path / "1.tar", {"set/test/c.png": png(2), "set/train/test_tube/a.png": png(3)})
    with pytest.warns(ss.errors.Notice, match="folders of other splits than train"):
        assert numbers(read_dataset(tmp_path).examples) == [3]
    assert numbers(read_dataset(tmp_path / "0.tar").examples) == [0, 1]
