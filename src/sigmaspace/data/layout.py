"""The axes of examples: which holds the channels, and windows along the rest."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.errors import InputError

AXES = ("first", "last", "none")
MOST_COLOURS = 4


def find_channel_axis(shape: tuple[int, ...], given: str | None) -> str:
    """[N, D] is vectors and [N, H, W] grey images. With more axes, an end axis of up to 4 is the channels."""
    if not 2 <= len(shape) <= 5 or 0 in shape:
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
    short = [axis for axis, length in (("first", shape[1]), ("last", shape[-1])) if length <= MOST_COLOURS]
    if len(shape) == 3 and not short:
        return "none"
    if len(short) == 1:
        return short[0]
    raise InputError(
        f"It is not clear which axis of the shape {shape} holds the channels. Pass --channel-axis first, last or none."
    )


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
