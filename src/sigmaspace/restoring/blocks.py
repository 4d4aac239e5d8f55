"""What each small block of a measurement says about its noise.

A block is taken to be Gaussian. Its signal has the covariance that the model's spectrum gives after the operator,
A C A', with a contrast and a slope of the block's own. So its coefficient k has the variance g l_k^p + s^2. The signal
falls with the frequency and the noise does not, and that tells them apart.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.errors import InputError
from sigmaspace.maths.bands import dct_matrix
from sigmaspace.maths.tensors import per_example
from sigmaspace.maths.truncation import mass_below
from sigmaspace.restoring.jpeg import MID_GREY, Jpeg

#: The side of a block, for one, two and three axes.
SIDES = {1: 32, 2: 8, 3: 4}
#: Smaller blocks tell less, but more of them miss a picture's edges.
SMALL_SIDE = 5
MAX_BLOCKS, MAX_SIMULATED_BLOCKS = 768, 8192
#: The powers p to which a block may raise the spectrum: those of ordinary detail, and the flatter ones of fine texture.
USUAL_SLOPES, TEXTURE_SLOPES = (1.35, 1.0, 0.75), (0.55, 0.4, 0.25)
#: The ratio between neighbouring contrasts g, and between the bins that variances l are gathered in.
CONTRAST_RATIO, BIN_RATIO = 1.7, 1.4
MIN_VARIANCE = 1e-12
#: The sizes of JPEG coefficients are told apart at these numbers of steps. No size is less likely than the second.
STEP_EDGES, MIN_MASS = (0.5, 1.5, 2.5, 5.5, 13.5), 1e-4
#: A block's brightness is measured in this many parts along each axis.
PARTS = 2
#: Blocks that have lost their noise are left out, unless under this share would remain.
MIN_KEPT_SHARE = 0.05
MAX_EQUAL_SHARE = 0.65


class Evidence(NamedTuple):
    """For n blocks, each in one component of the C channels.

    Attributes:
        log_likelihoods: for each of the noise's levels, and each kind of signal, [n, levels, slopes, contrasts].
        shares: what each channel's noise variance adds to the component's, [n, C].
        brightness: each channel's mean in each part of the block, [n, C, parts].
    """

    log_likelihoods: Tensor
    shares: Tensor
    brightness: Tensor

    def without_texture(self) -> "Evidence":
        return self._replace(log_likelihoods=self.log_likelihoods[:, :, : len(USUAL_SLOPES)])


class Spectra:
    """How measurements [N, C, *size] that were simulated with no noise vary within a block."""

    def __init__(self, simulated: Tensor, side: int | None = None) -> None:
        self.simulated, size = simulated.double(), simulated.shape[2:]
        self.sides = [min(side or SIDES.get(len(size), 2), length) for length in size]
        self.components = dct_matrix(simulated.shape[1], torch.float64, torch.device("cpu"))
        blocks = _some(_cut(self.simulated, self.sides, overlap=2), MAX_SIMULATED_BLOCKS).flatten(2)
        blocks = self.components @ (blocks - blocks.mean(2, keepdim=True))
        self.covariances = torch.einsum("nci,ncj->cij", blocks, blocks) / len(blocks)
        self.whole = _without_mean(self.covariances, torch.ones(1, blocks.shape[2], dtype=torch.bool))

    @cached_property
    def in_small_blocks(self) -> "Spectra":
        return Spectra(self.simulated, SMALL_SIDE)

    def evidence(self, values: Tensor, levels: Tensor) -> Evidence:
        """For one measurement [C, *size], in which NaN is a gap, and noise of each of these standard deviations."""
        margins = [
            end for length, side in zip(values.shape[1:], self.sides, strict=True) for end in (-length % side, 0)
        ]
        blocks = _cut(functional.pad(values[None], margins[::-1], value=math.nan), self.sides)
        blocks = blocks[_known(blocks).sum(1) > 1]
        if not len(blocks):
            raise too_few_values()
        blocks = _some(blocks[_have_noise(blocks)], MAX_BLOCKS)
        squares, variances = self._coefficients(blocks)
        shares = self.components.square().repeat(len(blocks), 1)
        brightness = _brightness(blocks).repeat_interleave(len(self.components), 0)
        return Evidence(_gaussian(squares.flatten(0, 1), variances.flatten(0, 1), levels), shares, brightness)

    def _coefficients(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """The squares of each block's principal components, and their variances l, which are NaN if it lacks them."""
        known = _known(blocks)
        centred = blocks.flatten(2).where(known[:, None], math.nan)
        centred = self.components @ (centred - centred.nanmean(2, keepdim=True)).nan_to_num()
        patterns, owners = known.unique(dim=0, return_inverse=True)
        squares, variances = torch.empty_like(centred), torch.empty_like(centred)
        for index, pattern in enumerate(patterns):
            own, directions = self.whole if pattern.all() else _without_mean(self.covariances, pattern[None])
            squares[owners == index] = torch.einsum("nci,cik->nck", centred[owners == index], directions).square()
            variances[owners == index] = own
        return squares, variances

    def jpeg_evidence(self, values: Tensor, levels: Tensor, jpeg: Jpeg) -> Evidence:
        """For one decoded picture [C, H, W], by the probability of the steps that its file holds."""
        stored, simulated = jpeg.stored(values[None].nan_to_num(MID_GREY)), jpeg.analyse(self.simulated)
        parts = []
        for plane, (rows, columns) in enumerate(jpeg.whole_blocks(values[None])):
            laid_out = jpeg.blocks(values[None], plane)[0, :, : rows or 1, : columns or 1]
            blocks = laid_out.flatten(1, 2).transpose(0, 1)
            chosen = _some(torch.arange(len(blocks))[_known(blocks).all(1)], MAX_BLOCKS)
            coefficients = stored[plane][0, : rows or 1, : columns or 1].reshape(len(blocks), -1)[chosen, 1:]
            variances = simulated[plane].square().mean((0, 1, 2)).flatten()[1:]
            steps = jpeg.steps(plane, values).flatten()[1:]
            shares = jpeg.colours(values[None])[plane].square() / math.prod(jpeg.pooling(plane))
            table = _quantised(coefficients, steps, variances / variances.max(), levels)
            parts.append(Evidence(table, shares.expand(len(chosen), -1), _brightness(blocks[chosen])))
        if not len(parts[0].shares):
            raise too_few_values()
        return Evidence(*map(torch.cat, zip(*parts, strict=True)))


def too_few_values() -> InputError:
    return InputError("The noise cannot be estimated from so few neighbouring values. Give it with --noise-std.")


def _cut(values: Tensor, sides: Sequence[int], overlap: int = 1) -> Tensor:
    """[N, C, *size] -> [blocks, C, *sides]."""
    for axis, side in enumerate(sides, 2):
        values = values.unfold(axis, side, max(side // overlap, 1))
    return values.movedim(1, 1 + len(sides)).flatten(0, len(sides))


def _some(blocks: Tensor, count: int) -> Tensor:
    return blocks[torch.randperm(len(blocks), generator=torch.Generator().manual_seed(0))[:count]]


def _known(blocks: Tensor) -> Tensor:
    """Where every channel was measured, [blocks, places]."""
    return blocks.flatten(2).isfinite().all(1)


def _have_noise(blocks: Tensor) -> Tensor:
    """False for a block that reaches into padding or saturation: most of its values are equal, or a line of them."""
    values = blocks.flatten(1)
    has_noise = (values == values.nanmedian(1, keepdim=True).values).double().mean(1) < MAX_EQUAL_SHARE
    for axis in range(2, blocks.ndim):
        if blocks.shape[axis] >= min(SIDES.values()):
            has_noise &= ~(blocks.diff(dim=axis) == 0).all(axis).all(1, keepdim=True).flatten(1).any(1)
    return has_noise if has_noise.sum() > MIN_KEPT_SHARE * len(blocks) else torch.ones_like(has_noise)


def _brightness(blocks: Tensor) -> Tensor:
    """The mean of each part, [blocks, C, parts]. A part that was not measured takes its block's."""
    parts = [blocks]
    for axis in range(2, blocks.ndim):
        parts = [piece for part in parts for piece in part.chunk(PARTS, axis)]
    means = torch.stack([part.flatten(2).nanmean(2) for part in parts], 2)
    return means.where(means.isfinite(), means.nanmean(2, keepdim=True))


def _without_mean(covariances: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The variances [C, k] and directions [C, places, k] of the `known` [1, places] values, less their mean.

    Each component's variances are shares of its largest. There are fewer of them than places, and the rest are NaN.
    """
    kept = known.double()
    projection = kept[0].diag() - kept.T @ kept / kept.sum()
    unit = covariances / covariances.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-300)[:, None, None]
    # What the projection removes is given the variance -1, which marks it.
    variances, directions = torch.linalg.eigh(projection @ unit @ projection + projection - torch.eye(len(projection)))
    shares = (variances / variances[:, -1:].clamp(min=MIN_VARIANCE)).clamp(min=MIN_VARIANCE)
    return shares.where(variances > -0.5, math.nan), directions


def _total_variances(variances: Tensor, levels: Tensor) -> Tensor:
    """g l^p + s^2, as [variances l, levels s, slopes p, contrasts g]."""
    least, most = 2 * math.log(levels[0]), 2 * math.log(8 * levels[-1])
    contrasts = torch.arange(least, most, math.log(CONTRAST_RATIO)).exp()
    signals = variances.float()[:, None, None] ** torch.tensor(USUAL_SLOPES + TEXTURE_SLOPES)[:, None] * contrasts
    return signals[:, None] + levels.float()[:, None, None] ** 2


def _gaussian(squares: Tensor, variances: Tensor, levels: Tensor) -> Tensor:
    """The log likelihoods of blocks [n, k]. Coefficients of about one variance are summed first."""
    is_there = variances.isfinite()
    bins, owners = (variances.nan_to_num(1).log() / math.log(BIN_RATIO)).round().unique(return_inverse=True)
    empty = squares.new_zeros(len(squares), len(bins))
    sums, counts = empty.scatter_add(1, owners, squares * is_there), empty.scatter_add(1, owners, is_there.double())
    # In units of the lowest level, so that float32 holds data of any scale.
    totals = _total_variances(BIN_RATIO**bins, levels / levels[0])
    return _summed([sums / levels[0] ** 2, counts], [-0.5 / totals, -totals.log() / 2])


def _quantised(coefficients: Tensor, steps: Tensor, variances: Tensor, levels: Tensor) -> Tensor:
    """The log probabilities of blocks [n, k] whose coefficients were rounded to multiples of `steps` [k]."""
    spreads = _total_variances(variances.clamp(min=MIN_VARIANCE), levels).sqrt()
    edges = [edge * steps.float() for edge in (0, *STEP_EDGES, math.inf)]
    beyond = [2 * mass_below(-per_example(edge, spreads) / spreads) for edge in edges]
    counts = [(coefficients.abs() >= lower) & (coefficients.abs() < upper) for lower, upper in pairwise(edges)]
    return _summed(counts, [(lower - upper).clamp(min=MIN_MASS).log() for lower, upper in pairwise(beyond)])


def _summed(statistics: Sequence[Tensor], terms: Sequence[Tensor]) -> Tensor:
    """The sum of the products of statistics [n, k] and their terms [k, ...]."""
    return torch.tensordot(torch.cat(list(statistics), 1).float(), torch.cat(list(terms)).float(), 1)
