"""Finding the channel axis of an array of examples, and cropping along the other axes."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sigmaspace.data.statistics import moments, spread_out
from sigmaspace.errors import InputError

AXES = ("first", "last", "none")
ENDS = {"first": 1, "last": -1}
MAX_COLOURS = 4
#: An axis holds channels if this fraction of its neighbouring entries differ by this many standard deviations.
JUMP_FRACTION, MIN_JUMP, MIN_COUNT = 1 / 8, 5.0, 32
#: One jump is enough if it is this large, as between two groups of sensors.
MIN_SINGLE_JUMP = 20.0
#: Consecutive changes in the mean that are within this ratio of each other count as a slope, not as jumps.
SLOPE_RATIO = 4.0
#: Examples of mixed sizes are stored as overlapping tiles, each this many crops long on each side.
CROPS_PER_TILE = 4


def find_channel_axis(examples: np.ndarray, given: str | None) -> str:
    """Return the channel axis: the `given` one, or else a first or last axis of length at most 4.

    [N, D] is read as vectors, and [N, H, W] without such an axis as grey images.
    """
    if not 2 <= len(shape := examples.shape) <= 5 or 0 in shape:
        raise InputError(
            f"The data has shape {shape}. It needs at least one example, stacked along the first axis, "
            "with one to four more axes. For single numbers, use shape [N, 1]."
        )
    if given is not None:
        if given not in AXES:
            raise InputError(f"--channel-axis must be one of {', '.join(AXES)}, not '{given}'.")
        return given
    if len(shape) == 2:
        return "first"
    found = [name for name, axis in ENDS.items() if shape[axis] <= MAX_COLOURS]
    if len(shape) == 3 and not found:
        return "none"
    if len(found) == 1:
        return found[0]
    raise InputError(
        f"It is not clear which axis of the shape {shape} holds the channels. Pass --channel-axis first, last or none."
    )


def axis_of_units(examples: np.ndarray) -> str | None:
    """For an array that looks like grey images, return the one axis whose entries differ in units, if any."""
    if examples.ndim != 3 or min(examples.shape[1:]) <= MAX_COLOURS or examples.dtype.kind not in "uif":
        return None
    found = [name for name, axis in ENDS.items() if _differs_in_units(examples, axis)]
    return found[0] if len(found) == 1 else None


@np.errstate(all="ignore")  # values that are not finite are refused later
def _differs_in_units(examples: np.ndarray, axis: int) -> bool:
    """Neighbouring rows of an image have similar means and spreads, but sensors with different units do not."""
    if examples.itemsize == 1:
        return False
    some = np.moveaxis(examples[spread_out(examples, 256)], axis, 0)
    entries = moments([values := some.reshape(len(some), -1).astype(np.float64)])
    jumps = _jumps(entries.mean[entries.std > 0], entries.std[entries.std > 0]) > MIN_JUMP
    # An image's margin is nearly constant, and so differs sharply from the rows next to it.
    varying = np.ptp(np.quantile(values, [0.25, 0.75], axis=1), axis=0) > 0
    single = (_jumps(entries.mean[varying], entries.std[varying]) > MIN_SINGLE_JUMP).any()
    return entries.count >= MIN_COUNT and bool(single or jumps.sum() >= max(JUMP_FRACTION * len(jumps), 1))


def _jumps(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return the distance from each entry to the next, in the smaller of their standard deviations, ignoring slopes."""
    steps = np.diff(mean)
    alike = np.abs(np.log(steps[1:] / steps[:-1])) < np.log(SLOPE_RATIO)
    steps[1:][alike], steps[:-1][alike] = 0, 0
    return np.hypot(steps, np.diff(std)) / np.minimum(std[1:], std[:-1])


def model_shape(example: tuple[int, ...], channel_axis: str) -> tuple[int, ...]:
    """Return one example's shape with its channels first."""
    return {"first": example, "last": (example[-1], *example[:-1]), "none": (1, *example)}[channel_axis]


def spatial_axes(channel_axis: str) -> slice:
    """The axes of one example that are not its channels."""
    return {"first": slice(1, None), "last": slice(-1), "none": slice(None)}[channel_axis]


def with_channel_axis(examples: np.ndarray, old: str, new: str) -> np.ndarray:
    """Examples in another layout. Several channels stay where they are if it has no place for them."""
    last = examples[..., None] if old == "none" else np.moveaxis(examples, ENDS[old], -1)
    if new == "none":
        return last[..., 0] if last.shape[-1] == 1 else examples
    return np.moveaxis(last, -1, ENDS[new])


def tile_corners(
    names: Sequence[Path], sizes: Sequence[Sequence[int]], crop: Sequence[int]
) -> tuple[tuple[int, ...], list[list[tuple[int, ...]]]]:
    """Return one tile size, and each file's tile corners. Tiles overlap, so that every crop fits inside one."""
    for name, size in zip(names, sizes, strict=True):
        if np.less(size, crop).any():
            ours, theirs = ("x".join(map(str, sides)) for sides in (size, crop))
            raise InputError(f"{name} is {ours}, too small for crops of {theirs}. Remove it, or lower --crop.")
    tile = tuple(min(CROPS_PER_TILE * side, *lengths) for side, *lengths in zip(crop, *sizes, strict=True))

    def starts(length: int, tile: int, side: int) -> list[int]:
        count = 1 + math.ceil((length - tile) / max(tile - side, side // 2, 1))
        return np.linspace(0, length - tile, count).round().astype(int).tolist()

    return tile, [list(itertools.product(*map(starts, size, tile, crop))) for size in sizes]


def cut(examples: np.ndarray, rows: np.ndarray, shape: Sequence[int], uniform: np.ndarray) -> np.ndarray:
    """Crop a window of the given shape from each of these examples, at positions `uniform` [rows, axes] in [0, 1)."""
    if examples.shape[1:] == tuple(shape):
        return examples[rows]
    corners = (uniform * (np.subtract(examples.shape[1:], shape) + 1)).astype(int)
    windows = [tuple(map(slice, corner, corner + shape)) for corner in corners]
    return np.stack([examples[row][window] for row, window in zip(rows, windows, strict=True)])
