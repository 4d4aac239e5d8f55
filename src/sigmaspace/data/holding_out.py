"""Choosing the examples to hold out, so that none has a near copy among those that are trained on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np


def held_out_groups(groups: np.ndarray, count: int) -> np.ndarray:
    """A mask of about `count` examples, in whole groups. One group at least is left, and so is any that is negative."""
    names, group_of_example, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(0).permutation(len(sizes))[:-1]
    order = order[names[order] >= 0]
    order = order[sizes[order] <= max(count, np.median(sizes))]  # training must not lose what is very common
    held_before = sizes[order].cumsum() - sizes[order]
    return np.isin(group_of_example, order[held_before < count])


def held_out_files(
    rows: np.ndarray, files: Sequence[Path] | None, fraction: float, max_count: int | None
) -> np.ndarray:
    """A mask of the examples from this fraction of the files, up to `max_count` files. Their tiles stay together."""
    file_of_example = rows
    if files is not None:
        _, file_of_example = np.unique(list(map(str, files)), return_inverse=True)
    file_count = int(file_of_example.max()) + 1
    held = np.random.default_rng(0).permutation(file_count)[: int(fraction * file_count)][:max_count]
    return np.isin(file_of_example, held)
