"""What a solver is: a rule for one step, which asks for evaluations and never makes them."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from torch import Tensor

from sigmaspace.maths.schedules import Schedule

#: Yields (x, sigma) to ask for an evaluation there, is sent (x, D(x; sigma)), and returns the new state.
Evaluations: TypeAlias = Generator[tuple[Tensor, Tensor], tuple[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Step:
    """One interval of a grid, and what a solver may use to cross it. States are unscaled throughout."""

    sigma: Tensor
    sigma_next: Tensor
    index: int
    #: The whole grid.
    sigmas: Tensor
    #: The clock, for solvers that step in one.
    schedule: Schedule
    #: Draws unit Gaussian noise shaped like its argument.
    noise: Callable[[Tensor], Tensor]
    #: Whatever the solver chose to keep from earlier steps.
    history: list[Any]

    def remember(self, item: Any, keep: int) -> list[Any]:
        """Put an item first in the history, and return the newest `keep` items."""
        self.history[:] = [item, *self.history][:keep]
        return self.history


class Solver:
    """A subclass declares its `order` and `cost`, and writes `step` as a generator.

    `x, denoised = yield x, sigma` asks whoever drives the solver for an evaluation. The driver sends
    x back too, since it may have edited it.
    """

    kind: ClassVar[str] = "solver"
    #: The error falls as steps^-order, when no noise is added.
    order: ClassVar[int] = 1
    #: Evaluations in a step; None if that depends on the denoiser.
    cost: ClassVar[int | None] = 1
    #: Whether it uses evaluations from earlier steps, which noise added in between would spoil.
    multistep: ClassVar[bool] = False
    #: Whether its result depends on the schedule.
    clocked: ClassVar[bool] = True

    @property
    def stochastic(self) -> bool:
        return False

    @property
    def example_shape(self) -> tuple[int, ...]:
        """The one shape that it works on, if it is bound to any."""
        return ()

    def step(self, x: Tensor, step: Step) -> Evaluations:
        """Move x from step.sigma to step.sigma_next, both above zero."""
        raise NotImplementedError

    def last_step(self, x: Tensor, step: Step) -> Evaluations:
        """Move x to sigma = 0, which by default is the denoiser's output."""
        _, denoised = yield x, step.sigma
        return denoised
