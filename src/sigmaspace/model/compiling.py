"""`torch.compile` for the jobs that are long enough to repay it."""

import math
from collections.abc import Callable
from functools import cached_property
from textwrap import shorten
from typing import TypeVar

import torch
from torch import Tensor, nn

from sigmaspace.devices import can_compile, nominal_flops
from sigmaspace.errors import notify
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.model.base import BaseModel

#: Nominal seconds of work from which compiling about repays itself, even with nothing in its cache.
COMPILE_FROM_SECONDS = {"cpu": 1200, "cuda": 300}
#: With fewer evaluations than this, the network's cost is not even measured.
MIN_TO_COMPILE = 1000

Result = TypeVar("Result")


class Compiled(nn.Module):
    """A network compiled for the first size of batch that it meets. A last, smaller batch runs as it is."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.batch_size = 0
        self.is_tried = False
        self.has_failed = False

    @cached_property
    def kernels(self) -> Callable[..., Tensor]:
        return torch.compile(self.network.forward, dynamic=False)

    def forward(self, x: Tensor, c_noise: Tensor, **condition: Tensor) -> Tensor:
        if not self.is_tried:
            return self.trial(lambda: self.forward(x, c_noise, **condition))
        self.batch_size = self.batch_size or len(x)
        if self.has_failed or len(x) != self.batch_size:
            return self.network(x, c_noise.contiguous(), **condition)
        return self.kernels(x, c_noise.contiguous(), **condition)

    def trial(self, work: Callable[[], Result]) -> Result:
        """Do the first work that uses this network. If that fails, give up compiling and do it again.

        The compiler's errors have no common type. One that is not its fault is raised by the second try.
        """
        self.is_tried = True
        try:
            return work()
        except Exception as error:
            reason = shorten(f"{type(error).__name__}: {error}", 200)
        self.has_failed = True
        result = work()
        notify(f"torch.compile failed, so the work goes on without it. --no-compile skips the attempt. {reason}")
        return result


def compiled(denoiser: Denoiser) -> Denoiser:
    """A second wrapper round the same weights, which keeps the compiler's names out of saved files."""
    return denoiser.with_network(Compiled(denoiser.network))


def maybe_compile(model: BaseModel, precision: str, evaluations: int, compile: bool | None) -> Denoise:
    """The model's denoiser, compiled if `compile` is True, or if it is None and so many evaluations repay it."""
    if not isinstance(model.denoiser, Denoiser):
        return model.denoiser
    if compile is None:
        compile = _repays_compiling(model, precision, evaluations)
    if compile:
        return compiled(model.denoiser)
    return model.denoiser


def _repays_compiling(model: BaseModel, precision: str, evaluations: int) -> bool:
    if evaluations < MIN_TO_COMPILE or not can_compile(model.device):
        return False
    least_cost = COMPILE_FROM_SECONDS[model.device.type] * nominal_flops(model.device, precision) / evaluations
    # Counting operations first imports the compiler, which takes longer than many whole jobs do.
    weights = sum(parameter.numel() for parameter in model.denoiser.parameters())
    most_cost = 2 * weights * math.prod(model.codec.shape)
    return most_cost >= least_cost and model.cost() >= least_cost
