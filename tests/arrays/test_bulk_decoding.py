"""Decoding a large data set into the cache."""

import multiprocessing
import os
import shutil
import time
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays import bulk_decoding, images
from sigmaspace.arrays.folders import listing
from sigmaspace.data import mapped
from sigmaspace.reading.dataset import read_dataset

FIRST, SECOND = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 8), np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache that takes data of any size, two images to a block."""
    monkeypatch.setenv("SIGMASPACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(mapped, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(bulk_decoding, "BLOCK_BYTES", 128)
    return tmp_path / "cache" / "data"


@pytest.fixture
def decoded(monkeypatch):
    """A list that grows with each file that is decoded."""
    decode, calls = images.decode, []
    monkeypatch.setattr(images, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    return calls


def save(place, pixels):
    """Files whose names, sizes and times never differ."""
    place.mkdir(exist_ok=True)
    for index, one in enumerate(pixels):
        path = place / f"{index}.{'bmp' if one.dtype == np.uint8 else 'tif'}"
        Image.fromarray(one).save(path) if one.dtype == np.uint8 else tifffile.imwrite(path, one)
        os.utime(path, (1e9, 1e9))
    return place


def read(source, **options):
    """A copy, so that the entry is let go."""
    return np.array(read_dataset(source, **options).examples)


def entries(folder):
    return sorted(folder.glob("*.npy"))


def test_an_entry_serves_only_its_own_pixels(tmp_path):
    wide = FIRST.astype(np.int16) - 100
    for name, pixels in [("a", FIRST), ("b", SECOND), ("a", SECOND[::-1]), ("c", wide), ("c", wide.view(np.uint16))]:
        examples = read(save(tmp_path / name, pixels))
        assert examples.dtype == pixels.dtype
        assert np.array_equal(examples, pixels)
        assert np.array_equal(read(shutil.make_archive(tmp_path / "all", "zip", tmp_path / name)), pixels)


def test_each_way_of_resizing_has_its_own_entry(tmp_path, folder):
    save(tmp_path / "a", FIRST)
    assert not np.array_equal(read(tmp_path / "a", size=4, resample="lanczos"), FIRST[:, 1::2, 1::2])
    assert np.array_equal(read(tmp_path / "a", size=4, resample="nearest"), FIRST[:, 1::2, 1::2])
    assert len(entries(folder)) == 2


def test_renaming_a_file_changes_the_size_that_it_takes_from_its_partner(tmp_path):
    def tiles(name):
        folder = save(tmp_path / name, FIRST[:2])
        (folder / "1.bmp").rename(folder / f"{name}.bmp")
        with listing(folder) as found:
            sizes = {"0": (8, 8), "a": (8, 16), "b": (16, 8)}
            return np.array(images.read_images(folder, found, None, (8, 8), None, "area", False, sizes=sizes).examples)

    wide, tall = tiles("a"), tiles("b")
    assert wide.shape == tall.shape and not np.array_equal(wide, tall)


def test_every_damaged_file_is_named_whichever_block_it_is_in(tmp_path):
    save(tmp_path / "a", FIRST)
    for name in ("0.bmp", "5.bmp"):
        os.truncate(tmp_path / "a" / name, (tmp_path / "a" / name).stat().st_size - 20)
    with pytest.raises(ss.InputError, match=r"0\.bmp: .*truncated.*\n  5\.bmp: .*truncated"):
        read(tmp_path / "a")
    (tmp_path / "a/3.bmp").write_text("text")
    with pytest.raises(ss.InputError, match=r"0\.bmp: .*\n  3\.bmp: not an image\n  5\.bmp"):
        read(tmp_path / "a")


def test_a_copy_of_the_data_is_not_decoded_again(tmp_path, decoded):
    read(save(tmp_path / "a", FIRST))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for file in (tmp_path / "a").iterdir():
            archive.write(file, file.name)
    assert np.array_equal(read(tmp_path / "b.zip"), FIRST)
    assert len(decoded) == 6


@pytest.mark.parametrize(
    ("damage", "again"),
    [
        (lambda content: content[:-70], 2),
        (lambda content: b"", 6),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), 2),
        (lambda content: content.replace(b"u1", b"i1", 1), 0),
    ],
    ids=["cut", "emptied", "bit", "header"],
)
def test_damage_is_repaired_where_it_lies(tmp_path, folder, decoded, damage, again):
    read(save(tmp_path / "a", FIRST))
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert np.array_equal(read(tmp_path / "a"), FIRST)
    assert len(decoded) == 6 + again


def test_a_file_that_changes_while_it_is_read_spoils_no_entry(tmp_path, monkeypatch):
    decode = images.decode
    with monkeypatch.context() as patch, pytest.raises(ss.InputError, match="changed while it was being read"):
        patch.setattr(images, "decode", lambda *arguments: save(tmp_path / "a", SECOND) and decode(*arguments))
        read(save(tmp_path / "a", FIRST))
    assert np.array_equal(read(save(tmp_path / "a", FIRST)), FIRST)


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot fork.")
@pytest.mark.filterwarnings("ignore:.*use of fork.. may lead to deadlocks")
def test_a_killed_job_is_taken_up_where_it_stopped(tmp_path, folder, decoded):
    def read_until_killed():
        decode = images.decode
        images.decode = lambda file, *rest: os._exit(9) if file.name.endswith("4.bmp") else decode(file, *rest)
        read(tmp_path / "a")

    save(tmp_path / "a", FIRST)
    job = multiprocessing.get_context("fork").Process(target=read_until_killed, daemon=True)
    job.start()
    job.join(timeout=60)
    assert job.exitcode == 9
    assert np.array_equal(read(tmp_path / "a"), FIRST)
    assert len(decoded) == 2
    assert not list(folder.glob("*.*.lock"))


def test_a_superseded_entry_goes_once_no_job_maps_it(tmp_path, folder):
    running = read_dataset(save(tmp_path / "a", FIRST)).examples[2:]
    read(save(tmp_path / "a", SECOND))
    assert len(entries(folder)) == 2
    assert np.array_equal(running, FIRST[2:])
    del running
    read(tmp_path / "a")
    (entry,) = entries(folder)
    assert {file.stem for file in folder.glob("[!.]*")} == {entry.stem}


def test_only_our_own_unused_files_are_pruned(tmp_path, folder):
    read(save(tmp_path / "a", FIRST))
    kept = [folder / "mine.npy", folder / "mine.partial"]
    gone = list(folder.glob("[!.]*"))
    for file in kept + gone:
        file.touch()
        os.utime(file, (time.time() - 31 * 86400,) * 2)
    read(save(tmp_path / "b", SECOND))
    assert [file for file in kept + gone if file.exists()] == kept
