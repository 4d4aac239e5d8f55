"""Studies of how good models, and their samples, are."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from sigmaspace.maths import grids, weights
from sigmaspace.maths.densities import Density, Uniform
from sigmaspace.maths.integration import solve
from sigmaspace.maths.objectives import Objective, VariationalBound, squared_error
from sigmaspace.maths.solvers import Churn
from sigmaspace.maths.tensors import batched_sigma
from sigmaspace.scoring.wasserstein import distance
from sigmaspace.studies.figures import REAL_DATA, Chart, LinePlot, column, grouped
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.io.results import Row

LOSS_LEVELS = 32
DENSITY_QUANTILES = 2**16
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
DRIFT_SIGMA = 0.2
DRIFT_ROUNDS = 64
ROUNDS_PER_MEASUREMENT = 8


def loss(subjects: Sequence[Subject]) -> Chart:
    """The error at each noise level under EDM's weight, whatever a model was trained with, so that models compare."""
    rows = []
    for subject in subjects:
        y = subject.examples
        noise = torch.randn(y.shape, generator=subject.generator()).to(y)
        sigmas = grids.Geometric()(LOSS_LEVELS, *subject.trained_range)[:-1].flip(0)
        densities = _training_density(subject.model.objective, sigmas).tolist()
        for sigma, density in zip(sigmas, densities, strict=True):
            error = squared_error(subject.denoise, y, noise, batched_sigma(sigma, y)).mean()
            weighted = float(weights.EDM()(sigma) * error)
            rows.append({"model": subject.name, "sigma": float(sigma), "loss": weighted, "training_density": density})
    return Chart(rows, _draw_loss)


def _training_density(objective: Objective | None, sigmas: Tensor) -> Tensor:
    """The density of ln(sigma) in training, as a histogram round geometrically spaced `sigmas`. NaN if unknown."""
    density = getattr(objective, "density", None)  # a user's objective may have one too
    if isinstance(objective, VariationalBound):
        density = Uniform(objective.schedule)
    if not isinstance(density, Density):
        return torch.full_like(sigmas, math.nan)
    uniform = (torch.arange(DENSITY_QUANTILES, dtype=torch.float64) + 0.5) / DENSITY_QUANTILES
    drawn = density.quantile(uniform).log()
    bin_width = float(sigmas[1].log() - sigmas[0].log())
    is_in_bin = (drawn - sigmas.log()[:, None]).abs() < bin_width / 2
    return is_in_bin.double().mean(1) / bin_width


def _draw_loss(figure: Figure, rows: Sequence[Row]) -> None:
    title = "The loss at each noise level, and the training density"
    LinePlot(title, "model", "sigma", ["loss"], log=["sigma"])(figure, rows)
    axes = figure.axes[0]
    axes.set_ylim(0, min(axes.get_ylim()[1], 2))  # predicting nothing scores 1
    shading = axes.twinx()
    for index, points in enumerate(grouped(rows, "model").values()):
        densities = column(points, "training_density")
        shading.fill_between(column(points, "sigma"), densities, color=f"C{index}", alpha=0.15, linewidth=0)
    shading.set(ylabel="training density of ln sigma (shaded)", ylim=(0, None))


def quality(subjects: Sequence[Subject]) -> Chart:
    """Each model with its own default sampler, from the same seeds, measured in the first model's space."""
    first = subjects[0]
    count = len(first.examples)
    rows = []
    for subject in subjects:
        for budget in BUDGETS:
            samples = subject.rest.replaced_by_samples(count, subject.seed, evals=budget).data.examples
            subject.on_evaluation(count * budget)
            measured = first.distance_to_data(first.model.codec.encode(samples))
            rows.append({"model": subject.name, "evaluations": budget, "distance": measured})
    rows += [{"model": REAL_DATA, "evaluations": budget, "distance": first.floor} for budget in BUDGETS]
    title = "Sliced Wasserstein distance from the data"
    return Chart(rows, LinePlot(title, "model", "evaluations", ["distance"], log=["evaluations", "distance"]))


def churn(subject: Subject) -> Chart:
    """EDM's stochastic sampler, with more and more churn (Karras et al. 2022, arXiv 2206.00364, section 4)."""
    sigmas = grids.Karras()(CHURN_STEPS, *subject.sigma_range)

    def distance_with(solver: Churn) -> float:
        return subject.distance_to_data(subject.solve(len(subject.examples), sigmas, solver))

    unchurned = distance_with(Churn(0))
    rows = []
    for name, options in CHURN_VARIANTS.items():
        for amount in CHURNS:
            measured = distance_with(Churn(amount, **options)) if amount else unchurned
            rows.append({"churned": name, "S_churn": amount, "distance": measured})
    rows += [{"churned": REAL_DATA, "S_churn": amount, "distance": subject.floor} for amount in CHURNS]
    title = f"Distance from the data against churn, with {CHURN_STEPS} steps of Heun"
    return Chart(rows, LinePlot(title, "churned", "S_churn", ["distance"]))


def drift(subject: Subject) -> Chart:
    """Noise is added and removed again and again at one noise level, which should leave the distribution as it is."""
    low, high = subject.sigma_range
    sigma = min(max(DRIFT_SIGMA, low), high / 2)
    rows = [row for s_noise in (1.0, S_NOISE) for row in _drift_rows(subject, sigma, s_noise)]
    title = f"Drift from the true marginal under repeated churn at sigma = {sigma:.3g}"
    return Chart(rows, LinePlot(title, "noise", "rounds", ["distance", "relative_spread"]))


def _drift_rows(subject: Subject, sigma: float, s_noise: float) -> Iterator[Row]:
    generator = subject.generator()

    def noisy(y: Tensor, std: float) -> Tensor:
        return y + std * torch.randn(y.shape, generator=generator).to(y)

    raised = math.sqrt(2) * sigma
    added_std = s_noise * math.sqrt(raised**2 - sigma**2)
    marginal = noisy(subject.others, sigma)
    x = noisy(subject.examples, sigma)
    for rounds in range(DRIFT_ROUNDS + 1):
        if rounds > 0:
            x = solve(subject.denoise, noisy(x, added_std), [raised, sigma])
        if rounds % ROUNDS_PER_MEASUREMENT == 0:
            yield {
                "noise": f"S_noise {s_noise:g}",
                "rounds": rounds,
                "distance": distance(x, marginal),
                "relative_spread": float((x.var(0).mean() / marginal.var(0).mean()).sqrt()),
            }
