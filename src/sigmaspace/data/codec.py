"""The affine codec, between the user's data and the standardised tensors that the mathematics sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.resizing import Resample
from sigmaspace.data import integers
from sigmaspace.data.base_codec import BaseCodec, by
from sigmaspace.data.discrete import Discrete
from sigmaspace.data.gaps import complete
from sigmaspace.data.layout import find_channel_axis, model_shape
from sigmaspace.data.limits import MIN_VALUES, Limits
from sigmaspace.data.statistics import chunks, moments, require_finite_numbers
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.support import Support
from sigmaspace.maths.tensors import per_channel
from sigmaspace.registry import register

SIGMA_DATA = 0.5
#: Differences of larger values, and samples beyond them, would overflow float64.
LARGEST_VALUE = 1e300
#: Fine-tuning keeps a model's units unless the new data is this many times as large, or its square times as small.
MAX_SCALE_RATIO = 8


@register("affine")
@dataclass(frozen=True)
class Codec(BaseCodec):
    """The default codec, which standardises each channel and moves the channels first.

        y = (value - mean) / scale

    `Codec(shape)` changes nothing. `Codec.fit(examples)` standardises. A fitted codec may first
    take away an `origin`, space `discrete` values evenly, and set a point mass on one of its `limits` apart.
    For any other mapping, subclass `TransformCodec`.

    Attributes:
        shape: one example as a network sees it: (C, *size), or (columns,) for vectors.
        channel_axis: where the user's data has its channels: "first", "last" or "none".
        dtype: the NumPy type of the user's data.
        mean, scale: one value for each channel, or one for all. A scale of zero marks a constant.
        bounds: the least and greatest value that quantised data can take; None for real values.
        step: the distance between neighbouring values of quantised data.
        extent: the least and greatest value seen, which pictures of the data are stretched to.
        names: a table's column names.
        whole: a table's integer columns, each as (index, least, greatest).
        origin: for integers too large for float64, what each channel's mean, limits and values are measured from.
        limits: the ends that samples keep to, beside those of their type.
        discrete: the channels whose samples take only the values that were seen.
        resample: how images of another size are resized, which is as in training. With None it is guessed.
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
    origin: tuple[int, ...] = ()
    limits: Limits | None = None
    discrete: Discrete | None = None
    resample: Resample | None = field(default="lanczos", compare=False)

    elementwise = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kind = {"limits": Limits, "discrete": Discrete}.get(name)
            object.__setattr__(self, name, kind(*_tuples(value)) if kind and value else _tuples(value))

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

        The channels of 8-bit images share one scale, which keeps their colours in proportion.
        `mean` and `std`, in the data's units, replace the measured ones, and keep the encoding affine.
        A table has `names`, and marks its integer columns in `whole`. Samples stay within `bounds`,
        (low, high), and take only the values seen if `discrete`. Both are guessed unless given.
        If there are `typical` examples, the mean and the spread are measured on those alone.
        """
        examples = complete(examples)
        require_finite_numbers(examples)
        channel_axis = find_channel_axis(examples, channel_axis)
        shape = model_shape(examples.shape[1:], channel_axis)
        for name, values in (("mean", mean), ("std", std)):
            if values is not None and (len(values) not in (1, shape[0]) or not np.isfinite(values).all()):
                raise InputError(f"{name} needs one finite value, or one for each of the {shape[0]} channels.")
        require_positive(std=min(std) if std else None)
        columns = [(int(i), float(examples[:, i].min()), float(examples[:, i].max())) for i in np.flatnonzero(whole)]
        codec = cls(shape, channel_axis, examples.dtype.name, names=tuple(names), whole=tuple(columns))._typed(examples)
        affine = mean is not None or std is not None
        codec = codec._with_discrete(examples, discrete, spaced=not affine)
        codec = codec.with_limits(examples, bounds, gaps=not affine)
        found = moments(codec._by_channel(examples if typical is None else typical))
        shared = examples.dtype == np.uint8 and len(shape) > 1
        measured = np.sqrt(np.mean(found.std**2, keepdims=True)) if shared else found.std
        measured = measured if std is None else np.broadcast_to(std, shape[0] if len(shape) == 1 else len(std))
        centre = found.mean if mean is None else np.subtract(mean, np.array(codec.origin or 0, np.float64))
        return replace(codec, mean=tuple(map(float, centre)), scale=tuple(float(one) / SIGMA_DATA for one in measured))

    def _typed(self, examples: np.ndarray) -> Self:
        """With what follows from the examples' type and their extremes."""
        low, high = examples.min().item(), examples.max().item()
        if max(-low, high) > LARGEST_VALUE:
            raise InputError(
                f"The data reaches {max(-low, high):.3g}, past the limit of {LARGEST_VALUE:g}. Rescale it."
            )
        bounds, step = integers.lattice(examples, low, high)
        origin = []
        if bounds and integers.is_large(low, high):
            channels = {"first": 1, "last": examples.ndim - 1, "none": None}[self.channel_axis]
            rest = tuple(axis for axis in range(examples.ndim) if axis != channels)
            ends = zip(*(np.ravel(end(axis=rest)).tolist() for end in (examples.min, examples.max)), strict=True)
            origin = [least if integers.is_large(least, most) and least * most > 0 else 0 for least, most in ends]
        return replace(self, bounds=bounds, step=step, extent=(float(low), float(high)), origin=tuple(origin))

    def _with_discrete(self, examples: np.ndarray, wanted: bool | None, spaced: bool) -> Self:
        """With the sets of values that samples may take."""
        if wanted is False:
            return self
        options = {"asked": bool(wanted), "spaced": spaced, "on_grid": len(self.shape) > 1}
        labels = Discrete.fit(lambda: self._by_channel(examples), examples.size // self.shape[0], self.step, **options)
        return replace(self, discrete=self._exact(labels, examples) if labels and self.origin else labels)

    def with_limits(self, examples: np.ndarray, bounds: Sequence[float | None] | None, gaps: bool = True) -> Self:
        """With these `bounds`, or else those that the examples suggest. 8-bit pictures have only their type's."""
        plain = replace(self, limits=None)
        if bounds is None and (self.dtype == "bool" or (self.dtype == "uint8" and len(self.shape) > 2)):
            return plain
        origin = np.array(self.origin or [0] * self.shape[0], float)
        given = None if bounds is None else checked_bounds(bounds, self.dtype) - origin
        found = moments(plain._by_channel(examples))
        limits = Limits.fit(plain._by_channel(examples), found, self.step, given, gaps, on_grid=len(self.shape) > 1)
        return replace(self, limits=limits.without(self._discrete_channels))

    @property
    def _discrete_channels(self) -> Sequence[int]:
        return self.discrete.channels if self.discrete else ()

    def _exact(self, labels: Discrete, examples: np.ndarray) -> Discrete:
        """With integers in place of the values that float64 rounded."""
        exact: dict[int, dict[float, int]] = {channel: {} for channel in labels.channels}
        for _, chunk in chunks(examples):
            values = self.channels_first(as_tensor(chunk)).numpy()
            for channel, seen in exact.items():
                offsets = [value - self.origin[channel] for value in np.unique(values[:, channel]).tolist()]
                seen.update((float(offset), offset) for offset in offsets)
        return labels._replace(values=tuple(tuple(sorted(seen.values())) for seen in exact.values()))

    def admitting(self, examples: np.ndarray) -> Self:
        """For fine-tuning: with these examples' own values, limits and units, where they show its own to be wrong."""
        codec = self
        plain = replace(self, limits=None, discrete=None)
        if self.discrete and not self.discrete.admits(plain._by_channel(examples)):
            codec = plain._with_discrete(examples, None, spaced=False)
        codec = codec.with_limits(examples, None)
        if self.limits:
            limits = self.limits.updated(codec.limits, moments(plain._by_channel(examples)))
            codec = replace(codec, limits=limits.without(codec._discrete_channels))
        return codec if self.bounds else codec._in_units_of(examples)

    def _in_units_of(self, examples: np.ndarray) -> Self:
        """With each channel standardised afresh in which these examples are far too large or small for a network."""
        found = moments(self._by_channel(examples))
        spread = SIGMA_DATA * np.array(self.scale)
        is_large = np.hypot(found.std, found.mean - self.mean) > MAX_SCALE_RATIO * spread
        is_small = (found.std > 0) & (found.std < spread / MAX_SCALE_RATIO**2) & (found.count >= MIN_VALUES)
        changes = is_large | is_small
        if not changes.any():
            return self
        mean = np.where(changes, found.mean, self.mean)
        scale = np.where(changes & (found.std > 0), found.std / SIGMA_DATA, self.scale)
        extent = float(examples.min()), float(examples.max())
        return replace(self, mean=tuple(mean.tolist()), scale=tuple(scale.tolist()), extent=extent)

    def resizing(self, resample: Resample | None) -> Self:
        """For a model whose training images were resized in this way, or with None, not at all."""
        return replace(self, resample=resample or ("nearest" if self.discrete else None))

    def _by_channel(self, examples: np.ndarray) -> Iterator[np.ndarray]:
        """Float64 chunks [C, n] of examples of any size, as they are just before they are standardised."""
        return (self._placed(as_tensor(one)).double().movedim(1, 0).flatten(1).numpy() for _, one in chunks(examples))

    @classmethod
    def pixels(cls, shape: Sequence[int]) -> "Codec":
        """8-bit images (C, H, W) as k / 127.5 - 1, the convention of the published models."""
        axis = "none" if shape[0] == 1 else "last"
        return cls(tuple(shape), axis, "uint8", (127.5,), (127.5,), bounds=(0, 255), step=1, extent=(0, 255))

    @property
    def format(self) -> "Codec":
        """The codec that describes the user's data, which for an affine codec is itself."""
        return self

    @property
    def standardiser(self) -> "Codec":
        """The affine codec whose `mean` and `scale` standardise the model's space, which is itself."""
        return self

    @property
    def for_batches(self) -> "Codec":
        """The codec that encodes a training source's batches, which is itself."""
        return self

    @property
    def is_affine(self) -> bool:
        """Whether encoding only shifts and scales, with no discrete values or point masses set apart."""
        return not self.discrete and not (self.limits and self.limits.gaps().any())

    def data_summary(self) -> str:
        """The shape and type of one example, in a few words."""
        return f"{by(self.data_shape)} {self.dtype}"

    def with_format(self, format: "Codec") -> "Codec":
        return format

    @property
    def data_shape(self) -> tuple[int, ...]:
        """The shape of one example as the user has it."""
        channels, *size = self.shape
        return {"first": self.shape, "last": (*size, channels), "none": tuple(size)}[self.channel_axis]

    @property
    def columns(self) -> Sequence[str]:
        """A name for each column or channel."""
        return self.names or [f"x{index}" for index in range(self.shape[0])]

    def encode(self, examples: Any) -> Tensor:
        """Turn the user's examples [N, *data_shape] into standardised float32 [N, *shape]."""
        examples = examples if isinstance(examples, Tensor) else as_tensor(complete(examples))
        self.require_shape(examples)
        values = self._placed(examples)
        return ((values - per_channel(self.mean, values)) / per_channel(self._divisors, values)).float()

    def require_shape(self, examples: Tensor) -> None:
        if examples.shape[1:] != self.data_shape:
            raise InputError(f"The model's examples have shape {self.data_shape}, not {tuple(examples.shape[1:])}.")

    def _placed(self, examples: Tensor) -> Tensor:
        """All of encoding but the standardising."""
        values = self.channels_first(examples)
        if self.origin and not values.is_floating_point():
            values = integers.minus(values, self.origin)
        else:
            # Wide types may hold a small spread on a large offset, which float32 would lose.
            values = values.to(torch.float64 if values.itemsize > 2 and values.is_cpu else torch.float32)
            values = values - per_channel([*map(float, self.origin)], values) if self.origin else values
        values = self.discrete.place(values) if self.discrete else values
        return self.limits.separate(values) if self.limits else values

    def channels_first(self, values: Tensor) -> Tensor:
        """[N, *data_shape] -> [N, *shape]."""
        return {"first": values, "last": values.movedim(-1, 1), "none": values[:, None]}[self.channel_axis]

    def as_users(self, values: Tensor) -> Tensor:
        """[N, *shape] -> [N, *data_shape]."""
        return values.movedim(1, -1) if self.channel_axis == "last" else values.reshape(-1, *self.data_shape)

    def to_data(self, y: Tensor) -> Tensor:
        """Turn [N, *shape] into floats in the user's units and layout, differentiably and on the same device."""
        values = y * per_channel(self.scale, y) + per_channel(self.mean, y)
        values = self.limits.join(values) if self.limits else values
        values = self.discrete.unplace(values) if self.discrete else values
        return self.as_users(values + per_channel([*map(float, self.origin)], y) if self.origin else values)

    def round(self, values: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn floats in the user's units and layout into the nearest examples of their type, on the CPU."""
        values = values.detach().cpu().double()
        plain = replace(self, limits=None, discrete=None) if noisy else self
        return self._rounded(plain._placed(values).clone(), noisy)

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn [N, *shape] into examples of the user's own units, type and layout, on the CPU.

        A `noisy` state is held only to its type, and not to the data's bounds or discrete values.
        """
        y = y.detach().cpu().double()
        return self._rounded(y * per_channel(self.scale, y) + per_channel(self.mean, y), noisy)

    def _rounded(self, values: Tensor, noisy: bool) -> Tensor:
        dtype = getattr(torch, self.dtype)
        if not noisy:
            values = self.limits.restore(values, self._steps_of_channels()) if self.limits else values
            values = self.discrete.restore(values) if self.discrete else values
        for column, least, greatest in self.whole:
            values[:, column] = values[:, column].round().clamp(least, greatest) + 0.0  # never minus zero
        if self.origin:
            labels = dict(zip(self.discrete.channels, self.discrete.values, strict=True)) if self.discrete else {}
            values = integers.plus(values.round(), self.origin, dtype, labels)
        elif self.bounds is not None:
            values = ((values / self.step).round() * self.step).clamp(*self.bounds)
        elif dtype.is_floating_point:
            values = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
        return self.as_users(values).to(dtype).contiguous()

    def _steps_of_channels(self) -> np.ndarray:
        """The distance between the values that each channel is rounded to, or zero: [C]."""
        steps = np.full(self.shape[0], float(self.step))
        steps[[column for column, _, _ in self.whole]] = 1
        return steps

    def dequantise(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Spread integer columns evenly over the values that round to them, so that they have a density."""
        if not self.whole:
            return y
        columns = {column for column, _, _ in self.whole}
        widths = [1 / scale if scale and index in columns else 0.0 for index, scale in enumerate(self.scale)]
        return y + per_channel(widths, y) * (torch.rand(y.shape, generator=generator, device=y.device) - 0.5)

    @property
    def dequantises(self) -> bool:
        """Whether `dequantise` does anything."""
        return bool(self.whole)

    @property
    def bounded(self) -> bool:
        """Whether `clamp` does anything."""
        return bool(self.bounds or self.limits or self.discrete)

    def clamp(self, y: Tensor) -> Tensor:
        """Hold standardised values inside the data's bounds, and the margins beyond them that `decode` mirrors."""
        if not self.bounded:
            return y
        ends = self._type_ends()
        if self.limits:
            ends = self.limits.ends().clip(*ends) + self.limits.margins()
        if self.discrete:
            ends[:, self.discrete.channels] = np.transpose([(row[0], row[-1]) for row in self.discrete.places])
        for column, _, _ in self.whole:
            ends[:, column] += -0.5, 0.5  # as far as `dequantise` moves a value
        return y.clamp(*(per_channel(side, y) for side in self._standardised(ends)))

    @property
    def support(self) -> Support:
        """The values that the data can take, as `VariationalBound` needs them."""
        if self.bounds is None:
            return Support(self.scale)
        low, high = map(tuple, self._standardised(self._type_ends()))
        return Support(self.scale, tuple((self.step / np.array(self._divisors)).tolist()), low, high)

    def _type_ends(self) -> np.ndarray:
        """The ends of the data's type, with room for any point mass beyond them: [2, C]."""
        ends = [[end - origin for origin in self.origin or [0] * self.shape[0]] for end in self.bounds or (-inf, inf)]
        return np.array(ends, np.float64) + (self.limits.gaps() if self.limits else 0)

    def _standardised(self, values: np.ndarray) -> list[list[float]]:
        with np.errstate(over="ignore"):
            return ((values - self.mean) / self._divisors).tolist()

    @property
    def _divisors(self) -> list[float]:
        return [scale or 1.0 for scale in self.scale]


@np.errstate(over="ignore")
def checked_bounds(bounds: Sequence[float | None], dtype: str = "float64") -> np.ndarray:
    """[2, 1], with an infinity for None, and rounded as data of a float type would be."""
    ends = [endless if end is None else end for end, endless in zip(bounds, (-inf, inf), strict=False)]
    if len(bounds) != 2 or not ends[0] < ends[1]:
        raise InputError(f"--bounds takes a low end and then a higher one, such as 0,inf, and not {list(bounds)}.")
    return np.array(ends, dtype if np.dtype(dtype).kind == "f" else np.float64).astype(np.float64)[:, None]


def as_tensor(examples: Any, copy: bool = True) -> Tensor:
    if isinstance(examples, Tensor):
        return examples
    array = np.asarray(examples)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=copy))


def _tuples(value: Any) -> Any:
    """JSON's lists as tuples, so that a loaded codec equals the one that was saved."""
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
