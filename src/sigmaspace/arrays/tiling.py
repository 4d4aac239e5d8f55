"""A denoiser of examples of any size, made from one of a fixed size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from sigmaspace.arrays.operators import mirrored
from sigmaspace.maths.denoiser import Condition, Denoise, sigma_range_of
from sigmaspace.maths.tensors import batched_sigma

#: Neighbouring tiles are this share of a tile apart.
STRIDE = 0.75
#: If an example's tiles hold more values than this, a backward pass evaluates them again, and keeps nothing.
MAX_VALUES_KEPT = 2**18
#: Tiles move this many places for each unit of ln(sigma), so any two noise levels of a grid give unrelated shifts.
SHIFT_RATE = 1000
#: Each axis shifts this many times as fast as the one before. It is the golden ratio, so that no two keep in step.
AXIS_RATE = 1.618


def corners(size: Sequence[int], tile: Sequence[int], shift: float = 0.0) -> list[list[int]]:
    """Where tiles start along each axis. All but the two at the ends move with `shift`, at a rate for each axis."""
    starts = []
    for axis, (length, side) in enumerate(zip(size, tile, strict=True)):
        stride = max(int(STRIDE * side), 1)
        offset = int(shift * AXIS_RATE**axis) % stride
        last = length - side
        starts.append(sorted({0, last, *range(offset, last, stride)}))
    return starts


def count_tiles(size: Sequence[int], tile: Sequence[int]) -> int:
    return math.prod(map(len, corners(size, tile)))


def recomputes(shape: Sequence[int], tile: Sequence[int]) -> bool:
    """Whether a backward pass over an example of shape (C, *size) costs a forward pass as well."""
    return shape[0] * count_tiles(shape[1:], tile) * math.prod(tile) > MAX_VALUES_KEPT


class Tiled(nn.Module):
    """The weighted mean of a denoiser's estimates on overlapping tiles, as in MultiDiffusion (arXiv 2302.08113).

        D(x) = sum_k w_k D(x_k) / sum_k w_k

    The window w is a half sine along each axis, so a tile counts least where it sees least. Every step of sampling
    blends the tiles, and with `shifts` they also lie elsewhere at each noise level, so no place is always a seam.
    Tiles are evaluated `batch` at a time, with their part of any `maps`. x is [B, C, *size], and at least a tile.
    """

    def __init__(self, denoiser: Denoise, tile: Sequence[int], batch: int, shifts: bool = False) -> None:
        super().__init__()
        self.denoiser = denoiser
        self.tile = tuple(tile)
        self.batch = batch
        self.shifts = shifts

    @property
    def sigma_range(self) -> tuple[float, float]:
        return sigma_range_of(self.denoiser)

    def forward(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        sigma = batched_sigma(sigma, x)
        shift = SHIFT_RATE * math.log(float(sigma[0])) if self.shifts else 0.0
        tiles = Tiles(self, x, sigma, condition, shift)
        if recomputes(x.shape[1:], self.tile):
            return Recomputed.apply(x, tiles)
        return tiles.denoised(x)


class TileLayout(NamedTuple):
    """Where the tiles lie among an example's positions, which are numbered in row-major order.

    Attributes:
        starts: the position of each tile's first corner, [tiles].
        offsets: each position of a tile, counted from that corner, [tile positions].
        window: the weight of each position of a tile, [*tile].
        total: the sum of the weights at each position of the example, [*size].
    """

    starts: Tensor
    offsets: Tensor
    window: Tensor
    total: Tensor

    @classmethod
    def of(cls, like: Tensor, tile: Sequence[int], shift: float) -> Self:
        size = like.shape[2:]
        starts = offsets = torch.zeros((), dtype=torch.long)
        window = total = torch.ones(())
        for length, side, places in zip(size, tile, corners(size, tile, shift), strict=True):
            sine = (math.pi * (torch.arange(side) + 0.5) / side).sin()
            covered = (torch.tensor(places)[:, None] + torch.arange(side)).flatten()
            starts = starts[..., None] * length + torch.tensor(places)
            offsets = offsets[..., None] * length + torch.arange(side)
            window = window[..., None] * sine
            total = total[..., None] * torch.zeros(length).index_add(0, covered, sine.repeat(len(places)))
        return cls(starts.flatten().to(like.device), offsets.flatten().to(like.device), window.to(like), total.to(like))


class Tiles:
    """The tiles of one evaluation. The examples are held as rows [positions, C], from which a tile takes some."""

    def __init__(self, tiled: Tiled, like: Tensor, sigma: Tensor, condition: Condition, shift: float) -> None:
        self.tiled = tiled
        self.sigma = sigma
        self.shape = like.shape
        self.layout = TileLayout.of(like, tiled.tile, shift)
        self.condition = dict(condition)
        self.maps = self.condition.pop("maps", None)
        if self.maps is not None:
            margins = [(0, padded - own) for padded, own in zip(like.shape[2:], self.maps.shape[2:], strict=True)]
            self.maps = _rows(mirrored(self.maps, margins))

    def denoised(self, x: Tensor) -> Tensor:
        rows = _rows(x)
        blended = torch.zeros_like(rows)
        for examples, index in self._batches():
            estimates = self._weighted(self._cut(rows, index), examples, index)
            blended.index_add_(0, index, _rows(estimates).to(rows))
        return self._joined(blended) / self.layout.total

    def gradient(self, x: Tensor, cotangent: Tensor) -> Tensor:
        """cotangent' dD/dx, with the activations of only one batch of tiles at a time."""
        rows = _rows(x.detach())
        cotangents = _rows(cotangent / self.layout.total)
        gradient = torch.zeros_like(rows)
        for examples, index in self._batches():
            with torch.enable_grad():
                tiles = self._cut(rows, index).requires_grad_()
                estimates = self._weighted(tiles, examples, index)
            (by_tile,) = torch.autograd.grad(estimates, tiles, self._cut(cotangents, index))
            gradient.index_add_(0, index, _rows(by_tile))
        return self._joined(gradient)

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """For each batch of tiles, the example of each tile, and the indices of all their rows."""
        starts = self.layout.starts
        positions = math.prod(self.shape[2:])
        for tiles in torch.arange(self.shape[0] * len(starts), device=starts.device).split(self.tiled.batch):
            examples = tiles // len(starts)
            first_rows = examples * positions + starts[tiles % len(starts)]
            yield examples, (first_rows[:, None] + self.layout.offsets).flatten()

    def _weighted(self, tiles: Tensor, examples: Tensor, index: Tensor) -> Tensor:
        condition = {name: values[examples] for name, values in self.condition.items()}
        if self.maps is not None:
            condition["maps"] = self._cut(self.maps, index)
        return self.layout.window * self.tiled.denoiser(tiles, self.sigma[examples], **condition)

    def _cut(self, rows: Tensor, index: Tensor) -> Tensor:
        return rows.index_select(0, index).unflatten(0, (-1, *self.tiled.tile)).movedim(-1, 1).contiguous()

    def _joined(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (self.shape[0], *self.shape[2:])).movedim(-1, 1).contiguous()


def _rows(x: Tensor) -> Tensor:
    """[B, C, *size] -> [B * positions, C]."""
    return x.movedim(1, -1).flatten(0, -2).contiguous()


class Recomputed(torch.autograd.Function):
    """`Tiles.denoised`, keeping no activations. The backward pass evaluates the tiles again, in the same precision."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tiles: Tiles) -> Tensor:
        ctx.tiles = tiles
        ctx.uses_autocast = torch.is_autocast_enabled(x.device.type)
        ctx.autocast_dtype = torch.get_autocast_dtype(x.device.type)
        ctx.save_for_backward(x)
        return tiles.denoised(x)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        if not ctx.uses_autocast:
            return ctx.tiles.gradient(x, cotangent), None
        with torch.autocast(x.device.type, ctx.autocast_dtype):
            return ctx.tiles.gradient(x, cotangent), None
