"""With a fitted Gaussian as its skip and its prior, a model whose network has learnt nothing is exact."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from runs import assert_same_weights, stopping_at, train
from torch import nn
from torch.testing import assert_close

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")

DATA = np.random.default_rng(0).multivariate_normal([5, -5], [[4, 1.9], [1.9, 1]], 4000)
UNTRAINED = {"steps": 1, "lr": 1e-12, "holdout": 0, "net": "mlp:width=16,blocks=1", "batch": 8}


@pytest.fixture
def model(parts):
    train(DATA, "run", preconditioning="wiener", prior="gaussian", **UNTRAINED)
    return ss.load("run", device="cpu")


def test_sampling_may_start_at_a_low_noise_level(model):
    def narrowest_variance(**options):
        return np.linalg.eigvalsh(np.cov(model.sample(4000, solver="heun", sigma_max=0.1, **options).T))

    assert narrowest_variance() == pytest.approx(np.linalg.eigvalsh(np.cov(DATA.T)), rel=0.07)
    model.prior = ss.priors.Isotropic()
    assert narrowest_variance()[0] > 3 * np.linalg.eigvalsh(np.cov(DATA.T))[0]


@pytest.mark.parametrize(("method", "within"), [("ode", 0.002), ("elbo", 0.04)])
def test_both_likelihoods_end_in_the_prior(model, method, within):
    data = torch.tensor(DATA)
    exact = -torch.distributions.MultivariateNormal(data.mean(0), data.T.cov()).log_prob(data[:100]).mean() / 2
    found = ss.likelihood(model, DATA[:100], method, sigma_max=0.2, quiet=True)
    assert found.bits_per_dim == pytest.approx(float(exact) / math.log(2), abs=within)


def test_an_exported_program_holds_the_operator(model):
    ss.export(model, "denoiser.pt2")
    x, sigma = torch.linspace(-1, 1, 6).reshape(3, 2), torch.tensor([0.1, 1, 3])
    assert_close(torch.export.load("denoiser.pt2").module()(x, sigma), model.denoiser(x, sigma))


def test_a_prior_with_no_inverse_refuses_inversion(model):
    with pytest.raises(ss.InputError, match="Define its `to_noise`"):
        model.invert(DATA[:2], steps=2)


def test_the_default_estimate_of_the_kl_divergence_is_unbiased():
    prior, y, sigma = ss.priors.Isotropic(), torch.full([100_000, 1], 0.7), torch.tensor(0.8)
    noise = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    exact = torch.distributions.kl_divergence(*map(torch.distributions.Normal, (0.7, 0.0), (0.8, math.hypot(0.8, 0.5))))
    assert ss.Prior.kl(prior, y, noise, sigma).mean() == pytest.approx(float(exact), abs=0.01)
    assert prior.kl(y, noise, sigma).mean() == pytest.approx(float(exact))


def test_an_operator_that_overrides_nothing_is_edms_preconditioning():
    network, generator = ss.networks.MLP((3,), width=8, blocks=1), torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.3, generator=generator)
    y = torch.randn(8, 3, generator=generator)
    ours, edm = (ss.Denoiser(network, one) for one in (ss.preconditioning.Operator(), "edm"))
    draws, sigma = ss.Draws.like(y, generator), torch.linspace(0.1, 4, 8)
    assert_close(ours(y, sigma), edm(y, sigma))
    assert_close(ss.DenoisingLoss()(ours, y, draws), ss.DenoisingLoss()(edm, y, draws), rtol=1e-4, atol=1e-5)
    assert_close(ours.preconditioning.from_denoised(ours(y, sigma), y, sigma), edm.predict(y, sigma))


@ss.register("class-means")
class ClassMeans(ss.preconditioning.Operator, nn.Module):
    """It keeps tensors in a buffer, uses the condition, and shows the network its skip as well."""

    def __init__(self, width=0):
        super().__init__()
        self.register_buffer("means", torch.zeros(3, width))

    def fit(self, examples):
        fitted = ClassMeans(examples.y.shape[1])
        for index in range(2):
            fitted.means[index] = examples.y[examples.condition["label"] == index].mean(0)
        return fitted

    def skip(self, x, sigma, label):
        return self.means[label]

    def network_input(self, x, skip, sigma):
        return torch.cat([super().network_input(x, skip, sigma), skip], dim=1)


@pytest.mark.slow
def test_an_operators_buffers_are_saved_and_fitted_again_if_no_checkpoint_was(tmp_path, device):
    labels = DATA[:, 0] > 5
    options = {**UNTRAINED, "steps": 4, "labels": labels, "preconditioning": "class-means", "device": device}
    whole = train(DATA, tmp_path / "whole", **options)
    assert whole.denoiser.network.maps == 2
    samples = ss.load(tmp_path / "whole", device=device).sample(2, label=[False, True])
    assert samples.numpy() == pytest.approx(np.array([DATA[~labels].mean(0), DATA[labels].mean(0)]), abs=1e-3)

    with stopping_at(1):
        train(DATA, tmp_path / "broken", **options)
    shutil.rmtree(tmp_path / "broken/checkpoints")
    (tmp_path / "broken/model.safetensors").unlink()
    assert_same_weights(train(DATA, tmp_path / "broken", **options).cpu(), whole.cpu())


def test_all_of_the_manuals_parts_work_together_on_each_device(parts, device):
    data, captions = np.exp(DATA[:64] / 5), ["one", "two words"] * 32
    choices = {
        "codec": "log",
        "conditioner": "words",
        "objective": "huber",
        "preconditioning": "wiener",
        "prior": "gaussian",
    }
    train(
        data,
        "run",
        condition=captions,
        device=device,
        **choices,
        **UNTRAINED | {"steps": 3, "lr": 0.01, "holdout": 0.2},
    )
    options = {"condition": "one", "guidance": [2, parts.Cool(), lambda rows: rows[:, 0]], "steps": 3}
    there, here = (ss.load("run", device=one) for one in (device, "cpu"))
    assert_close(there.sample(2, **options), here.sample(2, **options), rtol=1e-3, atol=1e-4)
    scores = (
        ss.likelihood(one, data[:2], "ode", condition=captions[:2], tolerance=0.01, quiet=True) for one in (there, here)
    )
    assert next(scores).bits_per_dim == pytest.approx(next(scores).bits_per_dim, abs=0.01)


@pytest.mark.parametrize(
    ("option", "name"),
    [("prior", "Gaussian"), ("preconditioning", "Wiener"), ("codec", "Log"), ("conditioner", "Words")],
)
def test_a_fit_that_returns_nothing_is_named(parts, option, name):
    (cls := getattr(parts, name)).fit = lambda self, examples: None
    with pytest.raises(ss.InputError, match=f"{name}.fit must return the fitted {option}, and returned None"):
        train(DATA, "run", condition=DATA, steps=1, **{option: cls()})


def test_an_export_records_the_prior_or_refuses_it(model):
    ss.export(model, "denoiser.pt2")
    torch.export.load("denoiser.pt2", extra_files=(extra := {"sigmaspace.json": ""}))
    assert json.loads(extra["sigmaspace.json"])["prior"]["options"]["axes"]["$torch"] == model.prior.axes.tolist()
    with pytest.raises(ss.InputError, match="no place for a codec or a prior"):
        ss.export(model, "pipeline")
