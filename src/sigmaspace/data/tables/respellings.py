"""Slips in typing a category, such as BASIC or "basic." among many of "basic"."""

import unicodedata
from collections import defaultdict

import numpy as np

from sigmaspace.data.tables.arrow import Array

#: A slip is so many times rarer than the usual spelling. In shorter words, the case may carry the meaning.
MIN_ODDS, MIN_LETTERS = 4, 4


def folded(text: str) -> str:
    """A text without its case, the width of its letters and a closing full stop."""
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def without_respellings(texts: Array, counts: np.ndarray) -> tuple[Array, np.ndarray]:
    """Distinct texts and their counts, in which slips are counted as the usual spelling."""
    groups = defaultdict(list)
    for place, text in enumerate(texts.to_pylist()):
        groups[folded(text)].append(place)
    counts = counts.copy()
    for word, places in groups.items():
        total, usual = counts[places].sum(), places[counts[places].argmax()]
        if len(word) >= MIN_LETTERS and counts[usual] >= MIN_ODDS * (total - counts[usual]):
            counts[places] = 0
            counts[usual] = total
    return texts.filter(counts > 0), counts[counts > 0]
