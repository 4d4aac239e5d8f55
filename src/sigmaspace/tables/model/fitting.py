"""Fitting the distribution of each of a table's coordinates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.data.format import LARGEST_VALUE
from sigmaspace.data.statistics import moments
from sigmaspace.errors import InputError
from sigmaspace.tables.model.marginals import Piece, fit_marginal
from sigmaspace.tables.privacy.tallies import Tally
from sigmaspace.tables.rules.rule import Axis
from sigmaspace.tables.rules.rulebook import Rulebook


class Quota(NamedTuple):
    """A `total` that a table's columns share equally, within limits for each."""

    total: int
    min_each: int
    max_each: int

    def each(self, columns: int) -> int:
        return min(max(self.total // columns, self.min_each), self.max_each)


CATEGORIES = Quota(16384, min_each=32, max_each=1024)
#: The point masses of ordered columns, and the components for their other values.
POINT_MASSES = Quota(4096, min_each=16, max_each=256)
COMPONENTS = Quota(1024, min_each=4, max_each=32)


class Fitted(NamedTuple):
    """A coordinate's pieces, with the moments and the two `extremes` of the values that they keep, if there are any.

    `trimmed` is the share of the rows whose value was too rare to keep.
    """

    pieces: list[Piece]
    mean: float
    std: float
    extremes: tuple[float, ...]
    trimmed: float


class FittedTable(NamedTuple):
    """The fits of the columns as they are, and of the coordinates that the model learns."""

    columns: list[Fitted]
    coordinates: list[Fitted]


def fit_table(values: np.ndarray, book: Rulebook, holders: Sequence[np.ndarray], min_count: int) -> FittedTable:
    """`values` is [N, C]. In each column, rows that share one of its `holders` count once."""

    def fit(cells: np.ndarray, axis: Axis, place: int) -> Fitted:
        return _fit(cells, axis, holders[place] if holders else None, min_count, len(book.columns))

    columns = []
    for place, (column, cells) in enumerate(zip(book.columns, values.T, strict=True)):
        if np.nanmax(np.abs(cells), initial=0) > LARGEST_VALUE:
            raise InputError(f"The column '{column.name}' passes the limit of {LARGEST_VALUE:g}. Rescale it.")
        columns.append(fit(cells, Axis(column.step, column.ordered), place))

    coordinates = dict(enumerate(columns))
    for index, changed in book.changed_coordinates(torch.tensor(values.T)).items():
        cells = changed.numpy()
        if not book.axes[index].ordered:
            cells = _without_rare_levels(cells, min_count)
        coordinates[index] = fit(cells, book.axes[index], book.owners[index])
    return FittedTable(columns, [coordinates[index] for index in range(len(coordinates))])


def _fit(cells: np.ndarray, axis: Axis, holders: np.ndarray | None, min_count: int, columns: int) -> Fitted:
    quota = POINT_MASSES if axis.ordered else CATEGORIES
    max_points = quota.each(columns)
    if axis.ordered and min_count > 1:
        tally = Tally.of(cells, holders).without_rare(min_count, max_points)
    else:
        tally = Tally.of(cells)
    pieces = fit_marginal(tally, axis.step, axis.ordered, max_points, COMPONENTS.each(columns))
    trimmed = round(float(np.mean(~np.isnan(cells) & ~np.isin(cells, tally.values))), 3)
    kept = tally.values.repeat(tally.rows)
    if not len(kept):
        return Fitted(pieces, 0.0, 0.0, (), trimmed)
    measured = moments([kept[None]])
    return Fitted(pieces, float(measured.mean[0]), float(measured.std[0]), (float(kept[0]), float(kept[-1])), trimmed)


def _without_rare_levels(cells: np.ndarray, min_count: int) -> np.ndarray:
    """They become the commonest."""
    tally = Tally.of(cells)
    return np.where(np.isin(cells, tally.values[tally.rows < min_count]), tally.values[tally.rows.argmax()], cells)
