"""Dynamic loss scaling, which keeps float16's small gradients from rounding to zero."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

FIRST_FACTOR = 2.0**12
STEPS_BEFORE_GROWTH = 2000


class LossScale:
    """A factor on the loss, which halves after an overflow and doubles after many steps without one.

    This is the rule and the state of `torch.GradScaler`, whose kernels MPS lacks in the oldest torch that we support.
    """

    def __init__(self, enabled: bool) -> None:
        self.enabled, self.factor, self.finite_steps = enabled, FIRST_FACTOR if enabled else 1.0, 0

    def unscale(self, module: nn.Module) -> None:
        if self.enabled:
            torch._foreach_div_([p.grad for p in module.parameters() if p.grad is not None], self.factor)

    def update(self, finite: bool) -> None:
        self.finite_steps = (self.finite_steps + 1) % STEPS_BEFORE_GROWTH if finite else 0
        if self.enabled and not self.finite_steps:
            self.factor *= 2.0 if finite else 0.5

    def state(self) -> dict[str, Any]:
        return {"scale": self.factor, "_growth_tracker": self.finite_steps} if self.enabled else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """The state of a run in another precision is empty, or of no use."""
        if self.enabled and state:
            self.factor, self.finite_steps = state["scale"], state["_growth_tracker"]
