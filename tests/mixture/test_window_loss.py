"""Windows of pictures, the mixture's denoiser inside them, and the loss on them."""

import numpy as np
import pytest
import torch
from exact import seeded
from fields import Fields
from runs import Planned
from tiny import shaken
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.batch import Batch
from sigmaspace.mixture.window_loss import WindowDenoising
from sigmaspace.mixture.windows import WindowedMixture
from sigmaspace.networks.scales import lowpassed

SHAPE = (3, 96, 112)
LABELS = np.arange(120) % 2


@pytest.fixture(scope="module")
def pictures():
    """Two classes, which differ in a blotch that is far beyond what independent frequencies would give."""
    blotch = 40 * np.outer(np.hanning(96), np.sin(np.linspace(0, 9, 112)))[..., None]
    signs = np.random.default_rng(0).choice([-1, 1], 120) + LABELS
    return (Fields(SHAPE, std=20).draw(120) + signs[:, None, None, None] * blotch).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def model(pictures):
    model = Planned(pictures, labels=LABELS, steps=100, precision="float32").model
    shaken(model.denoiser.network, 0.02)
    return model


def windows_at(model, scale, count, place=0.0):
    mixture = WindowedMixture(model.preconditioning.density, 3)
    return mixture, mixture.windows(torch.full([count], scale), torch.full([count, 2], place))


@pytest.mark.parametrize("scale", [0, 1, 2])
def test_windows_reach_both_corners_of_the_picture_at_their_scale(model, scale):
    y = torch.randn(2, *SHAPE, generator=seeded())
    for place, corner in [(0.0, np.s_[..., :24, :28]), (0.9999, np.s_[..., -24:, -28:])]:
        mixture, windows = windows_at(model, scale, 4, place)
        assert_close(mixture.cut(y, windows), lowpassed(y, scale)[corner].repeat_interleave(2, 0), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("scale", "sigma", "within"), [(2, 3.0, 1e-3), (2, 30.0, 1e-3), (1, 1.0, 0.15), (0, 0.2, 0.1)])
def test_a_window_is_denoised_as_its_picture_is(model, pictures, scale, sigma, within):
    """Exactly at the coarsest scale, and otherwise to a small share of the denoiser's own error."""
    density = model.preconditioning.density
    y, label = model.codec.encode(pictures[:8]), torch.tensor(LABELS[:8])
    sigmas, noise = torch.full([8], sigma), torch.randn(y.shape, generator=seeded())
    mixture, windows = windows_at(model, scale, 8, 0.5)
    exact = mixture.cut(model.prior.denoised(y + sigma * noise, sigmas, label=label), windows)

    own_noise, other_noise = mixture.cut(noise, windows), density.bands.analyse(noise)[:, density.leading]
    filtered = mixture.filtered(mixture.cut(y, windows) + sigma * own_noise, sigmas, windows)
    denoised = filtered + mixture.correction(y, own_noise, other_noise, sigmas, windows, label)
    inside = np.s_[..., 4:-4, 4:-4]
    error = (exact - mixture.cut(y, windows))[inside].norm()
    assert (denoised - exact)[inside].norm() < within * error
    if sigma == 30:
        assert (filtered - exact).norm() > 0.1 * error


def test_at_the_coarsest_scale_the_loss_is_that_of_the_picture_less_its_finer_detail(model, pictures):
    y, label = model.codec.encode(pictures[:4]), torch.tensor(LABELS[:4])
    sigma = 2 * model.denoiser.network.switches[-1]
    objective = WindowDenoising(ss.densities.LogUniform(sigma, sigma * 1.00001), "constant", scales=3)
    noise = torch.randn(y.shape, generator=seeded())
    draws = objective.draw(y, seeded(1))._replace(noise=lowpassed(noise, 2)[:, None])
    errors = lowpassed(model.denoiser(y + sigma * noise, sigma, label=label) - y, 2)
    expected = errors.square().flatten(1).sum(1) / y[0].numel()
    assert_close(objective(model.denoiser, y, draws, label=label)["loss"], expected, rtol=2e-3, atol=0)


def test_what_is_masked_does_not_count(model, pictures):
    y = model.codec.encode(pictures[:8])
    draws = model.objective.draw(y, seeded())

    def loss(weight):
        return model.objective(model.denoiser, Batch(y, model.null_condition(8), weight=weight), draws)["loss"]

    half = torch.ones_like(y[:, :1])
    half[..., 56:] = 0
    assert_close(loss(torch.ones_like(half)), loss(None), rtol=1e-4, atol=0)
    assert not loss(torch.zeros_like(half)).any()
    assert 0.2 < loss(half).sum() / loss(None).sum() < 0.8


def test_another_network_is_refused(pictures):
    with pytest.raises(ss.InputError, match="needs a pyramid of 2 scales"):
        Planned(pictures, steps=1, net="unet", objective="windows:scales=2")
