"""Small files of pictures and captions that open to something huge."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import GifImagePlugin, Image

import sigmaspace as ss
from sigmaspace.arrays.formats import header
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.text.captions import read_captions


@pytest.mark.parametrize("size", [(60_000, 20), (20, 60_000), (10_000, 20)])
def test_a_long_strip_is_refused_unless_it_is_cropped_or_resized(tmp_path, size):
    Image.new("L", size).save(tmp_path / "strip.png")
    with pytest.raises(ss.InputError, match=r"too long to train on whole.*--crop 20"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, size=16).examples.shape == (1, 16, 16)
    assert max(read_dataset(tmp_path, crop=20).examples.shape[1:]) < 200


def test_many_pages_are_not_enlarged_past_the_limit(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((200, 5, 5), np.uint8))
    with pytest.raises(ss.InputError, match=r"the 200 pages of stack.tif are past the limit"):
        read_dataset(tmp_path / "stack.tif", size=1024)


def test_a_tiff_of_too_many_pages_is_refused_before_all_are_parsed(tmp_path, monkeypatch):
    with tifffile.TiffWriter(tmp_path / "stack.tif") as writer:
        for _ in range(100):
            writer.write(np.zeros((5, 5), np.uint8), metadata=None)
    parsed, parse = [], tifffile.TiffPage.__init__
    monkeypatch.setattr(tifffile.TiffPage, "__init__", lambda *given, **named: parsed.append(parse(*given, **named)))
    monkeypatch.setattr(header, "MAX_FILE_PIXELS", 100)
    with pytest.raises(ss.InputError, match="past the limit of 100 pixels"):
        read_dataset(tmp_path / "stack.tif")
    assert len(parsed) < 20


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"TileWidth": 32768, "TileLength": 32768}, "tiles of 32768x32768 are far larger"),
        ({"SamplesPerPixel": 32768}, "32,768 channels are past the limit"),
    ],
)
def test_a_tiff_that_declares_huge_tiles_or_pixels_is_refused(tmp_path, tags, message):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((16, 16), np.uint16), tile=(16, 16), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value)
    with pytest.raises(ss.InputError, match=message):
        read_dataset(tmp_path)


def test_a_padded_picture_in_a_zip_is_refused_unread(tmp_path):
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "WEBP")
    with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.webp", picture.getvalue() + bytes(2**26))
    with pytest.raises(ss.InputError, match=r"a.webp is refused: it opens to over 64 MiB"):
        read_dataset(tmp_path / "data.zip")


def test_the_later_frames_of_a_gif_are_not_visited(tmp_path, monkeypatch):
    frames = [Image.new("L", (4, 4), level) for level in range(50)]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:])
    visited, seek = [], GifImagePlugin.GifImageFile._seek

    def counting(image, frame, *arguments, **options):
        visited.append(frame)
        return seek(image, frame, *arguments, **options)

    monkeypatch.setattr(GifImagePlugin.GifImageFile, "_seek", counting)
    assert "have several frames" in read_dataset(tmp_path).notes[0] and max(visited) == 1


@pytest.mark.parametrize("name", ["dataset.json", "metadata.jsonl", "metadata.csv", "a.txt", "a.caption"])
def test_text_that_inflates_in_a_zip_is_refused_unread(tmp_path, monkeypatch, name):
    monkeypatch.setattr("sigmaspace.arrays.folders.RECORD_ALLOWANCE", 2**20)
    Image.new("L", (4, 4)).save(picture := io.BytesIO(), "PNG")
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", picture.getvalue())
        archive.writestr(name, b"\n" * (2**20 + 1))
    with pytest.raises(ss.InputError, match=f"^{name} is refused: it opens to over 1 MiB"):
        read_captions(path, read_dataset(path).files or [Path("a.png")])


def test_a_huge_caption_in_the_metadata_is_refused(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.png")
    (tmp_path / "metadata.jsonl").write_text(f'{{"file_name": "a.png", "text": "{"a " * 40_000}"}}')
    with pytest.raises(ss.InputError, match=r"Line 1 of metadata.jsonl is past the limit"):
        read_captions(tmp_path, [Path("a.png")])
