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
        self.enabled = enabled
        first_factor = FIRST_FACTOR if enabled else 1.0
        self.factor = torch.full((), first_factor, device=device)
        self.finite_steps = torch.zeros_like(self.factor)

    def unscale(self, module: nn.Module) -> None:
        if self.enabled:
            gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
            torch._foreach_div_(gradients, self.factor)

    def update(self, finite: Tensor) -> None:
        if self.enabled:
            self.finite_steps.add_(1).remainder_(STEPS_BEFORE_GROWTH).mul_(finite)
            growth = torch.where(self.finite_steps == 0, 2.0, 1.0)
            self.factor.mul_(torch.where(finite, growth, 0.5))

    def state_dict(self) -> dict[str, Any]:
        if not self.enabled:
            return {}
        return {"scale": float(self.factor), "_growth_tracker": int(self.finite_steps)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The state of a run in another precision is empty, or of no use."""
        if self.enabled and state:
            self.factor.fill_(state["scale"])
            self.finite_steps.fill_(state["_growth_tracker"])
