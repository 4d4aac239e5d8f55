"""What the user's data is: its shape, its layout, its type, and the values that the type allows."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from math import inf
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data import integers
from sigmaspace.data.layout import find_channel_axis, model_shape
from sigmaspace.data.resampling import Resample
from sigmaspace.data.wording import shape_text
from sigmaspace.errors import InputError
from sigmaspace.maths.tensors import per_channel

#: Differences of larger values, and samples beyond them, would overflow float64.
LARGEST_VALUE = 1e300


@dataclass(frozen=True)
class Format:
    """A description of the user's data, which is all that reading, writing and showing it need.

    Attributes:
        shape: one example with its channels first: (C, *size), or (C,) for a vector.
        channel_axis: where the user's data has its channels: "first", "last" or "none".
        dtype: the NumPy type of the user's data.
        bounds: the least and greatest value that quantised data can take; None for real values.
        step: the distance between neighbouring values of quantised data.
        extent: the least and greatest value seen, which previews are stretched to.
        names: the names of the channels, if they have any.
        whole: the channels of real-valued data that hold integers, each as (index, least, greatest).
        origin: for integers too large for float64, the integer that each channel is measured from.
        resample: how examples of another size are resized, which is as in training. With None it is guessed.
        has_discrete_values: whether some channel takes only a few distinct values, such as labels.
    """

    shape: tuple[int, ...]
    channel_axis: str = "first"
    dtype: str = "float32"
    _: KW_ONLY
    bounds: tuple[float, float] | None = None
    step: float = 0.0
    extent: tuple[float, float] = (-1.0, 1.0)
    names: tuple[str, ...] = ()
    whole: tuple[tuple[int, float, float], ...] = ()
    origin: tuple[int, ...] = ()
    resample: Resample | None = field(default="lanczos", compare=False)
    has_discrete_values: bool = False

    #: Whether a gap is a value like any other, which a model learns to make.
    holds_gaps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, with_tuples(value))

    @classmethod
    def from_examples(
        cls, examples: np.ndarray, channel_axis: str | None, names: Sequence[str] = (), whole: Sequence[bool] = ()
    ) -> Self:
        """The format of examples [N, ...]. `whole` marks the channels that hold integers."""
        channel_axis = find_channel_axis(examples, channel_axis)
        low = examples.min().item()
        high = examples.max().item()
        largest = max(-low, high)
        if largest > LARGEST_VALUE:
            raise InputError(f"The data reaches {largest:.3g}, past the limit of {LARGEST_VALUE:g}. Rescale it.")
        bounds, step = integers.lattice(examples, low, high)
        needs_origin = bounds is not None and integers.is_large(low, high)
        origin = _find_origins(examples, channel_axis) if needs_origin else ()
        return cls(
            model_shape(examples.shape[1:], channel_axis),
            channel_axis,
            examples.dtype.name,
            bounds=bounds,
            step=step,
            extent=(float(low), float(high)),
            names=tuple(names),
            whole=tuple(_range_of_channel(examples, channel) for channel in np.flatnonzero(whole).tolist()),
            origin=origin,
        )

    @property
    def data_shape(self) -> tuple[int, ...]:
        """The shape of one example as the user has it."""
        channels, *size = self.shape
        return {"first": self.shape, "last": (*size, channels), "none": tuple(size)}[self.channel_axis]

    @property
    def columns(self) -> Sequence[str]:
        """A name for each channel."""
        return self.names or [f"x{index}" for index in range(self.shape[0])]

    def as_options(self) -> dict[str, Any]:
        """Its fields as a codec saves them, among its own. The codec works the others out."""
        options = {field.name: getattr(self, field.name) for field in fields(Format)}
        del options["has_discrete_values"]
        return options

    def data_summary(self) -> str:
        return f"{shape_text(self.data_shape)} {self.dtype}"

    def require_shape(self, examples: Tensor) -> None:
        if examples.shape[1:] != self.data_shape:
            raise InputError(f"The model's examples have shape {self.data_shape}, not {tuple(examples.shape[1:])}.")

    def channels_first(self, values: Tensor) -> Tensor:
        """[N, *data_shape] -> [N, *shape]."""
        if self.channel_axis == "last":
            return values.movedim(-1, 1)
        if self.channel_axis == "none":
            return values[:, None]
        return values

    def as_users(self, values: Tensor) -> Tensor:
        """[N, *shape] -> [N, *data_shape]."""
        if self.channel_axis == "last":
            return values.movedim(1, -1)
        return values.reshape(-1, *self.data_shape)

    def to_floats(self, examples: Tensor) -> Tensor:
        """The user's examples as floats [N, *shape], measured from the `origin`."""
        values = self.channels_first(examples)
        if self.origin and not values.is_floating_point():
            return integers.minus(values, self.origin)
        # Wide types may hold a small spread on a large offset, which float32 would lose.
        precision = torch.float64 if values.itemsize > 2 and values.is_cpu else torch.float32
        values = values.to(precision)
        if self.origin:
            values = values - self.origin_like(values)
        return values

    def from_floats(self, values: Tensor, exact: Mapping[int, Sequence[float]]) -> Tensor:
        """The inverse of `to_floats`: the nearest examples of the user's type to float64 `values`, which it changes.

        `exact` lists, for some channels of large integers, values that must come back with every digit.
        """
        dtype = getattr(torch, self.dtype)
        for channel, least, greatest in self.whole:
            values[:, channel] = values[:, channel].round().clamp(least, greatest) + 0.0  # never minus zero
        if self.origin:
            values = integers.plus(values.round(), self.origin, dtype, exact)
        elif self.bounds is not None:
            values = ((values / self.step).round() * self.step).clamp(*self.bounds)
        elif dtype.is_floating_point:
            values = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
        return self.as_users(values).to(dtype).contiguous()

    def origin_like(self, values: Tensor) -> Tensor:
        return per_channel([float(origin) for origin in self.origin], values)

    @property
    def origins(self) -> Sequence[int]:
        """Each channel's origin, which is zero for ordinary data."""
        return self.origin or [0] * self.shape[0]

    @property
    def whole_channels(self) -> list[int]:
        return [channel for channel, _, _ in self.whole]

    def type_ends(self) -> np.ndarray:
        """The least and greatest value of the data's type, measured from the `origin`: [2, C]."""
        bounds = self.bounds or (-inf, inf)
        return np.array([[end - origin for origin in self.origins] for end in bounds], np.float64)

    def steps_of_channels(self) -> np.ndarray:
        """The distance between the values that each channel is rounded to, or zero: [C]."""
        steps = np.full(self.shape[0], float(self.step))
        steps[self.whole_channels] = 1
        return steps


def _range_of_channel(examples: np.ndarray, channel: int) -> tuple[int, float, float]:
    return channel, float(examples[:, channel].min()), float(examples[:, channel].max())


def _find_origins(examples: np.ndarray, channel_axis: str) -> tuple[int, ...]:
    """Each channel's least value if its integers are large and have one sign, and otherwise zero."""
    channels = {"first": 1, "last": examples.ndim - 1, "none": None}[channel_axis]
    other_axes = tuple(axis for axis in range(examples.ndim) if axis != channels)
    lows = np.ravel(examples.min(axis=other_axes)).tolist()
    highs = np.ravel(examples.max(axis=other_axes)).tolist()
    origins = [0] * len(lows)
    for channel, (low, high) in enumerate(zip(lows, highs, strict=True)):
        if integers.is_large(low, high) and low * high > 0:
            origins[channel] = low
    return tuple(origins)


def with_tuples(value: Any) -> Any:
    """JSON's lists as tuples, so that a loaded format equals the one that was saved."""
    if isinstance(value, list | tuple):
        return tuple(map(with_tuples, value))
    return value
