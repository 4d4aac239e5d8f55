"""A pattern that repeats along one column."""

from typing import NamedTuple

import numpy as np

#: A pattern must be seen to repeat about so many times.
MIN_PERIODS = 3


class Pattern(NamedTuple):
    """A cycle of `slots` that are each so `wide`, and those in which values may lie.

    Attributes:
        units: those of its `Split`.
        open: the indices of the slots that are. If all are, the pattern is only uneven.
    """

    text: str
    units: tuple[float, ...]
    wide: float
    slots: int
    open: tuple[int, ...]
    exceptions: tuple[float, ...]


def repeats_enough(values: np.ndarray, period: float) -> bool:
    """Whether the values spread over several periods, by the exponential of their entropy."""
    _, counts = np.unique(np.floor(values / period), return_counts=True)
    shares = counts / max(counts.sum(), 1)
    return bool(np.exp(-(shares * np.log(shares)).sum()) >= MIN_PERIODS)
