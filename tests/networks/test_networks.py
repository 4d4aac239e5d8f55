import pytest
import torch
from exact import seeded
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.networks import magnitude, sizing
from sigmaspace.networks.attention import attend
from sigmaspace.networks.layers import convolution
from sigmaspace.networks.patches import from_patches, to_patches
from sigmaspace.registry import create

NETWORKS = ["unet:width=16", "unet:width=16,magnitude_preserving=true,attention=1", "dit:width=32", "mlp:width=32"]
SHAPES = [(2, 13), (1, 17, 23), (3, 20, 50), (2, 5, 6, 7)]


def shaken(network):
    for index, parameter in enumerate(network.parameters()):
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=seeded(index))
    return network.eval()


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_network_starts_at_zero_and_then_uses_every_input_of_its_own_example(name, shape):
    network, x = create("network", name, shape=shape, classes=3), torch.randn(2, *shape, generator=seeded())
    c_noise, label = torch.tensor([0.1, -0.5]), torch.tensor([0, 2])
    assert torch.equal(network(x, c_noise, label), torch.zeros_like(x))
    output = shaken(network)(x, c_noise, label)
    assert_close(network(x[:1], c_noise[:1], label[:1]), output[:1], rtol=0, atol=1e-4 * output.abs().max().item())
    for changed in (network(-x, c_noise, label), network(x, c_noise + 0.1, label), network(x, c_noise, None)):
        assert (changed - output).abs().mean() > 1e-3 * output.abs().mean()
    output.square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


@given(size=st.lists(st.integers(1, 9), min_size=1, max_size=3), patch=st.integers(1, 4), channels=st.integers(1, 3))
def test_patches_fold_and_unfold(size, patch, channels):
    x = torch.randn(2, channels, *size, generator=seeded())
    assert torch.equal(from_patches(to_patches(x, patch, 2 * patch), patch, x.shape[1:]), x)


def test_a_patch_holds_neighbours():
    assert to_patches(torch.arange(16.0).reshape(1, 1, 4, 4), 2, 2)[0, 0, 1].tolist() == [2, 3, 6, 7]


def test_attention_is_the_same_in_training_and_in_sampling():
    qkv = torch.randn(2, 10, 192, generator=seeded())
    assert_close(attend(qkv.clone().requires_grad_()), attend(qkv))


def test_magnitude_preserving_parts_preserve_magnitude():
    a, b = torch.randn(2, 512, 64, generator=seeded())
    layer = magnitude.Linear(0, 64, 256)
    layer.weight.data *= 7
    for output in (layer(a), magnitude.silu(a), magnitude.blend(a, b, 0.3), magnitude.join(a, b[:, :16])):
        assert float(output.detach().square().mean()) == pytest.approx(1, abs=0.04)
    assert_close(layer.weight.square().mean(1), torch.ones(256), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("name", "shape"), [("unet", (3, 64, 64)), ("unet", (1, 32, 32, 32)), ("dit", (3, 64, 64))])
@pytest.mark.parametrize("flops", [2e9, 2e10])
def test_a_suggested_network_costs_about_what_was_asked(name, shape, flops):
    with torch.device("meta"):
        network = create("network", {"name": name, "options": sizing.suggested_options(name, sizing.Workload(shape, flops))}, shape=shape)
        assert 0.5 < sizing.cost(network, shape) / flops < 2


def test_a_unet_for_vectors_names_the_remedy():
    with pytest.raises(ss.InputError, match="Use the mlp"):
        ss.networks.UNet((5,))


@pytest.mark.parametrize(("convert", "within"), [("half", 2e-3), ("bfloat16", 2e-2)])
def test_half_precision_stays_inside_the_network(convert, within):
    network, times = shaken(ss.networks.MLP((2,), noise_span=(-1600, 1500), width=32)), []
    network.register_forward_pre_hook(lambda _, inputs: times.append(inputs[1]))
    model = ss.Model(ss.Denoiser(network, "epsilon:time_scale=999", (0.002, 300)), ss.Codec((2,)))
    full = model.sample(16, steps=7)
    half = getattr(model, convert)().sample(16, steps=7)
    assert 0 < (half - full).norm() < within * full.norm()
    assert torch.equal(torch.cat(times[:7]), torch.cat(times[7:]))


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("make", [convolution, magnitude.Linear])
def test_a_thin_volume_gives_the_weights_their_gradient_in_bfloat16(make, depth):
    layer, x = make(3, 64, 64, 3).eval(), torch.randn(4, 64, depth, 4, 4, generator=seeded())
    weight = layer.unit_weight() if make is magnitude.Linear else layer.weight
    exact = torch.conv3d(x, weight, getattr(layer, "bias", None), padding=1)
    (expected,) = torch.autograd.grad(exact, layer.weight, x)
    for _ in range(5):
        torch.full([2**17], torch.nan)  # the faulty kernel reads memory that it has not cleared
        with torch.autocast("cpu", torch.bfloat16):
            (gradient,) = torch.autograd.grad(layer(x), layer.weight, x.bfloat16())
        assert (gradient - expected).norm() < 0.02 * expected.norm()
