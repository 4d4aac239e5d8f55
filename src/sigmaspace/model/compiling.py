"""`torch.compile` for the jobs that are long enough to repay it."""

from collections.abc import Callable
from functools import cached_property
from textwrap import shorten
from typing import TypeVar

import torch
from torch import Tensor, nn

from sigmaspace.devices import can_compile, evaluating, nominal_flops
from sigmaspace.errors import notify
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.model.base import BaseModel

#: Nominal seconds of work from which compiling about repays itself, even with nothing in its cache.
COMPILE_FROM_SECONDS = {"cpu": 1200, "cuda": 300}
MIN_TO_COMPILE = 1000
Result = TypeVar("Result")


class Compiled(nn.Module):
    """A network compiled for the first size of batch that it meets. A last, smaller batch runs as it is."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.size, self.eager = network, 0, False

    @cached_property
    def kernels(self) -> Callable[..., Tensor]:
        return torch.compile(self.network.forward, dynamic=False)

    def forward(self, x: Tensor, c_noise: Tensor, **condition: Tensor) -> Tensor:
        self.size = self.size or len(x)

        def evaluate() -> Tensor:
            network = self.network if self.eager or len(x) != self.size else self.kernels
            return network(x, c_noise.contiguous(), **condition)

        return self.with_fallback(evaluate)

    def with_fallback(self, work: Callable[[], Result]) -> Result:
        """Do some repeatable work that uses this network. If it fails, give up compiling and do it again.

        The compiler's errors have no common type. One that is not its fault is raised by the second try.
        """
        if self.eager:
            return work()
        try:
            return work()
        except Exception as error:
            reason = shorten(f"{type(error).__name__}: {error}", 200)
        self.eager = True
        result = work()
        notify(f"torch.compile failed, so the work goes on without it. --no-compile skips the attempt. {reason}")
        return result


def compiled(denoiser: Denoiser) -> Denoiser:
    """A second wrapper round the same weights, which keeps the compiler's names out of saved files."""
    return Denoiser(Compiled(denoiser.network), denoiser.preconditioning, denoiser.span, denoiser.features)


def quickest(model: BaseModel, precision: str, evaluations: int, compile: bool | None) -> Denoise:
    """The model's denoiser, compiled if asked, or if so many evaluations repay it."""
    denoiser, device = model.denoiser, model.device
    if not isinstance(denoiser, Denoiser):
        return denoiser
    if compile is None and evaluations >= MIN_TO_COMPILE and can_compile(device):
        with evaluating(denoiser):
            seconds = evaluations * model.cost() / nominal_flops(device, precision)
        compile = seconds >= COMPILE_FROM_SECONDS[device.type]
    return compiled(denoiser) if compile else denoiser
