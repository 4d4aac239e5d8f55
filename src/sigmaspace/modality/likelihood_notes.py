"""What a likelihood should be read with, given how the data's channels are encoded."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.data.format import Format
from sigmaspace.errors import InputError


def channel_notes(codec: Codec) -> list[str]:
    """Notes on the channels that have no density: constant ones, and those with a point mass."""
    format = codec.format
    notes = constant_notes(format, codec.scale)
    point_masses = _channels_with_point_masses(codec)
    if point_masses:
        notes.append(
            "Values that repeat exactly have no density, so the figure depends on --sigma-min. "
            f"They are in: {_names(format, point_masses)}."
        )
    return notes


def constant_notes(format: Format, scales: Sequence[float]) -> list[str]:
    """A note on any channels whose scale is zero."""
    constant = [channel for channel, scale in enumerate(scales) if not scale]
    if len(constant) == len(scales):
        raise InputError("This model's data was constant, so there is nothing to score.")
    if not constant:
        return []
    return [f"Left out, since they were constant in training: {_names(format, constant)}."]


def _channels_with_point_masses(codec: Codec) -> list[int]:
    """Only real-valued channels count, since integers are scored by their probability."""
    if codec.format.bounds:
        return []
    channels: set[int] = set()
    if codec.discrete:
        channels.update(codec.discrete.channels)
    if codec.limits:
        channels.update(np.flatnonzero(codec.limits.gaps().any(0)).tolist())
    integers = set(codec.format.whole_channels)
    return [channel for channel in sorted(channels - integers) if codec.scale[channel]]


def _names(format: Format, channels: list[int]) -> str:
    return ", ".join(format.columns[channel] for channel in channels)
