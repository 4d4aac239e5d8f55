"""Channels that hold a small set of values, as label maps do."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.calculus import interpolate

#: A channel is taken to be discrete if it has this few values, and they occur this often on average.
MAX_GUESSED, MIN_REPEATS = 40, 50
MAX_ASKED = 256
MAX_COLOUR_CHANNELS = 4

Chunks = Callable[[], Iterable[np.ndarray]]


class Discrete(NamedTuple):
    """For each of some channels: its rising `values`, and the `places` at which a network sees them.

    The places are evenly spaced, so that labels such as 0, 1, 2 and 255 are equally easy to tell apart.
    For a colour label map, `colours` lists the combinations that occur, as an index for each channel.
    """

    channels: Sequence[int]
    values: Sequence[Sequence[float]]
    places: Sequence[Sequence[float]]
    colours: Sequence[Sequence[int]] = ()

    @classmethod
    def fit(cls, chunks: Chunks, count: int, step: float, asked: bool, spaced: bool, on_grid: bool) -> Self | None:
        """From `chunks()`, each [C, n], with `count` values for each channel. None if no channel is discrete.

        Places stay on any levels that are `step` apart, and are the values themselves unless `spaced`.
        """
        most = MAX_ASKED if asked else min(MAX_GUESSED, count // MIN_REPEATS)
        seen, width = _small_sets(chunks(), most)
        if asked and not seen:
            raise InputError(f"The data has over {MAX_ASKED} different values, which is too many for --discrete.")
        if not any(len(values) > 1 for values in seen.values()):
            return None
        colours = (
            _colours(chunks(), [*seen.values()]) if on_grid and 1 < len(seen) == width <= MAX_COLOUR_CHANNELS else ()
        )
        values = [tuple(values.tolist()) for values in seen.values()]
        places = [_even(one, step) for one in values] if spaced else values
        return cls(tuple(seen), tuple(values), tuple(places), colours if len(colours) <= most else ())

    def place(self, values: Tensor) -> Tensor:
        """[B, C, ...], with each value at its place. Any other keeps its order among them."""
        return self._mapped(values, self.values, self.places)

    def unplace(self, values: Tensor) -> Tensor:
        """The inverse of `place`, which is differentiable and rounds nothing."""
        return self._mapped(values, self.places, self.values)

    def _mapped(self, values: Tensor, starts: Sequence[Sequence[float]], ends: Sequence[Sequence[float]]) -> Tensor:
        moved = values
        for channel, start, end in zip(self.channels, starts, ends, strict=True):
            if start != end:
                moved, column = moved.clone() if moved is values else moved, values[:, channel]
                knots, targets = (torch.tensor(row, dtype=values.dtype) for row in (start, end))
                moved[:, channel] = interpolate(column, knots, targets) + (column - column.clamp(start[0], start[-1]))
        return moved

    def restore(self, values: Tensor) -> Tensor:
        """The value of the nearest place, or of the nearest colour, for float64 [B, C, ...] on the CPU."""
        places = [values.new_tensor(row) for row in self.places]
        if self.colours:
            colours = torch.tensor(self.colours)
            points = torch.stack([row[indices] for row, indices in zip(places, colours.T, strict=True)], dim=1)
            nearest = torch.cdist(values.movedim(1, -1).flatten(0, -2), points).argmin(1)
            indices = list(colours[nearest].T.reshape(-1, *values[:, 0].shape))
        else:
            middles = [row[:-1] + row.diff() / 2 for row in places]
            indices = [
                torch.bucketize(values[:, c].contiguous(), m) for c, m in zip(self.channels, middles, strict=True)
            ]
        values = values.clone()
        for channel, seen, index in zip(self.channels, self.values, indices, strict=True):
            values[:, channel] = values.new_tensor(seen)[index]
        return values

    def admits(self, chunks: Iterable[np.ndarray]) -> bool:
        """Whether chunks [C, n] hold no other value or colour."""
        batches = (torch.from_numpy(chunk.T) for chunk in chunks)
        return all(torch.equal(self.restore(self.place(batch)), batch) for batch in batches)


def _small_sets(chunks: Iterable[np.ndarray], most: int) -> tuple[dict[int, np.ndarray], int]:
    """The rising values of each channel that has at most `most`, and the count of all channels."""
    seen: dict[int, np.ndarray] = {}
    for index, chunk in enumerate(chunks):
        for channel in list(seen) if index else range(len(chunk)):
            seen[channel] = np.union1d(seen.get(channel, []), np.unique(chunk[channel]))
            if len(seen[channel]) > most:
                del seen[channel]
        if not seen:
            break
    return seen, len(chunk)


def _colours(chunks: Iterable[np.ndarray], seen: Sequence[np.ndarray]) -> tuple[tuple[int, ...], ...]:
    sizes, codes = [len(values) for values in seen], np.empty(0, np.int64)
    for chunk in chunks:
        indices = [np.searchsorted(values, row) for values, row in zip(seen, chunk, strict=True)]
        codes = np.union1d(codes, np.unique(np.ravel_multi_index(indices, sizes)))
    return tuple(map(tuple, np.transpose(np.unravel_index(codes, sizes)).tolist()))


def _even(values: Sequence[float], step: float) -> tuple[float, ...]:
    spacing = (values[-1] - values[0]) / max(len(values) - 1, 1)
    spacing = spacing // step * step if step else spacing
    places = tuple(values[0] + index * spacing for index in range(len(values)))
    return tuple(values) if np.allclose(places, values, rtol=0, atol=spacing / 100) else places
