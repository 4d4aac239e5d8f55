"""Finding the channel axis of an array of examples, and cropping along the other axes."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sigmaspace.data.statistics import moments, spread_out
from sigmaspace.data.wording import shape_text
from sigmaspace.errors import InputError

AXES = ("first", "last", "none")
ENDS = {"first": 1, "last": -1}
MAX_OBVIOUS_CHANNELS = 4
#: An axis holds channels if this fraction of its neighbouring entries differ by `MIN_JUMP` standard deviations.
JUMP_FRACTION = 1 / 8
MIN_JUMP = 5.0
#: With fewer values than this for each entry, nothing is concluded.
MIN_COUNT = 32
EXAMPLES_EXAMINED = 256
#: One jump is enough if it is this large, as between two groups of sensors.
MIN_SINGLE_JUMP = 20.0
#: Consecutive changes in the mean that are within this ratio of each other count as a slope, not as jumps.
SLOPE_RATIO = 4.0
#: Examples of mixed sizes are stored as overlapping tiles, each this many crops long on each side.
CROPS_PER_TILE = 4


def find_channel_axis(examples: np.ndarray, given: str | None) -> str:
    """Return the channel axis: the `given` one, or else a first or last axis of length at most 4.

    [N, D] is read as vectors, and [N, H, W] without such an axis as grids with one channel.
    """
    shape = examples.shape
    if not 2 <= len(shape) <= 5 or 0 in shape:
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
    found = [name for name, axis in ENDS.items() if shape[axis] <= MAX_OBVIOUS_CHANNELS]
    if len(shape) == 3 and not found:
        return "none"
    if len(found) == 1:
        return found[0]
    raise InputError(
        f"It is not clear which axis of the shape {shape} holds the channels. Pass --channel-axis first, last or none."
    )


def axis_of_units(examples: np.ndarray) -> str | None:
    """For an array [N, H, W], return the one axis whose entries differ in units, and so are channels, if any."""
    if examples.ndim != 3 or min(examples.shape[1:]) <= MAX_OBVIOUS_CHANNELS or examples.dtype.kind not in "uif":
        return None
    found = [name for name, axis in ENDS.items() if _differs_in_units(examples, axis)]
    if len(found) == 1:
        return found[0]
    return None


@np.errstate(all="ignore")  # values that are not finite are refused later
def _differs_in_units(examples: np.ndarray, axis: int) -> bool:
    """Neighbouring places on a grid have similar means and spreads, but sensors with different units do not."""
    if examples.itemsize == 1:
        return False
    examined = np.moveaxis(examples[spread_out(examples, EXAMPLES_EXAMINED)], axis, 0)
    values = examined.reshape(len(examined), -1).astype(np.float64)
    entries = moments([values])
    if entries.count < MIN_COUNT:
        return False

    varies = entries.std > 0
    is_jump = _jumps(entries.mean[varies], entries.std[varies]) > MIN_JUMP
    if is_jump.sum() >= max(JUMP_FRACTION * len(is_jump), 1):
        return True
    # A blank margin is nearly constant, and so differs sharply from its neighbours.
    varies_widely = np.ptp(np.quantile(values, [0.25, 0.75], axis=1), axis=0) > 0
    return bool((_jumps(entries.mean[varies_widely], entries.std[varies_widely]) > MIN_SINGLE_JUMP).any())


def _jumps(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return the distance from each entry to the next, in the smaller of their standard deviations, ignoring slopes."""
    steps = np.diff(mean)
    is_slope = np.abs(np.log(steps[1:] / steps[:-1])) < np.log(SLOPE_RATIO)
    steps[1:][is_slope] = 0
    steps[:-1][is_slope] = 0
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
    if new != "none":
        return np.moveaxis(last, -1, ENDS[new])
    if last.shape[-1] == 1:
        return last[..., 0]
    return examples


def tile_corners(
    names: Sequence[Path], sizes: Sequence[Sequence[int]], crop: Sequence[int]
) -> tuple[tuple[int, ...], list[list[tuple[int, ...]]]]:
    """Return one tile size, and each file's tile corners. Tiles overlap, so that every crop fits inside one."""
    for name, size in zip(names, sizes, strict=True):
        if np.less(size, crop).any():
            raise InputError(
                f"{name} is {shape_text(size)}, too small for crops of {shape_text(crop)}. Remove it, or lower --crop."
            )
    tile = tuple(min(CROPS_PER_TILE * side, *lengths) for side, *lengths in zip(crop, *sizes, strict=True))
    corners = [list(itertools.product(*map(_tile_starts, size, tile, crop))) for size in sizes]
    return tile, corners


def _tile_starts(length: int, tile: int, crop: int) -> list[int]:
    stride = max(tile - crop, crop // 2, 1)
    count = 1 + math.ceil((length - tile) / stride)
    return np.linspace(0, length - tile, count).round().astype(int).tolist()


def cut(examples: np.ndarray, rows: np.ndarray, shape: Sequence[int], uniform: np.ndarray) -> np.ndarray:
    """Crop a window of the given shape from each of these examples, at positions `uniform` [rows, axes] in [0, 1)."""
    if examples.shape[1:] == tuple(shape):
        return examples[rows]
    corners = (uniform * (np.subtract(examples.shape[1:], shape) + 1)).astype(int)
    windows = [tuple(map(slice, corner, corner + shape)) for corner in corners]
    return np.stack([examples[row][window] for row, window in zip(rows, windows, strict=True)])
