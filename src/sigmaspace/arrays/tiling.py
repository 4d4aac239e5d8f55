"""A denoiser of examples of any size, made from one of a fixed size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.arrays.operators import mirrored
from sigmaspace.maths.denoiser import Condition, Denoise, sigma_range_of
from sigmaspace.maths.tensors import batched_sigma

#: Neighbouring tiles are this share of a tile apart.
STRIDE = 0.75
#: If an example's tiles hold more values than this, a backward pass evaluates them again, and keeps nothing.
MAX_VALUES_KEPT = 2**18


def corners(size: Sequence[int], tile: Sequence[int], shift: float = 0.0) -> list[list[int]]:
    """Where tiles start along each axis. All but the two at the ends move with `shift`, at a rate for each axis."""
    starts = []
    for axis, (length, side) in enumerate(zip(size, tile, strict=True)):
        stride = max(int(STRIDE * side), 1)
        starts.append(sorted({0, length - side, *range(int(shift * 1.618**axis) % stride, length - side, stride)}))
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
        self.denoiser, self.tile, self.batch, self.shifts = denoiser, tuple(tile), batch, shifts

    @property
    def sigma_range(self) -> tuple[float, float]:
        return sigma_range_of(self.denoiser)

    def forward(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        sigma = batched_sigma(sigma, x)
        # Any two noise levels of a grid give unrelated shifts.
        tiles = Tiles(self, x, sigma, condition, 1000 * math.log(float(sigma[0])) if self.shifts else 0.0)
        return Recomputed.apply(x, tiles) if recomputes(x.shape[1:], self.tile) else tiles.denoised(x)


class Tiles:
    """The tiles of one evaluation. An example is held as rows [positions, C], from which a tile takes some."""

    def __init__(self, tiled: Tiled, like: Tensor, sigma: Tensor, condition: Condition, shift: float) -> None:
        self.tiled, self.sigma, self.condition, self.shape = tiled, sigma, dict(condition), like.shape
        size = like.shape[2:]
        if (maps := self.condition.pop("maps", None)) is not None:
            maps = _rows(
                mirrored(maps, [(0, ours - theirs) for ours, theirs in zip(size, maps.shape[2:], strict=True)])
            )
        self.maps, self.positions = maps, math.prod(size)
        starts = offsets = torch.zeros((), dtype=torch.long)
        window = total = torch.ones(())
        for length, side, places in zip(size, tiled.tile, corners(size, tiled.tile, shift), strict=True):
            sine = (math.pi * (torch.arange(side) + 0.5) / side).sin()
            covered = (torch.tensor(places)[:, None] + torch.arange(side)).flatten()
            starts = starts[..., None] * length + torch.tensor(places)
            offsets = offsets[..., None] * length + torch.arange(side)
            window = window[..., None] * sine
            total = total[..., None] * torch.zeros(length).index_add(0, covered, sine.repeat(len(places)))
        self.starts, self.offsets = starts.flatten().to(like.device), offsets.flatten().to(like.device)
        self.window, self.total = window.to(like), total.to(like)

    def denoised(self, x: Tensor) -> Tensor:
        blended = torch.zeros_like(rows := _rows(x))
        for examples, index in self._batches():
            blended.index_add_(0, index, _rows(self._weighted(self._cut(rows, index), examples, index)).to(rows))
        return self._joined(blended) / self.total

    def gradient(self, x: Tensor, cotangent: Tensor) -> Tensor:
        """cotangent' dD/dx, with the activations of only one batch of tiles at a time."""
        rows, wanted = _rows(x.detach()), _rows(cotangent / self.total)
        gradient = torch.zeros_like(rows)
        for examples, index in self._batches():
            with torch.enable_grad():
                weighted = self._weighted(tiles := self._cut(rows, index).requires_grad_(), examples, index)
            gradient.index_add_(0, index, _rows(torch.autograd.grad(weighted, tiles, self._cut(wanted, index))[0]))
        return self._joined(gradient)

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """For each batch of tiles, their examples and their rows."""
        count = len(self.starts)
        for pairs in torch.arange(self.shape[0] * count, device=self.starts.device).split(self.tiled.batch):
            examples = pairs // count
            yield examples, ((examples * self.positions + self.starts[pairs % count])[:, None] + self.offsets).flatten()

    def _weighted(self, tiles: Tensor, examples: Tensor, index: Tensor) -> Tensor:
        condition = {name: values[examples] for name, values in self.condition.items()}
        condition |= {} if self.maps is None else {"maps": self._cut(self.maps, index)}
        return self.window * self.tiled.denoiser(tiles, self.sigma[examples], **condition)

    def _cut(self, rows: Tensor, index: Tensor) -> Tensor:
        return rows.index_select(0, index).unflatten(0, (-1, *self.tiled.tile)).movedim(-1, 1).contiguous()

    def _joined(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (self.shape[0], *self.shape[2:])).movedim(-1, 1).contiguous()


def _rows(x: Tensor) -> Tensor:
    return x.movedim(1, -1).flatten(0, -2).contiguous()


class Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, tiles: Tiles) -> Tensor:
        kind = x.device.type
        ctx.tiles, ctx.precision = tiles, torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        ctx.save_for_backward(x)
        return tiles.denoised(x)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        with torch.autocast(cotangent.device.type, ctx.precision) if ctx.precision else nullcontext():
            return ctx.tiles.gradient(*ctx.saved_tensors, cotangent), None
