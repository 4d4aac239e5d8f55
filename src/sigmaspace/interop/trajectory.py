"""Running a solver one function evaluation at a time, as a diffusers pipeline's loop requires."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from sigmaspace.errors import InputError, notify
from sigmaspace.maths import solvers
from sigmaspace.maths.integration import Noise
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.exponential import ExactStep


@dataclass
class Trajectory:
    """A solver's progress through a grid, in a form that can be deep-copied.

    Pipelines copy their scheduler midway, and a Python generator cannot be copied. So each evaluation replays the
    current step from its start, with the replies and the noise recorded so far. `x` and `history` are as they were at
    `sigmas[index]`.
    """

    solver: Solver
    sigmas: Tensor
    schedule: Schedule
    x: Tensor
    index: int = 0
    history: list[Any] = field(default_factory=list)
    replies: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    draws: list[Tensor] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.index == len(self.sigmas) - 1

    def advance(self, x: Tensor, denoised: Tensor, noise: Noise) -> Tensor:
        """Record an evaluation, and return the next point to evaluate, or else the final state."""
        self.replies.append((x, denoised))
        while not self.finished:
            history = list(self.history)  # which the step may change
            sigma, sigma_next = self.sigmas[self.index : self.index + 2]
            step = Step(sigma, sigma_next, self.index, self.sigmas, self.schedule, self._replayed(noise), history)
            requests = self._take_step(step)
            try:
                x = next(requests)[0]
                for reply in self.replies:
                    x = requests.send(reply)[0]
                return x
            except StopIteration as finished:
                self._finish_step(finished.value, history)
        return self.x

    def _finish_step(self, x: Tensor, history: list[Any]) -> None:
        self.x = x
        self.index += 1
        self.history = history
        self.replies = []
        self.draws = []

    def _take_step(self, step: Step) -> Evaluations:
        """Take one step. The last costs one evaluation, as pipelines expect, even if it ends above zero or is empty."""
        is_last = step.index >= len(self.sigmas) - 2
        if not is_last or (self.solver.cost == 1 and 0 < step.sigma_next < step.sigma):
            return (yield from self.solver.step(self.x, step))
        denoised = yield from self.solver.last_step(self.x, replace(step, sigma_next=torch.zeros_like(step.sigma)))
        start = self.replies[0][0] if self.replies else self.x
        return denoised + step.sigma_next / step.sigma * (start - denoised)

    def _replayed(self, noise: Noise) -> Noise:
        """Return a source that gives this step's earlier draws again, and then records new ones."""
        earlier = list(self.draws)

        def draw(x: Tensor) -> Tensor:
            if earlier:
                return earlier.pop(0)
            self.draws.append(noise(x))
            return self.draws[-1]

        return draw


@dataclass(frozen=True)
class WithEta(Solver):
    """A solver that adds noise according to the DDIM paper's eta (arXiv 2010.02502, equation 16).

    With q = sigma_next / sigma, that noise has the standard deviation eta sigma_next sqrt(1 - q^2). The solver's own
    eta gives sigma_next sqrt(1 - q^(2 eta)), so eta is converted at each step.
    """

    solver: ExactStep
    eta: float

    @classmethod
    def of(cls, solver: Solver, eta: float) -> "WithEta":
        if not 0 <= eta <= 1:
            raise InputError(f"The pipeline's eta must be from 0 to 1, not {eta}.")
        if isinstance(solver, ExactStep):
            return cls(solver, eta)
        if solver.cost != 1 or solver.stochastic:
            raise InputError(f"{type(solver).__name__} cannot take the pipeline's eta. Use ddim or dpmpp-2m, or eta=0.")
        nearest = solvers.DPMpp2M() if solver.multistep else solvers.DDIM()
        notify(f"{type(solver).__name__} has no eta, so for the pipeline's {eta} {type(nearest).__name__} is used.")
        return cls(nearest, eta)

    def step(self, x: Tensor, step: Step) -> Evaluations:
        q_squared = float(step.sigma_next / step.sigma) ** 2
        converted = math.log(1 - self.eta**2 + self.eta**2 * q_squared) / math.log(q_squared)
        return replace(self.solver, eta=converted).step(x, step)
