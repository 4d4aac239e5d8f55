"""Merging slips in typing a category, such as BASIC or "basic." among many of "basic", into the usual spelling."""

import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from sigmaspace.tables.io.arrow import Array, strings

#: Slips are at least so many times rarer than the usual spelling.
MIN_ODDS = 2
#: In shorter words, the letter case may carry the meaning.
MIN_LETTERS = 3


def folded(text: str) -> str:
    """A text without its case, the width of its letters and a closing full stop."""
    return _narrowed(text).casefold()


def _narrowed(text: str) -> str:
    return unicodedata.normalize("NFKC", text).removesuffix(".")


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """What each text was meant to be, from how often each is written."""
    groups = defaultdict(list)
    for text in counts:
        groups[folded(text)].append(text)
    meant: dict[str, str] = {}
    for word, texts in groups.items():
        usual = max(texts, key=counts.__getitem__)
        others = sum(counts[text] for text in texts) - counts[usual]
        are_rare = counts[usual] >= MIN_ODDS * others
        are_slips = are_rare and len(word) >= MIN_LETTERS and all(_may_be_a_slip(text, usual) for text in texts)
        for text in texts:
            meant[text] = usual if are_slips else text
    return meant


def _may_be_a_slip(text: str, usual: str) -> bool:
    """Capitals in other places were put there on purpose, as in mPa or the genotype aaBb."""
    ordinary_cases = (text.lower(), text.upper(), text.capitalize(), text.title(), string.capwords(text))
    return text in ordinary_cases or _narrowed(text) == _narrowed(usual)


def without_respellings(texts: Array, counts: np.ndarray) -> tuple[Array, np.ndarray]:
    """Distinct texts and their counts, in which slips are counted as the usual spelling."""
    written = dict(zip(texts.to_pylist(), counts.tolist(), strict=True))
    totals: Counter[str] = Counter()
    for text, usual in usual_spellings(written).items():
        totals[usual] += written[text]
    return strings(list(totals)), np.array(list(totals.values()), np.int64)
