"""Keeping the weights that the held-out examples like best, so that a small table is not learnt by heart."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from sigmaspace.models.model import Model

#: The weights are compared each time that the steps have grown by this share, and by at least so many.
GROWTH, FEWEST_STEPS_APART = 0.08, 10
#: Training has nothing more to give once it has taken this many times the steps of its best weights, and so many more.
PATIENCE, FEWEST_STEPS_BEHIND = 2.5, 500


class BestWeights:
    """The `model` with the lowest held-out `loss` so far, from `step`. The last comparison was at `compared`."""

    def __init__(self, model: Model) -> None:
        self.model, self.loss, self.step, self.compared = copy.deepcopy(model), math.inf, 0, 0

    def is_due(self, step: int) -> bool:
        return step - self.compared >= max(GROWTH * self.compared, FEWEST_STEPS_APART)

    def consider(self, model: Model, step: int, loss: float) -> None:
        self.compared = step
        if loss < self.loss:
            self.loss, self.step = loss, step
            self.model.load_state_dict(model.state_dict())

    @property
    def is_far_behind(self) -> bool:
        return self.step > 0 and self.compared >= PATIENCE * self.step + FEWEST_STEPS_BEHIND

    def counters(self) -> dict[str, Any]:
        return {"loss": self.loss if self.step else None, "step": self.step, "compared": self.compared}

    def restore(self, counters: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self.step, self.compared = counters["step"], counters["compared"]
        self.loss = counters["loss"] if self.step else math.inf
        self.model.load_state_dict(weights)
