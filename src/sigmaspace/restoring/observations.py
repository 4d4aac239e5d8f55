"""A user's measurements, checked against their forward model and moved into the model's space."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.base_model import BaseModel
from sigmaspace.core.resized import at_size, original_of, visible
from sigmaspace.core.summary import by
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import model_shape
from sigmaspace.data.masks import read_mask
from sigmaspace.data.whole import size_of
from sigmaspace.errors import InputError, notify
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.stationary import random_signs
from sigmaspace.maths.tensors import per_channel
from sigmaspace.restoring.forward_model import ForwardModel
from sigmaspace.restoring.noise import MOST_VALUES, estimate_noise
from sigmaspace.sampling.posterior import LEAST_NOISE
from sigmaspace.sampling.sizes import parse_sides

#: A measurement is in other units if it lies this many of the data's standard deviations from what they would give.
FARTHEST = 25


def sized_for(model: BaseModel, data: Dataset, forward: ForwardModel, size: Any) -> BaseModel:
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
        copies: how many channels repeat each value, if a grey image was given to a model of colour.
        noise_std: the noise that was given or else estimated, for each channel or for all, in the data's units.
    """

    def __init__(self, model: BaseModel, data: Dataset, forward: ForwardModel, options: Mapping[str, Any]) -> None:
        self.model, self.data, self.forward, examples = model, data, forward, data.examples
        own, shape = model.codec.format, examples.shape[1:]
        found = model_shape(shape, own.channel_axis) if len(shape) == len(own.data_shape) else (0,)
        self.format = replace(own, shape=found) if found[0] == own.shape[0] else None
        self.is_complex = examples.dtype.kind == "c"
        self._require_readable()
        layout = self.format or Codec((1, *shape), "none")
        is_colour = data.form == "images" and own.channel_axis == "last" and shape[-1] == 3 and not forward.function
        self.copies = 3 if is_colour and (examples == examples[..., :1]).all() else 1
        self.unknown = read_mask(options.get("mask"), data, layout, scales=(1, forward.factor))
        if forward.fourier:
            self.unknown = self.unknown | self._unmeasured_frequencies(options["fourier_mask"], layout)
        if self.unknown.all():
            raise InputError("Nothing was measured: the mask is white everywhere. It must be black where a value is.")
        self.is_estimated = "noise_std" not in options
        self.noise_std = self._estimated_noise() if self.is_estimated else self._given_noise(options["noise_std"])
        self._require_same_units()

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
        if self.data.form == "images" and depths == {"uint8", "uint16"} and not forward.function:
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

    def _given_noise(self, noise_std: Any) -> np.ndarray:
        given, channels = np.ravel(noise_std).astype(np.float64), self.format.shape[0] if self.format else 1
        if len(given) not in (1, channels) or not (np.isfinite(given) & (given >= 0)).all():
            each = f", or one for each of the {channels} channels" * (channels > 1)
            raise InputError(f"--noise-std takes one finite number of zero or more{each}, and not {given.tolist()}.")
        return given

    def _estimated_noise(self) -> np.ndarray:
        if self.is_complex or not self.format or len(self.format.shape) == 1:
            raise InputError("The noise can be estimated only from a signal, an image or a volume. Give --noise-std.")
        rows = slice(max(MOST_VALUES // self.data.examples[0].size, 1))
        values = as_tensor(np.where(self.unknown[rows], np.nan, self.data.examples[rows].astype(np.float64)))
        shared = len({*self.model.codec.format.scale}) == 1
        estimate = estimate_noise(self.format.channels_first(values)[:, :: self.copies], shared).numpy()
        estimate = estimate[:1] if shared else estimate
        notify(f"The noise is estimated to have a standard deviation of {spelt(estimate)}. --noise-std sets it.")
        return estimate

    def _require_same_units(self) -> None:
        own, first = self.model.codec.format, self.measurement(np.arange(1))
        if self.forward.function:
            return
        flat = first.residual(torch.zeros(1, *self.model.codec.shape, device=self.model.device))
        gain = 1.0 if self.forward.kernel is None else float(self.forward.kernel.abs().sum())
        spread = max(self.model.sigma_data, self.model.sampler.sigma_max / math.sqrt(math.prod(own.shape)))
        if flat.square().mean().sqrt() > FARTHEST * (gain * spread + float(first.std.max())):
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
    def std(self) -> Tensor:
        """The noise in `unit`s. Whole numbers that an operator has mixed have at least the noise of their rounding."""
        rounded = self.data.examples.dtype.kind in "iu" and not self.forward.is_identity
        noise = torch.from_numpy(self.noise_std).clamp(min=rounded / math.sqrt(12)) * math.sqrt(self.copies)
        axes = len(self.format.shape) - 1 + self.is_complex if self.format else 0
        return (noise.reshape(-1, *[1] * axes) / self.unit).clamp(min=LEAST_NOISE)

    @property
    def is_exact(self) -> bool:
        """Whether it holds some of the example's own values, with no noise."""
        return self.forward.is_identity and not self.noise_std.any()

    @property
    def is_affine(self) -> bool:
        codec = original_of(self.model).codec
        return isinstance(codec, Codec) and not codec.discrete and not (codec.limits and codec.limits.gaps().any())

    @property
    def noise_level(self) -> float:
        """The noise level of the forward process that the measurement is a state of, or else zero."""
        whole = self.model.codec.shape == self.model.codec.format.shape and not self.unknown.any() and self.copies == 1
        white = float(self.std.max() / self.std.min()) < 1.001
        return float(self.std.max()) if self.forward.is_identity and self.is_affine and whole and white else 0.0

    def measurement(self, rows: np.ndarray) -> Measurement:
        device, forward, unknown = self.model.device, self.forward, self.unknown[rows]
        given = np.where(unknown, 0, self.data.examples[rows]).astype(np.complex128 if self.is_complex else np.float64)
        values, known = self._arranged(torch.from_numpy(given)), self._arranged(torch.from_numpy(~unknown))
        known = known[..., None].expand_as(values) if self.is_complex else known
        has_jacobian = isinstance(original_of(self.model).codec, Codec) and not forward.function
        return Measurement(
            ((values - self.origin) / self.unit).float().to(device),
            self.std.float().to(device),
            self._linear if has_jacobian and self.is_affine else self._operator,
            # The slope is taken to be 1 across the gap beside a point mass, so that a state can be drawn out of it.
            self._linear if has_jacobian else None,
            known.to(device) if unknown.any() else None,
            on_grid=bool(self.format) and not self.is_complex and self.model.codec.elementwise,
            symmetric=forward.is_symmetric and has_jacobian,
        )

    def _arranged(self, values: Tensor) -> Tensor:
        """With the channels first, and the two parts of a complex number last."""
        values = self.format.channels_first(values) if self.format else values
        return torch.view_as_real(values) if values.is_complex() else values

    def _linear(self, y: Tensor) -> Tensor:
        return self.forward.linear(visible(y, self.model.codec))

    def _operator(self, y: Tensor) -> Tensor:
        if self.forward.function:
            return self._arranged(self._of_states(y)).float() / float(self.unit)
        mean, scale = (part.float().to(y.device) for part in (self.mean, self.scale))
        return self.forward.linear((self.model.codec.format.channels_first(self.model.codec.to_data(y)) - mean) / scale)

    def _of_states(self, y: Tensor) -> Tensor:
        result = self.forward.with_function(self.model.codec.to_data(y), self.model.codec.format)
        return result[:, None] if result.ndim < self.data.examples.ndim else result


def spelt(values: Any) -> str:
    return ", ".join(f"{float(f'{value:.3g}'):g}" for value in np.ravel(values))
