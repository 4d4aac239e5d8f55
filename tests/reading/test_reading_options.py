"""Options of reading that would change nothing, and conditions that would be cropped."""

import numpy as np
import pytest
from PIL import Image
from tiny import IMAGES, MLP, TABLE

import sigmaspace as ss
from sigmaspace.reading.for_training import open_source


def save(folder, size, count=4):
    folder.mkdir(parents=True)
    for index in range(count):
        Image.fromarray(np.random.default_rng(index).integers(256, size=size, dtype=np.uint8)).save(
            folder / f"{index}.png"
        )
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    np.savetxt(root / "table.csv", TABLE, delimiter=",", header="a,b,c", comments="")
    np.save(root / "array.npy", IMAGES)
    for folder in ("pictures", "splits/train", "splits/val"):
        save(root / folder, (6, 6))
    return root


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("table.csv", "--resample nearest"),
        ("table.csv", "--classes"),
        ("table.csv", "--no-classes"),
        ("table.csv", "--masks"),
        ("array.npy", "--resample area"),
        ("array.npy", "--classes"),
        ("array.npy", "--encoding cp1252"),
        ("array.npy", "--gap x"),
        ("array.npy", "--min-count 2"),
        ("pictures", "--classes"),
        ("pictures", "--encoding cp1252"),
        ("pictures", "--gap x"),
        ("pictures", "--min-count 2"),
        ("pictures", "--channel-axis first"),
        ("pictures", "--no-masks"),
        ("splits", "--holdout 0.5"),
    ],
)
def test_an_option_that_would_change_nothing_is_refused(data, tmp_path, refused, name, flags):
    error = refused("train", data / name, "--out", tmp_path / "run", "--steps", 1, *flags.split())
    assert f"emove {flags.split()[0]}" in error


def test_a_run_that_was_started_with_such_an_option_still_opens_its_data(data):
    assert len(open_source(data / "array.npy", None, None, {"resample": "area"}, None, recorded={}).data) == len(IMAGES)


def test_the_encoding_reaches_labels(data, tmp_path):
    (tmp_path / "labels.csv").write_text("label\nkočka\nkočka\nkůň\nkůň\n", "cp1250")
    source = open_source(data / "pictures", tmp_path / "labels.csv", None, {"encoding": "cp1250"}, None)
    assert source.data.classes.names == ["kočka", "kůň"]


@pytest.mark.parametrize("options", [{}, {"crop": 4}])
def test_a_condition_of_other_proportions_is_refused(data, tmp_path, options):
    with pytest.raises(ss.InputError, match=r"0.png is 6x6 and its condition is 6x12.*--size"):
        ss.train(data / "pictures", tmp_path / "run", condition=save(tmp_path / "wide", (6, 12)), steps=1, **options)


def test_a_condition_that_is_cropped_on_request_is_said_to_be(data, tmp_path, run):
    wide = save(tmp_path / "wide", (6, 12))
    said = run(
        "train",
        data / "pictures",
        "--out",
        tmp_path / "run",
        "--condition",
        wide,
        "--size",
        6,
        "--steps",
        1,
        "--net",
        MLP,
    )
    assert "--condition: 4 of 4 images resized and centre-cropped to 6x6" in str(said)


def test_an_image_is_not_cropped_about_its_centre_while_its_condition_stays_whole(tmp_path):
    pairs = save(tmp_path / "full", (8, 12)), None, save(tmp_path / "small", (4, 6))
    with pytest.raises(ss.InputError, match="has other proportions than --size"):
        open_source(*pairs, {"size": 8, "crop": 4}, None)
    assert len(open_source(*pairs, {"size": "16x24", "crop": 4}, None).data) == 4


def test_a_thumbnail_may_have_rounded_sides(tmp_path):
    source = open_source(save(tmp_path / "full", (33, 50)), None, save(tmp_path / "small", (8, 13)), {}, None)
    assert source.data.conditions["condition"].examples.shape == (4, 33, 50)
