"""An average that is saved and restored goes on exactly."""

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import sigmaspace as ss


def network(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width))


def advance(ema, steps):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for tensor in ema.module.state_dict().values():
            tensor.copy_(10 * torch.rand(tensor.shape, generator=generator))
        ema.update()


def through_safetensors(state, path):
    return safetensors.torch.load(safetensors.torch.save(state))


def through_torch(state, path):
    torch.save(state, path)
    return torch.load(path, weights_only=True)


@pytest.mark.parametrize("stored", [through_safetensors, through_torch])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_restored_average_goes_on_exactly(stored, dtype, tmp_path):
    unbroken, restored = ss.EMA(network().to(dtype), 0.2), ss.EMA(network().to(dtype))
    advance(unbroken, range(5))
    restored.load_state_dict(stored(unbroken.state_dict(), tmp_path / "ema.pt"))
    for ema in (unbroken, restored):
        advance(ema, range(5, 8))
    assert_close(restored.average.state_dict(), unbroken.average.state_dict(), rtol=0, atol=0)
    assert not torch.equal(restored.average[0].weight, restored.module[0].weight.float())


@pytest.mark.parametrize("state", [network().state_dict(), ss.EMA(network(5)).state_dict()], ids=["module", "wider"])
def test_another_state_is_refused_and_changes_nothing(state):
    ema = ss.EMA(network())
    advance(ema, range(2))
    before = {name: tensor.clone() for name, tensor in ema.state_dict().items()}
    with pytest.raises(ss.InputError, match="not the state of an EMA of this module"):
        ema.load_state_dict(state)
    assert_close(ema.state_dict(), before, rtol=0, atol=0)


def test_a_module_that_has_no_gradients_at_all_is_still_averaged():
    plain, without = ss.EMA(network(), 0.2), ss.EMA(network().requires_grad_(False), 0.2)
    for ema in (plain, without):
        advance(ema, range(3))
    assert_close(without.state_dict(), plain.state_dict(), rtol=0, atol=0)
