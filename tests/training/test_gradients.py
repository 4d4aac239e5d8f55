"""However a step's gradient is computed, it is that of the whole batch."""

import torch
from runs import PLAIN, VECTORS, Planned, assert_same_weights
from torch import nn
from torch.testing import assert_close


def test_accumulation_makes_up_the_same_batch():
    options = {"net": PLAIN["net"], "steps": 8, "batch": 32}
    whole, parts = (Planned(VECTORS, micro_batch=size, **options).trained() for size in (32, 5))
    assert (whole.gradients.micro_batch_count, parts.gradients.micro_batch_count) == (1, 7)
    assert_close(parts.result.state_dict(), whole.result.state_dict(), rtol=0, atol=2e-5)


class WithStatistics(nn.Module):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.layers = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 2))

    def forward(self, x, c_noise):
        return self.layers(x)


def test_compiling_has_one_trial_which_leaves_no_trace(monkeypatch):
    calls = []

    def counting(forward, **_):
        return lambda *inputs: calls.append(None) or forward(*inputs)

    monkeypatch.setattr(torch, "compile", counting)
    plain, compiled = (
        Planned(VECTORS, steps=3, compile=wanted, **PLAIN | {"net": WithStatistics()}).trained()
        for wanted in (False, True)
    )
    assert len(calls) == 1 + 3
    assert_same_weights(compiled.model, plain.model)
