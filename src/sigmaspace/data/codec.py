"""Between the user's data and the standardised tensors that the mathematics sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.layout import find_channel_axis, model_shape
from sigmaspace.data.statistics import lattice, summarise
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.support import Support
from sigmaspace.maths.tensors import per_channel

SIGMA_DATA = 0.5


@dataclass(frozen=True)
class Codec:
    """y = (value - mean) / scale for each channel, with the channels moved first.

    `Codec(shape)` changes nothing. `Codec.fit(examples)` standardises.

    Attributes:
        shape: one example as a network sees it: (C, *size), or (columns,) for vectors.
        channel_axis: where the user's data has its channels: "first", "last" or "none".
        dtype: the NumPy type of the user's data.
        mean, scale: one value for each channel, or one for all. A scale of zero marks a constant.
        bounds: the least and greatest value that quantised data can take; None for real values.
        step: the distance between the levels of quantised data.
        extent: the least and greatest value seen, which pictures of the data are stretched to.
        names: a table's column names.
        whole: a table's integer columns, each as (index, least, greatest).
    """

    shape: tuple[int, ...]
    channel_axis: str = "first"
    dtype: str = "float32"
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    bounds: tuple[float, float] | None = None
    step: float = 0.0
    extent: tuple[float, float] = (-1.0, 1.0)
    names: tuple[str, ...] = ()
    whole: tuple[tuple[int, float, float], ...] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | torch.Size):
                object.__setattr__(self, name, tuple(tuple(one) if isinstance(one, list) else one for one in value))

    @classmethod
    def fit(
        cls,
        examples: Any,
        channel_axis: str | None = None,
        *,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        names: Sequence[str] = (),
        whole: Sequence[bool] = (),
    ) -> "Codec":
        """The codec that centres examples [N, ...] and gives them a root mean square of 0.5.

        The channels of 8-bit images share one scale, which keeps their colours in proportion.
        `mean` and `std`, in the data's units, replace the measured ones. A table has `names`, and marks
        its integer columns in `whole`.
        """
        examples = np.asarray(examples)
        channel_axis = find_channel_axis(examples.shape, channel_axis)
        shape = model_shape(examples.shape[1:], channel_axis)
        summary = summarise(examples, channel_axis)
        shared = examples.dtype == np.uint8 and len(shape) > 1
        measured = np.sqrt(summary.variance.mean(keepdims=True) if shared else summary.variance)
        for name, values in (("mean", mean), ("std", std)):
            if values is not None and (len(values) not in (1, shape[0]) or not np.isfinite(values).all()):
                raise InputError(f"{name} needs one finite value, or one for each of the {shape[0]} channels.")
        require_positive(std=min(std) if std else None)
        bounds, step = lattice(examples.dtype, summary)
        measured = measured if std is None else np.broadcast_to(std, shape[0] if len(shape) == 1 else len(std))
        return cls(
            shape,
            channel_axis,
            examples.dtype.name,
            tuple(map(float, summary.mean if mean is None else mean)),
            tuple(float(value) / SIGMA_DATA for value in measured),
            bounds,
            step,
            (summary.low, summary.high),
            tuple(names),
            tuple((int(i), float(examples[:, i].min()), float(examples[:, i].max())) for i in np.flatnonzero(whole)),
        )

    @classmethod
    def pixels(cls, shape: Sequence[int]) -> "Codec":
        """8-bit images (C, H, W) as k / 127.5 - 1, the convention of the published models."""
        axis = "none" if shape[0] == 1 else "last"
        return cls(tuple(shape), axis, "uint8", (127.5,), (127.5,), bounds=(0, 255), step=1, extent=(0, 255))

    @property
    def data_shape(self) -> tuple[int, ...]:
        """One example as the user has it."""
        channels, *size = self.shape
        return {"first": self.shape, "last": (*size, channels), "none": tuple(size)}[self.channel_axis]

    @property
    def columns(self) -> Sequence[str]:
        """A name for each column or channel."""
        return self.names or [f"x{index}" for index in range(self.shape[0])]

    def encode(self, examples: Any) -> Tensor:
        """The user's examples [N, *data_shape] -> float32 [N, *shape]."""
        if not isinstance(examples, Tensor):
            examples = np.asarray(examples)
            examples = torch.from_numpy(examples.astype(examples.dtype.newbyteorder("=")))
        if examples.shape[1:] != self.data_shape:
            raise InputError(f"The model's examples have shape {self.data_shape}, not {tuple(examples.shape[1:])}.")
        # Wide types may hold a small spread on a large offset, which float32 would lose.
        values = examples.to(torch.float64 if examples.itemsize > 2 and examples.is_cpu else torch.float32)
        values = self.channels_first(values)
        return ((values - per_channel(self.mean, values)) / per_channel(self._divisors, values)).float()

    def channels_first(self, values: Tensor) -> Tensor:
        """[N, *data_shape] -> [N, *shape]."""
        return values.movedim(-1, 1) if self.channel_axis == "last" else values.reshape(-1, *self.shape)

    def decode(self, y: Tensor) -> Tensor:
        """[N, *shape] -> the user's own units, type and layout, on the CPU."""
        y = y.detach().cpu().double()
        values = y * per_channel(self.scale, y) + per_channel(self.mean, y)
        if self.bounds is not None:
            values = ((values / self.step).round() * self.step).clamp(*self.bounds)
        for column, least, greatest in self.whole:
            values[:, column] = values[:, column].round().clamp(least, greatest) + 0.0  # never minus zero
        values = values.movedim(1, -1) if self.channel_axis == "last" else values.reshape(-1, *self.data_shape)
        return values.to(getattr(torch, self.dtype)).contiguous()

    def spread(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Spread integer columns evenly over the values that round to them, so that they have a density."""
        if not self.whole:
            return y
        columns = {column for column, _, _ in self.whole}
        widths = [1 / scale if scale and index in columns else 0.0 for index, scale in enumerate(self.scale)]
        return y + per_channel(widths, y) * (torch.rand(y.shape, generator=generator, device=y.device) - 0.5)

    def clamp(self, y: Tensor) -> Tensor:
        """Hold standardised values inside the data's bounds, if it has any."""
        return y if self.bounds is None else y.clamp(*self.support.lattice(y)[1:])

    @property
    def support(self) -> Support:
        if self.bounds is None:
            return Support(self.scale)
        divisors = np.array(self._divisors)
        low, high = ((bound - np.array(self.mean)) / divisors for bound in self.bounds)
        return Support(self.scale, *(tuple(values.tolist()) for values in (self.step / divisors, low, high)))

    @property
    def _divisors(self) -> list[float]:
        return [scale or 1.0 for scale in self.scale]
