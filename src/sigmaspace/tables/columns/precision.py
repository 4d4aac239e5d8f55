"""Finding how many digits a column's numbers have."""

from typing import NamedTuple

import numpy as np

#: A count of digits that fails on so many of the first values is not tried on all.
FIRST_TRIED = 100
#: Fewer significant digits than this are chance, where decimal places also hold the values.
MIN_LIMITED_DIGITS = 6


class Precision(NamedTuple):
    """The decimal places and the significant digits that hold all of some values. None means no limit."""

    places: int | None
    digits: int | None


def precision_of(values: np.ndarray) -> Precision:
    values = np.abs(values[np.isfinite(values) & (values != 0)])
    if (values == values.round()).all():
        return Precision(places=0, digits=None)

    whole_digits = int(np.floor(np.log10(values.max()))) + 1
    # float64 holds 15 digits, and powers of ten up to 1e22 exactly.
    places = _fewest_digits(values, np.zeros(len(values)), range(1, min(16 - whole_digits, 23)))
    digits = _fewest_digits(values, -1 - np.floor(np.log10(values)), range(1, 15))
    if places is None or digits is None:
        return Precision(places, digits)
    cuts_numbers_short = MIN_LIMITED_DIGITS <= digits < whole_digits + places
    if cuts_numbers_short:
        return Precision(places, digits)
    return Precision(places, digits=None)


def _fewest_digits(values: np.ndarray, shifts: np.ndarray, counts: range) -> int | None:
    """The first count for which every `value * 10 ** (shift + count)` is an integer."""
    for count in counts:
        powers = shifts + count
        if _are_integers(values[:FIRST_TRIED], powers[:FIRST_TRIED]) and _are_integers(values, powers):
            return count
    return None


def _are_integers(values: np.ndarray, powers: np.ndarray) -> bool:
    """An error in the last bit, as in 0.1 + 0.2, is no digit."""
    with np.errstate(all="ignore"):
        scaled = values * 10.0**powers
        return bool((np.abs(scaled - scaled.round()) <= np.minimum(scaled * 4.5e-16, 0.02)).all())
