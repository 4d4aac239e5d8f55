"""Studies of the forward processes, and of the paths back through them."""

from collections.abc import Sequence
from functools import partial

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from sigmaspace.maths import grids
from sigmaspace.maths.schedules import Schedule
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.registry import create, names_without_options
from sigmaspace.studies.figures import Chart, LinePlot, column, grouped
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.io.results import Row

PATHS = 8
PATH_STEPS = 96
#: The solver of each equation.
EQUATIONS = {"ODE": "dpmpp-2m", "SDE": "dpmpp-2m:eta=1"}
SCHEDULES = ("edm", "vp", "flow")
#: Under the edm schedule, paths are drawn up to this many times the data's spread. Above that they are straight lines.
MAX_EDM_SIGMA = 3.0


def schedules(subjects: Sequence[Subject]) -> Chart:
    """Every named schedule, and each model's own, over the same span of time."""
    names = [name for name in names_without_options("schedule") if name != "learned"]
    shown: dict[str, Schedule] = {name: create("schedule", name) for name in names}
    for subject in subjects:
        if subject.model.schedule is not None and subject.model.schedule not in shown.values():
            shown[subject.name] = subject.model.schedule
    rows = [row for name, schedule in shown.items() for row in process_rows(name, schedule)]
    title = "The forward processes x = s (y + sigma noise), each over its own range of t"
    return Chart(rows, LinePlot(title, "schedule", "time", ["sigma", "s", "log_SNR"], log=["sigma"]))


def process_rows(name: str, schedule: Schedule) -> list[Row]:
    """A schedule's noise level and scale, against the fraction of its time."""
    fraction = torch.linspace(0, 1, 201, dtype=torch.float64)
    t = schedule.t_min + fraction * (schedule.t_max - schedule.t_min)
    s, sigma = torch.broadcast_tensors(schedule.s(t), schedule.sigma(t))
    return _rows({"schedule": name}, time=fraction, sigma=sigma, s=s, log_SNR=-2 * sigma.log())


def paths(subject: Subject) -> Chart:
    """The ODE's and the SDE's paths along the data's first principal axis.

    An unscaled path is the same under every schedule, so each is solved once and drawn three times.
    """
    examples = subject.examples.flatten(1).double()
    axis = torch.linalg.svd(examples[:1024] - examples.mean(0), full_matrices=False).Vh[0]
    sigmas = grids.Karras()(PATH_STEPS, *subject.sigma_range)[:-1]
    rows: list[Row] = []
    for equation in EQUATIONS if subject.model.can("fresh noise") else ["ODE"]:
        solver = EQUATIONS[equation]
        positions = subject.solve(PATHS, sigmas, solver, trajectory=True).flatten(2).double() @ axis
        for name in SCHEDULES:
            schedule = create("schedule", name)
            for index, path in enumerate(positions.T):
                keys = {"panel": f"{equation}, {name}", "clock": name, "path": index}
                rows += _rows(keys, t=schedule.time(sigmas), sigma=sigmas, x=schedule.scale(sigmas) * path)
    projected_data = GaussianMixture((examples @ axis)[:512, None])
    return Chart(rows, partial(_draw_paths, projected_data))


def _rows(keys: Row, **columns: Tensor) -> list[Row]:
    """A row for each element of the columns, which starts with the `keys`."""
    values = torch.stack(list(columns.values()), dim=1).tolist()
    return [{**keys, **dict(zip(columns, row, strict=True))} for row in values]


def _draw_paths(data: GaussianMixture, figure: Figure, rows: Sequence[Row]) -> None:
    by_panel = grouped(rows, "panel")
    equations = len(by_panel) // len(SCHEDULES)
    figure.set_size_inches(11, 3 * equations)
    figure.suptitle("Paths over the marginal density, along the data's first principal axis")
    panels = figure.subplots(equations, len(SCHEDULES), squeeze=False).flat
    for axes, (title, points) in zip(panels, by_panel.items(), strict=True):
        _draw_panel(axes, data, points)
        axes.set(title=title, xlabel="t", ylabel="x")


def _draw_panel(axes: Axes, data: GaussianMixture, points: Sequence[Row]) -> None:
    name = points[0]["clock"]
    spread = float(data.means.square().mean().sqrt())
    t_max = max(column(points, "t"))
    noise_spread = 1.0
    if name == "edm":  # whose time is its noise level, and whose states grow with it
        t_max = min(t_max, MAX_EDM_SIGMA * spread)
        noise_spread = t_max
    x_max = 2.5 * max(spread, noise_spread)

    density = _marginal_density(data, create("schedule", name), t_max, x_max).numpy()
    axes.imshow(density, origin="lower", aspect="auto", extent=(0, t_max, -x_max, x_max), cmap="Oranges", vmax=1.3)
    for path in grouped(points, "path").values():
        axes.plot(column(path, "t"), column(path, "x"), color="#12355b", linewidth=0.8)
    axes.set(xlim=(0, t_max), ylim=(-x_max, x_max))


def _marginal_density(data: GaussianMixture, schedule: Schedule, t_max: float, x_max: float) -> Tensor:
    """p_t(x) on a grid [x, t], with each time scaled to a peak of 1."""
    t = torch.linspace(t_max / 200, t_max, 100).double()
    x = torch.linspace(-x_max, x_max, 161).double()
    sigmas = (schedule.sigma(t) ** 2 + (x[1] - x[0]) ** 2).sqrt()  # so that no component is narrower than a pixel
    scales = schedule.s(t).tolist()
    log_densities = [data.log_density(x[:, None] / s, sigma) for s, sigma in zip(scales, sigmas.tolist(), strict=True)]
    return torch.stack([(log_density - log_density.max()).exp() for log_density in log_densities], dim=1)
