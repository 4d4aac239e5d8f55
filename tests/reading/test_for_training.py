"""Opening a run's data with its labels and conditions, which are never cropped in silence."""

import numpy as np
import pytest
from PIL import Image

import sigmaspace as ss
from sigmaspace.reading.for_training import difference, open_source


def save(folder, size, count=4):
    folder.mkdir(parents=True)
    for index in range(count):
        Image.fromarray(np.random.default_rng(index).integers(256, size=size, dtype=np.uint8)).save(
            folder / f"{index}.png"
        )
    return folder


@pytest.fixture
def square(tmp_path):
    return save(tmp_path / "square", (6, 6))


def test_the_encoding_reaches_labels(square, tmp_path):
    (tmp_path / "labels.csv").write_text("label\nkočka\nkočka\nkůň\nkůň\n", "cp1250")
    with pytest.warns(ss.Notice, match="read as cp1250"):
        source = open_source(square, tmp_path / "labels.csv", None, {"encoding": "cp1250"}, None)
    assert source.data.classes.names == ["kočka", "kůň"]


@pytest.mark.parametrize("options", [{}, {"crop": 4}])
def test_a_condition_of_other_proportions_is_refused(square, tmp_path, options):
    with pytest.raises(ss.InputError, match=r"0.png is 6x6 and its condition is 6x12.*--size"):
        open_source(square, None, save(tmp_path / "wide", (6, 12)), options, None)


def test_a_condition_that_is_cropped_on_request_is_said_to_be(square, tmp_path):
    notes = open_source(square, None, save(tmp_path / "wide", (6, 12)), {"size": 6}, None).data.notes
    assert "--condition: 4 of 4 images resized and centre-cropped to 6x6" in str(notes)


def test_an_image_is_not_cropped_about_its_centre_while_its_condition_stays_whole(tmp_path):
    pairs = save(tmp_path / "full", (8, 12)), None, save(tmp_path / "small", (4, 6))
    with pytest.raises(ss.InputError, match="has other proportions than --size"):
        open_source(*pairs, {"size": 8, "crop": 4}, None)
    assert len(open_source(*pairs, {"size": "16x24", "crop": 4}, None).data) == 4


def test_a_thumbnail_may_have_rounded_sides(tmp_path):
    source = open_source(save(tmp_path / "full", (33, 50)), None, save(tmp_path / "small", (8, 13)), {}, None)
    assert source.data.conditions["condition"].examples.shape == (4, 33, 50)


@pytest.mark.parametrize(
    ("then", "now", "words"),
    [
        ({"count": 4}, {"count": 4}, None),
        ({"count": 4}, {"count": 5}, "the count of its examples was 4, and is now 5"),
        ({"labels": "a"}, {"labels": "b"}, "it had other labels"),
        ({"labels": None}, {"labels": "b"}, "it had no labels"),
        ({"labels": "a"}, {"labels": None}, "it had its own labels"),
        ({"shards": 2}, {}, "it had 2 shards, and now has none"),
    ],
)
def test_other_data_is_told_apart_in_words(then, now, words):
    assert difference(then, now) == words
