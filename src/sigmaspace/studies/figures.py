"""A study's table of results, and its plot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from sigmaspace.modality.figures import render_png
from sigmaspace.tables.io.results import Row

#: The name of the line that shows what real data scores.
REAL_DATA = "real data"
AXIS_LABELS = {"evaluations": "function evaluations (NFE)", "sigma": "noise level (sigma)"}
#: matplotlib's colours repeat after this many lines.
COLOURS = 10
MAX_MARKED_POINTS = 15


@dataclass(frozen=True)
class Chart:
    """Rows of numbers, and the function that draws them on a figure."""

    rows: Sequence[Row]
    draw: Callable[[Figure, Sequence[Row]], object]

    def png(self) -> bytes:
        return render_png(lambda figure: self.draw(figure, self.rows))


@dataclass(frozen=True)
class LinePlot:
    """One panel for each column in `ys`, against the column `x`, with one line for each value of the column `by`."""

    title: str
    by: str
    x: str
    ys: Sequence[str]
    log: Sequence[str] = ()

    def __call__(self, figure: Figure, rows: Sequence[Row]) -> None:
        series = grouped(rows, self.by)
        legend_width = 1.2 + 0.08 * max(map(len, series))
        figure.set_size_inches(legend_width + 3.8 * len(self.ys), 3.8)
        figure.suptitle(self.title)
        (panels,) = figure.subplots(1, len(self.ys), squeeze=False)
        for axes, y in zip(panels, self.ys, strict=True):
            for index, (name, points) in enumerate(series.items()):
                axes.plot(column(points, self.x), column(points, y), **_line_style(index, name, len(points)))
            self._label_axes(axes, rows, y)
        figure.legend(panels[-1].get_lines(), series, loc="outside right center", frameon=False)

    def _label_axes(self, axes: Axes, rows: Sequence[Row], y: str) -> None:
        axes.set(xlabel=AXIS_LABELS.get(self.x, self.x.replace("_", " ")), ylabel=y.replace("_", " "))
        axes.grid(alpha=0.25)
        if self._is_logarithmic(rows, self.x):
            axes.set_xscale("log")
            _label_plainly(axes.xaxis)
        if self._is_logarithmic(rows, y):
            axes.set_yscale("log")
            _label_plainly(axes.yaxis)

    def _is_logarithmic(self, rows: Sequence[Row], name: str) -> bool:
        return name in self.log and any(0 < value < math.inf for value in column(rows, name))


def column(rows: Sequence[Row], name: str) -> list[Any]:
    return [row[name] for row in rows]


def grouped(rows: Sequence[Row], name: str) -> dict[str, list[Row]]:
    """The rows by their value in one column."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[name], []).append(row)
    return groups


def _line_style(index: int, name: str, points: int) -> dict[str, Any]:
    style: dict[str, Any] = {}
    if name == REAL_DATA:
        style.update(color="grey", linestyle="--")
    elif points <= MAX_MARKED_POINTS:
        style.update(marker="o", markersize=3)
    if index >= COLOURS:
        style.update(linestyle=":")
    return style


def _label_plainly(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers. The narrower its range, the more minor ticks get a label."""
    low, high = axis.get_view_interval()
    if high < 10 * low:
        labelled_digits = "123468"
    elif high < 200 * low:
        labelled_digits = "125"
    else:
        labelled_digits = ""

    def minor_label(value: float, _: int) -> str:
        first_digit = f"{value:e}"[0]
        if first_digit not in labelled_digits:
            return ""
        return f"{value:g}"

    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(FuncFormatter(minor_label))
