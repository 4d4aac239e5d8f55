"""Dynamic loss scaling, which keeps float16's small gradients from rounding to zero."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.devices import CPU

FIRST_FACTOR = 2.0**12
STEPS_BEFORE_GROWTH = 2000


class LossScale:
    """A factor on the loss, which halves after an overflow and doubles after many steps without one.

    This is the rule and the state of `torch.GradScaler`, whose kernels MPS lacks in the oldest torch that we support.
    The state stays on the device, and changes in place, since a CUDA graph reads it.
    """

    def __init__(self, enabled: bool, device: torch.device = CPU) -> None:
        self.enabled, self.factor = enabled, torch.full((), FIRST_FACTOR if enabled else 1.0, device=device)
        self.finite_steps = torch.zeros_like(self.factor)

    def unscale(self, module: nn.Module) -> None:
        if self.enabled:
            torch._foreach_div_([p.grad for p in module.parameters() if p.grad is not None], self.factor)

    def update(self, finite: Tensor) -> None:
        if self.enabled:
            self.finite_steps.add_(1).remainder_(STEPS_BEFORE_GROWTH).mul_(finite)
            self.factor.mul_(torch.where(finite, 1.0 + (self.finite_steps == 0), 0.5))

    def state(self) -> dict[str, Any]:
        return {"scale": float(self.factor), "_growth_tracker": int(self.finite_steps)} if self.enabled else {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """The state of a run in another precision is empty, or of no use."""
        if self.enabled and state:
            self.factor.fill_(state["scale"])
            self.finite_steps.fill_(state["_growth_tracker"])
