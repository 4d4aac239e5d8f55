"""Folders of pictures with training, validation and test splits."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from tiny import MLP

import sigmaspace as ss
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import LAYOUT, ArraySource
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_training import difference, identity_of, open_source

#: A picture's first pixel tells its split.
TRAIN, VALIDATION, TEST = 10, 120, 240
pytestmark = pytest.mark.usefixtures("blank_previews")
QUICK = {"steps": 2, "batch": 4, "net": MLP, "quiet": True}


def save(root, folders, count=3):
    random = np.random.default_rng(0)
    for folder, level in folders.items():
        for index in range(count):
            pixels = random.integers(level, level + 10, (6, 6), np.uint8)
            pixels[0, 0] = level
            (path := root / f"{folder}{index}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return root


def with_classes(pattern, names=("train", "val", "test")):
    levels = dict(zip(names, (TRAIN, VALIDATION, TEST), strict=True))
    return {pattern.format(split=split, kind=kind): levels[split] for split in names for kind in ("cat", "dog")}


def opened(path, labels=None, condition=None, ignores_layout=False, **asked):
    return open_source(path, labels, condition, asked, None, ignores_layout=ignores_layout)


def levels(source):
    return source and sorted(source.data.examples[source.rows, 0, 0].tolist())


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "folders",
    [
        with_classes("{split}/{kind}/"),
        with_classes("{kind}/{split}/"),
        with_classes("pets/{split}/{kind}/"),
        with_classes("{split}/images/{kind}/"),
        with_classes("{kind}/{split}-"),
        with_classes("{split}/{kind}/", ["Training", "Validation", "TEST"]),
        with_classes("{split}/{kind}/", ["train2017", "dev", "evaluation"]),
        with_classes("{split}/{kind}/", ["seg_train", "seg_valid", "seg_hold-out"]),
        with_classes("{split}/{kind}/", ["train_data", "val", "test_set"]),
        with_classes("{split}_{kind}/"),
    ],
    ids=lambda folders: next(iter(folders)),
)
def test_only_the_training_split_is_learnt_and_the_validation_split_is_held_out(tmp_path, folders, zipped):
    path = save(tmp_path / "data", folders)
    source = opened(shutil.make_archive(path, "zip", tmp_path, "data") if zipped else path)
    training, held_out = source.split(0.02, 1000)
    assert levels(training) == [TRAIN] * 6 and levels(held_out) == [VALIDATION] * 6
    data = source.data
    assert data.classes.names == ["cat", "dog"] and data.classes.counts == [3, 3]
    assert all(data.classes.names[label] in str(file) for label, file in zip(data.labels, data.files, strict=True))
    assert (
        data.notes[0]
        == "Splits: train (6 files) is learnt, validation (6 files) is held out, test (6 files) is skipped"
    )


@pytest.mark.parametrize(
    ("folders", "validated"),
    [
        ({"train/": TRAIN, "val/": VALIDATION, "test/": TEST}, [VALIDATION] * 3),
        ({"train/": TRAIN, "test/": TEST, "unlabelled/": TEST}, None),
        ({"train/images/": TRAIN, "val/cat/": VALIDATION}, [VALIDATION] * 3),
        ({"": TRAIN, "test/": TEST}, None),
    ],
)
def test_splits_without_classes_give_none(tmp_path, folders, validated):
    source = opened(save(tmp_path, folders))
    training, held_out = source.split(0.02, 1000)
    assert levels(training) == [TRAIN] * 3 and levels(held_out) == validated and source.data.labels is None


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["car/", "train/"], ["car", "train"]),
        (["cat/", "freight_train/", "test_tube/"], ["cat", "freight_train", "test_tube"]),
        (["freight_train/", "test_tube/"], ["freight_train", "test_tube"]),
        (["freight_train/freight_train_", "test_tube/test_tube_"], ["freight_train", "test_tube"]),
        (["invalid/", "valid/"], ["invalid", "valid"]),
        (["train/car/", "train/train/", "test/car/", "test/train/"], ["car", "train"]),
        (["train/cat/", "train/dog/"], ["cat", "dog"]),
        (["train/cat/", "train/dog/", "val/", "val/bird/"], ["cat", "dog"]),
    ],
)
def test_classes_are_told_from_splits(tmp_path, folders, classes):
    data = opened(save(tmp_path, dict.fromkeys(folders, TRAIN))).data
    assert data.classes.names == classes and len(data) == 3 * len(classes)


def test_a_folder_that_may_be_a_class_or_a_split_is_refused(tmp_path):
    save(tmp_path, {"control/": TRAIN, "test/": TEST})
    with pytest.raises(ss.InputError, match=r"may be a class, or a split.*--classes"):
        opened(tmp_path)
    assert opened(tmp_path, classes=True).data.classes.names == ["control", "test"]


@pytest.mark.parametrize("folders", [["gloves/", "helmet/", "mask/"], ["image/a", "label/b"]])
def test_a_class_that_is_named_as_masks_are_is_kept_if_classes_are_asked_for(tmp_path, folders):
    save(tmp_path, dict.fromkeys(folders, TRAIN))
    classes = [folder.partition("/")[0] for folder in folders]
    with pytest.raises(ss.InputError, match=r"named as a mask.*--classes"):
        opened(tmp_path)
    assert opened(tmp_path, classes=True).data.classes.names == classes


def test_a_folder_with_no_training_split_is_refused(tmp_path):
    with pytest.raises(ss.InputError, match="no training split, only test and validation"):
        opened(save(tmp_path, {"val/": VALIDATION, "test/": TEST}))
    assert len(opened(tmp_path / "test").data) == 3


def test_captions_labels_and_conditions_follow_their_pictures(tmp_path):
    splits = {"train/": TRAIN, "val/": VALIDATION, "test/": TEST}
    data, partners = save(tmp_path / "data", splits), save(tmp_path / "partners", splits)
    for split in splits:
        rows = [{"file_name": f"{index}.png", "text": f"{split}{index}.png"} for index in range(3)]
        (data / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    in_order = np.repeat([TEST, TRAIN, VALIDATION], 3)
    found = opened(data, in_order, {"partner": partners, "number": in_order[:, None] / 1}, text_encoder="any").data
    own = found.examples[:, 0, 0].tolist()
    assert own == [TRAIN] * 3 + [VALIDATION] * 3
    assert found.conditions["text"].examples.tolist() == [file.as_posix() for file in found.files]
    assert found.conditions["partner"].examples[:, 0, 0].tolist() == own
    assert found.conditions["number"].examples[:, 0].tolist() == own
    assert [int(found.classes.names[label]) for label in found.labels] == own


def test_scans_have_splits_too(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    for folder, level in with_classes("{split}/{kind}").items():
        (tmp_path / folder).mkdir(parents=True)
        nibabel.save(
            nibabel.Nifti1Image(np.full((4, 4, 4), level, np.int16), np.eye(4)), tmp_path / folder / "a.nii.gz"
        )
    data = opened(tmp_path).data
    assert data.examples[:, 0, 0, 0].tolist() == [TRAIN, TRAIN, VALIDATION, VALIDATION]
    assert data.held_out.tolist() == [False, False, True, True] and data.labels.tolist() == [0, 1, 0, 1]


@pytest.mark.slow
def test_a_model_is_fitted_to_the_training_split_and_scored_on_the_test_split(tmp_path):
    data = save(tmp_path / "data", with_classes("{split}/{kind}/"), count=4)
    model = ss.train(data, tmp_path / "run", **QUICK)
    assert model.codec.mean[0] < TRAIN + 10
    scored = ss.likelihood(model, data, max_draws=2, quiet=True).per_example
    assert {row["example"].split("/")[0] for row in scored} == {"test"}
    quick = {"features": "values", "evals": 2, "quiet": True}
    assert set(ss.evaluate(model, data, **quick).reference[:, 0, 0].tolist()) == {TRAIN}
    assert set(ss.evaluate(model, data, held_out=data, **quick).reference[:, 0, 0].tolist()) == {TEST}


def test_a_run_that_took_splits_for_classes_reads_its_data_as_it_did(tmp_path):
    save(tmp_path, with_classes("{split}/{kind}/"))
    then = identity_of(ArraySource(read_dataset(tmp_path, ignores_layout=True), np.arange(18), ignores_layout=True))
    source = opened(tmp_path, ignores_layout=True)
    assert source.data.classes.names == ["test", "train", "val"]
    assert identity_of(source) == then and LAYOUT not in then


def test_a_picture_that_moves_to_the_validation_split_makes_it_other_data(tmp_path):
    save(tmp_path, {"train/a": TRAIN, "val/b": VALIDATION})
    then = identity_of(opened(tmp_path))
    (tmp_path / "train/a2.png").rename(tmp_path / "val/a2.png")
    assert "another validation split" in difference(then, identity_of(opened(tmp_path)))


def test_equal_pictures_are_held_out_together_unless_the_run_began_otherwise():
    pictures = np.random.default_rng(0).integers(256, size=(50, 6, 6), dtype=np.uint8).repeat(4, axis=0)
    training, held_out = opened(pictures).split(0.1, None)
    assert len(held_out.rows) == 20 and not set(training.rows // 4) & set(held_out.rows // 4)
    _, as_before = opened(pictures, ignores_layout=True).split(0.1, None)
    assert as_before.rows.tolist() == sorted(np.random.default_rng(0).permutation(200)[:20])


@pytest.mark.parametrize("common", range(11))
def test_a_very_common_example_is_never_held_out(common):
    groups = np.concatenate([np.arange(11), np.full(29, common)])
    _, held_out = ArraySource(Dataset(np.zeros((40, 1)), groups=groups), np.arange(40)).split(0.2, None)
    assert len(held_out.rows) == 8 and common not in groups[held_out.rows]
