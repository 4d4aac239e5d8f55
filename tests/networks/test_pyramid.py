"""The network that sees a picture at the scale that suits its noise level."""

import math

import pytest
import torch
from exact import seeded
from tiny import shaken
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.stationary import dct
from sigmaspace.networks.scales import lowpassed, shrinkage_at, upsampled

SHAPE = (3, 37, 50)
#: One noise level for each scale, from the finest.
C_NOISE = torch.tensor([0.1, 1.0, 4.0]).log() / 4


def pyramid(**options):
    return shaken(ss.networks.Pyramid(SHAPE, classes=3, maps=3, width=8, switches=[0.5, 2], **options))


def inputs(count=3):
    return torch.randn(2, count, *SHAPE, generator=seeded())


@pytest.mark.parametrize("scale", [0, 1, 2])
def test_a_scale_keeps_white_noise_white_and_a_flat_picture_flat(scale):
    basis = torch.eye(7 * 10, dtype=torch.float64).view(-1, 7, 10)
    matrix = lowpassed(basis, scale).flatten(1)
    assert_close(matrix.T @ matrix, torch.eye(matrix.shape[1], dtype=torch.float64))
    flat = lowpassed(torch.ones(7, 10), scale)
    assert_close(flat / shrinkage_at((7, 10), scale), torch.ones_like(flat))
    assert_close(upsampled(flat, scale, (7, 10)), torch.ones(7, 10))


@pytest.mark.parametrize("patch", [1, 2])
def test_it_starts_at_zero_and_each_example_is_its_own(patch):
    x, maps = inputs()
    label = torch.tensor([0, 2, 1])
    assert not ss.networks.Pyramid(SHAPE, classes=3, maps=3, switches=[0.5, 2])(x, C_NOISE, label, maps).any()
    network = pyramid(patch=patch)
    output = network(x, C_NOISE, label, maps)
    for row in range(3):
        alone = network(*(values[[row]] for values in (x, C_NOISE, label, maps)))
        assert_close(alone, output[[row]], rtol=0, atol=1e-4 * output.abs().max().item())
    output.square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize("cascade", [False, True])
def test_only_a_cascade_changes_detail_that_is_finer_than_the_scale(cascade):
    x, maps = inputs()
    spectra = dct(pyramid(cascade=cascade)(x, C_NOISE, maps=maps)).square()
    for scale in (1, 2):
        finer_share = spectra[scale, ..., math.ceil(50 / 2**scale) :].sum() / spectra[scale].sum()
        assert (finer_share > 1e-3) if cascade else (finer_share < 1e-9)


def test_a_window_of_the_whole_picture_gives_what_the_picture_does():
    network = pyramid()
    x, maps = inputs(1)
    shrinkage = shrinkage_at(SHAPE[1:], 2)
    of_window = network(lowpassed(x, 2), C_NOISE[2:], maps=lowpassed(maps, 2) / shrinkage, are_windows=True)
    assert_close(lowpassed(network(x, C_NOISE[2:], maps=maps), 2) / shrinkage, of_window, rtol=1e-3, atol=1e-3)


def test_far_from_its_edges_a_window_gives_what_the_picture_does():
    network = shaken(ss.networks.Pyramid((1, 96, 96), width=8, multipliers=[1, 1], switches=[0.5]))
    x = torch.randn(1, 1, 96, 96, generator=seeded())
    of_window = network(x[..., 24:72, 8:56], C_NOISE[:1], are_windows=True)
    assert_close(of_window[..., 18:30, 18:30], network(x, C_NOISE[:1])[..., 42:54, 26:38], rtol=1e-3, atol=1e-3)


def test_a_noise_map_that_is_the_same_everywhere_changes_nothing():
    network = pyramid()
    x, maps = inputs()
    by_map = network(x, C_NOISE[:, None, None, None].expand_as(x), maps=maps)
    assert_close(by_map, network(x, C_NOISE, maps=maps), rtol=0, atol=1e-3 * by_map.abs().max().item())


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [((2, 16), {}, "Use --net unet"), (SHAPE, {"switches": [2, 1]}, "rising"), (SHAPE, {"switches": [0]}, "rising")],
)
def test_what_it_cannot_be_is_refused(shape, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.networks.Pyramid(shape, **options)
