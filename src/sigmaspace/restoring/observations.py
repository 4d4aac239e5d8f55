"""A user's measurements, checked against their forward model and moved into the model's space."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset
from sigmaspace.arrays.resized import at_size
from sigmaspace.data.base_codec import by
from sigmaspace.data.codec import Codec
from sigmaspace.data.layout import model_shape
from sigmaspace.editing.sizes import parse_sides
from sigmaspace.errors import InputError, notify
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.stationary import random_signs
from sigmaspace.maths.tensors import flat, per_channel
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.planning import MIN_NOISE
from sigmaspace.reading.masks import read_mask
from sigmaspace.reading.whole import size_of
from sigmaspace.restoring.forward_model import ForwardModel
from sigmaspace.restoring.noise import Noise
from sigmaspace.restoring.real_noise import RealNoise

#: The standard deviation of rounding to whole numbers.
ROUNDING = 1 / math.sqrt(12)
#: A measurement is in other units if it lies this many of the data's standard deviations from what they would give.
FARTHEST = 25


def sized_for(model: BaseModel, data: ArrayDataset, forward: ForwardModel, size: Any) -> BaseModel:
    """The model at the size of the examples that were measured."""
    format, asked = model.codec.format, None if size is None else parse_sides(size, model)
    if not forward.function:
        found = tuple(side * forward.factor for side in size_of(data, format))
        if asked:
            raise InputError(f"Without an operator, the measurement makes the result {by(found)}. Remove --size.")
        return at_size(model, found)
    shape, errors = data.examples.shape[1:], []
    own = model_shape(shape, format.channel_axis)[1:] if len(shape) == len(format.data_shape) else ()
    guesses = [format.shape[1:], *([tuple(side * forward.factor for side in own)] if own else [])]
    for guess in [asked] if asked else guesses:
        try:
            sized = at_size(model, guess)
            forward.require_sound(sized.codec.format, sized.codec.to_data(_typical(sized, 2)), shape)
            return sized
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _typical(model: BaseModel, count: int) -> Tensor:
    """States of the data's own spread, which are well within its bounds."""
    like = torch.empty(count, *model.codec.shape, device=model.device)
    return model.codec.clamp(model.sigma_data / 2 * random_signs(like, torch.Generator().manual_seed(0)))


class Observations:
    """Measurements of one size, for a model of the size that was measured.

    They are held as the user gave them. `measurement` gives some with their channels first, in `unit`s from an
    `origin`, so that float32 loses nothing of them.

    Attributes:
        format: the layout of one measurement, if it has a grid and the data's channels.
        unknown: true where nothing was measured, shaped like the data.
        copies: how many channels repeat each value, [N]. It is 3 for a grey image that was given to a model of colour.
        noises: the noise of each measurement, which was given or else estimated.
    """

    def __init__(
        self,
        model: BaseModel,
        data: ArrayDataset,
        forward: ForwardModel,
        options: Mapping[str, Any],
        estimate_noises: Callable[["Observations"], list[Noise]],
    ) -> None:
        self.model, self.data, self.forward, examples = model, data, forward, data.examples
        own, shape = model.codec.format, examples.shape[1:]
        found = model_shape(shape, own.channel_axis) if len(shape) == len(own.data_shape) else (0,)
        self.format = replace(own, shape=found) if found[0] == own.shape[0] else None
        self.is_complex = examples.dtype.kind == "c"
        self._require_readable()
        layout = self.format or Codec((1, *shape), "none")
        self.is_estimated = "noise_std" not in options
        self.copies = self._copies()
        self.unknown = read_mask(options.get("mask"), data, layout, scales=(1, forward.factor))
        if forward.fourier:
            self.unknown = self.unknown | self._unmeasured_frequencies(options["fourier_mask"], layout)
        if self.unknown.all():
            raise InputError("Nothing was measured: the mask is white everywhere. It must be black where a value is.")
        if self.is_estimated:
            self.noises = estimate_noises(self)
        else:
            self.noises = [self._given_noise(options["noise_std"])] * len(data)
        self._require_same_units()

    def _copies(self) -> np.ndarray:
        examples, own = self.data.examples, self.model.codec.format
        is_picture = isinstance(self.data, ImageDataset) or (self.is_estimated and len(own.shape) == 3)
        is_colour = is_picture and own.channel_axis == "last" and examples.shape[-1] == 3 and not self.forward.function
        return np.array([3 if is_colour and (one == one[..., :1]).all() else 1 for one in examples])

    def _require_readable(self) -> None:
        examples, own, forward = self.data.examples, self.model.codec.format, self.forward
        if examples.dtype.kind not in "buifc" or np.isinf(examples).any():
            raise InputError("A measurement must hold finite numbers, or NaN where nothing was measured.")
        is_complex = self._of_states(_typical(self.model, 1)).is_complex() if forward.function else forward.fourier
        if self.is_complex != is_complex:
            raise InputError(
                "This operator gives complex numbers, and the measurement is real. Give k-space as a complex array."
                if is_complex
                else "The measurement is complex. For k-space, give --fourier-mask."
            )
        depths = {examples.dtype.name, own.dtype}
        if isinstance(self.data, ImageDataset) and depths == {"uint8", "uint16"} and not forward.function:
            raise InputError(
                f"The measurement is {examples.dtype}, and the model's data {own.dtype}. Convert it to that."
            )

    def _unmeasured_frequencies(self, mask: Any, layout: Codec) -> np.ndarray:
        unknown, is_zero = read_mask(mask, self.data, layout, scales=(1,)), self.data.examples == 0
        if is_zero[~unknown].all() and not is_zero.all():
            raise InputError(
                "k-space is zero wherever the mask is black. Invert it: white is where nothing was measured."
            )
        return unknown

    def _given_noise(self, noise_std: Any) -> Noise:
        given, channels = np.ravel(noise_std).astype(np.float64), self.format.shape[0] if self.format else 1
        if len(given) not in (1, channels) or not (np.isfinite(given) & (given >= 0)).all():
            each = f", or one for each of the {channels} channels" * (channels > 1)
            raise InputError(f"--noise-std takes one finite number of zero or more{each}, and not {given.tolist()}.")
        return Noise(tuple(given.tolist()), floor=tuple(np.square(given).tolist()))

    def _require_same_units(self) -> None:
        own, first = self.model.codec.format, self.measurement(np.arange(1))
        if self.forward.function:
            return
        level = first.residual(torch.zeros(1, *self.model.codec.shape, device=self.model.device))
        gain = 1.0 if self.forward.kernel is None else float(self.forward.kernel.abs().sum())
        spread = max(self.model.sigma_data, self.model.sampler.sigma_max / math.sqrt(math.prod(own.shape)))
        if level.square().mean().sqrt() > FARTHEST * (gain * spread + float(first.std.max())):
            raise InputError("The measurement is far outside the range of the model's data. Give it in the same units.")
        is_float = self.data.examples.dtype.kind == "f"
        if is_float and own.bounds and own.extent[1] > 100 and np.nanmax(np.abs(self.data.examples[0])) < 2:
            notify(f"The measurement is all below 2, and the model's data reaches {own.extent[1]:g}. Check its units.")

    @cached_property
    def mean(self) -> Tensor:
        """Each channel's mean in the data's units, [C, 1, ...]."""
        own = self.model.codec.format
        return per_channel(own.mean, self.scale[None]) + per_channel([*map(float, own.origin or [0])], self.scale[None])

    @cached_property
    def scale(self) -> Tensor:
        """What 1 in the model's space is in each channel's units, [C, 1, ...] in float64."""
        own = self.model.codec.format
        return torch.tensor([one or 1.0 for one in own.scale], dtype=torch.float64).view(-1, *[1] * len(own.shape[1:]))

    @cached_property
    def origin(self) -> Tensor:
        """The measurement of the data's mean."""
        if self.forward.function:
            return torch.zeros((), dtype=torch.float64)
        return self.forward.linear(self.mean.expand(1, *self.model.codec.format.shape))

    @cached_property
    def unit(self) -> Tensor:
        """About how much the measurement changes when an example does by 1 in the model's space."""
        if not self.forward.function:
            return self.scale[..., None] if self.is_complex else self.scale
        typical = _typical(self.model, 1)
        change = (self._of_states(typical) - self._of_states(0 * typical)).abs().cpu().double()
        return (change.square().mean().sqrt() * 2 / self.model.sigma_data).where(change.any(), 1.0)

    @cached_property
    def noise_std(self) -> np.ndarray:
        """Each measurement's noise in the data's units, [N, C or 1]."""
        return self._of_channels([noise.std for noise in self.noises])

    @property
    def typical_noise(self) -> np.ndarray:
        """The root mean square of that over the measurements, [C or 1]."""
        stds = self.noise_std
        return stds[0] if (stds == stds[0]).all() else np.sqrt(np.square(stds).mean(0))

    @cached_property
    def std(self) -> Tensor:
        """The noise in `unit`s, [N, ...]. Whole numbers that were mixed have at least the noise of their rounding."""
        is_mixed = torch.tensor([bool(noise.jpeg) or not self.forward.is_identity for noise in self.noises])
        rounding = is_mixed[:, None] * (self.data.examples.dtype.kind in "iu") * ROUNDING
        noise = torch.from_numpy(self.noise_std).maximum(rounding) * torch.from_numpy(self.copies[:, None] ** 0.5)
        return (self._broadcast(noise) / self.unit).clamp(min=MIN_NOISE)

    def _of_channels(self, rows: Sequence[Sequence[float]]) -> np.ndarray:
        """[N, C], or [N, 1] if each row has one number for all its channels."""
        channels = max(map(len, rows))
        return np.array([list(row) * (channels // len(row)) for row in rows], np.float64)

    def _broadcast(self, values: Tensor) -> Tensor:
        """[N, C or 1] with as many axes as the measurements have."""
        axes = len(self.format.shape) if self.format else self.data.examples.ndim - 1
        return values.reshape(*values.shape, *[1] * (axes + self.is_complex - 1))

    @cached_property
    def is_exact(self) -> np.ndarray:
        """Whether each holds some of the example's own values, with no noise, [N]."""
        return np.array([self.forward.is_identity and noise.kinds == ("none",) for noise in self.noises])

    @property
    def is_affine(self) -> bool:
        codec = self.model.original.codec
        return isinstance(codec, Codec) and not codec.discrete and not (codec.limits and codec.limits.gaps().any())

    @cached_property
    def is_direct(self) -> np.ndarray:
        """Whether each is all of its example in the model's space, with nothing but noise, [N]."""
        is_whole = self.model.codec.shape == self.model.codec.format.shape
        has_gaps = np.array([one.any() for one in self.unknown])
        return ~has_gaps & (self.forward.is_identity and self.is_affine and is_whole)

    @cached_property
    def noise_levels(self) -> np.ndarray:
        """For each measurement, the noise level of the forward process that it is a state of, or else zero."""
        least, most = (end.numpy() for end in flat(self.std).aminmax(dim=1))
        is_state = [self._is_white_within_bounds(noise) for noise in self.noises]
        return most * (most < 1.001 * least) * is_state * self.is_direct * (self.copies == 1)

    def _is_white_within_bounds(self, noise: Noise) -> bool:
        """Clipping hides little if the clean data itself goes no further."""
        (low, high), slack = self.model.codec.format.extent, max(noise.std)
        return not (any(noise.a) or noise.jpeg) and noise.low <= low + slack and noise.high >= high - slack

    def in_data_units(self, row: int) -> Tensor:
        """One measurement with its channels first, in which NaN is a gap."""
        values = self.data.examples[row, None].astype(np.complex128 if self.is_complex else np.float64)
        values[self.unknown[row, None]] = complex(np.nan, np.nan) if self.is_complex else np.nan
        return (self.format.channels_first(torch.from_numpy(values)) if self.format else torch.from_numpy(values))[0]

    def simulated(self, states: Tensor) -> Tensor:
        """What would be measured of these states, in the data's units, up to a constant."""
        operator = self._linear if self._has_jacobian else self._operator
        return operator(states.to(self.model.device)).cpu().double() * self.unit

    def measurement(self, rows: np.ndarray) -> Measurement:
        """These rows, which must share their JPEG if they have one."""
        device, unknown = self.model.device, self.unknown[rows]
        given = np.where(unknown, 0, self.data.examples[rows]).astype(np.complex128 if self.is_complex else np.float64)
        values, known = self._arranged(torch.from_numpy(given)), self._arranged(torch.from_numpy(~unknown))
        known = known[..., None].expand_as(values) if self.is_complex else known
        if jpeg := self.noises[rows[0]].jpeg:
            values = jpeg.dequantised(self._arranged(torch.from_numpy(self.data.examples[rows].astype(np.float64))))
        return Measurement(
            self._in_units(values),
            self.std[rows].float().to(device),
            self._linear if self._has_jacobian and self.is_affine else self._operator,
            # The slope is taken to be 1 across the gap beside a point mass, so that a state can be drawn out of it.
            self._linear if self._has_jacobian else None,
            known.to(device) if unknown.any() else None,
            on_grid=bool(self.format) and not self.is_complex and self.model.codec.elementwise,
            symmetric=self.forward.is_symmetric and self._has_jacobian,
            noise=None if all(self.noises[row].is_white for row in rows) else self._real_noise(rows),
        )

    def _real_noise(self, rows: np.ndarray) -> RealNoise:
        noises, device = [self.noises[row] for row in rows], self.model.device

        def each(part: Callable[[Noise], Sequence[float]]) -> Tensor:
            return self._broadcast(torch.from_numpy(self._of_channels([part(noise) for noise in noises])))

        gain, darkest = each(lambda noise: noise.a), each(lambda noise: noise.darkest)
        # At the typical brightness, the variance is that of `std`.
        rise = (each(lambda noise: noise.std) ** 2 - each(lambda noise: noise.floor)).clamp(min=0)
        return RealNoise(
            (gain * self._broadcast(torch.from_numpy(self.copies[rows, None])) / self.unit).float().to(device),
            self._in_units(darkest),
            self._in_units(darkest + (rise / gain).where(gain > 0, 0)),
            self._in_units(each(lambda noise: [noise.low])),
            self._in_units(each(lambda noise: [noise.high])),
            (torch.ones_like(gain) * self.unit).float().to(device),
            noises[0].jpeg,
        )

    def _in_units(self, values: Tensor) -> Tensor:
        return ((values - self.origin) / self.unit).float().to(self.model.device)

    @property
    def _has_jacobian(self) -> bool:
        return isinstance(self.model.original.codec, Codec) and not self.forward.function

    def _arranged(self, values: Tensor) -> Tensor:
        """With the channels first, and the two parts of a complex number last."""
        values = self.format.channels_first(values) if self.format else values
        return torch.view_as_real(values) if values.is_complex() else values

    def _linear(self, y: Tensor) -> Tensor:
        return self.forward.linear(self.model.visible(y))

    def _operator(self, y: Tensor) -> Tensor:
        if self.forward.function:
            return self._arranged(self._of_states(y)).float() / float(self.unit)
        mean, scale = (part.float().to(y.device) for part in (self.mean, self.scale))
        return self.forward.linear((self.model.codec.format.channels_first(self.model.codec.to_data(y)) - mean) / scale)

    def _of_states(self, y: Tensor) -> Tensor:
        result = self.forward.with_function(self.model.codec.to_data(y), self.model.codec.format)
        return result[:, None] if result.ndim < self.data.examples.ndim else result
