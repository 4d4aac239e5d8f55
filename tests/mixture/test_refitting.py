"""Fine-tuning fits a new mixture, and only if the new data differs."""

import numpy as np
import pytest
import torch
from runs import Planned, stopping_at, train

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")


def pictures(count, colours, seed=0):
    """Blocks whose colours are mixed from the given ones."""
    generator = np.random.default_rng(seed)
    blocks = generator.normal(size=(count, 4, 4, len(colours))).repeat(2, 1).repeat(2, 2)
    return (128 + blocks @ np.array(colours) + generator.normal(size=(count, 8, 8, 3))).clip(0, 255).astype(np.uint8)


def colourful(count, seed=0):
    return pictures(count, 35 * np.eye(3), seed)


def brown(count):
    return pictures(count, [[35, 25, 15]])


def green_magenta(images):
    return (np.asarray(images, float) @ [-0.5, 1, -0.5]).std()


def mixture_of(model):
    return model.denoiser.preconditioning.density.spectrum


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    model = train(colourful(600), folder, steps=2, net="unet:width=8,multipliers=[1]", batch=4, snapshots=0)
    assert green_magenta(model.sample(32, evals=4)) > 30
    return folder


@pytest.mark.parametrize("count", [4, 20, 300])
def test_samples_take_the_colours_of_the_new_pictures_and_are_no_copies(base, tmp_path, count):
    train(data := brown(count), tmp_path, init=base, steps=2, batch=4, snapshots=0)
    samples = ss.load(tmp_path).sample(32, evals=4).numpy()
    assert green_magenta(samples) < 4
    assert samples[..., 0].std() == pytest.approx(35, rel=0.3)
    assert np.abs(samples[:, None].astype(float) - data).mean((2, 3, 4)).min() > 10


@pytest.mark.parametrize("count", [1, 5, 40, 600])
def test_more_of_the_same_data_keeps_the_mixture(base, count):
    model = ss.load(base)
    first_mixture = mixture_of(model).clone()
    Planned(colourful(count, seed=1), init=model, steps=1)
    assert torch.equal(mixture_of(model), first_mixture)


def test_frozen_weights_stay_as_they_are_beside_a_new_mixture(base, tmp_path):
    model = ss.load(base)
    for name, weight in model.named_parameters():
        weight.requires_grad_(name.endswith("bias"))
    tuned = train(brown(100), tmp_path, init=model, steps=2, batch=4, snapshots=0)
    assert green_magenta(tuned.sample(16, evals=4)) < 4
    assert all(torch.equal(tuned.get_parameter(name), model.get_parameter(name)) for name in model.frozen_weights)
    assert green_magenta(model.sample(16, evals=4)) > 30


def test_a_run_that_is_stopped_goes_on_with_its_new_mixture(base, tmp_path):
    options = {"init": base, "steps": 2, "batch": 4, "snapshots": 0}
    with stopping_at(1):
        train(brown(100), tmp_path / "broken", **options)
    resumed, whole = (train(brown(100), tmp_path / name, **options) for name in ("broken", "whole"))
    assert torch.equal(resumed.sample(4, evals=2), whole.sample(4, evals=2))
