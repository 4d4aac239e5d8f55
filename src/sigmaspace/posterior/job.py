"""A job that samples the posterior given a measurement: its method, and how it spends its budget."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from sigmaspace.arrays.resized import original_of
from sigmaspace.data.seeds import Seeds
from sigmaspace.errors import InputError, require_at_most, require_positive
from sigmaspace.maths import grids, schedules, solvers
from sigmaspace.maths.denoiser import Denoise, sigma_range_of
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.posterior import DPS, MomentMatching
from sigmaspace.maths.solvers.exponential import ExactStep
from sigmaspace.maths.solvers.particles import Particles
from sigmaspace.maths.stationary import Stationary, random_signs
from sigmaspace.maths.tensors import flat
from sigmaspace.mixture.conditional import ConditionalDensity
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.posterior.effort import (
    MIN_EVALS_FOR_MODES,
    Effort,
    default_evals,
    effort_for,
    evals_for_modes,
    is_left_open,
)
from sigmaspace.posterior.exact_start import ExactStart, mixture_of
from sigmaspace.posterior.modes import ModeSearch, Problem, levels_from, scout_calls, scout_levels
from sigmaspace.recipes.default_grids import Posterior
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.sampling.guidance import Guiding
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.sampler_choice import calls_within

#: The least noise that a measurement is taken to have, in the model's space. float32 could resolve no less.
MIN_NOISE = 1e-3
#: A result has diverged if it explains the measurement this many times worse than a guess does.
DIVERGED = 10


def spectrum_of(model: BaseModel) -> Stationary:
    """The data's own if the model has a mixture, and otherwise that of photographs."""
    shape, fitted = model.codec.shape, mixture_of(original_of(model))
    if fitted is None:
        return Stationary.power_law(shape, model.sigma_data).to(model.device)
    density = fitted.marginal if isinstance(fitted, ConditionalDensity) else fitted
    own = Stationary(density.spectrum.cpu().float().view(density.shape), density.rotation.cpu().float())
    return own.resized(shape[1:]).to(model.device)


class PosteriorJob:
    """The `job` that `job_for(options)` builds, whose denoiser is conditioned on a measurement by `method`.

    If the measurement is the example itself, with white noise of `noise_level` in the model's space, then it is a
    state of the forward process. The method is then "denoising", the reverse SDE from there, which is exact.

    The default is MMPS with the best start that each sample can have: that of particles, if its `search` finds modes,
    or else an `exact_start` from the model's mixture.
    """

    def __init__(
        self,
        model: BaseModel,
        options: Mapping[str, Any],
        job_for: Callable[[Any], SamplingJob],
        noise_level: float = 0.0,
    ) -> None:
        if unused := [flag_for(name) for name in ("paper", "sampler") if options.get(name)]:
            raise InputError(f"A posterior has a sampler of its own. Remove {', '.join(unused)}, and set --evals.")
        if "step_size" in options and options.get("method") != "dps":
            raise InputError("Only DPS has a step size. Remove --step-size, or add --method dps.")
        self.model, self.method, self.step_size = model, options.get("method", "mmps"), options.get("step_size", 1.0)
        low, high = sigma_range_of(model.denoiser)
        is_a_state = max(2 * low, MIN_NOISE) < noise_level <= high and not options.keys() & {"sigma_max", "grid"}
        self.method = "denoising" if is_a_state and self.method in ("mmps", "wiener") else self.method
        sampler = self._sampler(noise_level)
        guided = Guiding.of(options.get("guidance", model.guidance), None, None).passes
        is_default = self.method == "mmps" and is_left_open(options)
        calls, for_a_scout = (evals // guided for evals in evals_for_modes(model, options.get("evals")))
        searches = is_default and calls >= MIN_EVALS_FOR_MODES
        levels = scout_levels(for_a_scout, sampler.sigma_min, sampler.sigma_max) if searches else 0
        if searches and options.get("evals"):  # the scout is paid for whatever it finds
            options = {**options, "evals": options["evals"] - scout_calls(levels) * guided}
        self.effort, evals = self._budget(sampler, options, guided)
        chosen = {**options, "sampler": sampler, "evals": evals}
        if self.effort.backward_passes:
            if idle := [flag_for(name) for name in ("compile", "cuda_graphs") if options.get(name)]:
                raise InputError(
                    f"The method {self.method} differentiates the network, so it cannot use {idle[0]}. "
                    "Remove that, or pass --method wiener."
                )
            chosen |= {"compile": False, "cuda_graphs": False, "gradients": True}
        self.job = job_for(chosen)
        self.search = ModeSearch(self.job, self.effort, self.spectrum, calls, levels) if searches else None
        self.exact_start = ExactStart.of(self.job) if is_default and "sigma_max" not in options else None
        if "batch" not in options:
            self.job.batch = max(self.job.batch // self.effort.particles, 1)
        copies = self.effort.particles * (3 + self.effort.backward_passes)
        self.job.require_room_for_states(copies, "Lower --evals or --batch.")

    def _sampler(self, noise_level: float) -> Sampler:
        """What the user's options change. Its steps are yet to be set."""
        (low, _), own = sigma_range_of(self.model.denoiser), self.model.sampler
        finest = max(low, own.sigma_min / 2)
        sampler = Sampler(solvers.DPMpp2M(1.0), Posterior(), schedules.EDM(), finest, own.sigma_max, 1, clamp=True)
        if self.method == "denoising":
            finest = max(low, min(own.sigma_min, noise_level / 8))
            return sampler.changed(grid=grids.Geometric(), sigma_min=finest, sigma_max=noise_level)
        return sampler.changed(solver=solvers.DDPM(), grid=grids.VP(), clamp=False) if self.method == "dps" else sampler

    def _budget(self, sampler: Sampler, options: Mapping[str, Any], guided: int) -> tuple[Effort, int | None]:
        """The effort in a call, and the `evals` that the job is left with, unless it has steps or is adaptive."""
        evals, steps = options.get("evals"), options.get("steps")
        require_positive(evals=evals, steps=steps)
        require_at_most(grids.MAX_STEPS, evals=evals, steps=steps)
        solver = sampler.changed(**{name: options.get(name) for name in ("solver", "eta", "s_churn")}).solver
        if self.method == "particles" and not (isinstance(solver, ExactStep) and solver.stochastic):
            raise InputError("Particles need fresh noise at each step. Use ddpm or dpmpp-2m, with an eta above 0.")
        calls = steps and steps * (solver.cost or 1)
        # Steps that are asked for with no budget each have at least a backward pass.
        allowed = calls_within(evals or default_evals(self.model, self.method), guided)
        effort = effort_for(self.model, self.method, allowed if evals else max(allowed, 3 * (calls or 0)), calls)
        if evals and evals < (needed := (calls or 1) * effort.evaluations * guided):
            raise InputError(f"This needs at least {needed} function evaluations. Raise --evals.")
        return effort, None if steps or not (evals or solver.cost) else allowed // effort.evaluations * guided

    @property
    def evaluations(self) -> int | None:
        """The most passes of the network for one sample, or None for an adaptive solver."""
        if self.search:
            return self.search.calls * self.job.guiding.passes
        calls = self.job.sampler.evaluations
        return calls and calls * self.effort.evaluations * self.job.guiding.passes

    @property
    def settings(self) -> list[Any]:
        """What decides a sample, beside the job's own settings."""
        return [self.method, self.effort, self.step_size, self.search and self.search.calls, bool(self.exact_start)]

    @cached_property
    def spectrum(self) -> Stationary:
        return spectrum_of(self.model)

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
        job, measurement, denoises = self.job, measure(), self.method == "denoising"
        x, prior, streams = job.started(rows, start=(lambda *_: measurement.values) if denoises else None)
        problem = Problem(prior, measurement, streams)
        if central and denoises:
            y = self._solved(problem, x, job.sigmas[[0, -1]], self.effort, report, central=True)
        elif central:
            y = self._solved(problem, torch.zeros_like(x), job.sigmas, self.effort, report, central=True)
        elif self.method == "particles":
            y = self._by_particles(problem, x, report)
        else:
            y = self._by_need(problem, x, report)
        self._require_converged(y, measurement, job.seeds[rows])
        return self.model.codec.clamp(y) if job.sampler.clamp else y

    def _by_need(self, problem: Problem, x: Tensor, report: Callable[[float], object]) -> Tensor:
        """A sample starts from its particles' choice if it needs them, or else from the mixture's posterior, or x."""
        exact, sigmas = self.exact_start, self.job.sigmas
        is_exact = torch.zeros(len(x), dtype=torch.bool)
        settled_at = torch.full((len(x),), math.inf)
        if exact:
            is_exact = exact.suits(problem.measurement, x)
            settled_at[is_exact] = exact.sigma
        y, is_left = torch.empty_like(x), torch.ones_like(is_exact)

        def progress(index: Tensor) -> Callable[[float], object]:
            before = int((~is_left).sum())
            return lambda done: report((before + done * len(index)) / len(x))

        for group in self.search.groups(problem, x, settled_at) if self.search else ():
            part = problem.rows(group.members)
            chosen = cast(ModeSearch, self.search).chosen(part, group, progress(group.members))
            y[group.members] = self._solved(part, chosen, group.plan.later, group.plan.effort, lambda done: None)
            is_left[group.members.cpu()] = False
        if exact and (is_left & is_exact).any():
            index = (is_left & is_exact).nonzero()[:, 0].to(x.device)
            part = problem.rows(index)
            start = exact(part.measurement, part.prior.condition, x[index], part.streams)
            y[index] = self._solved(part, start, levels_from(exact.sigma, sigmas), self.effort, progress(index))
            is_left &= ~is_exact
        if is_left.any():
            index = is_left.nonzero()[:, 0].to(x.device)
            y[index] = self._solved(problem.rows(index), x[index], sigmas, self.effort, progress(index))
        return y

    def _by_particles(self, problem: Problem, x: Tensor, report: Callable[[float], object]) -> Tensor:
        count, iterations, _ = self.effort
        measurement = problem.measurement.rows(torch.arange(len(x) * count, device=x.device) // count)
        matched = MomentMatching(problem.prior, measurement, self.spectrum, iterations)
        particles = Particles(cast(ExactStep, self.job.sampler.solver), count, matched.estimates)
        return self.job.solved(particles.denoise, torch.zeros_like(x), problem.streams, solver=particles, report=report)

    def _solved(
        self,
        problem: Problem,
        x: Tensor,
        sigmas: Tensor,
        effort: Effort,
        report: Callable[[float], object],
        central: bool = False,
    ) -> Tensor:
        """The end of one trajectory from each x, with the clamping of its last estimate undone."""
        conditioned, latest = self._conditioned(problem, effort), x

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            nonlocal latest
            latest = conditioned(x, sigma)
            return latest

        y = self.job.solved(denoise, x, torch.zeros_like if central else problem.streams, sigmas, report=report)
        return latest + (y - self.model.codec.clamp(latest)) if self.job.sampler.clamp else y

    def _conditioned(self, problem: Problem, effort: Effort) -> Denoise:
        if self.method == "denoising":
            return problem.prior
        if self.method == "dps":
            return DPS(problem.prior, problem.measurement, self.job.sigmas, self.step_size)
        return MomentMatching(problem.prior, problem.measurement, self.spectrum, effort.backward_passes)

    def _require_converged(self, y: Tensor, measurement: Measurement, seeds: Seeds) -> None:
        """y is not yet clamped, which would make a picture of anything."""
        model = self.model
        guess = model.sigma_data * random_signs(y, torch.Generator().manual_seed(0))
        worst = measurement.misfit(guess).maximum(measurement.misfit(0 * guess)).nan_to_num(math.inf).clamp(min=1)
        size, excess = (flat(one).square().mean(1).sqrt() for one in (y, y - model.codec.clamp(y)))
        within = (size < DIVERGED * model.sampler.sigma_max) & (excess < DIVERGED * model.sigma_data)
        if not all(sound := (within & (measurement.misfit(y) < DIVERGED * worst)).tolist()):
            remedy = "Lower --step-size." if self.method == "dps" else "Try more --evals, or float32 precision."
            row = sound.index(False)
            raise InputError(
                f"The solve diverged for {seeds[row : row + 1]}, so there is no result. Check that the "
                f"measurement is in the data's own units, and that its operator and noise are right. {remedy}"
            )
