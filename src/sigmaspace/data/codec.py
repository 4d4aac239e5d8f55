"""The affine codec, between the user's data and the standardised tensors that the mathematics sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec, Examples
from sigmaspace.data.discrete import DiscreteValues
from sigmaspace.data.format import Format, with_tuples
from sigmaspace.data.gaps import complete
from sigmaspace.data.limits import MIN_VALUES, Limits, checked_bounds
from sigmaspace.data.resampling import Resample
from sigmaspace.data.statistics import chunks, moments, require_finite_numbers
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.support import Support
from sigmaspace.maths.tensors import per_channel
from sigmaspace.registry import register

#: The root mean square of standardised data.
SIGMA_DATA = 0.5
#: Fine-tuning keeps a model's units unless the new data is this many times as large, or its square times as small.
MAX_SCALE_RATIO = 8


@register("affine")
@dataclass(frozen=True, init=False)
class Codec(BaseCodec):
    """The default codec, which standardises each channel and moves the channels first.

        y = (value - mean) / scale

    `Codec(shape)` changes nothing. `Codec.fit(examples)` standardises. A fitted codec may first
    take away an `origin`, space `discrete` values evenly, and set a point mass on one of its `limits` apart.
    For any other mapping, subclass `TransformCodec`.

    Attributes:
        format: what the user's data is. The other arguments are its fields.
        mean, scale: one value for each channel, or one for all. A scale of zero marks a constant.
        limits: the ends that samples keep to, beside those of their type.
        discrete: the channels whose samples take only the values that were seen.
    """

    format: Format
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    limits: Limits | None
    discrete: DiscreteValues | None

    elementwise = True

    def __init__(
        self,
        shape: tuple[int, ...],
        channel_axis: str = "first",
        dtype: str = "float32",
        mean: tuple[float, ...] = (0.0,),
        scale: tuple[float, ...] = (1.0,),
        *,
        bounds: tuple[float, float] | None = None,
        step: float = 0.0,
        extent: tuple[float, float] = (-1.0, 1.0),
        names: tuple[str, ...] = (),
        whole: tuple[tuple[int, float, float], ...] = (),
        origin: tuple[int, ...] = (),
        resample: Resample | None = "lanczos",
        limits: Limits | None = None,
        discrete: DiscreteValues | None = None,
    ) -> None:
        format = Format(
            shape,
            channel_axis,
            dtype,
            bounds=bounds,
            step=step,
            extent=extent,
            names=names,
            whole=whole,
            origin=origin,
            resample=resample,
            has_discrete_values=bool(discrete),
        )
        if limits:
            limits = Limits(*with_tuples(limits))
        if discrete:
            discrete = DiscreteValues(*with_tuples(discrete))
        vars(self).update(
            format=format, mean=with_tuples(mean), scale=with_tuples(scale), limits=limits, discrete=discrete
        )

    @property
    def _arguments(self) -> dict[str, Any]:
        """The constructor's, which are what the registry saves."""
        own = {"mean": self.mean, "scale": self.scale, "limits": self.limits, "discrete": self.discrete}
        return self.format.as_options() | own

    def changed(self, **arguments: Any) -> Self:
        """A copy with other values for some of the constructor's arguments."""
        return type(self)(**(self._arguments | arguments))

    @classmethod
    def pixels(cls, shape: Sequence[int]) -> "Codec":
        """8-bit data (C, H, W) as k / 127.5 - 1, the convention of the published models."""
        axis = "none" if shape[0] == 1 else "last"
        return cls(tuple(shape), axis, "uint8", (127.5,), (127.5,), bounds=(0, 255), step=1, extent=(0, 255))

    @property
    def is_affine(self) -> bool:
        """Whether encoding only shifts and scales, with no discrete values or point masses set apart."""
        has_point_masses = self.limits is not None and self.limits.gaps().any()
        return not (self.discrete or has_point_masses)

    # Encoding and decoding

    def encode(self, examples: Examples) -> Tensor:
        """Turn the user's examples [N, *data_shape] into standardised float32 [N, *shape]."""
        if not isinstance(examples, Tensor):
            examples = as_tensor(complete(examples))
        self.format.require_shape(examples)
        values = self._placed(examples)
        return ((values - per_channel(self.mean, values)) / per_channel(self._divisors, values)).float()

    def to_data(self, y: Tensor) -> Tensor:
        """Turn [N, *shape] into floats in the user's units and layout, differentiably and on the same device."""
        values = self._unstandardised(y)
        if self.limits:
            values = self.limits.join(values)
        if self.discrete:
            values = self.discrete.unplace(values)
        if self.format.origin:
            values = values + self.format.origin_like(y)
        return self.format.as_users(values)

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn [N, *shape] into examples of the user's own units, type and layout, on the CPU.

        A `noisy` state is held only to its type, and not to the data's bounds or discrete values.
        """
        return self._rounded(self._unstandardised(y.detach().cpu().double()), noisy)

    def round(self, values: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn floats in the user's units and layout into the nearest examples of their type, on the CPU."""
        values = values.detach().cpu().double()
        placed = self.format.to_floats(values) if noisy else self._placed(values)
        return self._rounded(placed.clone(), noisy)

    def _placed(self, examples: Tensor) -> Tensor:
        """All of encoding but the standardising."""
        values = self.format.to_floats(examples)
        if self.discrete:
            values = self.discrete.place(values)
        if self.limits:
            values = self.limits.separate(values)
        return values

    def _rounded(self, values: Tensor, noisy: bool) -> Tensor:
        """The inverse of `_placed`, to the nearest values that the data can take."""
        if self.limits and not noisy:
            values = self.limits.restore(values, self.format.steps_of_channels())
        if not self.discrete:
            return self.format.from_floats(values, {})
        if not noisy:
            values = self.discrete.restore(values)
        return self.format.from_floats(values, dict(zip(self.discrete.channels, self.discrete.values, strict=True)))

    def _unstandardised(self, y: Tensor) -> Tensor:
        return y * per_channel(self.scale, y) + per_channel(self.mean, y)

    @property
    def _divisors(self) -> list[float]:
        return [scale or 1.0 for scale in self.scale]

    # The values that the model's space can hold

    def dequantise(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Spread `whole` channels evenly over the values that round to them, so that they have a density."""
        if not self.format.whole:
            return y
        widths = [0.0] * len(self.scale)
        for channel in self.format.whole_channels:
            if channel < len(self.scale) and self.scale[channel]:
                widths[channel] = 1 / self.scale[channel]
        return y + per_channel(widths, y) * (torch.rand(y.shape, generator=generator, device=y.device) - 0.5)

    @property
    def dequantises(self) -> bool:
        """Whether `dequantise` does anything."""
        return bool(self.format.whole)

    @property
    def bounded(self) -> bool:
        """Whether `clamp` does anything."""
        return bool(self.format.bounds or self.limits or self.discrete)

    def clamp(self, y: Tensor) -> Tensor:
        """Hold standardised values inside the data's bounds, and the margins beyond them that `decode` mirrors."""
        if not self.bounded:
            return y
        low, high = self._clamped_ends
        return y.clamp(per_channel(low, y), per_channel(high, y))

    @cached_property
    def _clamped_ends(self) -> list[list[float]]:
        ends = self._placed_type_ends()
        if self.limits:
            ends = self.limits.ends().clip(*ends) + self.limits.margins()
        if self.discrete:
            ends[:, self.discrete.channels] = np.transpose([(row[0], row[-1]) for row in self.discrete.places])
        for channel in self.format.whole_channels:
            ends[:, channel] += -0.5, 0.5  # as far as `dequantise` moves a value
        return self._standardised(ends)

    @property
    def support(self) -> Support:
        """The values that the data can take, as `VariationalBound` needs them."""
        if self.format.bounds is None:
            return Support(self.scale)
        low, high = self._standardised(self._placed_type_ends())
        widths = self.format.step / np.array(self._divisors)
        return Support(self.scale, tuple(widths.tolist()), tuple(low), tuple(high))

    def _placed_type_ends(self) -> np.ndarray:
        """The ends of the data's type, with room for any point mass beyond them: [2, C]."""
        if self.limits:
            return self.format.type_ends() + self.limits.gaps()
        return self.format.type_ends()

    def _standardised(self, values: np.ndarray) -> list[list[float]]:
        with np.errstate(over="ignore"):
            return ((values - self.mean) / self._divisors).tolist()

    # Fitting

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
        bounds: Sequence[float | None] | None = None,
        discrete: bool | None = None,
        typical: np.ndarray | None = None,
    ) -> "Codec":
        """The codec that centres examples [N, ...] and gives them a root mean square of 0.5.

        The channels of 8-bit data on a grid share one scale, which keeps colours in proportion.
        `mean` and `std`, in the data's units, replace the measured ones, and keep the encoding affine.
        Channels may have `names`, and `whole` marks those that hold integers. Samples stay within `bounds`,
        (low, high), and take only the values seen if `discrete`. Both are guessed unless given.
        If there are `typical` examples, the mean and the spread are measured on those alone.
        """
        examples = complete(examples)
        require_finite_numbers(examples)
        format = Format.from_examples(examples, channel_axis, names, whole)
        codec = cls(**format.as_options())
        _require_statistics(mean, std, channels=codec.shape[0])
        is_measured = mean is None and std is None
        if discrete is not False:
            codec = codec._with_discrete(examples, asked=bool(discrete), spaced=is_measured)
        codec = codec.with_limits(examples, bounds, gaps=is_measured)
        if typical is None:
            typical = examples
        return codec._with_statistics(typical, mean, std)

    def _with_discrete(self, examples: np.ndarray, asked: bool, spaced: bool) -> Self:
        """With the sets of values that samples may take."""
        count = examples.size // self.shape[0]
        discrete = DiscreteValues.fit(
            lambda: self._by_channel(examples), count, self.format.step, asked, spaced, self._is_grid
        )
        if discrete and self.format.origin:
            batches = (self.format.channels_first(as_tensor(chunk)).numpy() for _, chunk in chunks(examples))
            discrete = discrete.with_exact_values(batches, self.format.origin)
        return self.changed(discrete=discrete)

    def with_limits(self, examples: np.ndarray, bounds: Sequence[float | None] | None, gaps: bool = True) -> Self:
        """With these `bounds`, or else those that the examples suggest.

        Booleans, and 8-bit data with two or more spatial axes, have only their type's.
        """
        plain = self.changed(limits=None)
        fills_its_type = self.format.dtype == "bool" or (self.format.dtype == "uint8" and len(self.shape) > 2)
        if bounds is None and fills_its_type:
            return plain
        given = None
        if bounds is not None:
            given = checked_bounds(bounds, self.format.dtype) - np.array(self.format.origins, float)
        measured = moments(plain._by_channel(examples))
        limits = Limits.fit(plain._by_channel(examples), measured, self.format.step, given, gaps, self._is_grid)
        return self._with_continuous_limits(limits)

    def _with_continuous_limits(self, limits: Limits) -> Self:
        """A discrete channel needs none."""
        channels = self.discrete.channels if self.discrete else ()
        return self.changed(limits=limits.without(channels))

    def _with_statistics(self, examples: np.ndarray, mean: Sequence[float] | None, std: Sequence[float] | None) -> Self:
        """With this mean and standard deviation, or else the examples' own."""
        measured = moments(self._by_channel(examples))
        centre = measured.mean
        if mean is not None:
            centre = np.subtract(mean, np.array(self.format.origin or 0, np.float64))
        if std is not None:
            count = len(std) if self._is_grid else self.shape[0]
            spread = np.broadcast_to(std, count)
        elif self.format.dtype == "uint8" and self._is_grid:
            spread = np.sqrt(np.mean(measured.std**2, keepdims=True))
        else:
            spread = measured.std
        return self.changed(mean=tuple(map(float, centre)), scale=tuple(float(value) / SIGMA_DATA for value in spread))

    def refit_bounds(self, examples: np.ndarray) -> Self:
        """For fine-tuning: with these examples' own values, limits and units, where they show its own to be wrong."""
        plain = self.changed(limits=None, discrete=None)
        codec = self
        if self.discrete and not self.discrete.admits(plain._by_channel(examples)):
            codec = plain._with_discrete(examples, asked=False, spaced=False)
        codec = codec.with_limits(examples, None)
        if self.limits:
            limits = self.limits.updated(codec.limits, moments(plain._by_channel(examples)))
            codec = codec._with_continuous_limits(limits)
        if self.format.bounds:
            return codec
        return codec._in_units_of(examples)

    def _in_units_of(self, examples: np.ndarray) -> Self:
        """With each channel standardised afresh in which these examples are far too large or small for a network."""
        new = moments(self._by_channel(examples))
        old_std = SIGMA_DATA * np.array(self.scale)
        is_large = np.hypot(new.std, new.mean - self.mean) > MAX_SCALE_RATIO * old_std
        is_small = (new.std > 0) & (new.std < old_std / MAX_SCALE_RATIO**2) & (new.count >= MIN_VALUES)
        changes = is_large | is_small
        if not changes.any():
            return self
        mean = np.where(changes, new.mean, self.mean)
        scale = np.where(changes & (new.std > 0), new.std / SIGMA_DATA, self.scale)
        extent = (float(examples.min()), float(examples.max()))
        return self.changed(mean=tuple(mean.tolist()), scale=tuple(scale.tolist()), extent=extent)

    def resizing(self, resample: Resample | None) -> Self:
        """For a model whose training examples were resized in this way, or with None, not at all."""
        if resample is None and self.discrete:
            resample = "nearest"
        return self.changed(resample=resample)

    @property
    def _is_grid(self) -> bool:
        return len(self.shape) > 1

    def _by_channel(self, examples: np.ndarray) -> Iterator[np.ndarray]:
        """Float64 chunks [C, n] of examples of any size, as they are just before they are standardised."""
        for _, chunk in chunks(examples):
            channels = self._placed(as_tensor(chunk)).movedim(1, 0).numpy()
            # Interleaved channels are slow to reduce. NumPy copies them, as torch's aligned blocks fragment the heap.
            yield np.ascontiguousarray(channels, np.float64).reshape(len(channels), -1)


def as_tensor(examples: Examples, copy: bool = True) -> Tensor:
    """A tensor of the same type. torch takes only the machine's own byte order."""
    if isinstance(examples, Tensor):
        return examples
    array = np.asarray(examples)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=copy))


def _require_statistics(mean: Sequence[float] | None, std: Sequence[float] | None, channels: int) -> None:
    for name, values in {"mean": mean, "std": std}.items():
        if values is not None and (len(values) not in (1, channels) or not np.isfinite(values).all()):
            raise InputError(f"{name} needs one finite value, or one for each of the {channels} channels.")
    if std is not None:
        require_positive(std=min(std))
