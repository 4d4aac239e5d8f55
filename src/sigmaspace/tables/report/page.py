"""What a report shows of a table."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sigmaspace.reports.sharing import Shown
from sigmaspace.studies.figures import Result
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.metrics.measures import spelt
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.tables.report import plots as table_plots

MAX_COLUMNS, MAX_PAIRED, MAX_IMPOSSIBLE = 24, 5, 20
ROWS, NEIGHBOURS = 5, 4


def table_page(
    schema: Schema,
    scores: TableScores,
    samples: np.ndarray,
    real: np.ndarray,
    training: np.ndarray,
    rows: np.ndarray,
    may_show: Shown,
) -> tuple[dict[str, Any], dict[str, Result]]:
    """The page's entries, and its figures by their titles. `rows` says which of the data's each training row is."""
    worst = sorted(scores.columns, key=lambda name: -scores.columns[name].excess)[:MAX_COLUMNS]
    measured = sorted(map(list(schema.names).index, worst))
    shown = measured if len(schema.columns) > MAX_COLUMNS else list(range(len(schema.columns)))

    def cells(table: np.ndarray) -> list[Sequence[str]]:
        return list(zip(*(_cells(schema.columns[index], table[:, index]) for index in shown), strict=True))

    def plot(draw: Callable[..., Result], indices: list[int]) -> Result:
        return draw([schema.columns[index] for index in indices], samples[:, indices], real[:, indices])

    figures = {"Histograms": plot(table_plots.histograms, measured)} if may_show.values else {}
    if sum(first in worst and second in worst for first, second in scores.pairs):
        figures["Distances of pairs"] = table_plots.heat_map([schema.names[index] for index in measured], scores)
    # A scatter plot says most about columns with many values.
    variety = {i: len(np.unique(real[~np.isnan(real[:, i]), i])) for i in measured if schema.columns[i].ordered}
    varied = sorted((index for index in variety if variety[index] > 1), key=lambda index: -variety[index])
    if len(varied) > 1 and may_show.samples:
        figures["Pairs of columns"] = plot(
            partial(table_plots.pairs, real_points=may_show.real), sorted(varied[:MAX_PAIRED])
        )
    search = scores.closest.search
    nearest = search.distances.argsort(stable=True)[: NEIGHBOURS if may_show.real else 0].numpy()
    found = search.rows.numpy()[nearest]
    kinds = [("sample", samples, may_show.samples), ("real", real, may_show.real)]
    page = {
        "scores": scores,
        "shows_values": may_show.values,
        "names": [schema.names[index] for index in shown],
        "left_out": len(schema.columns) - len(shown),
        "rows": {kind: cells(table[:ROWS]) for kind, table, show in kinds if show},
        "impossible": scores.impossible[:MAX_IMPOSSIBLE],
        "closest": list(
            zip(
                search.distances[nearest].tolist(),
                (rows[found] + 1).tolist(),
                cells(samples[nearest]),
                cells(training[found]),
                strict=True,
            )
        ),
    }
    return page, figures


def _cells(column: Column, values: np.ndarray) -> list[str]:
    """The model keeps no identifiers, so there are none to show."""
    if column.type == "identifier":
        return ["" if gap else "…" for gap in np.isnan(values)]
    return spelt(column, values)
