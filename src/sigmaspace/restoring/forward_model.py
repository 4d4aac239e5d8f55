"""How a measurement was made: the operators that the options name, in the order in which they apply."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.arrays.operators import TRUNCATION, blurred, downscaled, gaussian_kernel, k_space
from sigmaspace.data.format import Format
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
    def of(cls, options: Mapping[str, Any], format: Format) -> Self:
        rank = len(format.shape) - 1
        for name in ("blur", "downscale", "fourier_mask"):
            if rank == 0 and name in options:
                raise InputError(f"This model's examples are vectors, with no grid. Remove {flag_for(name)}.")
        fourier = "fourier_mask" in options
        if fourier and "operator" in options:
            raise InputError("Give --fourier-mask or --operator, not both. An operator can take the transform itself.")
        return cls(
            kernel=_read_kernel(options.get("blur", 0), rank),
            factor=options.get("downscale", 1),
            fourier=fourier,
            function=_load_operator(options.get("operator")),
        )

    @property
    def is_identity(self) -> bool:
        return self.kernel is None and self.factor == 1 and not self.fourier and not self.function

    @property
    def is_symmetric(self) -> bool:
        """Whether it turns each cosine into a cosine."""
        if self.fourier or self.function:
            return False
        kernel = self.kernel
        if kernel is None:
            return True
        return all(side % 2 == 1 and torch.equal(kernel, kernel.flip(axis)) for axis, side in enumerate(kernel.shape))

    @property
    def gain(self) -> float:
        """The most by which the blur can multiply a value."""
        if self.kernel is None:
            return 1.0
        return float(self.kernel.abs().sum())

    def linear(self, x: Tensor) -> Tensor:
        """All but the user's function, on x [B, C, *size]. A complex result has its two parts along a new last axis."""
        if self.kernel is not None:
            x = blurred(x, self.kernel)
        if self.factor != 1:
            x = downscaled(x, self.factor)
        if self.fourier:
            x = torch.view_as_real(k_space(x))
        return x

    def apply(self, data: Tensor, format: Format) -> Tensor:
        """All of it, with the user's function, on floats in the data's units and layout."""
        result = self.linear(format.channels_first(data))
        if format.channel_axis == "last":
            result = result.movedim(1, -1)
        elif format.channel_axis == "none":
            result = result[:, 0]
        if self.function:
            result = self.function(result)
        if torch.is_tensor(result) and result.shape[:1] == data.shape[:1]:
            return result
        found = list(result.shape) if torch.is_tensor(result) else type(result).__name__
        raise InputError(f"For {len(data)} examples the operator must return a tensor [{len(data)}, ...], not {found}.")

    def check_function(self, format: Format, examples: Tensor, measured_shape: Sequence[int]) -> None:
        """Refuse a function that is no fixed, differentiable map from these examples to a measurement's shape."""
        inputs = f"examples of shape {list(format.data_shape)}"
        try:
            with torch.enable_grad():
                result = self.apply(examples.clone().requires_grad_(), format)
        except InputError:
            raise
        except Exception as error:  # the user's own code
            raise InputError(f"The operator failed on {inputs}: {type(error).__name__}: {error}") from error

        is_one_number = result.ndim == 1 and tuple(measured_shape) == (1,)
        if result.shape[1:] != tuple(measured_shape) and not is_one_number:
            raise InputError(
                f"The operator turns {inputs} into {list(result.shape[1:])}, but each measurement has shape "
                f"{list(measured_shape)}. Give the size of the result with --size, and measurements as [N, ...]."
            )
        if not result.requires_grad:
            raise InputError("The operator's result has no gradient. Compute it with differentiable torch operations.")
        if not result.isfinite().all():
            raise InputError("The operator gives values that are not finite. Make it safe for any input, by clamping.")
        if (self.apply(examples, format) - result).abs().max() > 1e-4 * result.abs().max():
            raise InputError("The operator gives another result each time. Leave its noise out, and give --noise-std.")


def _read_kernel(blur: float | str | os.PathLike[str] | ArrayLike, rank: int) -> Tensor | None:
    """The option `blur`, which is the width of a Gaussian, or a kernel or its file."""
    if isinstance(blur, Real):
        return _gaussian(blur, rank)
    kernel = read_array(Path(blur)) if isinstance(blur, str | os.PathLike) else as_array(blur)
    if kernel.ndim != rank or kernel.dtype.kind not in "buif" or not 0 < kernel.size <= MAX_KERNEL_VALUES:
        axes = "1 axis" if rank == 1 else f"{rank} axes"
        raise InputError(
            f"A kernel for this model holds numbers on {axes}, and at most {MAX_KERNEL_VALUES:,} of them. "
            f"This one has shape {list(kernel.shape)} and type {kernel.dtype}."
        )
    if not np.isfinite(kernel).all() or not kernel.any():
        raise InputError("A kernel's values must be finite, and not all zero.")
    total = float(kernel.sum())
    if abs(total - 1) > 0.01:
        notify(f"The kernel sums to {total:.4g}, and is used as it is. For a plain blur, divide it by its sum.")
    return torch.from_numpy(np.array(kernel, np.float64))


def _gaussian(width: Real, rank: int) -> Tensor | None:
    max_side = MAX_KERNEL_VALUES ** (1 / max(rank, 1))
    max_width = int(max_side / (2 * TRUNCATION))
    if not 0 <= float(width) < max_width:
        raise InputError(f"The width of --blur must be from 0 to below {max_width:,} pixels, not {width}.")
    if not width:
        return None
    return gaussian_kernel(float(width), rank)


def _load_operator(operator: object) -> Callable[[Tensor], Tensor] | None:
    if operator is None:
        return None
    function = operator
    if isinstance(operator, str):
        function = load_function(operator)
    function = getattr(function, "A", function)  # calling one of deepinv's would add its noise
    if not callable(function):
        raise InputError(f"An operator is a function, or FILE.py:NAME, and not {str(operator)[:60]!r}.")
    return function
