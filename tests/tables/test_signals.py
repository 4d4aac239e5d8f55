"""A signal with no channel axis is also a row."""

import numpy as np
import pandas as pd

import sigmaspace as ss
from sigmaspace.api.sampling import destination_for, plan_samples

MODEL = ss.Model(ss.GaussianMixture(np.zeros((1, 1, 4)), 0.5), ss.Codec((1, 4), "none"))


def test_it_has_values_fixed_and_goes_to_a_table(tmp_path):
    (sampled,) = plan_samples(MODEL, 3, {"where": "x1=2", "evals": 4})
    destination_for(MODEL, tmp_path / "made.csv").write([sampled.samples])
    assert pd.read_csv(tmp_path / "made.csv")["x1"].tolist() == [2, 2, 2]


def test_it_can_still_change_its_length():
    assert MODEL.sample(2, size=7, evals=2, frame=True).shape == (2, 7)
