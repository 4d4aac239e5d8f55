import json
import os

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays.folders import listing
from sigmaspace.reading.dataset import read_dataset

PIXELS = np.arange(64, dtype=np.uint8).reshape(8, 8)
links = pytest.mark.skipif(os.name == "nt", reason="Links need a privilege on Windows.")


def save(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS).save(root / name)
    return root


def names(source):
    return [file.as_posix() for file in read_dataset(source, classes=False).files]


@links
@pytest.mark.parametrize(("link", "target"), [("loop", "."), ("cat/up", ".."), ("above", ".."), ("a-copy", "cat")])
def test_a_folder_is_read_once_whatever_links_lead_to_it(tmp_path, link, target):
    save(tmp_path, "data/cat/a.png", "data/dog/b.png", "elsewhere/c.png")
    (tmp_path / "data" / link).symlink_to(target)
    assert names(tmp_path / "data") == ["cat/a.png", "dog/b.png"]
    assert read_dataset(tmp_path / "data").notes == [f"Links to a folder that is already read were skipped: {link}"]


@links
def test_links_to_other_places_are_followed_and_repeats_get_a_note(tmp_path):
    data = save(tmp_path, "data/cat/a.png", "dogs/b.png") / "data"
    for link, target in {"dog": "../dogs", "hound": "../dogs", "cat/same.png": "a.png", "bird": "../gone"}.items():
        (data / link).symlink_to(target)
    assert names(data) == ["cat/a.png", "cat/same.png", "dog/b.png"]
    assert [note.split(": ")[1] for note in read_dataset(data).notes] == ["hound", "bird", "cat/a.png, cat/same.png"]


@pytest.mark.parametrize(("on_disk", "listed"), [("caf\u00e9", "cafe\u0301"), ("cafe\u0301", "caf\u00e9")])
def test_a_manifest_may_spell_accents_as_another_system_does(tmp_path, on_disk, listed):
    save(tmp_path, f"{on_disk}.png")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": [[f"{listed}.png", 3]]}))
    with listing(tmp_path) as found:
        assert found.manifest_labels() == [3]


def test_images_of_a_format_that_is_not_read_are_named(tmp_path):
    (tmp_path / "b.HEIC").touch()
    with pytest.raises(ss.InputError, match=r"no images.*b\.HEIC"):
        read_dataset(tmp_path)
    assert read_dataset(save(tmp_path, "a.png")).notes[0].endswith("skipped: b.HEIC")
