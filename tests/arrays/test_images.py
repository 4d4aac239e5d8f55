import json
import shutil
import struct
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from tiny import MLP

import sigmaspace as ss
from sigmaspace.arrays import folders, images
from sigmaspace.arrays.sample_folders import ImageFolderWriter
from sigmaspace.data import mapped
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.reading.dataset import read_dataset

DEEP = np.array([[0, 255, 256, 4095, 65535]] * 6, np.uint16)
COLOUR = np.random.default_rng(0).integers(0, 256, (6, 7, 3), np.uint8)


def png(width, height, depth, colour_type, rows=b""):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_every_mode_and_format_loads_with_one_channel_count(tmp_path):
    flat = Image.new("RGB", (8, 8), (204, 102, 51))
    for name, mode in {"a.png": "RGB", "b.png": "P", "c.TIF": "CMYK", "写真.JPG": "RGB", "e.webp": "RGB"}.items():
        flat.convert(mode).save(tmp_path / name)
    flat.convert("L").save(tmp_path / "0.png")
    data = read_dataset(tmp_path)
    assert np.abs(data.examples[1:].astype(int) - [204, 102, 51]).max() <= 2
    assert "1 of 6 images were grey, and were given 3 channels like the rest" in data.notes
    assert any("CMYK" in note for note in data.notes)


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("a.png", DEEP, {}),
        ("a.tif", DEEP, {}),
        ("a.tif", np.stack([DEEP, DEEP[:, ::-1], DEEP // 2], axis=-1), {}),
        ("a.tif", (DEEP / 65536 - 3).astype(np.float32), {}),
        ("a.tif", np.stack([DEEP + index for index in range(5)]), {}),
        ("a.png", np.dstack([COLOUR, COLOUR[..., :1]]), {"channels": 4}),
    ],
    ids=["png-16", "tiff-16", "tiff-16-colour", "tiff-float", "volume", "alpha"],
)
def test_depth_and_channels_survive_reading_standardising_and_writing(tmp_path, name, pixels, options):
    (source := tmp_path / "source").mkdir()
    Image.fromarray(pixels).save(source / name) if name == "a.png" else tifffile.imwrite(source / name, pixels)
    data = read_dataset(source, **options)
    assert data.examples.dtype == pixels.dtype
    assert np.array_equal(data.examples[0], pixels)
    codec = ss.Codec.fit(data.examples, data.channel_axis)
    decoded = codec.decode(codec.encode(data.examples))
    pending = PendingSamples(codec.format, Seeds(0, range(1)), 1, lambda indices: iter([decoded]), lambda: None)
    ImageFolderWriter().write([pending], tmp_path / "out")
    assert np.allclose(read_dataset(tmp_path / "out", **options).examples[0], pixels, rtol=1e-7, atol=0)


def test_sixteen_bit_colour_in_a_png_gets_a_note(tmp_path):
    (tmp_path / "a.png").write_bytes(png(1, 1, 16, 2, b"\0" + struct.pack(">3H", 0x1234, 0x5678, 0x9ABC)))
    assert "16-bit colour" in read_dataset(tmp_path).notes[0]


def test_one_tiff_of_many_pages_is_a_stack_of_examples(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tiff", stack := np.stack([DEEP + index for index in range(7)]))
    assert np.array_equal(read_dataset(tmp_path / "stack.tiff").examples, stack)


def test_a_zip_reads_as_its_folder_does(tmp_path):
    for index, name in enumerate(["pets/cat/a.png", "pets/dog/b.png", "pets/__MACOSX/c.png"]):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(COLOUR + index).save(tmp_path / name)
    zipped = read_dataset(shutil.make_archive(tmp_path / "pets", "zip", tmp_path, "pets"))
    assert np.array_equal(zipped.examples, read_dataset(tmp_path / "pets").examples)
    assert zipped.classes.names == ["cat", "dog"]


def test_the_labels_of_an_edm_zip_are_found_by_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "edm.zip", "w") as archive:
        for name in "ab":
            with archive.open(f"00000/{name}.png", "w") as file:
                Image.fromarray(COLOUR).save(file, "PNG")
        archive.writestr("dataset.json", json.dumps({"labels": [["00000/b.png", 3], ["00000/a.png", 7]]}))
    data = read_dataset(tmp_path / "edm.zip")
    assert [data.classes.names[index] for index in data.labels] == ["7", "3"]


def test_input_past_a_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    (tmp_path / "huge.png").write_bytes(png(12000, 12000, 8, 0))
    with pytest.raises(ss.InputError, match=r"huge\.png: it is past the limit"):
        read_dataset(tmp_path)
    with pytest.raises(ss.InputError, match="2000x2000 is past the limit"):
        read_dataset(tmp_path, size=2000)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", bytes(2000))
    monkeypatch.setattr(folders, "MAX_BYTES_IN_A_MEMBER", 1999)
    with pytest.raises(ss.InputError, match="exceeds the limit"):
        read_dataset(tmp_path / "bomb.zip")


def test_large_data_is_decoded_once_and_again_when_a_file_changes(tmp_path, monkeypatch):
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    decode, calls = images.decode, []
    monkeypatch.setattr(mapped, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(images, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    for _ in range(2):
        assert isinstance(read_dataset(tmp_path).examples, np.memmap)
    assert len(calls) == 1
    Image.fromarray(COLOUR // 16).save(tmp_path / "a.png")
    assert np.array_equal(read_dataset(tmp_path).examples[0], COLOUR // 16)


@pytest.mark.usefixtures("blank_previews")
def test_crops_come_from_images_of_any_size_at_their_own_scale(tmp_path):
    for name, shape in {"a.png": (20, 90), "b.png": (50, 24)}.items():
        Image.fromarray(np.indices(shape)[1].astype(np.uint8)).save(tmp_path / name)
    tiles = read_dataset(tmp_path, crop=6).examples
    assert (np.diff(tiles, axis=2) == 1).all()
    assert np.array_equal(np.unique(tiles), np.arange(90))
    model = ss.train(tmp_path, tmp_path / "run", crop=6, steps=2, net=MLP, quiet=True)
    assert model.sample(1, steps=1).shape == (1, 6, 6)


def test_an_archive_of_several_arrays_needs_a_name(tmp_path):
    np.savez(tmp_path / "both.npz", x=COLOUR, y=DEEP)
    with pytest.raises(ss.InputError, match=r"it holds x, y; name one, as in both\.npz:x"):
        read_dataset(tmp_path / "both.npz")
    assert np.array_equal(read_dataset(tmp_path / "both.npz:y").examples, DEEP)


def test_a_torch_dataset_brings_its_classes():
    data = read_dataset(torch.utils.data.TensorDataset(torch.from_numpy(COLOUR), torch.arange(6) % 2))
    assert np.array_equal(data.examples, COLOUR)
    assert data.labels.tolist() == [0, 1] * 3
