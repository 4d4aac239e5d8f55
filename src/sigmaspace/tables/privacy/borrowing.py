"""Hot-deck imputation of the categories that are too rare to keep."""

from collections.abc import Sequence

import numpy as np

from sigmaspace.tables.columns.column import UNSEEN

#: So many random rows are compared with each row that needs a level.
DONORS = 128
ROWS_AT_A_TIME = 4096
#: Rows are compared in so many other columns, the nearest first.
MAX_COMPARED = 12


def borrow(values: np.ndarray, place: int, categories: Sequence[int]) -> None:
    """Give each rare cell of a column the level of the donor most like its row, so that a city stays in its country.

    `values` [N, C] is changed in place. `categories` are the places of all its columns of categories.
    """
    others = [other for other in categories if other != place]
    compared = sorted(others, key=lambda other: abs(other - place))[:MAX_COMPARED]
    needy = np.flatnonzero(values[:, place] == UNSEEN)
    kept = np.flatnonzero(values[:, place] >= 0)
    if not len(kept):
        return

    random = np.random.default_rng(0)
    for start in range(0, len(needy), ROWS_AT_A_TIME):
        rows = needy[start : start + ROWS_AT_A_TIME]
        donors = random.choice(kept, (len(rows), DONORS))
        likeness = np.zeros(donors.shape)
        for other in compared:
            own = values[rows, other, None]
            agrees = (values[donors, other] == own) & (own != UNSEEN)
            chance = (agrees.sum(1, keepdims=True) + 1) / (DONORS + 1)
            likeness -= agrees * np.log(chance)  # a rare match says more
        best = donors[np.arange(len(rows)), likeness.argmax(1)]
        values[rows, place] = values[best, place]
