import pytest
import torch
from exact import seeded
from torch.testing import assert_close

from sigmaspace.networks import magnitude


def test_magnitude_preserving_parts_preserve_magnitude():
    a, b = torch.randn(2, 512, 64, generator=seeded())
    layer = magnitude.Linear(0, 64, 256)
    layer.weight.data *= 7
    for output in (layer(a), magnitude.silu(a), magnitude.blend(a, b, 0.3), magnitude.join(a, b[:, :16])):
        assert float(output.detach().square().mean()) == pytest.approx(1, abs=0.04)
    assert_close(layer.weight.square().mean(1), torch.ones(256), rtol=0, atol=1e-3)
