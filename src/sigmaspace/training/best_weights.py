"""Keeping the weights that held-out examples like best, so that a table is not learnt by heart."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from sigmaspace.api.model import Model
from sigmaspace.maths.ema import EMA
from sigmaspace.store import tensorfile

#: The weights are compared each time that the steps have grown by this share, and by at least so many.
GROWTH, MIN_STEPS_APART = 0.08, 10
#: Training has nothing more to give once it has taken this many times the steps of its best weights, and so many more.
PATIENCE, MIN_STEPS_BEHIND = 1.3, 400
#: Weights are better if their loss is so many standard errors lower, and worse if it is so many higher, and this share.
BETTER, WORSE, MIN_WORSE = 1.0, 3.0, 0.01
#: Annealing takes as many steps as the best weights did, or else so many, and starts from this share of the full rate.
MIN_ANNEALING_STEPS, ANNEALING_RATE = 30, 0.5
ANNEALING_EMA = 0.2


class BestWeights:
    """The `model` with the lowest held-out loss so far, which is from `step`. A gain within the error does not count.

    Weights from before the learning rate has decayed give worse samples. So a run that has
    overfitted goes back to its best weights, and ends by annealing them.

    Attributes:
        losses: the model's loss for each held-out example.
        compared: the step of the last comparison.
        has_risen: whether the loss was then above the best.
        annealing_from, annealing_steps: the step at which the run went back, or 0, and how long it then goes on.
        annealed: the average of the weights since then.
    """

    def __init__(self, training: Model) -> None:
        self.annealed = EMA(training, ANNEALING_EMA)
        self.model, self.losses = copy.deepcopy(self.annealed.average), torch.empty(0)
        self.step, self.compared, self.has_risen = 0, 0, False
        self.annealing_from, self.annealing_steps = 0, 0

    def is_due(self, step: int) -> bool:
        return not self.annealing_from and step - self.compared >= max(GROWTH * self.compared, MIN_STEPS_APART)

    def consider(self, model: Model, step: int, losses: Tensor, is_last: bool) -> None:
        """The last weights are annealed, and so are kept unless they are clearly worse."""
        rises = losses - self.losses if self.step else -torch.ones(1)
        rise, error = float(rises.mean()), float(rises.std(correction=0)) / math.sqrt(max(len(rises) - 1, 1))
        self.compared, self.has_risen = step, rise > 0
        if rise < (max(WORSE * error, MIN_WORSE * float(losses.mean().abs())) if is_last else -BETTER * error):
            self.model.load_state_dict(model.state_dict())
            if not self.annealing_from:
                self.losses, self.step = losses, step

    def go_back_if_due(self, training: Model, step: int, remaining: int, may_end_early: bool) -> None:
        """Begin annealing, if the loss has risen for long or the `remaining` steps are just enough.

        With far fewer than that, the run's own decay is the better end.
        """
        wanted = max(self.step, MIN_ANNEALING_STEPS)
        is_far_behind = may_end_early and self.compared >= PATIENCE * self.step + MIN_STEPS_BEHIND
        is_due = remaining >= wanted / 2 and (is_far_behind or remaining <= wanted)
        if is_due and self.has_risen and not self.annealing_from:
            self.annealing_from, self.annealing_steps = step, min(wanted, remaining)
            training.load_state_dict(self.model.state_dict())

    def is_annealed(self, step: int) -> bool:
        return 0 < self.annealing_from <= step - self.annealing_steps

    def learning_rate_factor(self, step: int) -> float:
        """While annealing."""
        return ANNEALING_RATE * max(1 - (step - self.annealing_from) / self.annealing_steps, 0)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        counters = {name: one for name, one in vars(self).items() if isinstance(one, int)}
        models = {"model": self.model, "annealed": self.annealed.average}
        tensors = {f"{part}:{name}": one for part, model in models.items() for name, one in model.state_dict().items()}
        return counters | {"updates": self.annealed.steps}, tensors | {"losses": self.losses}

    def restore(self, counters: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        vars(self).update({name: counters[name] for name, one in vars(self).items() if isinstance(one, int)})
        self.losses, self.annealed.steps = tensors["losses"], counters["updates"]
        self.model.load_state_dict(tensorfile.part(tensors, "model"))
        self.annealed.average.load_state_dict(tensorfile.part(tensors, "annealed"))
