"""A job that samples the posterior given a measurement: its method, and how it spends its budget."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from sigmaspace.closed_form.conditional import ConditionalDensity
from sigmaspace.closed_form.parts import Fitted
from sigmaspace.core.base_model import BaseModel
from sigmaspace.core.resized import Resized, original_of
from sigmaspace.errors import InputError, notify, require_at_most, require_positive
from sigmaspace.maths import grids, schedules, solvers
from sigmaspace.maths.denoiser import Denoise, sigma_range_of
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.posterior import DPS, MomentMatching
from sigmaspace.maths.solvers.exponential import ExactStep
from sigmaspace.maths.solvers.particles import Particles
from sigmaspace.maths.stationary import Stationary, random_signs
from sigmaspace.maths.tensors import flat
from sigmaspace.maths.tiling import recomputes
from sigmaspace.options.declaration import flag_for
from sigmaspace.recipes.default_grids import Posterior
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.sampling.guidance import Guiding
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.sampler_choice import calls_within

#: By default a sample takes about this many operations, within these counts of evaluations.
FLOPS_FOR_A_SAMPLE, FEWEST_EVALS, MOST_EVALS = 2e10, 48, 400
#: Pure denoising begins low and needs no backward pass, so it takes this share of those.
SHARE_FOR_DENOISING = 0.2
#: MMPS takes this multiple of the cube root of its budget as steps, and spends the rest on backward passes.
STEPS_FOR_A_CUBE_ROOT = 4.2
PARTICLE_EVALS, PARTICLE_STEPS, FEWEST_PARTICLES = 2000, 32, 4
#: In an example of more values than this, particles need a backward pass to keep their weights even, and by default
#: have twice the evaluations.
FEW_VALUES = 16
#: The least noise that a measurement is taken to have, in the model's space. float32 could resolve no less.
LEAST_NOISE = 1e-3
#: A result has diverged if it explains the measurement this many times worse than a guess does.
DIVERGED = 10


class PosteriorJob:
    """The `job` that `job_for(options)` builds, whose denoiser is conditioned on a measurement by `method`.

    If the measurement is the example itself, with white noise of `noise_level` in the model's space, then it is a
    state of the forward process. The default method then only solves the reverse SDE from there, which is exact.
    """

    def __init__(
        self,
        model: BaseModel,
        options: Mapping[str, Any],
        job_for: Callable[[Any], SamplingJob],
        noise_level: float | None = None,
    ) -> None:
        if unused := [flag_for(name) for name in ("paper", "sampler") if options.get(name)]:
            raise InputError(f"A posterior has a sampler of its own. Remove {', '.join(unused)}, and set --evals.")
        self.model, self.method, options = model, options.get("method") or "mmps", dict(options)
        if "step_size" in options and self.method != "dps":
            raise InputError("Only DPS has a step size. Remove --step-size, or add --method dps.")
        self.step_size, evals, steps = options.get("step_size", 1.0), options.pop("evals", None), options.get("steps")
        require_positive(evals=evals, steps=steps)
        require_at_most(grids.MOST_STEPS, evals=evals, steps=steps)
        (low, high), own = sigma_range_of(model.denoiser), model.sampler
        self.denoises = self.method in ("mmps", "wiener") and "sigma_max" not in options and "grid" not in options
        self.denoises = self.denoises and max(2 * low, LEAST_NOISE) < (noise_level or 0) <= high
        sampler = Sampler(
            solvers.DPMpp2M(1.0),
            Posterior(),
            schedules.EDM(),
            max(low, own.sigma_min / 2),
            own.sigma_max,
            1,
            clamp=True,
        )
        if self.denoises and noise_level:
            finest = max(low, min(own.sigma_min, noise_level / 8))
            sampler = sampler.changed(grid=grids.Geometric(), sigma_min=finest, sigma_max=noise_level)
        elif self.method == "dps":
            sampler = sampler.changed(solver=solvers.DDPM(), grid=grids.VP(), clamp=False)

        guided = Guiding.of(options.get("guidance", model.guidance), None, None).passes
        named = ("solver", "grid", "eta", "s_churn")
        solver = sampler.changed(**{name: options[name] for name in named if name in options}).solver
        if self.method == "particles" and not (isinstance(solver, ExactStep) and solver.stochastic):
            raise InputError("Particles need fresh noise at each step. Use ddpm or dpmpp-2m, with an eta above 0.")
        if self.method == "dps" and guided > 1:
            raise InputError("DPS cannot be combined with a reward. Remove --guidance, or choose another --method.")
        is_fixed = not evals and bool(steps or solver.cost is None)
        passes = calls_within(evals or self._default_evals, guided)
        self._divide(passes, steps and steps * (solver.cost or 1), may_differentiate=guided == 1, is_fixed=is_fixed)
        if not steps and (evals or solver.cost):
            options["evals"] = passes // self._passes_in_a_call * guided
        if self.gradients and options.get("compile"):
            notify("--compile is ignored, since this method differentiates the network.")
        options |= {"compile": False, "cuda_graphs": False} if self.gradients else {}
        self.job = job_for({**options, "sampler": sampler, "gradients": self.gradients})
        if "batch" not in options:
            self.job.batch = max(self.job.batch // self.particles, 1)
        self.job.require_room_for_states(self.particles * (3 + self.iterations), "Lower --evals or --batch.")

    @property
    def _default_evals(self) -> int:
        if self.method == "particles":
            return PARTICLE_EVALS * (1 + (math.prod(self.model.codec.shape) > FEW_VALUES))
        evals = int(min(max(FLOPS_FOR_A_SAMPLE / self._cost, FEWEST_EVALS), MOST_EVALS))
        return round(evals * (SHARE_FOR_DENOISING if self.denoises else 0.5 if self.method == "wiener" else 1))

    @property
    def _cost(self) -> float:
        """Only a network's operations can be counted. Any other denoiser is taken to be cheap."""
        return self.model.cost() if hasattr(original_of(self.model).denoiser, "network") else 1.0

    def _divide(self, passes: int, calls: int | None, may_differentiate: bool, is_fixed: bool) -> None:
        """Choose the backward passes and the particles. If `is_fixed`, the steps are given and `passes` is no limit."""
        shape, tile = self.model.codec.shape, original_of(self.model).codec.shape[1:]
        self.backward_cost = 2 if isinstance(self.model, Resized) and recomputes(shape, tile) else 1
        self.iterations, self.particles = int(self.method == "dps"), 1
        each = passes // (calls or round(STEPS_FOR_A_CUBE_ROOT * passes ** (1 / 3)))
        if self.method == "particles":
            each = passes // (calls or min(PARTICLE_STEPS, max(math.isqrt(2 * passes), 1)))
            cost = 1 + self.backward_cost
            wanted = may_differentiate and math.prod(shape) > FEW_VALUES and each >= FEWEST_PARTICLES * cost
            self.iterations, self.particles = (1, each // cost) if wanted else (0, max(each, 1))
        elif self.method == "mmps" and may_differentiate and not self.denoises:
            self.iterations = max((each - 1) // self.backward_cost, int(is_fixed))
        if not is_fixed and passes < (needed := (calls or 1) * self._passes_in_a_call):
            raise InputError(f"This needs at least {needed} function evaluations. Raise --evals.")

    @property
    def _passes_in_a_call(self) -> int:
        return self.particles * (1 + self.iterations * self.backward_cost)

    @property
    def gradients(self) -> bool:
        return self.iterations > 0

    @property
    def evaluations(self) -> int | None:
        """The most passes of the network for one sample, or None for an adaptive solver."""
        calls = self.job.sampler.evaluations
        return calls and calls * self._passes_in_a_call * self.job.guiding.passes

    @property
    def settings(self) -> list[Any]:
        """What decides a sample, beside the job's own settings."""
        return [self.method, self.iterations, self.particles, self.step_size, self.denoises]

    @cached_property
    def spectrum(self) -> Stationary:
        """The data's own if the model has a mixture, and otherwise that of photographs."""
        shape, original = self.model.codec.shape, original_of(self.model)
        parts = getattr(original.denoiser, "preconditioning", None), original.prior
        if not (fitted := [part.fitted for part in parts if isinstance(part, Fitted) and part.fitted]):
            return Stationary.power_law(shape, self.model.sigma_data).to(self.model.device)
        density = fitted[0].marginal if isinstance(fitted[0], ConditionalDensity) else fitted[0]
        own = Stationary(density.spectrum.cpu().float().view(density.shape), density.rotation.cpu().float())
        return own.resized(shape[1:]).to(self.model.device)

    @torch.inference_mode(False)
    @torch.no_grad()
    def states(
        self,
        rows: slice,
        measure: Callable[[], Measurement],
        report: Callable[[float], object],
        central: bool = False,
    ) -> Tensor:
        """These samples of the job, in the model's space. `measure` gives the measurement of each.

        A `central` estimate takes the same steps with no noise at all, which for a Gaussian ends at the mean.
        """
        job, measurement, latest = self.job, measure(), list[Tensor]()
        x, prior, streams = job.started(rows, start=(lambda *_: measurement.values) if self.denoises else None)
        conditioned, solver = self._conditioned(prior, measurement)

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            latest[:] = [conditioned(x, sigma)]
            return latest[0]

        if central and self.denoises:
            y = job.solved(denoise, x, torch.zeros_like, job.sigmas[[0, -1]], report=report)
        elif central:
            y = job.solved(denoise, torch.zeros_like(x), torch.zeros_like, report=report)
        else:
            y = job.solved(denoise, x, streams, solver=solver, report=report)
        self._require_converged(y if solver else latest[0], measurement, job.seeds[rows])
        return self.model.codec.clamp(y) if job.sampler.clamp else y

    def _conditioned(self, prior: Denoise, measurement: Measurement) -> tuple[Denoise, Particles | None]:
        if self.denoises:
            return prior, None
        if self.method == "dps":
            return DPS(prior, measurement, self.job.sigmas, self.step_size), None
        if self.method != "particles":
            return MomentMatching(prior, measurement, self.spectrum, self.iterations), None
        matched = MomentMatching(prior, measurement.repeated(self.particles), self.spectrum, self.iterations)
        particles = Particles(cast(ExactStep, self.job.sampler.solver), self.particles, matched.estimates)
        return particles.denoise, particles

    def _require_converged(self, y: Tensor, measurement: Measurement, seeds: range) -> None:
        """y is not yet clamped, which would make a picture of anything."""
        model = self.model
        guess = model.sigma_data * random_signs(y, torch.Generator().manual_seed(0))
        worst = measurement.misfit(guess).maximum(measurement.misfit(0 * guess)).nan_to_num(math.inf).clamp(min=1)
        size, excess = (flat(one).square().mean(1).sqrt() for one in (y, y - model.codec.clamp(y)))
        within = (size < DIVERGED * model.sampler.sigma_max) & (excess < DIVERGED * model.sigma_data)
        if not all(sound := (within & (measurement.misfit(y) < DIVERGED * worst)).tolist()):
            remedy = "Lower --step-size." if self.method == "dps" else "Try more --evals, or float32 precision."
            raise InputError(
                f"The solve diverged for seed {seeds[sound.index(False)]}, so there is no result. Check that the "
                f"measurement is in the data's own units, and that its operator and noise are right. {remedy}"
            )
