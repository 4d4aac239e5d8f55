"""Which modality reads some data, and what is done for a user's own."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import sigmaspace as ss
from sigmaspace.arrays.modality import Arrays
from sigmaspace.data.dataset import Dataset
from sigmaspace.modality import Modality
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.whole import read_whole
from sigmaspace.tables.modality import Tables, Vectors

CURVES = np.random.default_rng(0).normal(size=(3, 2, 8))


@ss.register("test-curves")
@dataclass(frozen=True)
class Curves(Modality):
    """A file, which gives a plain array, or a folder of them, in which a name's first word is its class."""

    read_options = ("crop",)

    def reads(self, source):
        return source.suffix == ".curve" or any(source.glob("*.curve"))

    def read(self, source, request):
        if source.is_file():
            return [np.loadtxt(source)]
        files = sorted(source.glob("*.curve"))
        labels = [file.stem.partition("-")[0] for file in files]
        return Dataset([np.loadtxt(file) for file in files], labels, files=files)


@pytest.fixture
def folder(tmp_path):
    """It also holds a picture, which the built-in reader would take."""
    for name, curve in zip(["arc-1", "arc-2", "loop-1"], CURVES, strict=True):
        np.savetxt(tmp_path / f"{name}.curve", curve)
    Image.new("L", (8, 2)).save(tmp_path / "cover.png")
    return tmp_path


def model_of(modality, shape=(2, 8)):
    model = ss.Model(ss.GaussianMixture(torch.zeros(1, *shape), 0.5), ss.Codec(shape))
    model.modality = modality
    return model


def label_names(data):
    return data.conditions_of(slice(None))["label"].tolist()


@pytest.mark.parametrize(
    ("source", "options", "modality"),
    [
        (CURVES, {}, Arrays),
        (CURVES[:, 0], {}, Vectors),
        ([{"a": 1.0, "b": 2.0}], {}, Vectors),
        (pd.DataFrame(CURVES[0].T, columns=["a", "b"]), {"columns": ["b"]}, Vectors),
        (pd.DataFrame(CURVES[0].T, columns=["a", "b"]), {"typed": True, "min_count": 1}, Tables),
    ],
)
def test_the_result_says_which_modality_it_is(source, options, modality):
    assert type(read_dataset(source, **options).modality) is modality


def test_a_users_modality_is_asked_first_and_may_give_a_plain_array(folder):
    for source, examples in [(folder, CURVES), (str(folder / "arc-2.curve"), CURVES[1:2])]:
        data = read_dataset(source)
        assert data.modality == Curves()
        assert np.array_equal(data.examples, examples)


def test_its_labels_are_indexed_or_replaced_or_ignored(folder):
    assert read_dataset(folder).labels.tolist() == [0, 0, 1]
    assert label_names(read_dataset(folder)) == ["arc", "arc", "loop"]
    assert label_names(read_dataset(folder, ["x", "y", "x"])) == ["x", "y", "x"]
    (folder / "labels.csv").write_text("file,label\nloop-1,c\narc-1,a\narc-2,b\n")
    assert label_names(read_dataset(folder, folder / "labels.csv")) == ["a", "b", "c"]
    assert read_dataset(folder, classes=False).labels is None


@pytest.mark.parametrize("option", [{"size": 4}, {"channels": 1}, {"columns": ["a"]}, {"header": False}], ids=str)
def test_options_that_it_has_no_use_for_are_refused(folder, option):
    with pytest.raises(ss.InputError, match=f"Curves .* has no use for --{next(iter(option))}"):
        read_dataset(folder, **option)
    assert len(read_dataset(folder, crop=4)) == 3


def test_a_model_reads_with_its_own_modality_and_checks_the_result(folder):
    model = model_of(Curves())
    assert np.array_equal(read_for(model, folder, resize=True).examples, CURVES)
    assert np.array_equal(read_whole(folder, model.codec.format, modality=Curves())[0].examples, CURVES)
    assert read_for(model, CURVES).modality == Curves()
    with pytest.raises(ss.InputError, match=r"shape \(2, 8\), but the model's are float32 of shape \(2, 4\)"):
        read_for(model_of(Curves(), (2, 4)), folder)
    assert read_dataset(folder, modality=Arrays()).examples.dtype == np.uint8


def test_its_files_are_named_within_their_folder_and_a_damaged_one_is_the_users_mistake(folder):
    assert [str(file) for file in read_dataset(folder).files] == ["arc-1.curve", "arc-2.curve", "loop-1.curve"]
    (folder / "arc-1.curve").write_text("words")
    with pytest.raises(ss.InputError, match=r"Curves cannot read .*words"):
        read_dataset(folder)


def test_a_path_that_is_not_there_is_not_offered_to_it(tmp_path):
    with pytest.raises(ss.InputError, match="does not exist"):
        read_dataset(tmp_path / "absent.curve")


def test_a_dataset_may_be_given_with_the_names_of_its_classes():
    data = read_dataset(Dataset(torch.zeros(3, 2), ["b", "a", "b"]))
    assert (data.classes.names, data.labels.tolist(), data.modality) == (["a", "b"], [1, 0, 1], Vectors())
