"""Evaluating a denoiser on any number of examples, a batch at a time. Sampling, scoring and validation share it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sigmaspace.devices import autocast, batch_size, reuse_freed_memory, send
from sigmaspace.maths.denoiser import Condition, Denoise
from sigmaspace.maths.guided_denoisers import Interval
from sigmaspace.maths.tensors import batched_sigma, joined
from sigmaspace.model.base import BaseModel


@dataclass(frozen=True)
class Evaluator:
    """A denoiser that splits its input into batches. That may be on any device, and the result is on the same one."""

    denoiser: Denoise
    device: torch.device
    precision: str
    batch: int

    @classmethod
    def of(
        cls,
        model: BaseModel,
        precision: str,
        batch: int | None = None,
        denoiser: Denoise | None = None,
        gradients: bool = False,
    ) -> Self:
        """`denoiser` is a guided or compiled form of the model's own. A backward pass needs smaller batches."""
        reuse_freed_memory()
        batch = batch or batch_size(model.device, model.working_shape, gradients)
        if denoiser is None:
            denoiser = model.denoiser
        return cls(denoiser, model.device, precision, batch)

    def map(self, function: Callable[[slice], Tensor], count: int) -> Tensor:
        """Join the results of a function of each batch's rows, which runs in this precision."""
        with autocast(self.device, self.precision):
            parts = [function(slice(first, first + self.batch)) for first in range(0, count, self.batch)]
        return joined(parts)

    def __call__(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        """sigma is [B], or one number on the host."""
        count = x.shape[0]
        if count > self.batch:
            return self.map(lambda rows: self._of_rows(x[rows], sigma, condition, rows).to(x.device), count)
        with autocast(self.device, self.precision):
            return send(self._denoised(x, sigma, condition), x.device)

    def with_diagonal(self, x: Tensor, sigma: Tensor, condition: Condition, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """D, and the sum over Hutchinson vectors e [P, B, ...] of e (e' dD/dx), whose elements add up to the trace."""

        @torch.enable_grad()
        def both(rows: slice) -> Tensor:
            point = x[rows].detach().requires_grad_()
            denoised = self._of_rows(point, sigma, condition, rows).to(x.device)
            diagonal = torch.zeros_like(point)
            for vector in vectors[:, rows]:
                diagonal += vector * torch.autograd.grad(denoised, point, vector, retain_graph=True)[0]
            return torch.stack([denoised.detach(), diagonal], dim=1)

        denoised, diagonal = self.map(both, len(x)).unbind(1)
        return denoised, diagonal

    def _of_rows(self, x: Tensor, sigma: Tensor, condition: Condition, rows: slice) -> Tensor:
        """The denoiser's output for x, which is these `rows` of the whole."""
        if sigma.ndim:
            sigma = sigma[rows]
        return self._denoised(x, sigma, {name: values[rows] for name, values in condition.items()})

    def _denoised(self, x: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        x = send(x, self.device)
        # A guidance interval branches on sigma, which stays on the host so that a GPU is never waited for.
        if not isinstance(self.denoiser, Interval):
            sigma = batched_sigma(sigma, x)
        return self.denoiser(x, sigma, **{name: send(values, self.device) for name, values in condition.items()})
