"""Which files are shards."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sharding import (
    numbers,
    record,
    write_parquet,
    write_shards,
)

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.shards import find_shards


def test_which_files_are_shards(tmp_path):
    folder = write_shards(tmp_path / "set [1]", [2, 2, 2])
    pq.write_table(pa.table({"height": [1.5, 1.7]}), folder / "000.parquet")
    (folder / "cover.png").write_bytes(record(9)["png"])
    found = {
        "": range(6),
        "*.tar": range(6),
        "00[02].tar": [0, 1, 4, 5],
        "{001..002}.tar": range(2, 6),
        "001.tar": [2, 3],
    }
    for pattern, expected in found.items():
        assert numbers(read_dataset(folder / pattern).examples) == list(expected)
    assert find_shards(folder / "000.parquet") is None
    refusals = {"*.tgz": "matches no", "{001..003}.tar": "003.tar does not exist", "*.parquet": "no column of images"}
    for pattern, message in refusals.items():
        with pytest.raises(ss.InputError, match=message):
            read_dataset(folder / pattern)
    np.savez(tmp_path / "arrays.npz", **{"x[0]": np.ones((2, 3))})
    assert find_shards(tmp_path / "arrays.npz:x[0]") is None
    for number in range(4):
        (folder / f"{number}.png").write_bytes(record(number)["png"])
    assert find_shards(folder) is None


def test_a_repository_gives_its_training_split(tmp_path):
    for number, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        write_parquet(tmp_path / "data" / f"{name}.parquet", {"0": record(number)})
    assert numbers((data := read_dataset(tmp_path)).examples) == [0, 1]
    assert "test-00000-of-00001.parquet" in data.notes[0]
    assert numbers(read_dataset(tmp_path / "data/test-*").examples) == [2]
