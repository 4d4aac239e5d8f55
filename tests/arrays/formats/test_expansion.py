"""Small arrays and shards that open to far more than they store."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sharding import opened, record, saved, skipped, write_files

import sigmaspace as ss
from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.shards import parquet
from sigmaspace.shards.records import ignore_damage

LIMIT = "past the limit of 200 times its stored size"
#: Gzip files may be joined, so copies of this open to any size, and take no time to make.
ZEROS = gzip.compress(bytes(2**24))


def npy_header(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": shape})
    return file.getvalue()


def test_an_npz_is_refused_only_if_it_is_both_large_and_far_larger_than_its_file(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).random((512, 512))
    np.savez_compressed(tmp_path / "zeros.npz", 0 * noise)
    np.savez_compressed(tmp_path / "noise.npz", np.asfortranarray(noise))
    assert not read_array(tmp_path / "zeros.npz").any()
    monkeypatch.setattr("sigmaspace.arrays.formats.npy.ARRAY_ALLOWANCE", 2**20)
    np.testing.assert_array_equal(read_array(tmp_path / "noise.npz"), noise)
    with pytest.raises(ss.InputError, match=LIMIT):
        read_array(tmp_path / "zeros.npz")


def test_no_room_is_made_for_a_shape_that_a_header_only_claims(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", npy_header((2**50,)))
    write_files(tmp_path / "0.tar", {"0.npy": npy_header((2**50,))})
    with pytest.raises(ss.InputError, match="too short for the shape"):
        read_array(tmp_path / "a.npz")
    with pytest.warns(ss.Notice, match="Skipped"), pytest.raises(ss.InputError, match="too short for the shape"):
        opened(tmp_path / "0.tar")


def test_a_gzipped_idx_file(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(struct.pack(">HBBII", 0, 8, 2, 2**16, 2**15)) + ZEROS * 128)
    with pytest.raises(ss.InputError, match=LIMIT):
        read_array(tmp_path / "a.gz")


def test_an_hdf5_dataset_that_stores_next_to_nothing(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (2**15, 2**16), "u1", chunks=(64, 64), fillvalue=7)[0, 0] = 1
    with pytest.raises(ss.InputError, match=LIMIT):
        read_array(tmp_path / "a.h5")


def test_a_gzipped_member_or_a_long_caption_costs_only_its_record(tmp_path):
    files = {
        "0.npy": saved(np.ones(2)),
        "0.txt": "sound",
        "1.npy.gz": gzip.compress(npy_header((2**31,))) + ZEROS * 5,
        "2.npy": saved(np.ones(2)),
        "2.txt.gz": gzip.compress(b"a" * 2**20),
    }
    write_files(tmp_path / "0.tar", files)
    with pytest.warns(ss.Notice, match="Skipped"):
        causes = skipped(opened(tmp_path, text_encoder="any"))
    assert LIMIT in causes["0.tar/1"] and "past the limit of 65,536 bytes" in causes["0.tar/2"]


@pytest.mark.parametrize("size", [2**29, 2**32])
def test_a_compressed_tar(tmp_path, size):
    (member := tarfile.TarInfo("0.png")).size = size
    (tmp_path / "0.tar.gz").write_bytes(gzip.compress(member.tobuf()) + ZEROS * (size >> 24))
    with pytest.raises(ss.InputError, match=rf"0\.tar\.gz is refused: .*{LIMIT}"):
        opened(tmp_path)


def test_a_parquet_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "SHARD_ALLOWANCE", 2**20)
    pq.write_table(pa.table({"png": [bytes(2**22)]}), tmp_path / "0.parquet", compression="zstd")
    with pytest.raises(ss.InputError, match=rf"0\.parquet is refused: .*{LIMIT}"):
        opened(tmp_path)


def test_rows_that_repeat_one_large_value_are_not_opened_all_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_BATCH_BYTES", 2**19)
    pq.write_table(pa.table({"png": [record(0)["png"] + bytes(2**18)] * 64}), tmp_path / "0.parquet")
    before = pa.total_allocated_bytes()
    records = parquet.ParquetShard(tmp_path / "0.parquet", "0").records(ignore_damage)
    next(records)
    assert pa.total_allocated_bytes() - before < 2**22


def test_a_parquet_shard_whose_rows_repeat_one_long_text(tmp_path):
    texts = pa.DictionaryArray.from_arrays([0] * 1000, ["a" * 2**22])
    table = pa.table({"png": [record(0)["png"]] * 1000, "text": texts})
    pq.write_table(table, tmp_path / "0.parquet", compression="zstd", store_schema=False)
    with pytest.raises(ss.InputError, match=LIMIT):
        opened(tmp_path)


def test_label_maps_of_a_usual_size_may_pack_by_any_factor(tmp_path, monkeypatch):
    nibabel = pytest.importorskip("nibabel")
    monkeypatch.setattr("sigmaspace.arrays.volumes.ARRAY_ALLOWANCE", 2**20)
    labels = np.zeros((100, 100, 100), np.uint8)
    labels[40:50, 40:50, 40:50] = 1
    for name in "abc":
        (tmp_path / f"{name}.nii.gz").write_bytes(gzip.compress(nibabel.Nifti1Image(labels, np.eye(4)).to_bytes()))
    assert len(opened(tmp_path).data) == 3


def test_a_folder_of_scans_that_are_each_within_the_limit(tmp_path):
    header = pytest.importorskip("nibabel").Nifti1Header()
    header.set_data_shape((512, 512, 512))
    header.set_data_offset(352)
    for name in "abc":
        (tmp_path / f"{name}.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)) + ZEROS * 32)
    with pytest.raises(ss.InputError, match=LIMIT):
        opened(tmp_path)
