"""Fine-tuning fits again whatever described the first data, and only if the new data differs."""

import numpy as np
import pytest
import torch
from runs import train

import sigmaspace as ss

PICTURES = {"net": "unet:width=8", "batch": 4}
VECTORS = {"net": "mlp:width=16,blocks=1", "batch": 32}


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
    train(colourful(600), folder := tmp_path_factory.mktemp("base"), steps=2, **PICTURES)
    return folder


@pytest.mark.parametrize("count", [4, 20, 300])
def test_samples_take_the_colours_of_the_new_pictures_and_are_no_copies(base, tmp_path, count):
    train(data := brown(count), tmp_path, init=base, steps=2, batch=4)
    samples = ss.load(tmp_path).sample(32, evals=4).numpy()
    assert green_magenta(ss.load(base).sample(32, evals=4)) > 30
    assert green_magenta(samples) < 4
    assert samples[..., 0].std() == pytest.approx(35, rel=0.3)
    assert np.abs(samples[:, None].astype(float) - data).mean((2, 3, 4)).min() > 10


@pytest.mark.parametrize("count", [1, 5, 40, 600])
def test_more_of_the_same_data_keeps_the_mixture(base, tmp_path, count):
    tuned = train(colourful(count, seed=1), tmp_path, init=base, steps=1, batch=4)
    assert torch.equal(mixture_of(tuned), mixture_of(ss.load(base)))


def test_frozen_weights_stay_as_they_are_beside_a_new_mixture(base, tmp_path):
    model = ss.load(base)
    for name, weight in model.named_parameters():
        weight.requires_grad_(name.endswith("bias"))
    tuned = train(brown(100), tmp_path, init=model, steps=2, batch=4)
    assert green_magenta(tuned.sample(16, evals=4)) < 4
    assert all(torch.equal(tuned.get_parameter(name), model.get_parameter(name)) for name in model.frozen_weights)
    assert green_magenta(model.sample(16, evals=4)) > 30


def test_a_run_that_is_stopped_goes_on_with_its_new_mixture(base, tmp_path):
    def stop(figures):
        raise KeyError

    options = {"init": base, "steps": 12, "batch": 4}
    with pytest.raises(KeyError):
        train(brown(100), tmp_path / "broken", callback=stop, **options)
    resumed, whole = (train(brown(100), tmp_path / name, **options) for name in ("broken", "whole"))
    assert torch.equal(resumed.sample(4, evals=2), whole.sample(4, evals=2))


@pytest.mark.parametrize("options", [{}, {"preconditioning": "edm", "prior": "mixture"}], ids=str)
def test_sampling_starts_where_the_new_data_is(tmp_path, options):
    data = np.random.default_rng(0).normal(size=(1000, 2))
    train(data, tmp_path / "first", steps=1, **VECTORS, **options)
    prior = train(data + 6, tmp_path / "moved", init=tmp_path / "first", steps=1).prior
    start = prior.sample(torch.randn(4000, 2, generator=torch.Generator().manual_seed(0)), 5.0, torch.zeros_like)
    assert start.mean(0).tolist() == pytest.approx([3, 3], abs=0.3)


def test_other_units_and_a_column_that_was_constant_are_learnt(tmp_path):
    data = np.random.default_rng(0).normal(size=(1000, 4))
    first = train(data * [1, 1, 1, 0], tmp_path / "first", steps=1, **VECTORS)
    tuned = train(data * [2, 1e4, 1e-4, 1], tmp_path / "other", init=tmp_path / "first", steps=1)
    assert tuned.codec.scale[0] == first.codec.scale[0]
    assert tuned.sample(1000).std(0).tolist() == pytest.approx([2, 1e4, 1e-4, 1], rel=0.15)


def test_bounds_and_point_masses_are_those_of_the_new_data(tmp_path):
    generator = np.random.default_rng(0)
    uniform, normal = generator.uniform(size=2000), generator.normal(size=2000)
    train(np.stack([uniform, uniform.clip(0.3), normal], axis=1), tmp_path / "first", steps=1, **VECTORS)
    data = np.stack([uniform.clip(max=0.7), 0.3 + 0.7 * uniform[::-1], generator.uniform(-1, 1, 2000)], axis=1)
    samples = train(data, tmp_path / "other", init=tmp_path / "first", steps=1).sample(2000).numpy()
    assert (samples[:, 0] == 0.7).mean() == pytest.approx(0.3, abs=0.05)
    assert (samples[:, 1] == samples[:, 1].min()).mean() < 0.002
    assert samples[:, 0].max() == 0.7
    assert abs(samples[:, 2]).max() <= 1


def test_bounds_that_are_given_win(tmp_path):
    data = np.random.default_rng(0).uniform(size=(999, 2))
    train(data, tmp_path / "first", steps=1, **VECTORS)
    assert train(data, tmp_path / "free", init=tmp_path / "first", steps=1, bounds=(None, None)).sample(999).min() < 0
