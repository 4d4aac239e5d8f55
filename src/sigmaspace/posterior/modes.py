"""Giving the modes of a posterior their shares: a scout finds where they are chosen, and particles choose there."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.maths.grids import Geometric
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.posterior import Estimates, MomentMatching
from sigmaspace.maths.scouting import PASSES_FOR_A_LEVEL, ModeChoices, scout
from sigmaspace.maths.solvers.exponential import ExactStep
from sigmaspace.maths.solvers.particles import Particles
from sigmaspace.maths.stationary import Stationary
from sigmaspace.maths.tensors import flat
from sigmaspace.posterior.effort import Effort, effort_for, particle_steps
from sigmaspace.sampling.conditioning import ConditionedDenoiser
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.noise import SeededNoise
from sigmaspace.sampling.reporting import Report

#: The most of a sample's budget that MMPS takes to finish what its particles began.
FINISHING_SHARE = 1 / 3
#: The particles' steps in an octave of noise, before the modes are chosen and while they are.
STEPS_BEFORE = 1.5
STEPS_WHILE_CHOOSING = 5
#: A step takes one backward pass. The last weights take up to this many for each step before them.
WEIGHING_SHARE = 0.5


class PosteriorProblem(NamedTuple):
    """Some samples of a job: their prior's denoiser, their measurements and their noise."""

    prior: ConditionedDenoiser
    measurement: Measurement
    streams: SeededNoise

    def rows(self, index: Tensor) -> "PosteriorProblem":
        return PosteriorProblem(self.prior.rows(index), self.measurement.rows(index), self.streams.rows(index.tolist()))

    @property
    def given(self) -> list[Tensor]:
        """What each sample is given: its measured values, their noise, and its conditions."""
        values = self.measurement.values
        std = self.measurement.masked(self.measurement.std.expand_as(values))
        return [values, std, *self.prior.condition.values()]

    def differs_from_previous(self) -> Tensor:
        """Whether each sample's measurement or conditions are not those of the one before it, [B]."""
        is_new = torch.arange(self.prior.count, device=self.measurement.values.device) == 0
        for part in self.given:
            is_new |= flat(part != part.roll(1, 0)).any(1)
        return is_new


class Scouted(NamedTuple):
    """What some scouts were `given`, the `centres` that they started about, and the `choices` that they found."""

    given: list[Tensor]
    centres: Tensor
    choices: ModeChoices


class ParticlePlan(NamedTuple):
    """How a sample that has modes spends its budget.

    Attributes:
        particles, sigmas: how many particles it has, and their noise levels.
        weighing: the backward passes of their last weights.
        later, effort: the noise levels at which MMPS then finishes the chosen one, and what it takes at each.
    """

    particles: int
    sigmas: Tensor
    weighing: int
    later: Tensor
    effort: Effort


class ParticleGroup(NamedTuple):
    """The indices in a batch of samples that share a plan, with their particles' centres and directions."""

    members: Tensor
    plan: ParticlePlan
    centres: Tensor
    directions: Tensor


def scout_levels(calls: int, sigma_min: float, sigma_max: float) -> int:
    """A noise level for each octave, if so many `calls` pay for them."""
    octaves = math.ceil(math.log2(sigma_max / sigma_min))
    return min(max(octaves, 1) + 1, calls // PASSES_FOR_A_LEVEL)


def scout_calls(levels: int) -> int:
    """One more call finds the centre."""
    return PASSES_FOR_A_LEVEL * levels + 1


def levels_from(sigma: float, sigmas: Tensor) -> Tensor:
    """The rest of a grid from this noise level. One just below it is left out, since so short a step is unstable."""
    return torch.cat([sigmas.new_tensor([sigma]), sigmas[sigmas < 0.9 * sigma]])


@dataclass
class ModeSearch:
    """Finds which samples of a `job` of MMPS have modes to choose from, and runs particles for those.

    Attributes:
        effort: what MMPS takes at each step of a sample that has no modes.
        calls: the most calls of the guided denoiser for a sample that has modes, its scout's among them.
        levels: how many noise levels a scout visits.
    """

    job: SamplingJob
    effort: Effort
    spectrum: Stationary
    calls: int
    levels: int
    latest: Scouted | None = field(default=None, init=False)

    def groups(self, problem: PosteriorProblem, like: Tensor, settled_at: Tensor) -> Iterator[ParticleGroup]:
        """The samples that need particles. Each one's choices above the noise level `settled_at` [B] need none."""
        sigmas = Geometric()(self.levels, float(self.job.sigmas[-2]), float(self.job.sigmas[0]))[:-1].float()
        is_new = problem.differs_from_previous()
        _, centres, choices = self._scouted(problem.rows(is_new.nonzero()[:, 0]), like[is_new], sigmas)
        scout_of = is_new.cumsum(0) - 1
        for (first, last), rows in _rows_by_span(choices.levels[scout_of], sigmas, settled_at).items():
            plan = self._plan(float(sigmas[first]), float(sigmas[last]))
            batch = max(self.job.batch // plan.particles, 1)
            for members in torch.tensor(rows, device=like.device).split(batch):
                scouts = scout_of[members]
                yield ParticleGroup(members, plan, centres[scouts], choices.directions[scouts])

    def chosen(self, problem: PosteriorProblem, group: ParticleGroup, report: Report) -> Tensor:
        """For each sample of the group, the state of one of its particles at their last noise level."""
        job = self.job
        plan = group.plan
        particles = Particles(
            cast(ExactStep, job.sampler.solver),
            plan.particles,
            estimate=partial(self._estimates, problem, plan.particles, 1),
            last_estimate=partial(self._estimates, problem, plan.particles, plan.weighing),
            directions=group.directions,
        )
        return job.run_solver(particles.denoise, group.centres, problem.streams, plan.sigmas, particles, report=report)

    def _scouted(self, problem: PosteriorProblem, like: Tensor, sigmas: Tensor) -> Scouted:
        """The latest scouts are kept, since the samples of one measurement may fill many batches."""
        if self.latest and all(map(torch.equal, self.latest.given, problem.given)):
            return self.latest
        with self.job.running():
            # The first noise level need not hide the modes. Its states then lie about the data's mean, and not 0.
            centres = problem.prior(torch.zeros_like(like), sigmas[0])
            choices = scout(problem.prior, problem.measurement, self.spectrum, centres, sigmas)
        self.latest = Scouted(problem.given, centres, choices)
        return self.latest

    def _plan(self, first: float, last: float) -> ParticlePlan:
        """For modes that are chosen between these noise levels."""
        later = levels_from(last, self.job.sigmas)
        affordable = effort_for(self.job.model, "mmps", int(FINISHING_SHARE * self.calls), len(later) - 1)
        effort = min(affordable, self.effort)
        left = self.calls - scout_calls(self.levels) - (len(later) - 1) * effort.evaluations
        sigmas = _particle_levels(float(self.job.sigmas[0]), first, last, particle_steps(left))
        steps = len(sigmas) - 1
        weighing = min(int(WEIGHING_SHARE * steps), self.effort.backward_passes)
        cost_of_a_particle = steps + (steps - 1 + weighing) * effort.backward_cost
        return ParticlePlan(left // cost_of_a_particle, sigmas, weighing, later, effort)

    def _estimates(self, problem: PosteriorProblem, count: int, iterations: int, x: Tensor, sigma: Tensor) -> Estimates:
        """For `count` particles of each sample. They go a batch at a time, since each keeps its activations."""
        parts = []
        for index in torch.arange(len(x), device=x.device).split(self.job.batch):
            prior = problem.prior.rows(index // count)
            measurement = problem.measurement.rows(index // count)
            parts.append(MomentMatching(prior, measurement, self.spectrum, iterations).estimates(x[index], sigma))
        return Estimates(*map(torch.cat, zip(*parts, strict=True)))


def _rows_by_span(is_choosing: Tensor, sigmas: Tensor, settled_at: Tensor) -> dict[tuple[int, int], list[int]]:
    """The samples that need particles, by the indices of the noise levels just before and after their choices.

    `is_choosing` [B, levels] marks the levels at which a sample chooses between modes.
    """
    spans = defaultdict(list)
    for row, marks in enumerate(is_choosing.tolist()):
        levels = np.flatnonzero(marks)
        if len(levels) and sigmas[levels[-1]] < settled_at[row]:
            first = max(levels[0] - 1, 0)
            last = min(levels[-1] + 1, len(sigmas) - 1)
            spans[first, last].append(row)
    return spans


def _particle_levels(top: float, first: float, last: float, max_levels: int) -> Tensor:
    """Noise levels from the `top` down, and then zero. They are closest from the `first` to the `last`."""
    octaves = np.log2([top, first, last])
    steps = np.cumsum([0, *(-np.diff(octaves) * [STEPS_BEFORE, STEPS_WHILE_CHOOSING])])
    places = np.linspace(0, steps[-1], min(math.ceil(steps[-1]) + 1, max_levels))
    return torch.tensor([*np.exp2(np.interp(places, steps, octaves)), 0.0])
