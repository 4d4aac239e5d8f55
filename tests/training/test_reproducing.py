"""A run's config file makes it again."""

import numpy as np
import pytest
import torch
from runs import PLAIN, VECTORS, train

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")


@pytest.mark.parametrize("name", ["epsilon", "scaled-score"])
def test_a_run_whose_prediction_type_brought_its_own_defaults_repeats(tmp_path, name):
    np.save(tmp_path / "data.npy", VECTORS)
    train(tmp_path / "data.npy", tmp_path / "first", steps=2, **PLAIN | {"preconditioning": name})
    again = ss.train(config=tmp_path / "first/config.toml", out=tmp_path / "again", quiet=True)
    assert torch.equal(again.sample(4), ss.load(tmp_path / "first").sample(4))
