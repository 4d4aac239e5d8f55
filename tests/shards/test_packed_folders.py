"""A tar of a folder means what the folder does, or is refused."""

import pytest
from sharding import batches, encoded, numbers, opened, picture, write_files

import sigmaspace as ss
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_training import identity_of, open_source


def packed(path, names):
    """Each picture spells its place among the names."""
    files = {name: encoded(picture(place)) if name.endswith("png") else "1" for place, name in enumerate(names)}
    write_files(path, files)
    return path


def pets(*splits):
    return [f"./pets/{split}/{kind}/{index}.png" for split in splits for kind in ("cat", "dog") for index in (0, 1)]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
@pytest.mark.parametrize("splits", [("train", "test"), ("seg_train", "seg_test"), ("Training", "val2017")])
def test_a_tar_has_the_splits_and_classes_of_its_folder(tmp_path, splits, name):
    source = opened(packed(tmp_path / name, pets(*splits)))
    (batch,) = batches(source, 1, size=8)
    assert set(zip(numbers(batch.y), batch.condition["label"], strict=True)) == set(
        enumerate(["cat"] * 2 + ["dog"] * 2)
    )
    assert numbers(read_dataset(tmp_path / name, splits="held-out").examples) == [4, 5, 6, 7]


@pytest.mark.parametrize("names", [["a/x.png", "b/x.png"], ["a/0.png", "a/0.json", "a/1.png", "b/2.png"]])
def test_the_folders_of_records_are_no_classes(tmp_path, names):
    assert opened(packed(tmp_path / "a.tar", names)).data.labels is None


def test_a_folder_that_may_be_a_class_or_a_split_needs_a_choice(tmp_path):
    packed(tmp_path / "a.tar", ["control/0.png", "control/1.png", "test/2.png"])
    with pytest.raises(ss.InputError, match="may be a class, or a split"):
        opened(tmp_path)
    assert opened(tmp_path, classes=True).data.classes.names == ["control", "test"]


@pytest.mark.parametrize("names", [["images/a.png", "masks/a.png"], ["a.png", "masks/a.png"], ["a_mask.png", "a.png"]])
@pytest.mark.parametrize("options", [{}, {"masks": True}, {"masks": False}])
def test_masks_are_never_learnt_as_pictures(tmp_path, names, options):
    with pytest.raises(ss.InputError, match=r"is named as a mask.*Unpack the tar"):
        opened(packed(tmp_path / "a.tar", names), **options)


def test_nor_are_masks_in_a_tar_of_their_own(tmp_path):
    for folder in ("images", "masks"):
        packed(tmp_path / f"{folder}.tar", [f"{folder}/a.png"])
    with pytest.raises(ss.InputError, match="is named as a mask"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("stray", "needed", "unneeded"),
    [
        ("0-masklabel.png", {}, {}),
        ("0.cls", {}, {"classes": False}),
        ("0.txt", {"text_encoder": "x"}, {}),
    ],
)
@pytest.mark.usefixtures("skips_records")
def test_a_file_that_is_apart_from_its_picture_is_refused_if_it_is_needed(tmp_path, stray, needed, unneeded):
    packed(tmp_path / "a.tar", ["0.png", "1.png", stray])
    with pytest.raises(ss.InputError, match=r"The files of 0 are not next to each other in a\.tar"):
        opened(tmp_path, **needed)
    assert len(read_dataset(tmp_path, **unneeded)) == 2


def test_a_run_resumes_with_the_reading_that_it_had(tmp_path):
    now = identity_of(opened(packed(tmp_path / "a.tar", pets("seg_train", "seg_test"))))
    older = {name: now[name] for name in ("shards", "values")}
    for recorded, ignores_layout, count in ((now, False, 4), (older, True, 8)):
        source = open_source(tmp_path, None, None, {}, None, ignores_layout=ignores_layout)
        assert (identity_of(source), len(source.data)) == (recorded, count)
