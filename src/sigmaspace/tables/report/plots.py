"""The figures of a report on a table. Tables are value matrices [N, C], whose rows are in random order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sigmaspace.studies.figures import Result
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.metrics.measures import spelt
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.tables.privacy.protection import MIN_COUNT

MAX_BARS, BINS, MAX_POINTS, LONGEST_NAME = 12, 30, 600, 28
REAL, SAMPLES = "#8a8f98", "#d9480f"
#: A tail is heavy if the range is so many times that of the middle nine tenths.
HEAVY = 4
TIMES = ("date", "time", "datetime")


class Scale:
    """Where an ordered column's values lie along an axis, from 0 to 1.

    That is linear, or with a heavy tail, asinh((value - origin) / width), which is logarithmic far from the origin.
    """

    def __init__(self, column: Column, values: np.ndarray) -> None:
        self.column, self.values = column, np.sort(values[~np.isnan(values)])
        least, low, middle, high, most = np.quantile(self.values, [0, 0.05, 0.5, 0.95, 1], method="nearest")
        self.heavy = most - least > HEAVY * (high - low)
        self.origin = least if middle - least <= high - low else middle
        apart = np.abs(self.values - self.origin)
        self.width = np.quantile(apart[apart > 0], 0.25) if self.heavy else 1.0
        self.ends = self._warped(np.array([least, most]))

    def _warped(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.origin) / self.width) if self.heavy else values - self.origin

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (self._warped(values) - self.ends[0]) / (np.ptp(self.ends) or 1)

    def at(self, places: np.ndarray) -> np.ndarray:
        warped = self.ends[0] + places * np.ptp(self.ends)
        return self.origin + (self.width * np.sinh(warped) if self.heavy else warped)

    def edges(self) -> np.ndarray:
        """Of the bins. They lie between the column's steps, or its bars would be uneven like a comb's teeth."""
        step = self.column.step or float((self.values == self.values.round()).all())
        edges = self.at(np.linspace(0, 1, BINS + 1))
        if not step or np.ptp(self.values) > 1e9 * step:
            return np.linspace(0, 1, BINS + 1)
        if self.heavy:
            steps = np.unique(np.r_[0, np.floor((edges[1:] - self.values[0]) / step + 1e-6) + 1])
        else:
            each = np.ceil((count := round(np.ptp(self.values) / step) + 1) / BINS)
            steps = np.arange(0, count + each, each)
        return self(self.values[0] + step * (steps - 0.5))

    def label(self, axis: Any) -> None:
        """Dates and times are in the column's own spelling. Numbers are round."""
        marks = self.at(np.array([0.15, 0.85] if self.column.type in TIMES else [0, 1 / 3, 2 / 3, 1]))
        if self.column.type in TIMES:
            texts = spelt(self.column, marks)
        else:
            # The fewest digits that leave each mark near its place.
            rounded = (np.array([float(f"{mark:.{digits}g}") for mark in marks]) for digits in range(1, 18))
            marks = np.unique(next(one for one in rounded if np.abs(self(one) - self(marks)).max() < 0.06))
            texts = [_number(mark) for mark in marks]
        axis.set_ticks(self(marks), texts, fontsize=8)


def _number(value: float) -> str:
    return f"{value:.12g}" if abs(value) < 1e8 else np.format_float_scientific(value, trim="-", exp_digits=1)


def _short(text: str, most: int = LONGEST_NAME) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _legend(figure: Figure) -> None:
    handles = [Patch(color=REAL, alpha=0.6, label="real data"), Patch(color=SAMPLES, label="samples")]
    figure.legend(handles=handles, loc="outside upper right", frameon=False, ncols=2)


def histograms(columns: Sequence[Column], samples: np.ndarray, real: np.ndarray) -> Result:
    def draw(figure: Figure, _: object) -> None:
        across = min(len(columns), 4)
        down = -(-len(columns) // across)
        figure.set_size_inches(2.9 * across + 0.2, 2.1 * down + 0.3)
        # Each panel is laid out alone, so that one's long labels do not narrow all those below it.
        panels = figure.subfigures(down, across, squeeze=False).flat
        for column, ours, theirs, panel in zip(columns, samples.T, real.T, panels, strict=False):
            axes = panel.subplots()
            axes.set_title(_short(column.name), fontsize=9, fontweight="bold")
            many = column.ordered and len(np.unique(np.r_[ours, theirs])) > MAX_BARS
            (_histogram if many else _bars)(axes, column, ours, theirs)
        _legend(figure)

    return Result([], draw)


def _histogram(axes: Axes, column: Column, ours: np.ndarray, real: np.ndarray) -> None:
    scale = Scale(column, np.r_[ours, real])
    edges = scale.edges()
    shares = [np.histogram(scale(x[~np.isnan(x)]), edges)[0] / len(x) for x in (ours, real)]
    heights = [share / np.diff(edges) for share in shares]
    axes.stairs(heights[1], edges, fill=True, color=REAL, alpha=0.6)
    axes.stairs(heights[0], edges, color=SAMPLES)
    remarks = ["log scale"] * bool(scale.heavy)
    if shares[1].max() > 0.5:  # a point mass would flatten the rest
        axes.set_yscale("log")
        remarks.append("log heights")
    if any(gaps := [np.isnan(x).mean() for x in (ours, real)]):
        remarks.append("gaps {:.1%} (real {:.1%})".format(*gaps))
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.set_xlabel("; ".join(remarks), fontsize=7, color="#5b6472")
    scale.label(axes.xaxis)


def _bars(axes: Axes, column: Column, ours: np.ndarray, real: np.ndarray) -> None:
    values, places, counts = np.unique(np.r_[ours, real], return_inverse=True, return_counts=True)
    shown = np.arange(len(values)) if column.ordered else np.lexsort([-counts, ~np.isnan(values)])[:MAX_BARS]
    shown = shown[np.argsort(np.isnan(values[shown]), kind="stable")]
    names = ["(present)"] * len(shown) if column.type == "identifier" else spelt(column, values[shown])
    labels = ["(gap)" if gap else _short(name, 18) for name, gap in zip(names, np.isnan(values[shown]), strict=True)]
    shares = [np.bincount(part, minlength=len(values))[shown] / len(part) for part in np.split(places, [len(ours)])]
    if rest := len(values) - len(shown):
        labels, shares = [*labels, f"({rest:,} more)"], [np.r_[share, 1 - share.sum()] for share in shares]
    rows = -np.arange(len(labels))
    axes.barh(rows, 100 * shares[1], 0.85, color=REAL, alpha=0.6)
    axes.barh(rows, 100 * shares[0], 0.35, color=SAMPLES)
    axes.set_yticks(rows, labels, fontsize=7)
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.tick_params(axis="x", labelsize=8)
    axes.tick_params(axis="y", length=0)


def heat_map(names: Sequence[str], scores: TableScores) -> Result:
    """The distance of each pair of these columns: the samples' beside real data's, on one scale."""

    def draw(figure: Figure, _: object) -> None:
        places, maps = {name: index for index, name in enumerate(names)}, np.full((2, len(names), len(names)), np.nan)
        for (first, second), distances in scores.pairs.items():
            if first in places and second in places:
                maps[:, places[second], places[first]] = distances
        side = min(2 + 0.2 * len(names), 5)
        figure.set_size_inches(2 * side + 2, side + 1)
        labels, most = [_short(name, 22) for name in names], max(np.nanmax(maps), 0.01)
        grid = figure.subplots(1, 2, sharey=True)
        for axes, one, title in zip(grid, maps, ("samples", "real data"), strict=True):
            image = axes.imshow(one[1:, :-1], cmap="OrRd", vmin=0, vmax=most)
            axes.set_title(title)
            axes.set_xticks(range(len(names) - 1), labels[:-1], rotation=60, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names) - 1), labels[1:])
            axes.tick_params(labelsize=8)
        figure.colorbar(image, ax=grid, shrink=0.7, label="total variation distance")

    return Result([], draw)


def pairs(columns: Sequence[Column], samples: np.ndarray, real: np.ndarray, real_points: bool) -> Result:
    """Scatter plots of ordered columns, each of which has some values. Real rows are points, or else only shading."""

    def draw(figure: Figure, _: object) -> None:
        count, shown = len(columns) - 1, min(len(samples), len(real), MAX_POINTS)
        scales = [Scale(column, np.r_[samples[:, index], real[:, index]]) for index, column in enumerate(columns)]
        figure.set_size_inches(2.5 * count + 1.5, 2.1 * count + 1)
        grid = figure.subplots(count, count, sharex="col", sharey="row", squeeze=False)
        for (row, across), axes in np.ndenumerate(grid):
            axes.set_visible(across <= row)
            ours, theirs = ([scales[index](rows[:, index]) for index in (across, row + 1)] for rows in (samples, real))
            if real_points:
                axes.scatter(*(one[:shown] for one in theirs), s=5, color=REAL, alpha=0.5, linewidth=0)
            else:
                _shade(axes, *theirs)
            axes.scatter(*(one[:shown] for one in ours), s=5, color=SAMPLES, alpha=0.5, linewidth=0)
        for index in range(count):
            for axis, one in ((grid[-1, index].xaxis, index), (grid[index, 0].yaxis, index + 1)):
                scales[one].label(axis)
                axis.set_label_text(_short(columns[one].name))
        _legend(figure)

    return Result([], draw)


def _shade(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """The density of points in the unit square. A cell with few of them is left blank, since it would show a row."""
    edges = np.linspace(0, 1, int(np.clip(np.sqrt(len(x) / MIN_COUNT), 4, BINS)) + 1)
    present = ~np.isnan(x + y)
    counts = np.histogram2d(y[present], x[present], [edges, edges])[0]
    shades = np.ma.masked_where(counts < MIN_COUNT, np.sqrt(counts))
    axes.pcolormesh(edges, edges, shades, cmap=LinearSegmentedColormap.from_list("real", ["white", REAL]), vmin=0)
