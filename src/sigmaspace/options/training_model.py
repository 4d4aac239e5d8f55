"""The options of `train` that choose the parts of its model."""

from typing import Annotated, TypedDict

from sigmaspace.options import values
from sigmaspace.options.common import GRIDS, SCHEDULES, SOLVERS
from sigmaspace.options.declaration import Option, titled
from sigmaspace.options.lazy_types import (
    Coupling,
    Density,
    Grid,
    Module,
    Objective,
    Preconditioning,
    Prior,
    Schedule,
    Solver,
    Weight,
)
from sigmaspace.options.values import positive


@titled("Model (a choice takes options as NAME:option=value,...)")
class ModelOptions(TypedDict, total=False):
    recipe: Annotated[
        str,
        Option(
            "The published design to follow: edm, vp, ve, iddpm, flow, vdm or meanflow.", default="edm", inherited=True
        ),
    ]
    paper: Annotated[
        bool, Option("Use the paper's constants, and do not fit them to the data.", default=False, inherited=True)
    ]
    net: Annotated[
        str | Module | None,
        Option(
            "The network: unet, pyramid, dit, mlp, table or diffusers, as in unet:width=64. Default: table for a "
            "table, an mlp for other vectors, a pyramid for most pictures and otherwise a unet, sized for the budget.",
            aliases=["network"],
            kind="network",
        ),
    ]
    schedule: Annotated[
        str | Schedule | None,
        Option(
            f"The noise schedule, which brings its own density and grid: {SCHEDULES}.",
            parse=values.schedule,
            kind="schedule",
            inherited=True,
        ),
    ]
    preconditioning: Annotated[
        str | Preconditioning | None,
        Option(
            "What the network predicts: mixture, factors, edm, epsilon, x0, v, score, scaled-score, flow or "
            "flow-to-data. Default: the recipe's, which for edm is mixture, or factors beside the partial objective, "
            "or columns for a table.",
            kind="preconditioning",
            inherited=True,
        ),
    ]
    objective: Annotated[
        str | Objective | None,
        Option(
            "The loss: denoising; partial, which learns from gaps and to be given any part of an example; variational "
            "(the ELBO); or meanflow. Default: the recipe's, or partial for data with gaps.",
            kind="objective",
        ),
    ]
    coupling: Annotated[
        str | Coupling | None,
        Option(
            "What pairs examples with their noise: optimal-transport, which makes the default recipe flow. "
            "Default: the noise is independent.",
            kind="coupling",
        ),
    ]
    density: Annotated[
        str | Density | None,
        Option(
            "The distribution of training noise levels: log-normal, log-uniform, uniform or discrete.",
            kind="density",
            inherited=True,
        ),
    ]
    weight: Annotated[
        str | Weight | None,
        Option("The loss weighting: edm, snr, min-snr, constant, native or learned.", kind="weight", inherited=True),
    ]
    prior: Annotated[
        str | Prior | None,
        Option(
            "The distribution that sampling starts from: isotropic or mixture. Default: the preconditioning's mixture, "
            "if it has one.",
            kind="prior",
            inherited=True,
        ),
    ]
    timesteps: Annotated[
        int | None,
        Option("The number of steps T in the ELBO. Default: continuous time.", check=positive(10**6), inherited=True),
    ]
    sigma_min: Annotated[
        float | None, Option("The lowest noise level. Default: the schedule's.", check=positive(), inherited=True)
    ]
    sigma_max: Annotated[
        float | None,
        Option(
            "The highest noise level. Default: five times the data's spread along its first principal component.",
            check=positive(),
            inherited=True,
        ),
    ]
    solver: Annotated[
        str | Solver | None,
        Option(f"The solver that the model samples with by default: {SOLVERS}.", kind="solver", inherited=True),
    ]
    grid: Annotated[
        str | Grid | None,
        Option(
            f"The grid that the model samples on by default: {GRIDS}.", parse=values.grid, kind="grid", inherited=True
        ),
    ]
    boost: Annotated[
        float | None,
        Option(
            "The boost that the model samples with by default, where 1 is none. Default: chosen on held-out data.",
            check=positive(),
        ),
    ]
