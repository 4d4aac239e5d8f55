"""Simulation-based inference beside the sbi package, on two tasks of Lueckmann et al. 2021."""

import os
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import sigmaspace as ss
from bench.page import PICTURES, SCRATCH, Row
from bench.two_samples import classifier_accuracy

FOLDER = os.environ.get("POSTERIORS")
COUNT = 2000
SIMULATIONS = (10_000, 1000)
MINUTES = 2

#: Draws COUNT samples for each observation.
Posterior = Callable[[np.ndarray], np.ndarray]


def two_moons(theta: np.ndarray, random: np.random.Generator) -> np.ndarray:
    angle = random.uniform(-np.pi / 2, np.pi / 2, len(theta))
    point = random.normal(0.1, 0.01, len(theta)) * np.exp(1j * angle) + 0.25
    turned = (theta[:, 0] + 1j * theta[:, 1]) * np.exp(-1j * np.pi / 4)
    return np.column_stack([point.real - abs(turned.real), point.imag + turned.imag])


def slcp(theta: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Four points of a Gaussian in the plane, whose mean, scales and correlation the parameters set."""
    scales = theta[:, 2:4] ** 2
    correlations = np.where(np.eye(2, dtype=bool), 1.0, np.tanh(theta[:, 4])[:, None, None])
    covariances = scales[:, :, None] * correlations * scales[:, None] + 1e-6 * np.eye(2)
    offsets = random.normal(size=(len(theta), 4, 2)) @ np.linalg.cholesky(covariances).mT
    return (theta[:, None, :2] + offsets).reshape(-1, 8)


#: Each task's simulator, its count of parameters, and the bound of their uniform prior.
TASKS = {"two-moons": (two_moons, 2, 1.0), "slcp": (slcp, 5, 3.0)}


def ours(theta: np.ndarray, x: np.ndarray, bound: float) -> Posterior:
    model = ss.train(theta, condition=x, minutes=MINUTES, quiet=True)
    return lambda observations: model.sample(condition=observations, per_condition=COUNT, seed=0).numpy()


def neural_posterior(flow: str, theta: np.ndarray, x: np.ndarray, bound: float) -> Posterior:
    """It trains until its own rule stops it."""
    from sbi.inference import NPE
    from sbi.neural_nets import posterior_nn
    from sbi.utils import BoxUniform
    from sbi.utils.tracking import TensorBoardTracker
    from torch.utils.tensorboard import SummaryWriter

    torch.manual_seed(0)
    high = torch.full([theta.shape[1]], bound)
    tracker = TensorBoardTracker(SummaryWriter(SCRATCH / "sbi"))
    inference = NPE(BoxUniform(-high, high), posterior_nn(flow), tracker=tracker, show_progress_bars=False)
    inference.append_simulations(torch.tensor(theta), torch.tensor(x)).train()
    sample = partial(inference.build_posterior().sample, [COUNT], show_progress_bars=False)
    return lambda observations: np.stack([sample(x=observed) for observed in torch.tensor(observations)])


def measure() -> list[Row]:
    if not FOLDER:
        print("Set POSTERIORS to the folder of two-moons.npz and slcp.npz.")
        return []
    methods = {
        "sigmaspace": ours,
        f"sbi {version('sbi')}, NPE with MAF": partial(neural_posterior, "maf"),
        f"sbi {version('sbi')}, NPE with NSF": partial(neural_posterior, "nsf"),
    }
    rows = []
    shown = {}
    for task, (simulate, parameters, bound) in TASKS.items():
        with np.load(Path(FOLDER, f"{task}.npz")) as reference:
            observations = reference["observations"].astype(np.float32)
            truths = reference["posteriors"][:, :COUNT]
        shown[task] = {"true": truths[0]}
        for count in SIMULATIONS:
            random = np.random.default_rng(0)
            theta = random.uniform(-bound, bound, (count, parameters))
            x = simulate(theta, random)
            for name, method in methods.items():
                start = time.perf_counter()
                posterior = method(theta.astype(np.float32), x.astype(np.float32), bound)
                seconds = time.perf_counter() - start
                samples = posterior(observations)
                scores = [classifier_accuracy(*pair) for pair in zip(samples, truths, strict=True)]
                shown[task].setdefault(name, samples[0])
                row = {"Task": task, "Simulations": f"{count:,}", "Method": name, "Training, s": f"{seconds:.0f}"}
                rows.append(row | {"C2ST": f"{np.mean(scores):.3f}", "Worst": f"{max(scores):.3f}"})
    _draw(shown)
    return rows


def _draw(shown: dict[str, dict[str, np.ndarray]]) -> None:
    """Two parameters of each task's first observation, after the most simulations."""
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    panels = figure.subplots(len(shown), 4, sharex="row", sharey="row")
    for row, (task, posteriors) in zip(panels, shown.items(), strict=True):
        _, parameters, bound = TASKS[task]
        first = parameters // 2 * 2 - 2
        for axes, (name, samples) in zip(row, posteriors.items(), strict=True):
            axes.scatter(samples[:, first], samples[:, first + 1], s=1, alpha=0.5)
            axes.set(xlim=(-bound, bound), ylim=(-bound, bound), xlabel=f"parameter {first + 1}")
            axes.set_title(name, fontsize=10)
        row[0].set_ylabel(f"{task}, parameter {first + 2}")
    figure.savefig(PICTURES / "inference.png", dpi=90)
