"""Hot-deck imputation of the categories that are too rare to keep."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.columns.column import UNSEEN

DONORS, ROWS_AT_A_TIME = 128, 4096
#: Rows are compared in so many other columns, the nearest first.
MAX_COMPARED = 12


def borrow(values: np.ndarray, place: int, categories: Sequence[int]) -> None:
    """Give each rare cell of a column the level of the donor most like its row, so that a city stays in its country."""
    others = sorted(categories, key=lambda other: abs(other - place))[1 : MAX_COMPARED + 1]
    needy = np.flatnonzero(values[:, place] == UNSEEN)
    kept = np.flatnonzero(values[:, place] >= 0)
    random = np.random.default_rng(0)
    for start in range(0, len(needy) if len(kept) else 0, ROWS_AT_A_TIME):
        rows = needy[start : start + ROWS_AT_A_TIME]
        donors = random.choice(kept, (len(rows), DONORS))
        likeness = np.zeros(donors.shape)
        for other in others:
            own = values[rows, other, None]
            agrees = (values[donors, other] == own) & (own != UNSEEN)
            likeness -= agrees * np.log((agrees.sum(1, keepdims=True) + 1) / (DONORS + 1))  # a rare match says more
        best = donors[np.arange(len(rows)), likeness.argmax(1)]
        values[rows, place] = values[best, place]
