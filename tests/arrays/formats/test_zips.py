"""Zips of each method of packing, whose members may be larger than they say."""

import tracemalloc
import zipfile

import numpy as np
import pytest
from sharding import encoded, picture, saved

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset

METHODS = {"bzip2": zipfile.ZIP_BZIP2, "lzma": zipfile.ZIP_LZMA}
FILES = {"a.zip": ("a.png", encoded(picture(0))), "a.npz": ("x.npy", saved(picture(0)[None]))}
PADDING = 2**25


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("file", FILES)
def test_a_member_is_read_however_it_was_packed(tmp_path, file, method):
    with zipfile.ZipFile(tmp_path / file, "w", METHODS[method]) as archive:
        archive.writestr(*FILES[file])
    np.testing.assert_array_equal(read_dataset(tmp_path / file).examples, [picture(0)])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("file", FILES)
def test_a_member_that_is_larger_than_it_says_is_not_unpacked(tmp_path, file, method):
    name, content = FILES[file]
    with zipfile.ZipFile(tmp_path / file, "w", METHODS[method]) as archive:
        archive.writestr(name, content + bytes(PADDING))
        archive.getinfo(name).file_size = len(content)
    tracemalloc.start()
    try:
        with pytest.raises(ss.InputError, match="is larger than the"):
            read_dataset(tmp_path / file)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < PADDING / 2


def test_a_workbook_that_no_spreadsheet_packed_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(ss.InputError, match="no spreadsheet packs"):
        read_dataset(tmp_path / "a.xlsx")


def test_a_flat_picture_that_only_its_zip_compresses_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", encoded(np.zeros((1500, 1500, 3), np.uint8), compress_level=0))
    assert len(read_dataset(tmp_path / "a.zip", size=8)) == 1
