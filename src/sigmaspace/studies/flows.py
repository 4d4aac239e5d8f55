"""A study of what a few long steps lose, which couplings and flow maps are meant to lessen."""

from collections.abc import Iterator, Sequence

from sigmaspace.maths import grids
from sigmaspace.maths.capabilities import name_and_options
from sigmaspace.maths.schedules import Flow
from sigmaspace.maths.solvers import Solver
from sigmaspace.maths.tensors import flat
from sigmaspace.studies.figures import Chart, LinePlot
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.io.results import Row

BUDGETS = (1, 2, 4, 8, 16)
CONVERGED_STEPS = 64


def flows(subjects: Sequence[Subject]) -> Chart:
    """Euler's steps of equal length in the flow's time, whose error is zero if the paths are straight.

    A model whose own solver tells the network more, as a flow map's does, takes the same steps with that too.
    """
    rows = [row for subject in subjects for row in _rows(subject)]
    title = "A few equal steps: distance from the ODE's own solution (error), and from the data"
    return Chart(rows, LinePlot(title, "model", "evaluations", ["error", "distance"], log=["evaluations", "error"]))


def _rows(subject: Subject) -> Iterator[Row]:
    count = len(subject.examples)
    converged = subject.solve(count, grids.Geometric()(CONVERGED_STEPS, *subject.sigma_range), "unipc-3")
    solvers: dict[str, Solver | str] = {subject.name: "euler"}
    own = subject.model.sampler.solver
    if own.passes_inputs:
        solvers[f"{subject.name}, {name_and_options(own)}"] = own
    for name, solver in solvers.items():
        for budget in BUDGETS:
            samples = subject.solve(count, grids.Trailing(Flow())(budget, *subject.sigma_range), solver)
            error = float(flat(samples - converged).square().mean(1).sqrt().mean())
            yield {"model": name, "evaluations": budget, "error": error, "distance": subject.distance_to_data(samples)}
