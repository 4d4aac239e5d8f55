"""Studies of how good models, and their samples, are."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.figure import Figure

from sigmaspace.maths import grids, weights
from sigmaspace.maths.densities import Density, Uniform
from sigmaspace.maths.integration import solve
from sigmaspace.maths.objectives import VariationalBound, squared_error
from sigmaspace.maths.solvers import Churn
from sigmaspace.maths.tensors import batched_sigma
from sigmaspace.scoring.wasserstein import distance
from sigmaspace.studies.figures import REAL_DATA, Lines, Result, grouped
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.io.results import Row

LOSS_LEVELS = 32
BUDGETS = (5, 10, 20, 40)
CHURN_STEPS = 16
CHURNS = (0, 1, 2, 4, 7)  # 16 steps reach the cap of sqrt(2) - 1 at 6.6
S_NOISE = 1.007
CHURN_VARIANTS: dict[str, dict[str, Any]] = {
    "all noise levels": {},
    "sigma 0.05 to 1": {"s_tmin": 0.05, "s_tmax": 1.0},
    f"all noise levels, S_noise {S_NOISE}": {"s_noise": S_NOISE},
    f"sigma 0.05 to 1, S_noise {S_NOISE}": {"s_tmin": 0.05, "s_tmax": 1.0, "s_noise": S_NOISE},
}
DRIFT_SIGMA, DRIFT_ROUNDS, DRIFT_MEASUREMENTS = 0.2, 64, 8


def loss(subjects: Sequence[Subject]) -> Result:
    """The error at each noise level under EDM's weight, whatever a model was trained with, so that models compare."""
    rows = []
    for subject in subjects:
        y, objective = subject.examples, subject.model.objective
        noise = torch.randn(y.shape, generator=subject.generator()).to(y)
        sigmas = grids.Geometric()(LOSS_LEVELS, *subject.trained_range)[:-1].flip(0)
        densities = torch.full_like(sigmas, math.nan)
        density = (
            Uniform(objective.schedule)
            if isinstance(objective, VariationalBound)
            else getattr(objective, "density", None)
        )
        if isinstance(density, Density):
            drawn = density.quantile((torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16).log()
            half = float(sigmas[1].log() - sigmas[0].log()) / 2
            densities = ((drawn - sigmas.log()[:, None]).abs() < half).double().mean(1) / (2 * half)
        for sigma, share in zip(sigmas, densities.tolist(), strict=True):
            error = squared_error(subject.denoise, y, noise, batched_sigma(sigma, y)).mean()
            weighted = float(weights.EDM()(sigma) * error)
            rows.append({"model": subject.name, "sigma": float(sigma), "loss": weighted, "training_density": share})
    lines = Lines("The loss at each noise level, and the training density", "model", "sigma", ["loss"], ["sigma"])

    def draw(figure: Figure, rows: Sequence[Row]) -> None:
        lines(figure, rows)
        axes = figure.axes[0]
        axes.set_ylim(0, min(axes.get_ylim()[1], 2))  # predicting nothing scores 1
        shade = axes.twinx()
        for index, points in enumerate(grouped(rows, "model").values()):
            x, y = ([row[column] for row in points] for column in ("sigma", "training_density"))
            shade.fill_between(x, y, color=f"C{index}", alpha=0.15, linewidth=0)
        shade.set(ylabel="training density of ln sigma (shaded)", ylim=(0, None))

    return Result(rows, draw)


def quality(subjects: Sequence[Subject]) -> Result:
    """Each model with its own default sampler, from the same seeds, measured in the first model's frame."""
    first, rows = subjects[0], []
    for subject in subjects:
        for budget in BUDGETS:
            count = len(first.examples)
            samples = subject.rest.imitated(count, subject.seed, evals=budget).data.examples
            subject.on_evaluation(count * budget)
            measured = first.distance_to_data(first.model.codec.encode(samples))
            rows.append({"model": subject.name, "evaluations": budget, "distance": measured})
    rows += [{"model": REAL_DATA, "evaluations": budget, "distance": first.floor} for budget in BUDGETS]
    title = "Sliced Wasserstein distance from the data"
    return Result(rows, Lines(title, "model", "evaluations", ["distance"], log=["evaluations", "distance"]))


def churn(subject: Subject) -> Result:
    sigmas = grids.Karras()(CHURN_STEPS, *subject.sigma_range)

    def measure(solver: Churn) -> float:
        return subject.distance_to_data(subject.solve(len(subject.examples), sigmas, solver))

    unchurned = measure(Churn(0))
    rows = [
        {"churned": name, "S_churn": amount, "distance": measure(Churn(amount, **options)) if amount else unchurned}
        for name, options in CHURN_VARIANTS.items()
        for amount in CHURNS
    ]
    rows += [{"churned": REAL_DATA, "S_churn": amount, "distance": subject.floor} for amount in CHURNS]
    title = f"Distance from the data against churn, with {CHURN_STEPS} steps of Heun"
    return Result(rows, Lines(title, "churned", "S_churn", ["distance"]))


def drift(subject: Subject) -> Result:
    """Noise is added and removed again and again at one noise level, which should leave the distribution as it is."""
    low, high = subject.sigma_range
    sigma = min(max(DRIFT_SIGMA, low), high / 2)
    raised, rows = math.sqrt(2) * sigma, []
    for s_noise in (1.0, S_NOISE):
        generator = subject.generator()

        def noisy(y: torch.Tensor, std: float, generator: torch.Generator = generator) -> torch.Tensor:
            return y + std * torch.randn(y.shape, generator=generator).to(y)

        marginal, x = noisy(subject.others, sigma), noisy(subject.examples, sigma)
        for done in range(DRIFT_ROUNDS + 1):
            if done:
                x = solve(subject.denoise, noisy(x, s_noise * math.sqrt(raised**2 - sigma**2)), [raised, sigma])
            if done % (DRIFT_ROUNDS // DRIFT_MEASUREMENTS) == 0:
                spread = float((x.var(0).mean() / marginal.var(0).mean()).sqrt())
                figures = {"rounds": done, "distance": distance(x, marginal), "relative_spread": spread}
                rows.append({"noise": f"S_noise {s_noise:g}", **figures})
    title = f"Drift from the true marginal under repeated churn at sigma = {sigma:.3g}"
    return Result(rows, Lines(title, "noise", "rounds", ["distance", "relative_spread"]))
