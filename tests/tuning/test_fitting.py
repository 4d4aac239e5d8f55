import torch
from exact import normal
from torch.testing import assert_close

from sigmaspace.tuning.fitting import regress


def test_regression_finds_each_bands_own_weights():
    terms, weights, band = normal(3, 16, 40).float(), normal(3, 2, seed=1).float(), torch.arange(40) % 2
    assert_close(regress(terms, (weights[:, None, band] * terms).sum(0), band), weights, rtol=0, atol=1e-4)
