"""Each job on a model whose network corrects a mixture, against what is known of Gaussian data."""

import functools
import json

import numpy as np
import pytest
import torch
from exact import seeded
from numpy.lib.stride_tricks import sliding_window_view
from runs import Planned, train
from scipy.signal import lfilter
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.bands import Bands

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "unet:width=8,multipliers=[1]", "batch": 16, "precision": "float32", "snapshots": 0}
SPECTRUM = Bands((1, 16, 16), torch.empty(0))
#: From 70 grey levels in the coarsest band down to 2 in the finest.
STDS = 70 / (1 + 10 * SPECTRUM.radius.float()) ** 1.3
COVARIANCE = np.array([[1.0, 0.9], [0.9, 1.0]])


def gaussian_pictures(count, seed=0):
    values = SPECTRUM.synthesise(STDS * torch.randn(count, 256, generator=seeded(seed)))[:, 0]
    return (128 + values).round().clamp(0, 255).byte().numpy()


def spreads(pictures):
    variances = SPECTRUM.analyse(torch.as_tensor(pictures)[:, None].float()).var(0)
    return SPECTRUM.index.bincount(variances).sqrt()


@functools.cache
def true_spreads():
    return spreads(gaussian_pictures(20_000, 1))


@pytest.fixture(scope="module")
def gaussian(tmp_path_factory):
    train(gaussian_pictures(4000), folder := tmp_path_factory.mktemp("gaussian"), steps=30, **SMALL)
    return folder


def test_default_samples_of_gaussian_pictures_have_the_true_spread_in_each_band(gaussian):
    ratios = spreads(ss.load(gaussian, device="cpu").sample(1500, precision="float32")) / true_spreads()
    assert (ratios - 1).abs().max() < 0.08


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"preconditioning": "edm"}, {"paper": True}, {"recipe": "flow"}], ids=str)
def test_the_default_sampler_of_other_designs_is_true_on_an_exact_denoiser(options):
    model = Planned(gaussian_pictures(256), steps=1, **SMALL, **options).model
    assert not isinstance(model.denoiser.preconditioning, ss.MixturePreconditioning)
    assert isinstance(model.prior, ss.priors.Isotropic)
    variances = (STDS / model.codec.scale[0]) ** 2

    def exact(x, sigma):
        return SPECTRUM.synthesise(SPECTRUM.analyse(x) * variances / (variances + sigma[:, None] ** 2))

    samples = ss.Model(exact, model.codec, sampler=model.sampler).sample(4000)
    assert (spreads(samples) / true_spreads() - 1).abs().max() < 0.06


def test_given_noise_and_inversion_go_from_sigma_max(gaussian):
    model, noise = ss.load(gaussian, device="cpu"), torch.randn(8, 1, 16, 16, generator=seeded())
    options = {"solver": "heun", "steps": 40, "clamp": False, "precision": "float32"}
    samples, others = (model.sample(noise=noise, seed=seed, **options) for seed in (0, 100))
    assert torch.equal(samples, others)
    # A Gaussian's ODE scales each of its principal directions, which here are the frequencies.
    expected = 128 + SPECTRUM.synthesise(STDS * SPECTRUM.analyse(noise))[:, 0]
    assert (samples - expected).square().mean().sqrt() < 0.2 * expected.std()
    assert (model.invert(samples, **options) - noise).square().mean().sqrt() < 0.15
    few = model.sample(noise=noise, evals=2, solver="ddim", precision="float32")
    assert (few - expected).square().mean().sqrt() < 0.5 * expected.std()


@pytest.mark.slow
def test_both_likelihoods_give_a_gaussians_entropy(tmp_path):
    data = np.random.default_rng(0).multivariate_normal([0, 0], COVARIANCE, 6000)
    model, unseen = train(data[:4000], tmp_path, steps=2, net="mlp:width=16,blocks=1"), data[4000:]
    truth = torch.distributions.MultivariateNormal(torch.zeros(2).double(), torch.tensor(COVARIANCE))
    expected = -float(truth.log_prob(torch.tensor(unseen)).mean()) / 2 / np.log(2)
    found = [ss.likelihood(model, unseen, method, quiet=True).bits_per_dim for method in ("elbo", "ode")]
    assert found == pytest.approx([expected] * 2, abs=0.04)


@pytest.mark.slow
def test_a_program_computes_the_mixture_and_starts_from_plain_noise(gaussian, tmp_path):
    ss.export(model := ss.load(gaussian, device="cpu"), tmp_path / "denoiser.pt2")
    program = torch.export.load(tmp_path / "denoiser.pt2", extra_files=(extra := {"sigmaspace.json": ""})).module()
    x, sigma, facts = torch.randn(3, 1, 16, 16), torch.tensor([0.1, 1, 5]), json.loads(extra["sigmaspace.json"])
    assert_close(program(x, sigma), model.denoiser(x, sigma), rtol=0, atol=1e-4)
    assert (facts["prior"]["name"], facts["sigmas"][0]) == ("isotropic", pytest.approx(model.denoiser.sigma_range[1]))


@pytest.mark.slow
def test_tuning_starts_from_the_mixture_and_beats_the_untuned_sampler(gaussian, tmp_path):
    model = ss.load(gaussian, device="cpu")
    tuned = ss.tune(model, 3, tmp_path / "tuned.safetensors", teachers=32, trials=3, quiet=True, precision="float32")
    assert tuned.sampler.sigma_max == pytest.approx(model.sampler.changed(steps=3).narrowed().sigma_max)
    assert tuned.report["tuned"]["error"] < 0.5 * tuned.report["untuned"]["error"]
    ratios = spreads(model.sample(1500, sampler=tuned.path, precision="float32")) / true_spreads()
    assert (ratios - 1).abs().max() < 0.1


def test_the_boost_multiplies_what_the_network_adds(gaussian):
    model = ss.load(gaussian, device="cpu")
    options = {"steps": 1, "clamp": False, "precision": "float32", "trajectory": True, "sigma_max": 0.3}
    model.codec = ss.Codec((1, 16, 16), "first")
    (x, plain), (_, boosted) = (model.sample(4, boost=boost, **options) for boost in (1, 3))
    skip = model.denoiser.preconditioning.skip(x, torch.full([4], 0.3))
    assert (plain - skip).abs().max() > 1e-3
    assert_close(boosted - skip, 3 * (plain - skip), rtol=0, atol=1e-5)


@pytest.mark.slow
def test_intervals_cover_the_later_windows_of_a_gaussian_process(tmp_path):
    steps = np.random.default_rng(0).normal(size=(6000, 4))
    series = lfilter([1], [1, -0.995], steps, axis=0).astype(np.float32)
    windows = sliding_window_view(series, 24, 0).swapaxes(1, 2)
    model = ss.train(windows[:2500].copy(), tmp_path, steps=10, net="unet:width=8,multipliers=[1]", quiet=True)
    later, future = windows[2600::100], np.broadcast_to(np.arange(24)[:, None] >= 16, (24, 4))
    samples = model.inpaint(later, future, n=9, evals=60).numpy().reshape(len(later), 9, 24, 4)
    is_covered = (samples.min(1) < later) & (later < samples.max(1))  # for 80% of exchangeable draws
    assert is_covered[:, future].mean() == pytest.approx(0.8, abs=0.06)
