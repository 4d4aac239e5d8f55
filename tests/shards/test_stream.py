"""The order of the records depends only on the seed, and damage costs only what is damaged."""

import os
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from sharding import (
    batches,
    numbers,
    opened,
    order,
    record,
    skipped,
    write_shards,
)

import sigmaspace as ss
from sigmaspace.shards import examples, stream
from sigmaspace.shards.tars import TarShard

LENGTHS = [9, 3, 12, 7, 10, 1, 8, 10]
ENDINGS = [".tar", ".tar.gz", ".parquet"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_epoch_has_each_record_once_in_an_order_of_its_own(tmp_path, small_buffers, ending):
    source = opened(write_shards(tmp_path, LENGTHS, ending), text_encoder="any", classes=True)
    first, second = np.reshape(order(source, 12), (2, 60)).tolist()
    assert sorted(first) == sorted(second) == list(range(60))
    assert first != second and first != order(source, 6, seed=1)
    for batch in batches(source, 6):
        assert batch.condition["label"].tolist() == [str(number % 3) for number in numbers(batch.y)]
        assert batch.condition["text"].tolist() == [f"number {number}" for number in numbers(batch.y)]
        assert batch.condition["text"].dtype == object


def test_shards_that_are_sorted_by_class_are_mixed_in_every_batch(tmp_path):
    source = opened(write_shards(tmp_path, [8] * 10, make=lambda number: record(number, number // 8)))
    assert min(len(set(batch.condition["label"])) for batch in batches(source, 8, size=20)) >= 7
    assert "text" not in source.head(2).condition


@pytest.mark.parametrize("ending", [".tar", ".parquet"])
@pytest.mark.usefixtures("skips_records")
def test_a_batch_depends_only_on_the_seed_and_the_step(tmp_path, small_buffers, ending):
    write_shards(tmp_path, LENGTHS, ending, lambda number: record(number) | ({} if number % 7 else {"png": b"junk"}))
    unbroken = np.reshape(order(opened(tmp_path), 15), (15, 10))
    assert set(unbroken.flat) == {number for number in range(60) if number % 7}
    for first in (1, 5, 13):
        for share in (slice(0, 4), slice(4, 10)):
            assert (
                order(opened(tmp_path), 2, first=first, share=share)
                == unbroken[first : first + 2, share].ravel().tolist()
            )


def test_a_process_decodes_only_its_share(tmp_path, monkeypatch):
    source, decoded, decode = opened(write_shards(tmp_path, LENGTHS)), [], examples.decode
    monkeypatch.setattr(examples, "decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    batches(source, 3, share=slice(2, 4))
    assert 6 <= len(decoded) <= 8  # with the batch that is fetched ahead


def test_resuming_passes_over_only_the_group_that_it_stopped_in(tmp_path, small_buffers, monkeypatch):
    folder, read, records = write_shards(tmp_path / "shards", [10] * 12), [], TarShard.records
    (source := opened(folder)).keep_journal_in(tmp_path)
    unbroken = order(source, 35, size=10)
    (resumed := opened(folder)).keep_journal_in(tmp_path)
    monkeypatch.setattr(TarShard, "records", lambda shard, *rest: read.append(shard.name) or records(shard, *rest))
    assert order(resumed, 2, size=1, first=331) == unbroken[331:333]
    assert len(read) == 3


def test_fewer_files_are_read_side_by_side_if_their_row_groups_are_large(tmp_path, monkeypatch):
    size = pq.ParquetFile(write_shards(tmp_path, [4] * 12, ".parquet") / "000.parquet").metadata.row_group(0)
    monkeypatch.setattr(stream, "GROUP_BYTES", int(6.5 * size.total_byte_size))
    assert len({number // 4 for number in order(opened(tmp_path), 1, size=24)}) == 6


def test_opening_decodes_no_more_of_many_shards_than_of_few(tmp_path, small_buffers, monkeypatch):
    counts, decode = [], examples.decode
    monkeypatch.setattr(examples, "decode", lambda *arguments: counts.append(many) or decode(*arguments))
    for many in (4, 40):
        opened(write_shards(tmp_path / str(many), [3] * many))
    assert 0 < counts.count(4) == counts.count(40)


@pytest.mark.parametrize(("share", "most", "count"), [(0.2, None, pytest.approx(12, abs=3)), (0.2, 5, 5)])
def test_held_out_records_are_never_trained_on(tmp_path, share, most, count):
    training, held_out = opened(write_shards(tmp_path, LENGTHS)).split(share, most)
    held = set(numbers(held_out.head(60).y))
    assert len(held) == count
    assert set(order(training, 12, seed=3)) == set(numbers(training.head(60).y)) == set(range(60)) - held


def _offset(path, name):
    with tarfile.open(path) as tar:
        return tar.getmember(name).offset


def _overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def _row_group(path):
    return pq.ParquetFile(path).metadata.row_group(1).column(0).dictionary_page_offset


@pytest.mark.parametrize(
    ("ending", "damage", "lost", "name"),
    [
        (".tar", lambda path: os.truncate(path, _offset(path, "15.png") + 530), range(15, 20), "001.tar, after 15.png"),
        (".tar", lambda path: os.truncate(path, _offset(path, "15.png")), range(15, 20), "001.tar, after 14.txt"),
        (".tar", lambda path: _overwrite(path, _offset(path, "15.png"), b"junk"), [15], "001.tar, after 14.txt"),
        (".tar", lambda path: path.write_bytes(b""), range(10, 20), "001.tar, at its start"),
        (".tar", lambda path: path.write_bytes(b"<html>" * 500), range(10, 20), "001.tar, at its start"),
        (".tar.gz", lambda path: os.truncate(path, 40), range(10, 20), "001.tar.gz, at its start"),
        (".parquet", lambda path: os.truncate(path, 500), range(10, 20), "001.parquet"),
        (
            ".parquet",
            lambda path: _overwrite(path, _row_group(path), bytes(40)),
            range(14, 18),
            "001.parquet, rows 4 to 7",
        ),
    ],
)
@pytest.mark.usefixtures("skips_records")
def test_a_damaged_shard_loses_only_its_damaged_part(tmp_path, ending, damage, lost, name):
    damage(write_shards(tmp_path, [10] * 3, ending) / f"001{ending}")
    assert set(order(source := opened(tmp_path), 6)) == set(range(30)) - set(lost)
    assert name in skipped(source)


def test_a_shard_that_goes_missing_is_not_taken_for_damage(tmp_path):
    source = opened(write_shards(tmp_path, [5, 5]))
    (tmp_path / "001.tar").unlink()
    with pytest.raises(ss.InputError, match=r"001.tar cannot be read \(No such file"):
        order(source, 1)
