"""What a report shows of rows: their measures, some of the rows, figures of the columns, and the closest records."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import torch

from sigmaspace.data.format import Format
from sigmaspace.modality.evaluation import Evaluation
from sigmaspace.modality.exhibits import Disclosure, Exhibits
from sigmaspace.scoring.comparison import SampleComparison
from sigmaspace.scoring.memorising import Memorising
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.format import TableFormat, schema_of
from sigmaspace.tables.metrics.distances import without_gaps
from sigmaspace.tables.metrics.rows import as_values
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.tables.metrics.wording import spelt
from sigmaspace.tables.report import plots

MAX_COLUMNS = 24
MAX_SCATTERED_COLUMNS = 5
MAX_IMPOSSIBLE = 20
ROWS_SHOWN = 5
CLOSEST_SHOWN = 4
#: Of a long vector, only the first values are printed.
VECTOR_VALUES_SHOWN = 8


class ClosestPair(NamedTuple):
    """A sample and its closest training row, as text. `row` counts the data's rows from 1."""

    distance: float
    row: int
    sample: Sequence[str]
    record: Sequence[str]


def exhibits(comparison: SampleComparison, evaluation: Evaluation, shows_real: bool) -> Exhibits:
    format = comparison.format
    disclosure = _disclosure(format, evaluation, shows_real)
    samples = as_values(comparison.samples)
    real = as_values(comparison.reference)
    data = as_values(comparison.training)
    if evaluation.table is None:
        return _of_long_vectors(format, samples, real, data, evaluation.memorising, disclosure)

    if isinstance(format, TableFormat) and not disclosure.real:
        real = comparison.codec.round(torch.from_numpy(real)).numpy()  # so that no axis ends at an extreme value
    training_rows = np.arange(len(data))
    if comparison.held_out_mask is not None:
        training_rows = training_rows[~comparison.held_out_mask]
    return TablePage(schema_of(format), evaluation.table, samples, real, data, training_rows, disclosure).exhibits()


def _disclosure(format: Format, evaluation: Evaluation, shows_real: bool) -> Disclosure:
    if isinstance(format, TableFormat) and not format.is_protected and not shows_real:
        reason = "No values are shown, since this model may hold real names. --real-examples shows them."
        return Disclosure(samples=False, real=False, values=False, reason=reason)
    return Disclosure.of(evaluation, shows_real)


@dataclass(frozen=True)
class TablePage:
    """The tables are value matrices. `training_rows` are the indices of the rows of `data` that were trained on."""

    schema: Schema
    scores: TableScores
    samples: np.ndarray
    real: np.ndarray
    data: np.ndarray
    training_rows: np.ndarray
    disclosure: Disclosure

    def exhibits(self) -> Exhibits:
        macros = _macros()
        names = [self.schema.names[index] for index in self._listed]
        left_out = len(self.schema.columns) - len(names)
        summary = macros.summary(self.scores, self.disclosure.values, names, self.rows(), left_out)
        details = ""
        if self.disclosure.values:
            details = macros.impossible(self.scores.impossible[:MAX_IMPOSSIBLE], self.scores.rules)
        if self.disclosure.real:
            details += macros.closest(names, self.closest())
        return Exhibits(
            self.disclosure,
            shows_previews=False,
            shows_memorising=False,
            summary=summary,
            details=details,
            figures=self.figures(),
        )

    def rows(self) -> dict[str, list[Sequence[str]]]:
        """The first rows of each table that may be shown, by their title."""
        rows = {}
        if self.disclosure.samples:
            rows["sample"] = self._cells(self.samples[:ROWS_SHOWN])
        if self.disclosure.real:
            rows["real"] = self._cells(self.real[:ROWS_SHOWN])
        return rows

    def closest(self) -> list[ClosestPair]:
        search = self.scores.closest.search
        nearest = search.distances.argsort(stable=True)[:CLOSEST_SHOWN].numpy()
        rows = self.training_rows[search.rows.numpy()[nearest]]
        distances = search.distances[nearest].tolist()
        samples = self._cells(self.samples[nearest])
        records = self._cells(self.data[rows])
        return list(map(ClosestPair, distances, (rows + 1).tolist(), samples, records))

    def figures(self) -> dict[str, bytes]:
        figures = {}
        if self.disclosure.values:
            figures["Histograms"] = plots.histograms(*self._part(self._plotted))
        names = [self.schema.names[index] for index in self._plotted]
        if any(first in names and second in names for first, second in self.scores.pairs):
            figures["Distances of pairs"] = plots.heat_map(names, self.scores)
        scattered = self._most_varied()
        if len(scattered) > 1 and self.disclosure.samples:
            figures["Pairs of columns"] = plots.pairs(*self._part(scattered), real_points=self.disclosure.real)
        return figures

    @cached_property
    def _plotted(self) -> list[int]:
        """The measured columns that differ most from the real ones, in the table's order."""
        figures = self.scores.columns
        worst = sorted(figures, key=lambda name: -figures[name].excess)[:MAX_COLUMNS]
        return sorted(map(list(self.schema.names).index, worst))

    @property
    def _listed(self) -> list[int]:
        """The columns of the rows that are printed: all of them, if they fit."""
        if len(self.schema.columns) > MAX_COLUMNS:
            return self._plotted
        return list(range(len(self.schema.columns)))

    def _most_varied(self) -> list[int]:
        """The ordered columns with the most different values, about which a scatter plot says most."""
        ordered = [index for index in self._plotted if self.schema.columns[index].ordered]
        variety = {index: len(np.unique(without_gaps(self.real[:, index]))) for index in ordered}
        varied = sorted((index for index in ordered if variety[index] > 1), key=lambda index: -variety[index])
        return sorted(varied[:MAX_SCATTERED_COLUMNS])

    def _part(self, indices: list[int]) -> tuple[list[Column], np.ndarray, np.ndarray]:
        return [self.schema.columns[index] for index in indices], self.samples[:, indices], self.real[:, indices]

    def _cells(self, rows: np.ndarray) -> list[Sequence[str]]:
        columns = [_texts(self.schema.columns[index], rows[:, index]) for index in self._listed]
        return list(zip(*columns, strict=True))


def _texts(column: Column, values: np.ndarray) -> list[str]:
    """The model keeps no identifiers, so there are none to show."""
    if column.type == "identifier":
        return np.where(np.isnan(values), "", "…").tolist()
    return spelt(column, values)


def _of_long_vectors(
    format: Format,
    samples: np.ndarray,
    real: np.ndarray,
    training: np.ndarray,
    search: Memorising | None,
    disclosure: Disclosure,
) -> Exhibits:
    """Vectors that are too long to be measured as a table are shown by their first values."""
    columns = schema_of(format).columns
    figures = {"Histograms": plots.histograms(columns[:MAX_COLUMNS], samples, real)}
    if disclosure.samples:
        figures["Pairs of columns"] = plots.pairs(columns[:MAX_SCATTERED_COLUMNS], samples, real, disclosure.real)
    if search is None or not disclosure.real:
        return Exhibits(disclosure, shows_previews=False, figures=figures)

    def first_values(vector: np.ndarray) -> list[str]:
        return [f"{value:.6g}" for value in vector[:VECTOR_VALUES_SHOWN]]

    pairs = []
    for index in search.distances.argsort()[:CLOSEST_SHOWN].tolist():
        row = int(search.rows[index])
        distance = float(search.distances[index])
        pairs.append(ClosestPair(distance, row + 1, first_values(samples[index]), first_values(training[row])))
    details = _macros().closest(format.columns[:VECTOR_VALUES_SHOWN], pairs)
    return Exhibits(disclosure, shows_previews=False, details=details, figures=figures)


def _macros() -> Any:
    """The macros of page.html, as functions that return HTML with their arguments escaped."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string((files("sigmaspace.tables.report") / "page.html").read_text("utf-8")).module
