"""What the U-Net, the DiT and the MLP have in common."""

import pytest
import torch
from exact import seeded
from tiny import shaken
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.registry import create

NETWORKS = ["unet:width=16", "unet:width=16,magnitude_preserving=true,attention=1", "dit:width=32", "mlp:width=32"]
SHAPES = [(2, 13), (1, 17, 23), (3, 20, 50), (2, 5, 6, 7)]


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
