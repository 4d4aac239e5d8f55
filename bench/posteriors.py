"""Posterior sampling beside azula's DPS, DiffPIR and MMPS, at equal passes of the network."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import azula.denoise
import numpy as np
import torch
from azula.guidance.diffpir import DiffPIRDenoiser
from azula.guidance.dps import DPSSampler
from azula.guidance.mmps import MMPSDenoiser
from azula.linalg.covariance import IsotropicCovariance
from azula.sample import DDPMSampler
from torch import Tensor

import sigmaspace as ss
from bench.page import DEVICE, Row
from bench.steps import CIFAR
from sigmaspace.arrays.operators import blurred, downscaled, gaussian_kernel
from sigmaspace.devices import seeded

PROBLEMS, SAMPLES, BUDGETS = 8, 500, (48, 150, 400, 2000)
IMAGES, PASSES, NOISE = 6, 48, 0.05
HOLE = torch.zeros(32, 32, dtype=torch.bool)
HOLE[8:24, 8:24] = True
TASKS = {
    "Blur 1.5": ({"blur": 1.5}, lambda y: blurred(y, gaussian_kernel(1.5, 2))),
    "4 times smaller": ({"downscale": 4}, lambda y: downscaled(y, 4)),
    "16x16 hole": ({"mask": HOLE}, lambda y: y * ~HOLE.to(y.device)),
}


class Flat(azula.denoise.Denoiser):
    """One of our denoisers on DDPM's schedule, for the flat vectors that azula's guidance takes."""

    def __init__(self, denoiser: Callable, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.denoiser, self.shape = denoiser, shape

    def schedule(self, t: Tensor) -> tuple[Tensor, Tensor]:
        sigma = ((9.95 * t**2 + 0.1 * t).expm1() + 1e-4).sqrt()
        return (scale := (1 + sigma**2).rsqrt()), scale * sigma

    def forward(self, x_t: Tensor, t: Tensor) -> azula.denoise.Posterior:
        scale, noise = self.schedule(t)
        denoised = self.denoiser((x_t / scale).view(-1, *self.shape), (noise / scale).expand(len(x_t)))
        return azula.denoise.DiracPosterior(denoised.flatten(1))


class Problem(NamedTuple):
    """It has a measurement for each sample."""

    prior: Flat
    operator: Callable[[Tensor], Tensor]
    measured: Tensor
    noise: float

    def samples(self, sampler: Callable, passes: int) -> Tensor:
        def operator(x: Tensor) -> Tensor:
            return self.operator(x.view(-1, *self.prior.shape)).flatten(1)

        device = self.measured.device
        with seeded(0, device):
            start = torch.randn(len(self.measured), math.prod(self.prior.shape), device=device)
            made = sampler(self.prior, self.measured.flatten(1), operator, self.noise**2, passes)(start)
        return made.view(-1, *self.prior.shape)


def dps(zeta: float, prior: Flat, measured: Tensor, operator: Callable, _: float, passes: int) -> DDPMSampler:
    """azula takes one norm over the batch, which the root of its size undoes."""
    return DPSSampler(prior, measured, operator, zeta * len(measured) ** 0.5, steps=passes // 2, silent=True)


def diffpir(
    weight: float, prior: Flat, measured: Tensor, operator: Callable, variance: float, passes: int
) -> DDPMSampler:
    guided = DiffPIRDenoiser(prior, measured, operator, variance, weight, "cg", iterations=10)
    return DDPMSampler(guided, steps=passes, silent=True)


def mmps(count: int, prior: Flat, measured: Tensor, operator: Callable, variance: float, passes: int) -> DDPMSampler:
    noise = IsotropicCovariance(torch.tensor(variance, device=measured.device))
    guided = MMPSDenoiser(prior, measured, operator, noise, iterations=count)
    return DDPMSampler(guided, steps=passes // (2 + count), silent=True)


def peers(zetas: tuple, weights: tuple, counts: tuple) -> Iterator[tuple[str, dict[str, Callable]]]:
    yield "azula DPS", {f"step {zeta:g}": partial(dps, zeta) for zeta in zetas}
    yield "azula DiffPIR", {f"lambda {weight:g}": partial(diffpir, weight) for weight in weights}
    yield "azula MMPS", {f"{count} GMRES": partial(mmps, count) for count in counts}


def mixture_problem(seed: int) -> tuple[ss.GaussianMixture, Problem, Tensor]:
    """Twelve Gaussians in 16 dimensions, three noisy projections of a draw, and exact samples of its posterior."""
    generator, std, noise = torch.Generator().manual_seed(seed), 0.15, 0.1
    normal = partial(torch.randn, generator=generator, dtype=torch.float64)
    mixture, matrix = ss.GaussianMixture(0.5 * normal(12, 16), std, normal(12).exp()), normal(3, 16) / 4
    measured = mixture.sample(1, generator) @ matrix.T + noise * normal(3)
    precision = torch.linalg.inv(std**2 * matrix @ matrix.T + noise**2 * torch.eye(3))
    residuals = measured - mixture.means @ matrix.T
    shares = (mixture.weights.log() - (residuals @ precision * residuals).sum(1) / 2).softmax(0)
    drawn = mixture.means[torch.multinomial(shares, 20 * SAMPLES, True, generator=generator)]
    drawn = drawn + std * normal(drawn.shape)
    exact = drawn + (measured + noise * normal(len(drawn), 3) - drawn @ matrix.T) @ precision @ matrix * std**2
    problem = Problem(Flat(mixture, (16,)), lambda y: y @ matrix.T.to(y), measured.float().expand(SAMPLES, 3), noise)
    return mixture, problem, exact.float()


def distance(samples: Tensor, exact: Tensor) -> float:
    """The sliced Wasserstein distance, of order 1."""
    directions = torch.randn(16, 200, generator=torch.Generator().manual_seed(0))
    ours, theirs = ((one @ (directions / directions.norm(dim=0))).sort(0).values for one in (samples, exact))
    step = len(theirs) // len(ours)
    return float((ours - theirs[step // 2 :: step]).abs().mean().nan_to_num(math.inf))


def on_a_mixture() -> list[Row]:
    problems = [mixture_problem(seed) for seed in range(PROBLEMS)]

    def ours(passes: int, method: str | None) -> float:
        def samples(mixture: ss.GaussianMixture, problem: Problem) -> Tensor:
            options = {"operator": problem.operator, "noise_std": problem.noise, "evals": passes, "method": method}
            return (
                ss.Model(mixture, ss.Codec((16,))).restore(problem.measured[:1], n=SAMPLES, seed=0, **options).samples
            )

        return np.mean([distance(samples(mixture, problem), exact) for mixture, problem, exact in problems])

    def theirs(passes: int, sampler: Callable) -> float:
        return np.mean([distance(problem.samples(sampler, passes), exact) for _, problem, exact in problems])

    rows = [
        {"Method": name} | {f"{passes:,} passes": f"{ours(passes, method):.3f}" for passes in BUDGETS}
        for name, method in {"sigmaspace": None, "sigmaspace, `mmps`": "mmps"}.items()
    ]
    for name, settings in peers((0.1, 0.3, 1, 3), (0.3, 1, 10), (1, 3)):
        best = [min((theirs(passes, one), setting) for setting, one in settings.items()) for passes in BUDGETS]
        cells = {
            f"{passes:,} passes": f"{score:.3f} ({how})" for passes, (score, how) in zip(BUDGETS, best, strict=True)
        }
        rows.append({"Method": name} | cells)
    chance = np.mean([distance(exact[:SAMPLES], exact[SAMPLES:]) for _, _, exact in problems])
    return [*rows, {"Method": "Exact samples"} | {f"{passes:,} passes": f"{chance:.3f}" for passes in BUDGETS}]


def scores(pairs: Tensor, truth: Tensor) -> tuple[float, float]:
    """The CRPS of each pixel in grey levels, and the PSNR of a pair's average, for two samples of each image."""
    first, second = pairs.nan_to_num().clamp(-1, 1).unflatten(0, (-1, 2)).unbind(1)
    crps = ((first - truth).abs() + (second - truth).abs() - (first - second).abs()).mean() / 2
    errors = ((first + second) / 2 - truth).square().mean((1, 2, 3))
    return 127.5 * float(crps), float((10 * (4 / errors).log10()).mean())


def cifar_problems(model: ss.Model) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each task, with the images and their measurements.

    CIFAR10 names a .npy file of test images. Without it, the images are the model's own samples.
    """
    path = os.environ.get("CIFAR10")
    truth = model.codec.encode(np.load(path)[-IMAGES:] if path else model.sample(IMAGES, seed=0, first=9000, evals=50))
    for task, (_, operator) in TASKS.items():
        clean = operator(truth)
        yield task, truth, clean + NOISE * torch.randn(clean.shape, generator=torch.Generator().manual_seed(1))


def restored(model: ss.Model, task: str, measured: Tensor, **options: object) -> ss.Restoration:
    options |= TASKS[task][0] | {"noise_std": 127.5 * NOISE, "evals": PASSES, "precision": "float32"}
    return model.restore(127.5 * (1 + measured.movedim(1, -1)), seed=0, **options)


def psnr_of_the_mean(model: ss.Model, task: str, truth: Tensor, measured: Tensor) -> str:
    """One sample and the mean take the passes that two samples do."""
    mean = model.codec.encode(restored(model, task, measured, n=1).mean)
    return f"{scores(mean.repeat_interleave(2, 0), truth)[1]:.2f} dB"


def on_cifar() -> list[Row]:
    model, rows = ss.load(CIFAR).requires_grad_(False), defaultdict(dict)
    for task, truth, measured in cifar_problems(model):
        for name, method in {"sigmaspace": None, "sigmaspace, `wiener`": "wiener"}.items():
            samples = restored(model, task, measured, n=2, method=method).samples
            rows[name][task] = "{:.2f}, {:.2f} dB".format(*scores(model.codec.encode(samples), truth))
        rows["sigmaspace, `--mean` with `-n 1`"][task] = psnr_of_the_mean(model, task, truth, measured)
        options, operator = TASKS[task]
        measured = (operator(measured) if "mask" in options else measured).repeat_interleave(2, 0)
        problem = Problem(Flat(model.denoiser, (3, 32, 32)), operator, measured.to(DEVICE), NOISE)
        for name, settings in peers((1, 3), (1, 10), (1, 3)):
            crps, psnr = zip(
                *(scores(problem.samples(one, PASSES).cpu(), truth) for one in settings.values()), strict=True
            )
            rows[name][task] = f"{min(crps):.2f}, {max(psnr):.2f} dB"
    heading = f"Method, on {'test images' if os.environ.get('CIFAR10') else 'samples of the model'}"
    return [{heading: name} | cells for name, cells in rows.items()]
