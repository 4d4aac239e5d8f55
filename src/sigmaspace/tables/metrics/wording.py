"""How values and shares are worded in the findings about a table."""

import math

import numpy as np

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.metrics.impossible import NO_SUCH_DATE

GAP = "a gap"
NO_DATE = "no date"
NEW_LEVEL = "(a rare or new level)"
ROUNDED_TYPES = ("integer", "decimal", "money", "amount")


def spelt(column: Column, values: np.ndarray) -> list[str]:
    """Values as the column spells them. A level that the model does not have is called new."""
    is_new = (values < 0) & (not column.ordered)
    texts = column.spell(np.where(is_new, np.nan, values))
    for index in np.flatnonzero(is_new):
        texts[index] = NEW_LEVEL
    return texts


def in_sentence(column: Column, value: float) -> str:
    """One value, for a sentence about what is wrong with it."""
    if math.isnan(value):
        return GAP
    if value == NO_SUCH_DATE:
        return NO_DATE
    (text,) = spelt(column, np.array([value]))
    if not column.ordered:
        return text if value < 0 else f"'{text}'"
    if column.type in ROUNDED_TYPES and column.step and abs(math.remainder(value / column.step, 1)) > 1e-6:
        return repr(float(value))  # the column's spelling would round the fault away
    return text


def percent(share: float) -> str:
    """With decimals only near 0% and 100%."""
    if 0 < min(share, 1 - share) < 0.1:
        return f"{share:.2%}"
    return f"{share:.0%}"
