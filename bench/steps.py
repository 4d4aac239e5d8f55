"""Fewer evaluations: how far each sampler ends from the converged solution of the ODE."""

from collections.abc import Callable
from functools import partial

import azula.denoise
import azula.noise
import azula.sample
import diffusers
import torch
from torch import Tensor

import sigmaspace as ss
from bench.page import DEVICE, Row, plot
from sigmaspace.sampling.stored_samplers import stored_for

CIFAR, BUDGETS, IMAGES = "google/ddpm-cifar10-32", (5, 10, 20), 16
SCHEDULERS = {
    "UniPC-2, even timesteps": diffusers.UniPCMultistepScheduler,
    "UniPC-3, even timesteps": partial(diffusers.UniPCMultistepScheduler, solver_order=3),
    "UniPC-2, geometric": partial(diffusers.UniPCMultistepScheduler, use_exponential_sigmas=True),
    "DPM-Solver++ 2M, Karras": partial(diffusers.DPMSolverMultistepScheduler, use_karras_sigmas=True),
}


class ForAzula(azula.denoise.Denoiser):
    def __init__(self, model: ss.Model) -> None:
        super().__init__()
        self.model, self.schedule = model, azula.noise.VPSchedule(alpha_min=1 / model.sampler.sigma_max)

    def forward(self, x_t: Tensor, t: Tensor) -> azula.denoise.Posterior:
        scale, noise = self.schedule(t)
        return azula.denoise.DiracPosterior(self.model.denoiser(x_t / scale, noise / scale))


def high_frequency(images: Tensor) -> Tensor:
    """The amplitude above a quarter of a cycle a pixel."""
    cycles = torch.fft.fftfreq(images.shape[-1])
    return torch.fft.fft2(images)[..., cycles[:, None].hypot(cycles) > 0.25].norm()


@torch.no_grad()
def measure() -> list[Row]:
    model, noise = (
        ss.load(CIFAR).requires_grad_(False),
        torch.randn(IMAGES, 3, 32, 32, generator=torch.Generator().manual_seed(2718)),
    )

    def ours(evals: int, **options: object) -> Tensor:
        return model.codec.encode(model.sample(noise=noise, evals=evals, seed=0, **options))

    def tuned(evals: int) -> Tensor:
        return ours(evals, sampler=next(iter(stored_for(model, evals)), None) or ss.tune(model, evals))

    def with_diffusers(make: Callable, evals: int) -> Tensor:
        scheduler, x = make(), noise.to(DEVICE)
        scheduler.set_timesteps(evals, DEVICE)
        for t in scheduler.timesteps:
            x = scheduler.step(model.denoiser.network.unet(x, t).sample, t, x).prev_sample
        return x

    def with_azula(evals: int) -> Tensor:
        return azula.sample.zABSampler(ForAzula(model), steps=evals, silent=True)(noise.to(DEVICE))

    samplers = {
        "sigmaspace, tuned": tuned,
        "sigmaspace, untuned": partial(ours, tuned=False),
        **{f"diffusers {name}": partial(with_diffusers, make) for name, make in SCHEDULERS.items()},
        "azula Adams-Bashforth 2": with_azula,
    }
    sigmas = ss.grids.Geometric()(100, *model.denoiser.sigma_range)
    converged = ss.solve(model.denoiser, noise.to(DEVICE) * float(sigmas[0]), sigmas, "unipc-3").clamp(-1, 1).cpu()
    rows, errors = [], {name: {} for name in samplers}
    for name, sampler in samplers.items():
        rows.append({"Sampler": name})
        for evals in BUDGETS:
            images = sampler(evals).clamp(-1, 1).cpu()
            error = errors[name][evals] = float((images - converged).square().mean((1, 2, 3)).sqrt().mean())
            rows[-1][f"{evals} evaluations"] = f"{error:.4f} ({high_frequency(images) / high_frequency(converged):.0%})"
    plot("steps", errors, "evaluations", "error")
    return rows
