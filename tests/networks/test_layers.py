import pytest
import torch
from exact import seeded

from sigmaspace.networks import magnitude
from sigmaspace.networks.layers import convolution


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
