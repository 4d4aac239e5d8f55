"""Finding the examples that are equal, so that none is held out while its copy is trained on."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

#: Smaller examples may be equal by chance.
MIN_VALUES = 32


def equal_groups(examples: np.ndarray, files: Sequence[Path] | None = None) -> np.ndarray | None:
    """A number for each example, which equal ones share, as do all those of equal `files`. None if all differ."""
    if examples[0].size < MIN_VALUES or examples.dtype.kind not in "buif":
        return None
    owners = files or range(len(examples))
    digests = dict.fromkeys(owners, b"")
    for owner, example in zip(owners, examples, strict=True):
        digests[owner] = hashlib.sha256(digests[owner] + example.tobytes()).digest()
    distinct = dict.fromkeys(digests.values())
    if len(distinct) == len(digests):
        return None
    group_of = {digest: group for group, digest in enumerate(distinct)}
    return np.array([group_of[digests[owner]] for owner in owners])
