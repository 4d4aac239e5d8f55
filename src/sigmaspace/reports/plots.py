"""A report's own figures."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from sigmaspace.maths.schedules import Schedule
from sigmaspace.studies.figures import Lines, Result
from sigmaspace.studies.processes import process_rows
from sigmaspace.tables.io.results import Row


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
