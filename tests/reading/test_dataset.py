import gzip
import struct

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.tables.io.results import write_table

PIXELS = np.arange(3 * 5 * 6, dtype=np.uint8).reshape(3, 5, 6)
IDX = struct.pack(">HBB3I", 0, 8, 3, 3, 5, 6) + PIXELS.tobytes()


def save(path, pixels=PIXELS[0], mode=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(path, **options)


def label_names(data):
    return [data.classes.names[index] for index in data.labels]


@pytest.mark.parametrize("content", [IDX, gzip.compress(IDX)], ids=["plain", "gzipped"])
def test_idx_is_read_whatever_it_is_called(tmp_path, content):
    (tmp_path / "images").write_bytes(content)
    assert np.array_equal(read_dataset(tmp_path / "images").examples, PIXELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (IDX[:-1], "too short"),
        (gzip.compress(IDX)[:-12], "cannot be read"),
        (struct.pack(">HBB2I", 0, 8, 2, 2**31, 2**31), "past the limit"),
        (b"words", "not a folder or zip of images, nor"),
    ],
    ids=["short", "cut", "huge", "text"],
)
def test_a_bad_array_file_is_refused(tmp_path, content, message):
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(ss.InputError, match=message):
        read_dataset(tmp_path / "images")


def test_pickled_arrays_are_not_opened(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    with pytest.raises(ss.InputError, match="array of numbers"):
        read_dataset(tmp_path / "objects.npy")


def test_grey_images_keep_one_channel_until_one_has_colour(tmp_path):
    for index, mode in enumerate(["L", "RGB", "P"]):
        save(tmp_path / f"{index}.PNG", PIXELS[index], mode)
    assert np.array_equal(read_dataset(tmp_path).examples, PIXELS)
    save(tmp_path / "3.png", np.moveaxis(PIXELS, 0, -1))
    assert np.array_equal(read_dataset(tmp_path).examples[1], PIXELS[1, ..., None].repeat(3, -1))


def test_what_lies_under_transparency_does_not_count(tmp_path):
    for index in range(2):
        save(tmp_path / f"{index}.png", np.full((4, 4, 4), [index * 200, 9, 9, 0], np.uint8))
    assert (read_dataset(tmp_path).examples == 255).all()


def test_sixteen_bits_are_kept(tmp_path):
    values = np.array([[0, 255, 256, 4095, 65535]], np.uint16)
    save(tmp_path / "a.png", values)
    assert np.array_equal(read_dataset(tmp_path).examples[0], values)


def test_a_photograph_is_turned_upright(tmp_path):
    stored, exif = np.zeros((40, 60), np.uint8), Image.Exif()
    stored[:8, :8], exif[274] = 255, 6
    save(tmp_path / "a.jpg", stored, exif=exif)
    (upright,) = read_dataset(tmp_path).examples
    assert upright.shape == (60, 40)
    assert upright[:8, -8:].min() > 200


def test_mixed_sizes_are_resized_with_a_note(tmp_path):
    save(tmp_path / "a.png")
    save(tmp_path / "b.png", np.zeros((20, 9), np.uint8))
    data = read_dataset(tmp_path, size="5x6")
    assert np.array_equal(data.examples[0], PIXELS[0])
    assert data.notes[0] == "1 of 2 images resized and centre-cropped to 5x6 (--size)"


def test_every_damaged_file_is_named(tmp_path):
    save(tmp_path / "good.png")
    save(tmp_path / "half.jpg", np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8))
    (tmp_path / "half.jpg").write_bytes((tmp_path / "half.jpg").read_bytes()[:1200])
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.png").write_text("words")
    with pytest.raises(ss.InputError, match=r"(?s)empty\.png.*half\.jpg.*text\.png"):
        read_dataset(tmp_path)


def test_sub_folders_are_classes_and_hidden_files_are_not(tmp_path):
    for name in ("cat/a.png", "dog/b.png", "dog/pups/c.png", ".ipynb_checkpoints/d.png"):
        save(tmp_path / name)
    (tmp_path / "cat/._a.png").write_text("resource fork")
    assert label_names(read_dataset(tmp_path)) == ["cat", "dog", "dog"]
    assert read_dataset(tmp_path, classes=False).labels is None


def test_text_in_a_table_stays_text(tmp_path):
    write_table([{"name": '=SUM(1,"2")', "value": -1.5}], tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().splitlines() == ["name,value", '"\'=SUM(1,""2"")",-1.5']
