"""Fixing which pretrained encoder a run uses."""

from dataclasses import replace

import torch

from sigmaspace import cluster
from sigmaspace.pretrained.encoder import Pretrained


def pin(encoder: Pretrained, device: torch.device) -> None:
    """Machines round differently, and all ranks must describe one model. So they take rank zero's fingerprint."""
    encoder.device = device
    encoder.pin()
    fingerprint = encoder.reference.fingerprint
    assert fingerprint
    outputs = cluster.on_rank_zero(lambda: fingerprint["outputs"])
    encoder.reference = replace(encoder.reference, fingerprint={**fingerprint, "outputs": outputs})
