"""Which built-in kind some data has. A signal with no channel axis is also a row."""

import numpy as np
import pandas as pd
import pytest

import sigmaspace as ss
from sigmaspace.api.sampling import destination_for, plan_samples
from sigmaspace.arrays.modality import Arrays
from sigmaspace.reading import kinds
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.tables.modality import Tables, Vectors

MODEL = ss.Model(ss.GaussianMixture(np.zeros((1, 1, 4)), 0.5), ss.Codec((1, 4), "none"))


@pytest.mark.parametrize(
    ("source", "modality"),
    [
        (pd.DataFrame({"team": ["north", "south"] * 20, "age": [30, 40, 50, 60] * 10}), Tables()),
        (np.arange(120.0).reshape(40, 3), Vectors()),
        (np.arange(120.0).reshape(5, 1, 24), Arrays()),
    ],
)
def test_data_and_the_format_that_is_fitted_to_it_have_the_same_kind(source, modality):
    data = read_dataset(source, typed=True)
    assert kinds.modality_for_data(data) == modality
    codec = modality.fit_codec(data, {"paper": False, "flip": False, "augment": 0, "recipe": "edm"})
    assert kinds.modality_for_format(codec.format) == modality


def test_a_subclass_of_a_built_in_kind_is_the_users_own():
    class Scans(Arrays):
        pass

    assert kinds.is_built_in(Arrays())
    assert not kinds.is_built_in(Scans())


def test_a_signal_has_values_fixed_and_goes_to_a_table(tmp_path):
    (sampled,) = plan_samples(MODEL, 3, {"where": "x1=2", "evals": 4})
    destination_for(MODEL, tmp_path / "made.csv").write([sampled.pending])
    assert pd.read_csv(tmp_path / "made.csv")["x1"].tolist() == [2, 2, 2]


def test_a_signal_can_still_change_its_length():
    assert MODEL.sample(2, size=7, evals=2, frame=True).shape == (2, 7)
