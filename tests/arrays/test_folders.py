import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays.pictures import contact_sheet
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


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("place", [".", "run", "cat/runs/first"])
def test_the_pictures_of_a_run_are_not_data(trained, tmp_path, place, recorded, zipped):
    data = save(tmp_path / "data", "cat/a.png", "dog/b.png")
    shutil.copytree(trained, data / place, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    contact_sheet(PIXELS[None, ..., None]).save(data / place / "sheet.png")
    if not recorded:
        (data / place / "run.json").unlink()
    source = shutil.make_archive(data, "zip", tmp_path, "data") if zipped else data
    assert names(source) == ["cat/a.png", "dog/b.png"]
    assert "Images that belong to a run were skipped" in read_dataset(source).notes[0]


def test_a_run_inside_the_data_is_passed_over_whole_but_its_samples_can_be_named(trained, tmp_path):
    save(tmp_path, "a.png", "run/samples/000000.png")
    shutil.copy(trained / "run.json", tmp_path / "run")
    assert (names(tmp_path), names(tmp_path / "run/samples")) == (["a.png"], ["000000.png"])


def test_a_class_that_was_trained_in_its_own_folder_keeps_its_images(tmp_path):
    save(tmp_path, "cat/a.png", "cat/preview.png", "dog/b.png")
    record = {"format": "run", "version": 1, "content": {"sources": {"data": "/before/a/move/cat"}}}
    (tmp_path / "cat/run.json").write_text(json.dumps(record))
    assert names(tmp_path) == ["cat/a.png", "dog/b.png"]


@pytest.mark.parametrize("text", ['{"camera": 2}', "[]", "not JSON"])
def test_a_users_own_files_may_have_the_names_of_a_runs(tmp_path, text):
    save(tmp_path, "cat/a.png", "cat/preview.png", "dog/previews/b.png")
    (tmp_path / "cat/run.json").write_text(text)
    assert names(tmp_path) == ["cat/a.png", "cat/preview.png", "dog/previews/b.png"]


def test_images_of_a_format_that_is_not_read_are_named(tmp_path):
    (tmp_path / "b.HEIC").touch()
    with pytest.raises(ss.InputError, match=r"no images.*b\.HEIC"):
        read_dataset(tmp_path)
    assert read_dataset(save(tmp_path, "a.png")).notes[0].endswith("skipped: b.HEIC")
