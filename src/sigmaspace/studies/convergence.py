"""Studies of the error that a solver makes."""

import math

import torch
from torch import Tensor

from sigmaspace.maths import grids
from sigmaspace.maths.integration import solve
from sigmaspace.maths.schedules import EDM
from sigmaspace.maths.solvers import Solver
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create, names_without_options
from sigmaspace.studies.figures import Chart, LinePlot
from sigmaspace.studies.subject import Subject

DECAY_BUDGETS = (8, 16, 32, 64, 128, 256, 512)
BUDGETS = (5, 9, 17, 33, 65)
RHOS = (1, 2, 3, 5, 7, 10, 15, 30)
RHO_SOLVERS = ("euler", "heun", "dpmpp-2m", "unipc")
RHO_BUDGET = 17
CONVERGED_STEPS = 256
#: A solver's error needs this many times fewer samples than a distance between distributions does.
SAMPLE_REDUCTION = 8


class SolverError:
    """Measures each sample's root-mean-square distance from the ODE's converged solution, and averages that.

    The network runs in float32, since rounding would hide the error.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.count = max(len(subject.examples) // SAMPLE_REDUCTION, 2)
        sigmas = grids.Geometric()(CONVERGED_STEPS, *subject.sigma_range)
        self.converged = subject.solve(self.count, sigmas, "unipc-3", precision="float32")

    def __call__(self, solver: Solver, grid: grids.Grid, budget: int) -> dict[str, float]:
        low, high = self.subject.sigma_range
        sampler = Sampler(solver, grid, EDM(), low, high, steps=1).changed(evals=budget)
        solution = self.subject.solve(self.count, sampler.sigmas, solver, precision="float32")
        error = flat(solution - self.converged).square().mean(1).sqrt().mean()
        return {"evaluations": sampler.evaluations or 0, "error": float(error)}


def decay() -> Chart:
    """Euler against Heun on dx = -2 x dt from x(0) = 1 to t = 1, whose answer is exp(-2).

    With t = sigma - 1, the denoiser D = (1 + 2 sigma) x makes the sampling ODE exactly that.
    """

    def denoiser(x: Tensor, sigma: Tensor) -> Tensor:
        return (1 + 2 * per_example(sigma, x)) * x

    rows = []
    for name in ("euler", "heun"):
        for evaluations in DECAY_BUDGETS:
            steps = evaluations // create("solver", name).cost
            sigmas = torch.linspace(1, 2, steps + 1, dtype=torch.float64)
            end = solve(denoiser, sigmas.new_ones(1), sigmas, name)
            rows.append({"solver": name, "evaluations": evaluations, "error": abs(float(end) - math.exp(-2))})
    title = "dx = -2 x dt: Euler's error has slope -1, and Heun's -2"
    return Chart(rows, LinePlot(title, "solver", "evaluations", ["error"], log=["evaluations", "error"]))


def solvers(subject: Subject) -> Chart:
    """Every named deterministic solver on the karras grid, a plugin's included."""
    error = SolverError(subject)
    rows = []
    for name in names_without_options("solver"):
        solver = create("solver", name)
        if solver.cost is not None and not (solver.stochastic or solver.passes_inputs):
            rows += [{"solver": name, **error(solver, grids.Karras(), budget)} for budget in BUDGETS]
    title = "Distance from the ODE's converged solution"
    return Chart(rows, LinePlot(title, "solver", "evaluations", ["error"], log=["evaluations", "error"]))


def rho(subject: Subject) -> Chart:
    error = SolverError(subject)
    rows = [
        {"solver": name, "rho": exponent, **error(create("solver", name), grids.Karras(exponent), RHO_BUDGET)}
        for name in RHO_SOLVERS
        for exponent in RHOS
    ]
    title = f"The exponent of the karras grid, at {RHO_BUDGET} NFE"
    return Chart(rows, LinePlot(title, "solver", "rho", ["error"], log=["rho", "error"]))
