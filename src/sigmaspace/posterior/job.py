"""A job that samples the posterior given a measurement."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from sigmaspace.data.seeds import Seeds
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.posterior import DPS, MomentMatching
from sigmaspace.maths.solvers.exponential import ExactStep
from sigmaspace.maths.solvers.particles import Particles
from sigmaspace.maths.stationary import Stationary, random_signs
from sigmaspace.maths.tensors import rms
from sigmaspace.mixture.conditional import ConditionalDensity
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.effort import Effort
from sigmaspace.posterior.exact_start import ExactStart, mixture_of
from sigmaspace.posterior.modes import ModeSearch, PosteriorProblem, levels_from
from sigmaspace.posterior.planning import plan_posterior
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.reporting import Report, no_report, part_of

#: A result has diverged if it explains the measurement this many times worse than a guess does.
DIVERGED = 10

#: Builds the sampling job for some options. It knows how many samples there are, and their conditions.
JobFactory = Callable[[dict[str, Any]], SamplingJob]


def spectrum_of(model: BaseModel) -> Stationary:
    """The data's own if the model has a mixture, and otherwise that of photographs."""
    shape = model.codec.shape
    density = mixture_of(model.original)
    if density is None:
        return Stationary.power_law(shape, model.sigma_data).to(model.device)
    if isinstance(density, ConditionalDensity):
        density = density.marginal
    spectrum = Stationary(density.spectrum.cpu().float().view(density.shape), density.rotation.cpu().float())
    return spectrum.resized(shape[1:]).to(model.device)


class PosteriorJob:
    """A sampling `job` whose denoiser is conditioned on a measurement by `method`.

    If the measurement is the example itself, with white noise of `noise_level` in the model's space, then it is a
    state of the forward process. The method is then "denoising", the reverse SDE from there, which is exact.

    The default is MMPS with the best start that each sample can have: that of particles, if its `search` finds modes,
    or else an `exact_start` from the model's mixture.
    """

    def __init__(
        self, model: BaseModel, options: Mapping[str, Any], job_for: JobFactory, noise_level: float = 0.0
    ) -> None:
        plan = plan_posterior(model, options, noise_level)
        self.model = model
        self.method = plan.method
        self.effort = plan.effort
        self.step_size = options.get("step_size", 1.0)
        self.job = job_for(plan.job_options)
        if self.job.sampler.solver.passes_inputs:
            raise InputError("A posterior has a denoiser of its own, which this solver cannot use. Remove --solver.")

        self.search: ModeSearch | None = None
        if plan.search:
            self.search = ModeSearch(self.job, self.effort, self.spectrum, plan.search.calls, plan.search.levels)
        self.exact_start: ExactStart | None = None
        if plan.is_default and "sigma_max" not in options:
            self.exact_start = ExactStart.of(self.job)

        if "batch" not in options:
            self.job.batch = max(self.job.batch // self.effort.particles, 1)
        copies = self.effort.particles * (3 + self.effort.backward_passes)
        self.job.require_room_for_states(copies, "Lower --evals or --batch.")

    @property
    def evaluations(self) -> int | None:
        """The most passes of the network for one sample, or None for an adaptive solver."""
        if self.search:
            return self.search.calls * self.job.guidance.passes
        calls = self.job.sampler.evaluations
        if calls is None:
            return None
        return calls * self.effort.evaluations * self.job.guidance.passes

    @property
    def settings(self) -> list[object]:
        """What decides a sample, beside the job's own settings."""
        search_calls = self.search.calls if self.search else None
        return [self.method, self.effort, self.step_size, search_calls, bool(self.exact_start)]

    @cached_property
    def spectrum(self) -> Stationary:
        return spectrum_of(self.model)

    @torch.inference_mode(False)
    @torch.no_grad()
    def states(self, rows: slice, measure: Callable[[], Measurement], report: Report, central: bool = False) -> Tensor:
        """These samples of the job, in the model's space. `measure` gives the measurement of each.

        A `central` estimate takes the same steps with no noise at all, which for a Gaussian ends at the mean.
        """
        job = self.job
        measurement = measure()
        if self.method == "denoising":
            x, prior, streams = job.start_batch(rows, start=lambda noise, condition: measurement.values)
        else:
            x, prior, streams = job.start_batch(rows)
        problem = PosteriorProblem(prior, measurement, streams)

        if central and self.method == "denoising":
            y = self._solved(problem, x, job.sigmas[[0, -1]], self.effort, report, central=True)
        elif central:
            y = self._solved(problem, torch.zeros_like(x), job.sigmas, self.effort, report, central=True)
        elif self.method == "particles":
            y = self._by_particles(problem, x, report)
        else:
            y = self._from_best_starts(problem, x, report)

        self._require_converged(y, measurement, job.seeds[rows])
        if job.sampler.clamp:
            return self.model.codec.clamp(y)
        return y

    def _from_best_starts(self, problem: PosteriorProblem, x: Tensor, report: Report) -> Tensor:
        """A sample starts from its particles' choice if it needs them, or else from the mixture's posterior, or x."""
        y = torch.empty_like(x)
        is_left = torch.ones(len(x), dtype=torch.bool)

        def report_for(index: Tensor) -> Report:
            return part_of(report, int((~is_left).sum()), len(index), len(x))

        exact = self.exact_start
        has_exact_start = torch.zeros_like(is_left)
        settled_at = torch.full((len(x),), math.inf)
        if exact:
            has_exact_start = exact.suits(problem.measurement, x)
            settled_at[has_exact_start] = exact.sigma

        if self.search:
            for group in self.search.groups(problem, x, settled_at):
                part = problem.rows(group.members)
                start = self.search.chosen(part, group, report_for(group.members))
                y[group.members] = self._solved(part, start, group.plan.later, group.plan.effort, no_report)
                is_left[group.members.cpu()] = False

        if exact and (is_left & has_exact_start).any():
            index = (is_left & has_exact_start).nonzero()[:, 0].to(x.device)
            part = problem.rows(index)
            start = exact(part.measurement, part.prior.condition, x[index], part.streams)
            sigmas = levels_from(exact.sigma, self.job.sigmas)
            y[index] = self._solved(part, start, sigmas, self.effort, report_for(index))
            is_left &= ~has_exact_start

        if is_left.any():
            index = is_left.nonzero()[:, 0].to(x.device)
            y[index] = self._solved(problem.rows(index), x[index], self.job.sigmas, self.effort, report_for(index))
        return y

    def _by_particles(self, problem: PosteriorProblem, x: Tensor, report: Report) -> Tensor:
        count = self.effort.particles
        measurement = problem.measurement.rows(torch.arange(len(x) * count, device=x.device) // count)
        matched = MomentMatching(problem.prior, measurement, self.spectrum, self.effort.backward_passes)
        particles = Particles(cast(ExactStep, self.job.sampler.solver), count, matched.estimates)
        return self.job.run_solver(
            particles.denoise, torch.zeros_like(x), problem.streams, solver=particles, report=report
        )

    def _solved(
        self,
        problem: PosteriorProblem,
        x: Tensor,
        sigmas: Tensor,
        effort: Effort,
        report: Report,
        central: bool = False,
    ) -> Tensor:
        """The end of one trajectory from each x, with the clamping of its last estimate undone."""
        conditioned = self._conditioned(problem, effort)
        latest = x

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            nonlocal latest
            latest = conditioned(x, sigma)
            return latest

        noise = torch.zeros_like if central else problem.streams
        y = self.job.run_solver(denoise, x, noise, sigmas, report=report)
        if self.job.sampler.clamp:
            return latest + (y - self.model.codec.clamp(latest))
        return y

    def _conditioned(self, problem: PosteriorProblem, effort: Effort) -> Denoise:
        """E[y | x, m], by the job's method."""
        if self.method == "denoising":
            return problem.prior
        if self.method == "dps":
            return DPS(problem.prior, problem.measurement, self.job.sigmas, self.step_size)
        return MomentMatching(problem.prior, problem.measurement, self.spectrum, effort.backward_passes)

    def _require_converged(self, y: Tensor, measurement: Measurement, seeds: Seeds) -> None:
        """y is not yet clamped, since clamping would make any values look like data."""
        model = self.model
        guess = model.sigma_data * random_signs(y, torch.Generator().manual_seed(0))
        misfit_of_a_guess = measurement.misfit(guess).maximum(measurement.misfit(0 * guess))
        fits = measurement.misfit(y) < DIVERGED * misfit_of_a_guess.nan_to_num(math.inf).clamp(min=1)
        is_moderate = rms(y) < DIVERGED * model.sampler.sigma_max
        is_near_bounds = rms(y - model.codec.clamp(y)) < DIVERGED * model.sigma_data
        has_converged = (fits & is_moderate & is_near_bounds).tolist()
        if all(has_converged):
            return
        row = has_converged.index(False)
        if self.method == "dps":
            remedy = "Lower --step-size."
        else:
            remedy = "Try more --evals, or float32 precision."
        raise InputError(
            f"The solve diverged for {seeds[row : row + 1]}, so there is no result. Check that the "
            f"measurement is in the data's own units, and that its operator and noise are right. {remedy}"
        )
