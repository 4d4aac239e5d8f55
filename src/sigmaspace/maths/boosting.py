"""Autoguidance (Karras et al. 2024, arXiv 2406.02507) by a preconditioning's own skip, which costs nothing."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.maths.preconditioning import NO_BOOST
from sigmaspace.maths.tensors import at_least_float32, per_example

#: One factor, or rows of (sigma, factor) in rising sigma, which are interpolated in ln(sigma) and held past the ends.
Boost: TypeAlias = float | Sequence[Sequence[float]]


def checked_boost(boost: Boost) -> Boost:
    """The boost, with any rows as tuples."""
    if not isinstance(boost, Sequence):
        require_positive(boost=boost)
        return boost
    rows = tuple(map(tuple, boost))
    are_pairs = all(len(row) == 2 and min(row) > 0 and max(row) < math.inf for row in rows)
    if not rows or not are_pairs or any(lower[0] >= higher[0] for lower, higher in pairwise(rows)):
        raise InputError("boost must be a positive factor, or rows of rising noise levels, each with its factor.")
    return rows


def boost_in_words(boost: Boost) -> str:
    if not isinstance(boost, Sequence):
        return f"{boost:g}"
    factors = [factor for _, factor in boost]
    return f"{min(factors):g} to {max(factors):g}"


def boosted(denoiser: Denoise, boost: Boost) -> Denoise:
    """M + boost(sigma) (D - M), where the network of the denoiser D corrects its preconditioning's skip M."""
    if boost == 1:
        return denoiser
    if not isinstance(denoiser, Denoiser):
        raise InputError(f"A boost {NO_BOOST}")
    reason = denoiser.preconditioning.refusal("boost")
    if reason is not None:
        raise InputError(f"A boost {reason}")
    sigmas, factors = zip(*boost, strict=True) if isinstance(boost, Sequence) else ([1.0], [boost])
    knots = denoiser.preconditioning.c_noise(torch.tensor(sigmas, dtype=torch.float64)).tolist()
    return denoiser.with_network(Amplified(denoiser.network, knots, factors))


class Amplified(nn.Module):
    """A network whose output is multiplied by a factor, which is linear in c_noise between the `knots`."""

    def __init__(self, network: nn.Module, knots: Sequence[float], factors: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.knots = knots
        self.factors = factors

    def forward(self, x: Tensor, c_noise: Tensor, **condition: Tensor) -> Tensor:
        factor = torch.full_like(c_noise, self.factors[0])
        for (low, high), (below, above) in zip(pairwise(self.knots), pairwise(self.factors), strict=True):
            factor = factor + (above - below) * ((c_noise - low) / (high - low)).clamp(0, 1)
        return per_example(factor, x) * at_least_float32(self.network(x, c_noise, **condition))
