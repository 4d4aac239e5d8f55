"""Changing an encoded batch."""

import torch

import sigmaspace as ss
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.training.batches import flipped


def test_a_condition_that_a_hook_added_passes_through_a_flip():
    batch = ss.Batch(torch.tensor([[[1.0, 2.0]]]), {"angle": torch.tensor([[3.0, 4.0]])})
    mirrored = flipped(batch, Conditioners(), torch.tensor([True]))
    assert mirrored.y.tolist() == [[[2.0, 1.0]]]
    assert mirrored.condition["angle"].tolist() == [[3.0, 4.0]]
