"""What a likelihood should be read with, given how the data's channels are encoded."""

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError


def channel_notes(format: Codec) -> list[str]:
    """Notes on the channels that have no density: constant ones, and those with a point mass."""
    constant = [channel for channel, scale in enumerate(format.scale) if not scale]
    if len(constant) == len(format.scale):
        raise InputError("This model's data was constant, so there is nothing to score.")
    notes = []
    if constant:
        notes.append(f"Left out, since they were constant in training: {_names(format, constant)}.")
    point_masses = _channels_with_point_masses(format)
    if point_masses:
        notes.append(
            "Values that repeat exactly have no density, so the figure depends on --sigma-min. "
            f"They are in: {_names(format, point_masses)}."
        )
    return notes


def _channels_with_point_masses(format: Codec) -> list[int]:
    """Only real-valued channels count, since integers are scored by their probability."""
    if format.bounds:
        return []
    channels: set[int] = set()
    if format.discrete:
        channels.update(format.discrete.channels)
    if format.limits:
        channels.update(np.flatnonzero(format.limits.gaps().any(0)).tolist())
    integers = {channel for channel, _, _ in format.whole}
    return [channel for channel in sorted(channels - integers) if format.scale[channel]]


def _names(format: Codec, channels: list[int]) -> str:
    return ", ".join(format.columns[channel] for channel in channels)
