"""The solver interface: a rule for one step, which requests function evaluations and never calls the denoiser."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, TypeAlias

from torch import Tensor

from sigmaspace.maths.schedules import Schedule


class Request(NamedTuple):
    """A function evaluation that a solver asks for. `inputs` are further keywords of the denoiser, each [B, ...]."""

    x: Tensor
    sigma: Tensor
    inputs: Mapping[str, Tensor] = MappingProxyType({})


#: Yields the fields of a `Request`, is sent (x, D(x; sigma)), and returns the new state.
Evaluations: TypeAlias = Generator[
    tuple[Tensor, Tensor] | tuple[Tensor, Tensor, Mapping[str, Tensor]], tuple[Tensor, Tensor], Tensor
]


@dataclass(frozen=True)
class Step:
    """One interval of a grid of noise levels, with everything that a solver may use to step across it.

    States are always unscaled: x = y + sigma noise.

    Attributes:
        sigma: The noise level at the start of the step. It is a scalar on the CPU, or else has an entry for each
            value, and is shaped like the state.
        sigma_next: The noise level at its end.
        index: The position of the step in the grid, from 0.
        sigmas: The whole grid.
        schedule: The time parameterisation, for solvers that step in t.
        noise: A function that draws standard normal noise shaped like its argument.
        history: A list in which the solver keeps what it needs from earlier steps.
    """

    sigma: Tensor
    sigma_next: Tensor
    index: int
    sigmas: Tensor
    schedule: Schedule
    noise: Callable[[Tensor], Tensor]
    history: list[Any]

    def remember(self, item: Any, keep: int) -> list[Any]:
        """Insert an item at the front of `history`, keep the newest `keep` items, and return them."""
        self.history[:] = [item, *self.history][:keep]
        return self.history


class Solver:
    """Base class for ODE and SDE solvers, which are also called samplers.

    A subclass declares its `order` and `cost`, and writes `step` as a generator. It requests a function evaluation,
    which is one call of the denoiser, with

        x, denoised = yield x, sigma

    The driver, such as `sigmaspace.solve`, sends back x along with the x0 prediction, since it may have edited x. To
    pass the denoiser further keywords, yield a dict of them third.

    Attributes:
        order: The order of convergence. Without added noise, the error falls as steps^-order.
        cost: The number of function evaluations (NFE) per step, or None for an adaptive solver.
        multistep: Whether it reuses evaluations from earlier steps, which rules out churn.
        clocked: Whether its result depends on the time parameterisation, `Step.schedule`.
        takes_noise_maps: Whether its steps are elementwise in sigma, so that each value may have its own noise level.
        passes_inputs: Whether it passes further keywords, and so suits only a network that was trained with them.
        takes_long_steps: Whether a sampler that has it takes too few steps for any other solver.
        jumps: Whether the network then answers with the end of a whole step, and not with a denoiser's output. Such an
            answer cannot be guided.
    """

    kind: ClassVar[str] = "solver"
    order: ClassVar[int] = 1
    cost: ClassVar[int | None] = 1
    multistep: ClassVar[bool] = False
    clocked: ClassVar[bool] = True
    takes_noise_maps: ClassVar[bool] = True
    passes_inputs: ClassVar[bool] = False
    takes_long_steps: ClassVar[bool] = False
    jumps: ClassVar[bool] = False

    @property
    def stochastic(self) -> bool:
        """Whether the solver adds noise as it steps."""
        return False

    @property
    def example_shape(self) -> tuple[int, ...]:
        """The shape of one example if the solver works on only that shape, and otherwise ()."""
        return ()

    def step(self, x: Tensor, step: Step) -> Evaluations:
        """Advance x from `step.sigma` to `step.sigma_next`, which are both above zero."""
        raise NotImplementedError

    def last_step(self, x: Tensor, step: Step) -> Evaluations:
        """Advance x to sigma = 0, by default by returning the x0 prediction."""
        _, denoised = yield x, step.sigma
        return denoised
