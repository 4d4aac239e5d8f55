"""The images that a run wrote among the data are not data."""

import json
import shutil

import pytest
from PIL import Image

from sigmaspace.arrays.folders import listing
from sigmaspace.files import Ledger
from sigmaspace.files.png_mark import write_marked_png

IMAGE = Image.new("L", (8, 8))
DATA = ["cat/a.png", "dog/b.png"]
PREVIEWS = ["preview.png", "previews/step-0000100.png"]
PLACES = pytest.mark.parametrize("place", [".", "run", "cat/runs/first"])


def save(root, names, software="GIMP"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("wb") as file:
            write_marked_png(IMAGE, file, software)
    return root


def save_record(run, data="/elsewhere/data"):
    record = {"format": "run", "version": 1, "content": {"sources": {"data": data}}}
    (run / "run.json").write_text(json.dumps(record))


def names(path):
    with listing(path) as found:
        return [image.name.as_posix() for image in found.images]


@pytest.fixture(params=["folder", "zip"])
def packed(request, tmp_path):
    """Gives the folder `data` as it is, or in a zip."""
    if request.param == "folder":
        return lambda: tmp_path / "data"
    return lambda: tmp_path / shutil.make_archive(tmp_path / "data", "zip", tmp_path, "data")


@PLACES
@pytest.mark.parametrize("has_record", [True, False])
def test_marked_previews_and_sheets_are_skipped(tmp_path, packed, place, has_record):
    run = save(tmp_path / "data", DATA) / place
    save(run, [*PREVIEWS, "sheet.png"], software="sigmaspace")
    if has_record:
        save_record(run)
    assert names(packed()) == DATA
    with listing(packed()) as found:
        assert "Images that belong to a run were skipped" in found.notes[0]


@PLACES
def test_unmarked_previews_are_skipped_beside_their_record(tmp_path, packed, place):
    run = save(tmp_path / "data", DATA) / place
    save_record(save(run, PREVIEWS))
    assert names(packed()) == DATA


def test_a_run_inside_the_data_is_skipped_whole_but_its_samples_can_be_named(tmp_path):
    save(tmp_path, ["a.png", "run/samples/000000.png"])
    save_record(tmp_path / "run")
    assert names(tmp_path) == ["a.png"]
    assert names(tmp_path / "run/samples") == ["000000.png"]


@pytest.mark.parametrize("data", ["/before/a/move/cat", r"C:\before\a\move\cat"])
def test_a_class_that_was_trained_in_its_own_folder_keeps_its_images(tmp_path, data):
    save(tmp_path, [*DATA, "cat/preview.png"])
    save_record(tmp_path / "cat", data)
    assert names(tmp_path) == DATA


def test_the_images_that_a_ledger_lists_are_skipped(tmp_path):
    save_record(save(tmp_path, DATA))
    Ledger(tmp_path / "study").put("figure.png", tmp_path / DATA[0])
    assert names(tmp_path) == DATA


def test_our_own_results_are_data_outside_a_run(tmp_path):
    assert names(save(tmp_path, ["restored.png"], software="sigmaspace")) == ["restored.png"]


@pytest.mark.parametrize("text", ['{"camera": 2}', "[]", "not JSON"])
def test_a_users_own_files_may_have_the_names_of_a_runs(tmp_path, text):
    files = ["cat/a.png", "cat/preview.png", "dog/previews/b.png"]
    (save(tmp_path, files) / "cat/run.json").write_text(text)
    assert names(tmp_path) == files
