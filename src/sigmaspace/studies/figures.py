"""A study's table of results, and its plot."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from sigmaspace.tables.io.results import Row

REAL_DATA = "real data"
LABELS = {"evaluations": "function evaluations (NFE)", "sigma": "noise level (sigma)"}
# Model names are paths, so a dollar sign in them must not start mathtext.
STYLE: dict[Any, Any] = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


@dataclass(frozen=True)
class Result:
    rows: Sequence[Row]
    draw: Callable[[Figure, Sequence[Row]], object]

    def png(self) -> bytes:
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks is drawn as boxes
            figure = Figure(layout="constrained")
            self.draw(figure, self.rows)
            figure.savefig(file := io.BytesIO(), format="png", dpi=130)
        return file.getvalue()


@dataclass(frozen=True)
class Lines:
    """A line plot with one panel per column in `ys`, against the column `x`, and one line per value of `by`."""

    title: str
    by: str
    x: str
    ys: Sequence[str]
    log: Sequence[str] = ()

    def __call__(self, figure: Figure, rows: Sequence[Row]) -> None:
        series = grouped(rows, self.by)
        figure.set_size_inches(1.2 + 0.08 * max(map(len, series)) + 3.8 * len(self.ys), 3.8)
        figure.suptitle(self.title)
        for axes, y in zip(figure.subplots(1, len(self.ys), squeeze=False)[0], self.ys, strict=True):
            for index, (name, points) in enumerate(series.items()):
                style: dict[str, Any] = {"marker": "o", "markersize": 3} if len(points) < 16 else {}
                style |= {"color": "grey", "linestyle": "--", "marker": ""} if name == REAL_DATA else {}
                style |= {"linestyle": ":"} if index >= 10 else {}  # the colours repeat from here
                axes.plot([row[self.x] for row in points], [row[y] for row in points], **style)
            axes.set(xlabel=LABELS.get(self.x, self.x.replace("_", " ")), ylabel=y.replace("_", " "))
            axes.grid(alpha=0.25)
            for column, axis, set_scale in ((self.x, axes.xaxis, axes.set_xscale), (y, axes.yaxis, axes.set_yscale)):
                if column in self.log and any(0 < row[column] < math.inf for row in rows):
                    set_scale("log")
                    _label_plainly(axis)
        figure.legend(axes.get_lines(), series, loc="outside right center", frameon=False)


def grouped(rows: Sequence[Row], column: str) -> dict[str, list[Row]]:
    return {name: [row for row in rows if row[column] == name] for name in dict.fromkeys(row[column] for row in rows)}


def _label_plainly(axis: Any) -> None:
    """Label a logarithmic axis with plain numbers, and label minor ticks too if its range is narrow."""
    low, high = axis.get_view_interval()
    digits = "123468" if high < 10 * low else "125" if high < 200 * low else ""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    some = FuncFormatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in digits else "")
    axis.set_minor_formatter(some if digits else NullFormatter())
