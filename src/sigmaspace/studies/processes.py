"""Studies of the forward processes, and of the paths back through them."""

from collections.abc import Sequence
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor

from sigmaspace.maths import grids
from sigmaspace.maths.schedules import Schedule
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.registry import create, names_without_options
from sigmaspace.studies.figures import Lines, Result, grouped
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.io.results import Row

PATHS, PATH_STEPS = 8, 96
EQUATIONS = {"ODE": "dpmpp-2m", "SDE": "dpmpp-2m:eta=1"}
SCHEDULES = ("edm", "vp", "flow")
#: The highest noise level in the picture under the edm schedule, above which every path is a straight line.
HIGHEST_SHOWN = 3.0


def schedules(subjects: Sequence[Subject]) -> Result:
    """Every named schedule, and each model's own, over the same span of time."""
    shown: dict[str, Schedule] = {
        name: create("schedule", name) for name in names_without_options("schedule") if name != "learned"
    }
    for subject in subjects:
        if subject.model.schedule is not None and subject.model.schedule not in shown.values():
            shown[subject.name] = subject.model.schedule
    rows = [row for name, schedule in shown.items() for row in process_rows(name, schedule)]
    title = "The forward processes x = s (y + sigma noise), each over its own range of t"
    return Result(rows, Lines(title, "schedule", "time", ["sigma", "s", "log_SNR"], log=["sigma"]))


def process_rows(name: str, schedule: Schedule) -> list[Row]:
    fraction = torch.linspace(0, 1, 201, dtype=torch.float64)
    t = schedule.t_min + fraction * (schedule.t_max - schedule.t_min)
    s, sigma = torch.broadcast_tensors(schedule.s(t), schedule.sigma(t))
    columns = {"time": fraction, "sigma": sigma, "s": s, "log_SNR": -2 * sigma.log()}
    return [{"schedule": name, **dict(zip(columns, row, strict=True))} for row in _rows(*columns.values())]


def paths(subject: Subject) -> Result:
    """The ODE's and the SDE's paths along the data's first principal axis.

    An unscaled path is the same under every schedule, so each is solved once and drawn three times.
    """
    examples = subject.examples.flatten(1).double()
    axis = torch.linalg.svd(examples[:1024] - examples.mean(0), full_matrices=False).Vh[0]
    sigmas = grids.Karras()(PATH_STEPS, *subject.sigma_range)[:-1]
    rows: list[Row] = []
    for equation, solver in EQUATIONS.items():
        positions = subject.solve(PATHS, sigmas, solver, trajectory=True).flatten(2).double() @ axis
        for name in SCHEDULES:
            schedule = create("schedule", name)
            for index, path in enumerate(positions.T):
                points = _rows(schedule.time(sigmas), sigmas, schedule.scale(sigmas) * path)
                keys = {"panel": f"{equation}, {name}", "clock": name, "path": index}
                rows += [{**keys, "t": t, "sigma": sigma, "x": x} for t, sigma, x in points]
    return Result(rows, partial(_draw_paths, GaussianMixture((examples @ axis)[:512, None])))


def _draw_paths(projected: GaussianMixture, figure: Figure, rows: Sequence[Row]) -> None:
    figure.set_size_inches(11, 6)
    figure.suptitle("Paths over the marginal density, along the data's first principal axis")
    panels, spread = grouped(rows, "panel"), float(projected.means.square().mean().sqrt())
    for axes, (title, points) in zip(figure.subplots(len(EQUATIONS), len(SCHEDULES)).flat, panels.items(), strict=True):
        name = points[0]["clock"]
        schedule, last = create("schedule", name), max(row["t"] for row in points)
        last = min(last, HIGHEST_SHOWN * spread) if name == "edm" else last
        extent = 2.5 * max(spread, 1.0 if name != "edm" else last)
        t, x = torch.linspace(last / 200, last, 100).double(), torch.linspace(-extent, extent, 161).double()
        # Each column has its own brightest point, and no component is narrower than a pixel.
        blurred = (schedule.sigma(t) ** 2 + (x[1] - x[0]) ** 2).sqrt()
        columns = [projected.log_density(x[:, None] / s, sigma) for s, sigma in _rows(schedule.s(t), blurred)]
        density = torch.stack([(column - column.max()).exp() for column in columns], dim=1).numpy()
        axes.imshow(density, origin="lower", aspect="auto", extent=(0, last, -extent, extent), cmap="Oranges", vmax=1.3)
        for path in grouped(points, "path").values():
            axes.plot([row["t"] for row in path], [row["x"] for row in path], color="#12355b", linewidth=0.8)
        axes.set(title=title, xlabel="t", ylabel="x", xlim=(0, last), ylim=(-extent, extent))


def _rows(*columns: Tensor) -> list[list[float]]:
    return torch.stack(columns, dim=1).tolist()
