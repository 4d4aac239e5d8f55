"""A report's own figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from sigmaspace.data.csv_writer import Row
from sigmaspace.maths.schedules import Schedule
from sigmaspace.studies.figures import Lines, Result
from sigmaspace.studies.processes import process_rows

MOST_HISTOGRAMS, MOST_PAIRED, MOST_POINTS = 24, 5, 600
COLOURS = {"real data": "#8a8f98", "samples": "#d9480f"}


def losses(metrics: Sequence[Row]) -> Result:
    def draw(figure: Figure, rows: Sequence[Row]) -> None:
        figure.set_size_inches(6, 3.8)
        axes, own = figure.subplots(), "plain_loss" if "plain_loss" in rows[0] else "loss"
        styles = {
            own: ("training batches", "-", 0.4),
            "seen_loss": ("seen examples", "o-", 1),
            "held_out_loss": ("held-out examples", "o-", 1),
        }
        for column, (label, style, alpha) in styles.items():
            if points := [(row["step"], row[column]) for row in rows if row[column] is not None]:
                axes.plot(*zip(*points, strict=True), style, label=label, alpha=alpha, markersize=3)
        # The first steps' loss would flatten all the rest.
        later = [row[column] for row in rows[len(rows) // 10 :] for column in styles if row[column] is not None]
        axes.set_ylim(top=min(axes.get_ylim()[1], max(later) + 0.5 * (max(later) - min(later)) + 1e-3))
        axes.set(xlabel="step", ylabel="loss", title="The loss over training")
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)

    return Result(metrics, draw)


def schedule(process: Schedule) -> Result:
    lines = Lines("The forward process x = s (y + sigma noise)", "schedule", "time", ["sigma", "s"], log=["sigma"])
    return Result(process_rows(type(process).__name__, process), lines)


def histograms(names: Sequence[str], samples: np.ndarray, real: np.ndarray) -> Result:
    def draw(figure: Figure, _: object) -> None:
        shown = names[:MOST_HISTOGRAMS]
        across = min(len(shown), 4)
        down = -(-len(shown) // across)
        figure.set_size_inches(2.7 * across + 1.2, 2 * down)
        for column, name in enumerate(shown):
            axes, both = (
                figure.add_subplot(down, across, column + 1),
                np.concatenate([real[:, column], samples[:, column]]),
            )
            whole = (both == both.round()).all() and np.ptp(both) < 40
            bins = np.arange(both.min() - 0.5, both.max() + 1) if whole else np.histogram_bin_edges(both, 30)
            axes.hist(real[:, column], bins.tolist(), density=True, color=COLOURS["real data"], alpha=0.6)
            axes.hist(samples[:, column], bins.tolist(), density=True, color=COLOURS["samples"], histtype="step")
            axes.set(title=name[:32], yticks=[])
        figure.legend([axes.patches[0], axes.patches[-1]], COLOURS, loc="outside right upper", frameon=False)

    return Result([], draw)


def pairs(names: Sequence[str], samples: np.ndarray, real: np.ndarray) -> Result:
    def draw(figure: Figure, _: object) -> None:
        count = min(len(names), MOST_PAIRED) - 1
        figure.set_size_inches(2.4 * count + 2, 2.2 * count + 1)
        grid = figure.subplots(count, count, sharex="col", sharey="row", squeeze=False)
        for (row, column), axes in np.ndenumerate(grid):
            axes.set_visible(column <= row)
            for rows, colour in zip((real[:MOST_POINTS], samples[:MOST_POINTS]), COLOURS.values(), strict=True):
                axes.scatter(rows[:, column], rows[:, row + 1], s=5, color=colour, alpha=0.5, linewidth=0)
            axes.set(xlabel=names[column][:32] * (row == count - 1), ylabel=names[row + 1][:32] * (column == 0))
        figure.legend(grid[0, 0].collections, COLOURS, loc="outside right upper", frameon=False, markerscale=3)

    return Result([], draw)
