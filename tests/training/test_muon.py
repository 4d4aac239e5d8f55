"""Muon."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from sigmaspace.training.muon import affordable_block, orthogonalise


@pytest.mark.parametrize("shape", [(2, 32, 96), (2, 96, 32)])
def test_muon_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    assert_close(u.mT @ orthogonalise(matrices) @ vh.mT, torch.eye(32).expand(2, 32, 32), rtol=0, atol=0.33)


def test_muon_takes_blocks_where_whole_matrices_would_cost_more_than_the_step():
    layer = nn.Linear(512, 256, bias=False)
    step = 6 * 64 * layer.weight.numel()
    assert affordable_block(layer, 32, 100 * step) is None
    with FlopCounterMode(display=False) as counter:
        result = orthogonalise(layer.weight.detach()[None], block := affordable_block(layer, 32, step))
    assert step / 2 < counter.get_total_flops() <= step
    assert (torch.linalg.svdvals(result.view(-1, block, 512)) - 1).abs().max() < 0.35
