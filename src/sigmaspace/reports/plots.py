"""A report's figures of training, as PNG files."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from sigmaspace.maths.schedules import Schedule
from sigmaspace.modality.figures import render_png
from sigmaspace.scoring.scored_data import MIN_SET_SIZE, ScoredData
from sigmaspace.studies import quality
from sigmaspace.studies.figures import Chart, LinePlot
from sigmaspace.studies.processes import process_rows
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.io.results import Row


def losses(log: Sequence[Row]) -> bytes:
    """The losses in a run's log, against the step."""
    training_loss = "plain_loss" if "plain_loss" in log[0] else "loss"
    labels = {training_loss: "training batches", "seen_loss": "seen examples", "held_out_loss": "held-out examples"}

    def draw(figure: Figure) -> None:
        figure.set_size_inches(6, 3.8)
        axes = figure.subplots()
        for name, label in labels.items():
            steps = [row["step"] for row in log if row[name] is not None]
            values = [row[name] for row in log if row[name] is not None]
            if name == training_loss:
                axes.plot(steps, values, label=label, alpha=0.4)
            elif values:
                axes.plot(steps, values, "o-", label=label, markersize=3)
        # The first steps' loss would flatten all the rest.
        later = [row[name] for row in log[len(log) // 10 :] for name in labels if row[name] is not None]
        top = max(later) + 0.5 * (max(later) - min(later)) + 1e-3
        axes.set_ylim(top=min(axes.get_ylim()[1], top))
        axes.set(xlabel="step", ylabel="loss", title="The loss over training")
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)

    return render_png(draw)


def loss_by_level(examples: ScoredData, count: int) -> bytes:
    subject = Subject.of("this run", examples, max(count, MIN_SET_SIZE), seed=0)
    return quality.loss([subject]).png()


def schedule(process: Schedule) -> bytes:
    plot = LinePlot("The forward process x = s (y + sigma noise)", "schedule", "time", ["sigma", "s"], log=["sigma"])
    return Chart(process_rows(type(process).__name__, process), plot).png()
