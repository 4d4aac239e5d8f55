"""Finding the examples that are equal, so that none is held out while its twin is trained on."""

import hashlib

import numpy as np

from sigmaspace.data.dataset import Dataset

#: Smaller examples may be equal by chance.
MIN_VALUES = 32


def equal_groups(data: Dataset) -> np.ndarray | None:
    """A number for each example, which equal ones share, as do the tiles of equal files. None if all differ."""
    if data.examples[0].size < MIN_VALUES or data.examples.dtype.kind not in "buif":
        return None
    owners = data.files or range(len(data))
    hashes = dict.fromkeys(owners, b"")
    for owner, example in zip(owners, data.examples, strict=True):
        hashes[owner] = hashlib.sha256(hashes[owner] + example.tobytes()).digest()
    numbers = {digest: number for number, digest in enumerate(dict.fromkeys(hashes.values()))}
    if len(numbers) == len(hashes):
        return None
    return np.array([numbers[hashes[owner]] for owner in owners])
