import gzip
import io
import itertools
import struct
import zipfile

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 7), np.uint8)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", written(lambda member: Image.fromarray(PIXELS[0]).save(member, "PNG")))
        archive.writestr("dataset.json", '{"labels": [["a.png", 1]]}')


WRITERS = {
    "a.npy": lambda file: np.save(file, PIXELS),
    "a.npz": lambda file: np.savez_compressed(file, PIXELS),
    "a.gz": lambda file: file.write(gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 5, 6, 7) + PIXELS.tobytes(), mtime=0)),
    "a.png": lambda file: Image.fromarray(PIXELS[0]).save(file, "PNG"),
    "a.tif": lambda file: tifffile.imwrite(file, PIXELS, imagej=True),
    "a.zip": zipped,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_read_or_refused_and_a_cut_one_is_never_read_in_part(tmp_path, name):
    content, random, refusals = written(WRITERS[name]), np.random.default_rng(0), 0
    (path := tmp_path / name).write_bytes(content)
    whole = np.array(read_dataset(path).examples)
    for place in random.integers(0, len(content), 40):
        for cut in (True, False):
            path.write_bytes(content[:place] + (b"" if cut else random.bytes(1) + content[place + 1 :]))
            try:
                assert np.array_equal(read_dataset(path).examples, whole) or not cut
            except ss.InputError:
                refusals += 1
    assert refusals >= 25


@pytest.mark.parametrize("header", ["{'descr': '<f4', 'shape': (", "{'descr': 1, 'fortran_order': 0, 'shape': {[]}}"])
def test_a_broken_npy_header_is_refused(tmp_path, header):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode())
    with pytest.raises(ss.InputError, match="cannot be read as an array"):
        read_dataset(tmp_path / "a.npy")


def test_arrays_saved_one_after_another_get_a_notice(tmp_path):
    (tmp_path / "a.npy").write_bytes(2 * written(WRITERS["a.npy"]))
    with pytest.warns(UserWarning, match="after its first array"):
        assert np.array_equal(read_dataset(tmp_path / "a.npy").examples, PIXELS)


def dataset(item, length=2):
    return type("Odd", (Dataset,), {"__getitem__": lambda _, index: item(index), "__len__": lambda _: length})()


def stream(items):
    return type("Stream", (IterableDataset,), {"__iter__": lambda _: iter(items)})()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[1, 2], [3]], "share one shape"),
        ([torch.zeros(2), torch.zeros(3)], "share one shape"),
        (torch.eye(2).to_sparse(), "dense array"),
        (Dataset(), "failed to give its length"),
        (dataset(lambda index: [[1.0]][index]), "failed to give item 1: IndexError"),
        (dataset(lambda index: {"left": PIXELS, "right": PIXELS}), "keys left, right holds the example"),
        (dataset(lambda index: (PIXELS, 0, "a.png")), "must be an example"),
        (dataset(lambda index: None), "must be an example"),
        (dataset(lambda index: ()), "holds no examples"),
        (dataset(lambda index: [[0, 1], [0.5, 1]][index]), "int64, which cannot hold item 1"),
        (dataset(lambda index: (PIXELS, [0] * (index + 1))), "share one shape"),
        (dataset(lambda index: (PIXELS, None)), "labels declare gaps"),
        (dataset(lambda index: PIXELS, 10**15), "GiB"),
    ],
)
def test_odd_data_in_memory_is_refused_with_the_reason(source, message):
    with pytest.raises(ss.InputError, match=message):
        read_dataset(source)


def test_a_stream_may_reuse_its_buffer_but_must_end(monkeypatch):
    buffer = np.zeros(2)
    assert read_dataset(stream(np.add(buffer, 1, out=buffer) for _ in range(3))).examples[:, 0].tolist() == [1, 2, 3]
    monkeypatch.setattr("sigmaspace.arrays.items.MAX_ITERATED_ITEMS", 10)
    with pytest.raises(ss.InputError, match="Give it an end"):
        read_dataset(stream(itertools.repeat(buffer)))
