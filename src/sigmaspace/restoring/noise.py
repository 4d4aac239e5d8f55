"""Estimating the standard deviation of white noise from a measurement alone."""

import math

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.bands import dct_matrix
from sigmaspace.maths.stationary import Stationary

#: The side of a block, for one, two and three axes. Smaller ones are tried where a mask leaves none whole.
SIDES = {1: 32, 2: 8, 3: 4}
#: The flattest blocks are used: this share of them, or enough to hold so many values.
FLATTEST_SHARE, ENOUGH_VALUES = 0.05, 2**11
FEWEST_VALUES, MOST_VALUES = 24, 2**24
#: The median of |z| for a unit Gaussian z.
MEDIAN_SIZE = 0.6745


def estimate_noise(values: Tensor, shared: bool) -> Tensor:
    """The noise of each channel [C] of values [N, C, *size], in which NaN is a gap. It may be `shared` by them.

    The values are cut into blocks. White noise has the same variance at every frequency of a block, and a signal has
    least at the highest. So blocks are ranked by their low frequencies, and the noise is measured in the high ones of
    the flattest, by a median (Ponomarenko et al. 2007). Fine texture that covers everything is taken for noise.
    """
    if not shared and values.shape[1] > 1:
        return torch.cat([estimate_noise(channel, True) for channel in values.split(1, dim=1)])
    values, side = values[: max(MOST_VALUES // values[0].numel(), 1)], SIDES.get(values.ndim - 2, 0)
    while side > 1:
        blocks = _blocks(values, [min(side, length) for length in values.shape[2:]])
        if blocks.numel() >= 2 * FEWEST_VALUES:
            return _of_blocks(_informative(blocks)).expand(values.shape[1])
        side //= 2
    raise InputError("The noise cannot be estimated from so few neighbouring values. Give it with --noise-std.")


def _blocks(values: Tensor, sides: list[int]) -> Tensor:
    """[blocks, C, *sides], without those that have a gap."""
    for axis, side in enumerate(sides, 2):
        values = values.unfold(axis, side, side)
    blocks = values.movedim(1, 1 + len(sides)).reshape(-1, values.shape[1], *sides)
    return blocks[blocks.flatten(1).isfinite().all(1)]


def _informative(blocks: Tensor) -> Tensor:
    """A region that is padded, masked out or saturated has lost its noise, unless there is little else."""
    values = blocks.flatten(2)
    varies = (values != values[..., :1]).flatten(1).any(1)
    inside = ((values > values.min()) & (values < values.max())).flatten(1).all(1)
    return next((blocks[kept] for kept in (varies & inside, varies) if kept.sum() > FLATTEST_SHARE * len(kept)), blocks)


def _of_blocks(blocks: Tensor) -> Tensor:
    _, channels, *sides = blocks.shape
    coefficients = Stationary(torch.empty(0), dct_matrix(channels, blocks.dtype, blocks.device)).analyse(blocks)
    frequency = torch.zeros(sides)
    for axis, side in enumerate(sides):
        frequency.movedim(axis, -1).add_(torch.arange(side) / max(side - 1, 1) / len(sides))
    is_high = frequency > 0.55
    roughness = coefficients[:, :, ~is_high & (frequency > 0)].square().sum((1, 2))
    count = max(math.ceil(FLATTEST_SHARE * len(blocks)), ENOUGH_VALUES // blocks[0].numel(), 1)
    flattest = coefficients[roughness.argsort(stable=True)[:count]]
    return flattest[:, :, is_high].abs().median() / MEDIAN_SIZE
