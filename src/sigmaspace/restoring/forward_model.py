"""How a measurement was made: the operators that the options name, in the order in which they apply."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.arrays.operators import blurred, downscaled, gaussian_kernel, k_space
from sigmaspace.data.codec import Codec
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError, notify
from sigmaspace.options.declaration import flag_for
from sigmaspace.registry import load_function

MAX_KERNEL_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class ForwardModel:
    """A blur by `kernel`, downscaling by `factor`, and then a Fourier transform or a user's `function`.

    A mask comes last, and only says which of the results were measured.
    """

    kernel: Tensor | None
    factor: int
    fourier: bool
    function: Callable[[Tensor], Tensor] | None

    @classmethod
    def of(cls, options: Mapping[str, Any], format: Codec) -> Self:
        rank, fourier = len(format.shape) - 1, "fourier_mask" in options
        if not rank and (named := [name for name in ("blur", "downscale", "fourier_mask") if name in options]):
            raise InputError(f"This model's examples are vectors, with no grid. Remove {flag_for(named[0])}.")
        if fourier and "operator" in options:
            raise InputError("Give --fourier-mask or --operator, not both. An operator can take the transform itself.")
        kernel, function = _kernel(options.get("blur", 0), rank), _function(options.get("operator"))
        return cls(kernel, options.get("downscale", 1), fourier, function)

    @property
    def is_identity(self) -> bool:
        return self.kernel is None and self.factor == 1 and not self.fourier and not self.function

    @property
    def is_symmetric(self) -> bool:
        """Whether it turns each cosine into a cosine."""
        kernel = torch.ones(1) if self.kernel is None else self.kernel
        even = all(side % 2 and torch.equal(kernel, kernel.flip(axis)) for axis, side in enumerate(kernel.shape))
        return even and not self.fourier and not self.function

    def linear(self, x: Tensor) -> Tensor:
        """All but the user's function, on x [B, C, *size]. A complex result has its two parts along a new last axis."""
        x = x if self.kernel is None else blurred(x, self.kernel)
        x = x if self.factor == 1 else downscaled(x, self.factor)
        return torch.view_as_real(k_space(x)) if self.fourier else x

    def with_function(self, data: Tensor, format: Codec) -> Tensor:
        """All of it, on floats in the data's units and layout."""
        x = self.linear(format.channels_first(data))
        x = {"first": x, "last": x.movedim(1, -1), "none": x[:, 0]}[format.channel_axis]
        result = self.function(x) if self.function else x
        if not torch.is_tensor(result) or result.shape[:1] != data.shape[:1]:
            found = list(result.shape) if torch.is_tensor(result) else type(result).__name__
            raise InputError(
                f"For {len(data)} examples the operator must return a tensor [{len(data)}, ...], not {found}."
            )
        return result

    def require_sound(self, format: Codec, typical: Tensor, shape: Sequence[int]) -> None:
        """Refuse a function that is no fixed, differentiable map from these examples to a measurement's shape."""
        sizes = f"examples of shape {list(format.data_shape)}"
        try:
            with torch.enable_grad():
                result = self.with_function(typical.clone().requires_grad_(), format)
        except InputError:
            raise
        except Exception as error:  # the user's own code
            raise InputError(f"The operator failed on {sizes}: {type(error).__name__}: {error}") from error
        if result.shape[1:] != tuple(shape) and (result.ndim, *shape) != (1, 1):
            raise InputError(
                f"The operator turns {sizes} into {list(result.shape[1:])}, but each measurement has shape "
                f"{list(shape)}. Give the size of the result with --size, and measurements as [N, ...]."
            )
        if not result.requires_grad:
            raise InputError("The operator's result has no gradient. Compute it with differentiable torch operations.")
        if not result.isfinite().all():
            raise InputError("The operator gives values that are not finite. Make it safe for any input, by clamping.")
        if (self.with_function(typical, format) - result).abs().max() > 1e-4 * result.abs().max():
            raise InputError("The operator gives another result each time. Leave its noise out, and give --noise-std.")


def _kernel(blur: Any, rank: int) -> Tensor | None:
    if isinstance(blur, Real):
        most = int(MAX_KERNEL_VALUES ** (1 / max(rank, 1)) / 8)
        if not 0 <= float(blur) < most:
            raise InputError(f"The width of --blur must be from 0 to below {most:,} pixels, not {blur}.")
        return gaussian_kernel(float(blur), rank) if blur else None
    kernel = read_array(Path(blur)) if isinstance(blur, str | os.PathLike) else as_array(blur)
    if kernel.ndim != rank or kernel.dtype.kind not in "buif" or not 0 < kernel.size <= MAX_KERNEL_VALUES:
        raise InputError(
            f"A kernel for this model holds numbers on {rank} ax{'i' if rank == 1 else 'e'}s, and at most "
            f"{MAX_KERNEL_VALUES:,} of them. This one has shape {list(kernel.shape)} and type {kernel.dtype}."
        )
    if not np.isfinite(kernel).all() or not kernel.any():
        raise InputError("A kernel's values must be finite, and not all zero.")
    if abs((total := float(kernel.sum())) - 1) > 0.01:
        notify(f"The kernel sums to {total:.4g}, and is used as it is. For a plain blur, divide it by its sum.")
    return torch.from_numpy(np.array(kernel, np.float64))


def _function(operator: Any) -> Callable[[Tensor], Tensor] | None:
    if operator is None:
        return None
    function = load_function(operator) if isinstance(operator, str) else operator
    function = getattr(function, "A", function)  # calling one of deepinv's would add its noise
    if not callable(function):
        raise InputError(f"An operator is a function, or FILE.py:NAME, and not {str(operator)[:60]!r}.")
    return function
