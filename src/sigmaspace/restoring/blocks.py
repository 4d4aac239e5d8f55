"""Cutting a measurement into small blocks, and finding the coefficients in each that tell noise from signal."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.errors import InputError
from sigmaspace.maths.bands import dct_matrix
from sigmaspace.restoring.block_likelihoods import (
    MIN_VARIANCE,
    Evidence,
    gaussian_log_likelihoods,
    quantised_log_likelihoods,
)
from sigmaspace.restoring.jpeg import MID_GREY, Jpeg

#: The side of a block, for one, two and three axes.
SIDES = {1: 32, 2: 8, 3: 4}
#: Smaller blocks tell less, but more of them miss a picture's edges.
SMALL_SIDE = 5
MAX_BLOCKS = 768
MAX_SIMULATED_BLOCKS = 8192
#: A block's brightness is measured in this many parts along each axis.
PARTS = 2
#: A block has lost its noise if this share of its values are equal.
MAX_EQUAL_SHARE = 0.65
#: Blocks that have lost their noise are left out, unless under this share would remain.
MIN_KEPT_SHARE = 0.05


class PrincipalAxes(NamedTuple):
    """The principal axes of each of the C components of a block that has k positions.

    Attributes:
        variances: [C, k], as shares of each component's largest. They are NaN along axes that the block lacks.
        directions: [C, positions, k].
    """

    variances: Tensor
    directions: Tensor


class BlockSpectra:
    """How measurements [N, C, *size] that were simulated with no noise vary within a block.

    The channels are first decorrelated into components by a cosine transform, so that the first is their mean.
    """

    def __init__(self, simulated: Tensor, side: int | None = None) -> None:
        _, channels, *size = simulated.shape
        side = side or SIDES.get(len(size), 2)
        self.simulated = simulated.double()
        self.sides = [min(side, length) for length in size]
        self.to_components = dct_matrix(channels, torch.float64, torch.device("cpu"))

        blocks = _random_subset(_cut(self.simulated, self.sides, overlap=2), MAX_SIMULATED_BLOCKS).flatten(2)
        blocks = self.to_components @ (blocks - blocks.mean(2, keepdim=True))
        self.covariances = torch.einsum("nci,ncj->cij", blocks, blocks) / len(blocks)
        self.axes_of_a_whole_block = self._principal_axes(torch.ones(blocks.shape[2], dtype=torch.bool))

    @cached_property
    def in_small_blocks(self) -> "BlockSpectra":
        return BlockSpectra(self.simulated, SMALL_SIDE)

    def evidence(self, values: Tensor, levels: Tensor) -> Evidence:
        """For one measurement [C, *size], in which NaN is a gap, and noise of each of these standard deviations."""
        blocks = _cut(_padded_to_whole_blocks(values[None], self.sides), self.sides)
        blocks = blocks[_is_known(blocks).sum(1) > 1]
        if not len(blocks):
            raise too_few_values()
        blocks = _random_subset(blocks[_has_noise(blocks)], MAX_BLOCKS)

        squares, variances = self._squared_coefficients(blocks)
        return Evidence(
            log_likelihoods=gaussian_log_likelihoods(squares.flatten(0, 1), variances.flatten(0, 1), levels),
            shares=self.to_components.square().repeat(len(blocks), 1),
            brightness=_brightness(blocks).repeat_interleave(len(self.to_components), 0),
        )

    def jpeg_evidence(self, values: Tensor, levels: Tensor, jpeg: Jpeg) -> Evidence:
        """For one decoded picture [C, H, W], by the probability of the steps that its file holds."""
        picture = values[None]
        stored = jpeg.stored(picture.nan_to_num(MID_GREY))
        simulated = jpeg.analyse(self.simulated)
        planes = [
            _plane_evidence(picture, jpeg, plane, stored[plane], simulated[plane], levels)
            for plane in range(len(values))
        ]
        if not len(planes[0].shares):
            raise too_few_values()
        return Evidence(
            log_likelihoods=torch.cat([plane.log_likelihoods for plane in planes]),
            shares=torch.cat([plane.shares for plane in planes]),
            brightness=torch.cat([plane.brightness for plane in planes]),
        )

    def _squared_coefficients(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """The squares of each block's coefficients along its principal axes, and their variances l: [n, C, k]."""
        is_known = _is_known(blocks)
        values = blocks.flatten(2).where(is_known[:, None], math.nan)
        centred = self.to_components @ (values - values.nanmean(2, keepdim=True)).nan_to_num()

        squares = torch.empty_like(centred)
        variances = torch.empty_like(centred)
        patterns, pattern_of = is_known.unique(dim=0, return_inverse=True)
        for index, pattern in enumerate(patterns):
            axes = self.axes_of_a_whole_block if pattern.all() else self._principal_axes(pattern)
            members = pattern_of == index
            squares[members] = torch.einsum("nci,cik->nck", centred[members], axes.directions).square()
            variances[members] = axes.variances
        return squares, variances

    def _principal_axes(self, is_known: Tensor) -> PrincipalAxes:
        """Those of the values at the known positions, less their mean."""
        kept = is_known[None].double()
        projection = kept[0].diag() - kept.T @ kept / kept.sum()
        traces = self.covariances.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-300)
        normalised = self.covariances / traces[:, None, None]
        # What the projection removes is given the variance -1, which marks it.
        marked = projection @ normalised @ projection + projection - torch.eye(len(projection))
        variances, directions = torch.linalg.eigh(marked)
        largest = variances[:, -1:].clamp(min=MIN_VARIANCE)
        shares = (variances / largest).clamp(min=MIN_VARIANCE)
        return PrincipalAxes(shares.where(variances > -0.5, math.nan), directions)


def too_few_values() -> InputError:
    return InputError("The noise cannot be estimated from so few neighbouring values. Give it with --noise-std.")


def _plane_evidence(
    picture: Tensor, jpeg: Jpeg, plane: int, stored: Tensor, simulated: Tensor, levels: Tensor
) -> Evidence:
    """From one plane's coefficients, `stored` in the file and `simulated`, but for each block's mean."""
    whole_rows, whole_columns = jpeg.whole_blocks(picture)[plane]
    rows = max(whole_rows, 1)
    columns = max(whole_columns, 1)
    blocks = jpeg.blocks(picture, plane)[0, :, :rows, :columns].flatten(1, 2).transpose(0, 1)
    without_gaps = torch.arange(len(blocks))[_is_known(blocks).all(1)]
    chosen = _random_subset(without_gaps, MAX_BLOCKS)

    coefficients = stored[0, :rows, :columns].reshape(len(blocks), -1)[chosen, 1:]
    variances = simulated.square().mean((0, 1, 2)).flatten()[1:]
    steps = jpeg.steps(plane, picture).flatten()[1:]
    shares = jpeg.colours(picture)[plane].square() / math.prod(jpeg.pooling(plane))
    return Evidence(
        log_likelihoods=quantised_log_likelihoods(coefficients, steps, variances / variances.max(), levels),
        shares=shares.expand(len(chosen), -1),
        brightness=_brightness(blocks[chosen]),
    )


def _padded_to_whole_blocks(values: Tensor, sides: Sequence[int]) -> Tensor:
    """[N, C, *size], with NaN after the end of each spatial axis."""
    margins: list[int] = []
    for length, side in zip(values.shape[2:], sides, strict=True):
        margins = [0, -length % side, *margins]  # torch takes the last axis first
    return functional.pad(values, margins, value=math.nan)


def _cut(values: Tensor, sides: Sequence[int], overlap: int = 1) -> Tensor:
    """[N, C, *size] -> [blocks, C, *sides]. Along each axis, a value lies in `overlap` blocks."""
    for axis, side in enumerate(sides, 2):
        values = values.unfold(axis, side, max(side // overlap, 1))
    return values.movedim(1, 1 + len(sides)).flatten(0, len(sides))


def _random_subset(blocks: Tensor, count: int) -> Tensor:
    """At most `count`, and the same ones each time."""
    return blocks[torch.randperm(len(blocks), generator=torch.Generator().manual_seed(0))[:count]]


def _is_known(blocks: Tensor) -> Tensor:
    """Where every channel was measured, [blocks, positions]."""
    return blocks.flatten(2).isfinite().all(1)


def _has_noise(blocks: Tensor) -> Tensor:
    """False for a block that reaches into padding or saturation: most of its values are equal, or a line of them."""
    values = blocks.flatten(1)
    equal_share = (values == values.nanmedian(1, keepdim=True).values).double().mean(1)
    has_noise = equal_share < MAX_EQUAL_SHARE
    for axis in range(2, blocks.ndim):
        if blocks.shape[axis] >= min(SIDES.values()):
            is_constant_line = (blocks.diff(dim=axis) == 0).all(axis).all(1, keepdim=True)
            has_noise &= ~is_constant_line.flatten(1).any(1)
    if has_noise.sum() > MIN_KEPT_SHARE * len(blocks):
        return has_noise
    return torch.ones_like(has_noise)


def _brightness(blocks: Tensor) -> Tensor:
    """The mean of each part, [blocks, C, parts]. A part that was not measured takes its block's."""
    parts = [blocks]
    for axis in range(2, blocks.ndim):
        parts = [piece for part in parts for piece in part.chunk(PARTS, axis)]
    means = torch.stack([part.flatten(2).nanmean(2) for part in parts], 2)
    return means.where(means.isfinite(), means.nanmean(2, keepdim=True))
