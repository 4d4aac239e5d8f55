"""Studies of the error that a solver makes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sigmaspace.maths import grids
from sigmaspace.maths.integration import solve
from sigmaspace.maths.schedules import EDM
from sigmaspace.maths.solvers import Solver
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create, names_without_options
from sigmaspace.studies.figures import Lines, Result
from sigmaspace.studies.subject import Subject

BUDGETS = (5, 9, 17, 33, 65)
RHOS = (1, 2, 3, 5, 7, 10, 15, 30)
RHO_BUDGET = 17
REFERENCE_STEPS = 256
#: An error needs far fewer samples than a distance between distributions does.
SHARE_OF_SAMPLES = 8


def decay() -> Result:
    """Euler against Heun on dx = -2 x dt from x(0) = 1 to t = 1, whose answer is exp(-2).

    With t = sigma - 1, the denoiser D = (1 + 2 sigma) x makes the sampling ODE exactly that.
    """

    def denoiser(x: Tensor, sigma: Tensor) -> Tensor:
        return (1 + 2 * per_example(sigma, x)) * x

    rows = []
    for name in ("euler", "heun"):
        for evaluations in (8, 16, 32, 64, 128, 256, 512):
            sigmas = torch.linspace(1, 2, evaluations // create("solver", name).cost + 1, dtype=torch.float64)
            error = abs(float(solve(denoiser, sigmas.new_ones(1), sigmas, name)) - math.exp(-2))
            rows.append({"solver": name, "evaluations": evaluations, "error": error})
    title = "dx = -2 x dt: Euler's error has slope -1, and Heun's -2"
    return Result(rows, Lines(title, "solver", "evaluations", ["error"], log=["evaluations", "error"]))


def solvers(subject: Subject) -> Result:
    """Every named deterministic solver on the karras grid, a plugin's included."""
    error, rows = _error_measure(subject), []
    for name in names_without_options("solver"):
        solver = create("solver", name)
        if solver.cost is not None and not solver.stochastic:
            rows += [{"solver": name, **error(solver, grids.Karras(), budget)} for budget in BUDGETS]
    title = "Distance from the ODE's converged solution"
    return Result(rows, Lines(title, "solver", "evaluations", ["error"], log=["evaluations", "error"]))


def rho(subject: Subject) -> Result:
    error = _error_measure(subject)
    rows = [
        {"solver": name, "rho": value, **error(create("solver", name), grids.Karras(value), RHO_BUDGET)}
        for name in ("euler", "heun", "dpmpp-2m", "unipc")
        for value in RHOS
    ]
    title = f"The exponent of the karras grid, at {RHO_BUDGET} NFE"
    return Result(rows, Lines(title, "solver", "rho", ["error"], log=["rho", "error"]))


def _error_measure(subject: Subject) -> Callable[[Solver, grids.Grid, int], dict[str, float]]:
    """Each sample's root-mean-square distance from its converged solution, averaged. Rounding would hide it, so
    the network runs in float32."""
    count, (low, high) = max(len(subject.examples) // SHARE_OF_SAMPLES, 2), subject.sigma_range
    converged = subject.solve(count, grids.Geometric()(REFERENCE_STEPS, low, high), "unipc-3", precision="float32")

    def error(solver: Solver, grid: grids.Grid, budget: int) -> dict[str, float]:
        sampler = Sampler(solver, grid, EDM(), low, high, steps=1).changed(evals=budget)
        difference = subject.solve(count, sampler.sigmas, solver, precision="float32") - converged
        return {
            "evaluations": sampler.evaluations or 0,
            "error": float(flat(difference).square().mean(1).sqrt().mean()),
        }

    return error
