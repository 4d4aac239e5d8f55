"""Channels that hold a small set of values, as label maps do."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.calculus import interpolate

#: A channel is taken to be discrete if it has at most this many values, and each repeats often enough on average.
MAX_GUESSED = 40
MIN_REPEATS = 50
#: The most values that a channel may have under `--discrete`.
MAX_ASKED = 256
MAX_COLOUR_CHANNELS = 4

#: Starts a pass over the data, in chunks [C, n].
Chunks = Callable[[], Iterable[np.ndarray]]


class DiscreteValues(NamedTuple):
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
        """From data with `count` values for each channel. None if no channel is discrete.

        Places stay on any levels that are `step` apart, and are the values themselves unless `spaced`.
        """
        max_values = MAX_ASKED if asked else min(MAX_GUESSED, count // MIN_REPEATS)
        seen, channel_count = _small_sets(chunks(), max_values)
        if asked and not seen:
            raise InputError(f"The data has over {MAX_ASKED} different values, which is too many for --discrete.")
        if not any(len(values) > 1 for values in seen.values()):
            return None
        values = tuple(tuple(row.tolist()) for row in seen.values())
        places = tuple(_evenly_spaced(row, step) for row in values) if spaced else values
        discrete = cls(tuple(seen), values, places)
        may_be_colours = on_grid and 1 < len(seen) == channel_count <= MAX_COLOUR_CHANNELS
        if may_be_colours:
            colours = _colours(chunks(), list(seen.values()))
            if len(colours) <= max_values:
                return discrete._replace(colours=colours)
        return discrete

    def with_exact_values(self, batches: Iterable[np.ndarray], origin: Sequence[int]) -> Self:
        """With integers in place of the values that float64 rounded, from the integer data [B, C, ...] itself."""
        exact: dict[int, dict[float, int]] = {channel: {} for channel in self.channels}
        for batch in batches:
            for channel, seen in exact.items():
                for value in np.unique(batch[:, channel]).tolist():
                    offset = value - origin[channel]
                    seen[float(offset)] = offset
        return self._replace(values=tuple(tuple(sorted(seen.values())) for seen in exact.values()))

    def place(self, values: Tensor) -> Tensor:
        """[B, C, ...], with each value at its place. Any other keeps its order among them."""
        return self._mapped(values, self.values, self.places)

    def unplace(self, values: Tensor) -> Tensor:
        """The inverse of `place`, which is differentiable and rounds nothing."""
        return self._mapped(values, self.places, self.values)

    def _mapped(self, values: Tensor, sources: Sequence[Sequence[float]], targets: Sequence[Sequence[float]]) -> Tensor:
        """Piecewise linear from each channel's `sources` to its `targets`, with a slope of 1 beyond them."""
        if sources == targets:
            return values
        moved = values.clone()
        for channel, source, target in zip(self.channels, sources, targets, strict=True):
            if source == target:
                continue
            old = values[:, channel]
            inside = interpolate(old, torch.tensor(source, dtype=old.dtype), torch.tensor(target, dtype=old.dtype))
            beyond = old - old.clamp(source[0], source[-1])
            moved[:, channel] = inside + beyond
        return moved

    def restore(self, values: Tensor) -> Tensor:
        """The value of the nearest place, or of the nearest colour, for float64 [B, C, ...] on the CPU."""
        indices = self._nearest_colours(values) if self.colours else self._nearest_places(values)
        values = values.clone()
        for channel, seen, index in zip(self.channels, self.values, indices, strict=True):
            values[:, channel] = values.new_tensor(seen)[index]
        return values

    def _nearest_places(self, values: Tensor) -> list[Tensor]:
        """For each discrete channel, the index [B, ...] of the nearest place."""
        indices = []
        for channel, row in zip(self.channels, self.places, strict=True):
            places = values.new_tensor(row)
            middles = places[:-1] + places.diff() / 2
            indices.append(torch.bucketize(values[:, channel].contiguous(), middles))
        return indices

    def _nearest_colours(self, values: Tensor) -> list[Tensor]:
        """For each channel, its index [B, ...] in the nearest colour."""
        colours = torch.tensor(self.colours)
        coordinates = [values.new_tensor(row)[indices] for row, indices in zip(self.places, colours.T, strict=True)]
        nearest = torch.cdist(values.movedim(1, -1).flatten(0, -2), torch.stack(coordinates, dim=1)).argmin(1)
        return list(colours[nearest].T.reshape(-1, *values[:, 0].shape))

    def admits(self, chunks: Iterable[np.ndarray]) -> bool:
        """Whether chunks [C, n] hold no other value or colour."""
        batches = (torch.from_numpy(chunk.T) for chunk in chunks)
        return all(torch.equal(self.restore(self.place(batch)), batch) for batch in batches)


def _small_sets(chunks: Iterable[np.ndarray], max_values: int) -> tuple[dict[int, np.ndarray], int]:
    """The rising values of each channel that has at most `max_values`, and the count of all channels."""
    seen: dict[int, np.ndarray] = {}
    for index, chunk in enumerate(chunks):
        candidates = range(len(chunk)) if index == 0 else list(seen)
        for channel in candidates:
            seen[channel] = np.union1d(seen.get(channel, []), np.unique(chunk[channel]))
            if len(seen[channel]) > max_values:
                del seen[channel]
        if not seen:
            break
    return seen, len(chunk)


def _colours(chunks: Iterable[np.ndarray], seen: Sequence[np.ndarray]) -> tuple[tuple[int, ...], ...]:
    """The combinations that occur, as an index into each channel's `seen` values."""
    sizes = [len(values) for values in seen]
    codes = np.empty(0, np.int64)
    for chunk in chunks:
        indices = [np.searchsorted(values, row) for values, row in zip(seen, chunk, strict=True)]
        codes = np.union1d(codes, np.unique(np.ravel_multi_index(indices, sizes)))
    return tuple(map(tuple, np.transpose(np.unravel_index(codes, sizes)).tolist()))


def _evenly_spaced(values: Sequence[float], step: float) -> tuple[float, ...]:
    """As many places as values, over about the same range. Values that are all but even stay where they are."""
    spacing = (values[-1] - values[0]) / max(len(values) - 1, 1)
    if step:
        spacing = spacing // step * step
    places = tuple(values[0] + index * spacing for index in range(len(values)))
    if np.allclose(places, values, rtol=0, atol=spacing / 100):
        return tuple(values)
    return places
