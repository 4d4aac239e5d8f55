"""A model with a mixture starts a posterior sample from that mixture's exact posterior."""

import numpy as np
import pytest
from gaussian import SIDE, assert_distributed_as, matrix_of, pictures, posterior

import sigmaspace as ss


@pytest.fixture(scope="module")
def with_a_mixture(tmp_path_factory, blank_previews):
    """Its network has all but not moved, so the model is its mixture."""
    folder = tmp_path_factory.mktemp("gaussian")
    ss.train(pictures(4000), folder, steps=1, lr=1e-9, net="unet:width=8,multipliers=[1]", quiet=True)
    return folder


@pytest.mark.slow
def test_a_sample_starts_low_down_from_the_exact_posterior_of_the_mixture(with_a_mixture, device):
    model, truth, hole = ss.load(with_a_mixture, device=device), pictures(1, seed=5), np.tri(SIDE, dtype=bool)
    levels = []
    model.denoiser.register_forward_pre_hook(lambda _, arguments: levels.append(float(arguments[1].cpu()[0])))
    samples = model.inpaint(truth, hole, n=200, evals=30, precision="float32")
    assert max(levels) < model.sampler.sigma_max / 2
    assert_distributed_as(samples, *posterior(matrix_of(lambda y: y * ~hole), truth[0] * ~hole, 0))


@pytest.mark.slow
def test_the_exact_start_follows_each_sample_s_condition_and_mask(tmp_path, blank_previews):
    """The pictures are the Gaussian ones, plus a brightness that is the condition."""
    brightness = 200 * np.random.default_rng(1).normal(size=(3000, 1))
    options = {"steps": 1, "lr": 1e-9, "net": "unet:width=8,multipliers=[1]", "quiet": True}
    model = ss.train(pictures(3000) + brightness[..., None], tmp_path, condition=brightness, **options)
    truth, holes, given = pictures(2, seed=5), np.stack([np.tri(SIDE), 1 - np.eye(SIDE)]) > 0, [[-150.0], [250.0]]
    offsets = np.array(given)[..., None]
    samples = model.inpaint(np.where(holes, np.nan, truth + offsets), condition=given, n=150, evals=30).numpy()
    for found, picture, hole, offset in zip(np.split(samples, 2), truth, holes, offsets, strict=True):
        matrix = np.diag(~hole.ravel()).astype(float)
        assert_distributed_as(found - offset, *posterior(matrix, picture * ~hole, 0))
