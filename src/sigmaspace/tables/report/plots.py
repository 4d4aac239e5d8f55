"""The figures of a report on a table, as PNG files. Tables are value matrices [N, C], with rows in random order."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sigmaspace.modality.figures import render_png
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.metrics import distances
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.tables.metrics.wording import spelt
from sigmaspace.tables.privacy.protection import MIN_COUNT
from sigmaspace.tables.report.scales import BINS, ColumnScale

PANELS_ACROSS = 4
MAX_BARS = 12
MAX_POINTS = 600
REAL_COLOUR = "#8a8f98"
SAMPLE_COLOUR = "#d9480f"


def histograms(columns: Sequence[Column], samples: np.ndarray, real: np.ndarray) -> bytes:
    """A panel for each of these columns, which are the first of the tables'."""

    def draw(figure: Figure) -> None:
        across = min(len(columns), PANELS_ACROSS)
        down = math.ceil(len(columns) / across)
        figure.set_size_inches(2.9 * across + 0.2, 2.1 * down + 0.3)
        # Each panel is laid out alone, so that one's long labels do not narrow all those below it.
        panels = figure.subfigures(down, across, squeeze=False).flat
        for column, sample_values, real_values, panel in zip(columns, samples.T, real.T, panels, strict=False):
            axes = panel.subplots()
            axes.set_title(_shortened(column.name), fontsize=9, fontweight="bold")
            if column.ordered and len(np.unique(np.r_[sample_values, real_values])) > MAX_BARS:
                _draw_histogram(axes, column, sample_values, real_values)
            else:
                _draw_bars(axes, column, sample_values, real_values)
        _add_legend(figure)

    return render_png(draw)


def _draw_histogram(axes: Axes, column: Column, samples: np.ndarray, real: np.ndarray) -> None:
    scale = ColumnScale(column, np.r_[samples, real])
    edges = scale.bin_edges()

    def shares(values: np.ndarray) -> np.ndarray:
        counts, _ = np.histogram(scale(distances.without_gaps(values)), edges)
        return counts / len(values)

    real_shares = shares(real)
    axes.stairs(real_shares / np.diff(edges), edges, fill=True, color=REAL_COLOUR, alpha=0.6)
    axes.stairs(shares(samples) / np.diff(edges), edges, color=SAMPLE_COLOUR)

    remarks = []
    if scale.is_logarithmic:
        remarks.append("log scale")
    if real_shares.max() > 0.5:  # a point mass would flatten the rest
        axes.set_yscale("log")
        remarks.append("log heights")
    if np.isnan(samples).any() or np.isnan(real).any():
        remarks.append(f"gaps {np.isnan(samples).mean():.1%} (real {np.isnan(real).mean():.1%})")
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.set_xlabel("; ".join(remarks), fontsize=7, color="#5b6472")
    scale.label(axes.xaxis)


def _draw_bars(axes: Axes, column: Column, samples: np.ndarray, real: np.ndarray) -> None:
    values, sample_counts, real_counts = distances.histograms(samples, real)
    shown = np.arange(len(values))
    if not column.ordered:
        # A gap always has a bar, which comes after those of the commonest levels.
        shown = np.lexsort([-(sample_counts + real_counts), ~np.isnan(values)])[:MAX_BARS]
        shown = shown[np.argsort(np.isnan(values[shown]), kind="stable")]
    labels = _bar_labels(column, values[shown])
    sample_shares = sample_counts[shown] / len(samples)
    real_shares = real_counts[shown] / len(real)
    if len(shown) < len(values):
        labels.append(f"({len(values) - len(shown):,} more)")
        sample_shares = np.r_[sample_shares, 1 - sample_shares.sum()]
        real_shares = np.r_[real_shares, 1 - real_shares.sum()]

    places = -np.arange(len(labels))
    axes.barh(places, 100 * real_shares, 0.85, color=REAL_COLOUR, alpha=0.6)
    axes.barh(places, 100 * sample_shares, 0.35, color=SAMPLE_COLOUR)
    axes.set_yticks(places, labels, fontsize=7)
    axes.xaxis.set_major_formatter("{x:g}%")
    axes.tick_params(axis="x", labelsize=8)
    axes.tick_params(axis="y", length=0)


def _bar_labels(column: Column, values: np.ndarray) -> list[str]:
    if column.type == "identifier":
        labels = ["(present)"] * len(values)
    else:
        labels = [_shortened(text, 18) for text in spelt(column, values)]
    for index in np.flatnonzero(np.isnan(values)):
        labels[index] = "(gap)"
    return labels


def heat_map(names: Sequence[str], scores: TableScores) -> bytes:
    """The distance of each pair of these columns: the samples' beside real data's, on one scale."""
    places = {name: index for index, name in enumerate(names)}
    maps = np.full((2, len(names), len(names)), np.nan)
    for (first, second), pair_figure in scores.pairs.items():
        if first in places and second in places:
            maps[:, places[second], places[first]] = pair_figure
    labels = [_shortened(name, 22) for name in names]
    greatest = max(np.nanmax(maps), 0.01)

    def draw(figure: Figure) -> None:
        side = min(2 + 0.2 * len(names), 5)
        figure.set_size_inches(2 * side + 2, side + 1)
        panels = figure.subplots(1, 2, sharey=True)
        for axes, matrix, title in zip(panels, maps, ("samples", "real data"), strict=True):
            image = axes.imshow(matrix[1:, :-1], cmap="OrRd", vmin=0, vmax=greatest)
            axes.set_title(title)
            axes.set_xticks(range(len(names) - 1), labels[:-1], rotation=60, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names) - 1), labels[1:])
            axes.tick_params(labelsize=8)
        figure.colorbar(image, ax=panels, shrink=0.7, label="total variation distance")

    return render_png(draw)


def pairs(columns: Sequence[Column], samples: np.ndarray, real: np.ndarray, real_points: bool) -> bytes:
    """Scatter plots of ordered columns, each of which has some values. Real rows are points, or else only shading."""
    scales = [ColumnScale(column, np.r_[samples[:, index], real[:, index]]) for index, column in enumerate(columns)]
    sample_places = [scale(samples[:, index]) for index, scale in enumerate(scales)]
    real_places = [scale(real[:, index]) for index, scale in enumerate(scales)]
    points = min(len(samples), len(real), MAX_POINTS)
    size = len(columns) - 1

    def draw(figure: Figure) -> None:
        figure.set_size_inches(2.5 * size + 1.5, 2.1 * size + 1)
        panels = figure.subplots(size, size, sharex="col", sharey="row", squeeze=False)
        for (row, x), axes in np.ndenumerate(panels):
            y = row + 1
            axes.set_visible(x < y)
            if real_points:
                _scatter(axes, real_places[x][:points], real_places[y][:points], REAL_COLOUR)
            else:
                _shade(axes, real_places[x], real_places[y])
            _scatter(axes, sample_places[x][:points], sample_places[y][:points], SAMPLE_COLOUR)
        for place in range(size):
            for axis, index in ((panels[-1, place].xaxis, place), (panels[place, 0].yaxis, place + 1)):
                scales[index].label(axis)
                axis.set_label_text(_shortened(columns[index].name))
        _add_legend(figure)

    return render_png(draw)


def _scatter(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    axes.scatter(x, y, s=5, color=colour, alpha=0.5, linewidth=0)


def _shade(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """The density of points in the unit square. A cell with few of them is left blank, since it would show a row."""
    bins = int(np.clip(np.sqrt(len(x) / MIN_COUNT), 4, BINS))
    edges = np.linspace(0, 1, bins + 1)
    is_present = ~np.isnan(x + y)
    counts, _, _ = np.histogram2d(y[is_present], x[is_present], [edges, edges])
    shades = np.ma.masked_where(counts < MIN_COUNT, np.sqrt(counts))
    colours = LinearSegmentedColormap.from_list("real", ["white", REAL_COLOUR])
    axes.pcolormesh(edges, edges, shades, cmap=colours, vmin=0)


def _add_legend(figure: Figure) -> None:
    handles = [Patch(color=REAL_COLOUR, alpha=0.6, label="real data"), Patch(color=SAMPLE_COLOUR, label="samples")]
    figure.legend(handles=handles, loc="outside upper right", frameon=False, ncols=2)


def _shortened(text: str, max_length: int = 28) -> str:
    """On one line."""
    text = " ".join(text.split())
    if len(text) > max_length:
        return text[: max_length - 1] + "…"
    return text
