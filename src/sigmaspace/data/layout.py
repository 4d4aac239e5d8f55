"""The axes of examples: which holds the channels, and windows along the rest."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.data.statistics import moments, spread_out
from sigmaspace.errors import InputError

AXES = ("first", "last", "none")
ENDS = {"first": 1, "last": -1}
MOST_COLOURS = 4
#: An axis holds channels if this share of its neighbours differ by so many standard deviations.
SHARE_OF_JUMPS, LEAST_JUMP, FEWEST_TO_COMPARE = 1 / 8, 5.0, 32
#: One jump is enough if it is this large, as between two groups of sensors.
LEAST_SINGLE_JUMP = 20.0
#: Steps in the mean that follow each other, and are within this ratio, are a slope.
SLOPE_RATIO = 4.0


def find_channel_axis(examples: np.ndarray, given: str | None) -> str:
    """[N, D] is vectors. Otherwise the channels are an end axis of up to 4. [N, H, W] with none is grey images."""
    if not 2 <= len(shape := examples.shape) <= 5 or 0 in shape:
        raise InputError(
            f"The data has shape {shape}. It needs at least one example, stacked along the first axis, "
            "with one to four more axes. For single numbers, use shape [N, 1]."
        )
    if given is not None:
        if given not in AXES:
            raise InputError(f"The channel axis is one of {', '.join(AXES)}, not '{given}'.")
        return given
    if len(shape) == 2:
        return "first"
    found = [name for name, axis in ENDS.items() if shape[axis] <= MOST_COLOURS]
    if len(shape) == 3 and not found:
        return "none"
    if len(found) == 1:
        return found[0]
    raise InputError(
        f"It is not clear which axis of the shape {shape} holds the channels. Pass --channel-axis first, last or none."
    )


def axis_of_units(examples: np.ndarray) -> str | None:
    """For what would be read as grey images, the one axis whose entries differ in their units, if there is one."""
    if examples.ndim != 3 or min(examples.shape[1:]) <= MOST_COLOURS or examples.dtype.kind not in "uif":
        return None
    found = [name for name, axis in ENDS.items() if _differs_in_units(examples, axis)]
    return found[0] if len(found) == 1 else None


@np.errstate(all="ignore")  # values that are not finite are refused later
def _differs_in_units(examples: np.ndarray, axis: int) -> bool:
    """Neighbouring rows of pictures have much the same mean and spread, and sensors in their own units do not."""
    if examples.itemsize == 1:
        return False
    some = np.moveaxis(examples[spread_out(examples, 256)], axis, 0)
    entries = moments([values := some.reshape(len(some), -1).astype(np.float64)])
    jumps = _jumps(entries.mean[entries.std > 0], entries.std[entries.std > 0]) > LEAST_JUMP
    # The margin of a picture is nearly constant, and so differs sharply from whatever is beside it.
    busy = np.ptp(np.quantile(values, [0.25, 0.75], axis=1), axis=0) > 0
    single = (_jumps(entries.mean[busy], entries.std[busy]) > LEAST_SINGLE_JUMP).any()
    return entries.count >= FEWEST_TO_COMPARE and bool(single or jumps.sum() >= max(SHARE_OF_JUMPS * len(jumps), 1))


def _jumps(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """How far each entry is from the next, in the smaller of their standard deviations. A slope does not count."""
    steps = np.diff(mean)
    alike = np.abs(np.log(steps[1:] / steps[:-1])) < np.log(SLOPE_RATIO)
    steps[1:][alike], steps[:-1][alike] = 0, 0
    return np.hypot(steps, np.diff(std)) / np.minimum(std[1:], std[:-1])


def model_shape(example: tuple[int, ...], channel_axis: str) -> tuple[int, ...]:
    """One example's shape with its channels first."""
    return {"first": example, "last": (example[-1], *example[:-1]), "none": (1, *example)}[channel_axis]


def cut(examples: np.ndarray, rows: np.ndarray, shape: Sequence[int], uniform: np.ndarray) -> np.ndarray:
    """A window of the given shape from each of these examples, placed by `uniform` [rows, axes]."""
    if examples.shape[1:] == tuple(shape):
        return examples[rows]
    corners = (uniform * (np.subtract(examples.shape[1:], shape) + 1)).astype(int)
    windows = [tuple(map(slice, corner, corner + shape)) for corner in corners]
    return np.stack([examples[row][window] for row, window in zip(rows, windows, strict=True)])
