"""A bound holds as much of the samples as it does of the data, whether that is nothing or a point mass."""

from functools import partial

import numpy as np
import pytest
import torch
from runs import train
from scipy import stats
from torch.testing import assert_close

import sigmaspace as ss

TINY = {"net": "mlp:width=32,blocks=2", "batch": 128}
EDGED = {
    "uniform": stats.uniform(-3, 6),
    "exponential": stats.expon(-2),
    "half-normal": stats.halfnorm(5),
    "beta": stats.beta(1, 3),
}


def blurred(data, count=20_000, blur=0.1, **options):
    """Samples of a model that has learnt the data but for a blur of a fifth of its spread, as a short run does."""
    codec = ss.Codec.fit(data, **options)
    y = codec.encode(data[np.arange(count) % len(data)])
    y = y + blur * torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    return codec.decode(codec.clamp(y)).numpy()


def on_its_ends(samples):
    """The share that repeats the least or the greatest."""
    return (((samples == samples.min()) | (samples == samples.max())).sum() - 2) / samples.size


@pytest.mark.parametrize("shape", [(200, 1), (5000, 1), (40, 8, 8)], ids=str)
@pytest.mark.parametrize("name", EDGED)
def test_an_edge_with_no_point_mass_gets_none_and_is_never_passed(name, shape):
    truth = EDGED[name]
    samples = blurred(data := truth.rvs(shape, random_state=1))
    assert truth.pdf(samples.min()) > 0
    assert name != "uniform" or samples.max() <= 3
    assert on_its_ends(samples) < 0.001
    band = truth.ppf(0.1)
    assert (samples < band).mean() == pytest.approx((data < band).mean(), abs=0.03)


@pytest.mark.parametrize("solver", [None, "heun", "ddpm"])
def test_an_exact_denoiser_of_a_blurred_uniform_gives_the_uniform(solver):
    data = np.stack([np.linspace(-3, 3, 200), np.linspace(100, 10, 200)], axis=1)
    codec = ss.Codec.fit(data)
    model = ss.Model(ss.GaussianMixture(codec.encode(data), 0.15), codec)
    samples = model.sample(2000, solver=solver, steps=40, sigma_max=10).numpy()
    for column, truth in zip(samples.T, (stats.uniform(-3, 6), stats.uniform(10, 90)), strict=True):
        assert on_its_ends(column) < 0.001
        assert (abs(truth.cdf(column) - 0.5) > 0.45).mean() == pytest.approx(0.1, abs=0.025)


def test_the_last_level_of_integers_is_as_likely_as_its_neighbours():
    samples = blurred(np.arange(6000)[:, None] % 60 + 100, count=300_000)
    assert np.bincount(samples[:, 0] - 100) / len(samples) == pytest.approx(np.full(60, 1 / 60), rel=0.07)


@pytest.mark.parametrize("count", [30, 100, 400, 5000])
def test_a_gaussian_has_no_bound(count):
    limits = ss.Codec.fit(np.random.default_rng(0).normal(size=(count, 200))).limits
    assert limits is None or np.isfinite(limits.values()).mean() < 0.015


def test_rounding_is_no_point_mass():
    samples = blurred(np.random.default_rng(0).uniform(-1, 1, (20_000, 1)).round(2))
    assert on_its_ends(samples) < 0.001


@pytest.mark.parametrize(("count", "share"), [(5000, 0.3), (5000, 0.01), (5000, 0.002), (50, 0.1)])
def test_each_end_has_its_own_mass_however_small(count, share):
    data = np.random.default_rng(0).uniform(2, 7, (count, 1))
    data[: int(share * count)] = 7
    samples = blurred(data, blur=0.07)
    assert (samples == 7).mean() == pytest.approx(share, rel=0.1)
    assert (samples == samples.min()).mean() < 0.001


def test_a_few_saturated_pixels_stay_saturated_and_are_not_torn_from_the_picture():
    data = np.random.default_rng(0).normal(size=(50, 16, 16)).clip(max=2.4)
    codec = ss.Codec.fit(data)
    assert not codec.limits.gaps().any()
    assert (blurred(data, count=200, blur=0.05) == 2.4).mean() == pytest.approx((data == 2.4).mean(), rel=0.5)


def test_a_reward_sees_the_value_that_a_sample_will_have():
    codec = ss.Codec.fit(np.linspace(0, 1, 999)[:, None])
    y = torch.linspace(-1.5, 1.5, 50)[:, None].double()
    assert_close(codec.to_data(y), codec.decode(y))


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """A model of a uniform parameter, given a noisy observation of it."""
    generator, folder = np.random.default_rng(0), tmp_path_factory.mktemp("simulated")
    theta = generator.uniform(-1, 1, (3000, 2)).astype(np.float32)
    train(theta, folder, condition=theta + 0.3 * generator.normal(size=theta.shape), steps=150, **TINY)
    return folder


def require_near_the_edge(samples):
    assert abs(samples).max() <= 1
    assert on_its_ends(samples) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"evals": 4}, {"clamp": False}, {"guidance": 2}], ids=str)
def test_a_posterior_against_the_edge_of_its_prior_does_not_pile_up_there(simulated, options):
    samples = ss.load(simulated).sample(4000, condition=np.array([[1.0, 0]]), **options)[:, 0].numpy()
    require_near_the_edge(samples)
    truth = stats.truncnorm(-2 / 0.3, 0, 1, 0.3)
    assert options or samples.mean() == pytest.approx(truth.mean(), abs=0.05)
    assert options or (samples > 0.95).mean() == pytest.approx(truth.sf(0.95), abs=0.04)


@pytest.mark.slow
def test_nor_does_it_in_edits_restorations_and_distilled_models(simulated, tmp_path):
    model, given = ss.load(simulated), {"condition": np.array([[1.0, 0]])}
    example = np.array([[0.95, 0]], np.float32)
    first_column = partial(np.take, indices=0, axis=-1)
    require_near_the_edge(
        first_column(model.inpaint(example, np.array([True, False]), n=500, evals=12, **given).numpy())
    )
    require_near_the_edge(first_column(model.sdedit(example, n=500, evals=12, **given).numpy()))
    restored = model.restore(example, noise_std=0.3, n=500, evals=12, **given)
    require_near_the_edge(first_column(np.asarray(restored.samples)))
    conditions = np.random.default_rng(0).uniform(-1.3, 1.3, (500, 2))
    data = conditions.clip(-0.9, 0.9).astype(np.float32)
    student = ss.distill(simulated, data, tmp_path, condition=conditions, steps=3, batch=32, quiet=True)
    require_near_the_edge(first_column(student.sample(1000, **given).numpy()))
