"""Hooks: how a kind of data, or a feature, takes part in a run without the run knowing of it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.training.signals import Stop


class State(NamedTuple):
    """What a checkpoint holds: JSON `values`, and `tensors`."""

    values: Mapping[str, Any]
    tensors: Mapping[str, Tensor]


class Tick(NamedTuple):
    """The run's `seconds` so far, and whether it was asked to stop, as all ranks agree on them."""

    seconds: float
    is_stopping: bool


@dataclass(frozen=True)
class Clock:
    """A run's time, over all of its launches. `origin` is the `time.monotonic()` at which that was zero."""

    origin: float
    stop: Stop

    @property
    def seconds(self) -> float:
        """This rank's own reading."""
        return time.monotonic() - self.origin

    def tick(self) -> Tick:
        """Rank zero's reading, and whether any rank was asked to stop. Every rank must call this."""
        own_seconds = self.seconds if cluster.rank() == 0 else 0.0
        seconds, requests = cluster.all_reduce(
            torch.tensor([own_seconds, self.stop.asked], dtype=torch.float64)
        ).tolist()
        return Tick(seconds, requests > 0)


class Hook:
    """Every rank calls these, on each of a trainer's hooks in turn. By default they do nothing."""

    def after_step(self, progress: float) -> None:
        """React to a step, after which a fraction `progress` of the budget is spent."""

    def finish(self, clock: Clock) -> None:
        """Make the last changes to the model, before it is validated and saved for the last time."""

    def outcome(self) -> str | None:
        """A sentence for the user, once the run has ended."""
        return None

    def state_dict(self) -> State:
        """What it adds to a checkpoint, under names of its own."""
        return State({}, {})

    def load_state_dict(self, state: State) -> None:
        """Go on from a whole checkpoint."""
