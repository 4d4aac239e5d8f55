"""A user's measurements, checked against their forward model, with what is missing from each and its noise."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset
from sigmaspace.errors import InputError, notify
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.tensors import flat
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.planning import MIN_NOISE
from sigmaspace.reading.masks import read_mask
from sigmaspace.restoring.forward_model import ForwardModel
from sigmaspace.restoring.measurement_space import MeasurementSpace, typical_states
from sigmaspace.restoring.noise import Noise, white_noise
from sigmaspace.restoring.real_noise import RealNoise

#: The standard deviation of rounding to whole numbers.
ROUNDING_STD = 1 / math.sqrt(12)
#: A measurement is in other units if it lies this many of the data's standard deviations from what they would give.
MAX_DEVIATIONS = 25


class Observations:
    """N measurements of one size, for a model of the size that was measured.

    They are held as the user gave them, and `measurement` gives some of them in their `space`.

    Attributes:
        unknown: true where nothing was measured, shaped like the data.
        copies: how many channels repeat each value, [N]. It is 3 for a grey image that was given to a model of colour.
        noises: the noise of each measurement, which was given or else `is_estimated`.
    """

    def __init__(
        self,
        model: BaseModel,
        data: ArrayDataset,
        forward: ForwardModel,
        options: Mapping[str, Any],
        estimate_noises: Callable[["Observations"], list[Noise]],
    ) -> None:
        self.model = model
        self.data = data
        self.forward = forward
        self.space = MeasurementSpace(model, forward, data.examples)
        self._require_right_type()

        self.is_estimated = "noise_std" not in options
        self.copies = self._count_copies()
        self.unknown = self._read_masks(options)
        if self.is_estimated:
            self.noises = estimate_noises(self)
        else:
            self.noises = [self._given_noise(options["noise_std"])] * len(data)
        self._check_units()

    @cached_property
    def measured_counts(self) -> np.ndarray:
        """How many values of each were measured, [N]."""
        return np.array([unknown.size - unknown.sum() for unknown in self.unknown])

    @cached_property
    def noise_std(self) -> np.ndarray:
        """Each measurement's noise in the data's units, [N, C or 1]."""
        return _stack_channels([noise.std for noise in self.noises])

    @property
    def typical_noise(self) -> np.ndarray:
        """The root mean square of `noise_std` over the measurements, [C or 1]."""
        stds = self.noise_std
        if (stds == stds[0]).all():
            return stds[0]
        return np.sqrt(np.square(stds).mean(0))

    @cached_property
    def std(self) -> Tensor:
        """The noise in the space's units, [N, ...]. Whole numbers that mix values have at least that of rounding."""
        stds = torch.from_numpy(self.noise_std)
        if self.data.examples.dtype.kind in "iu":
            is_mixed = torch.tensor([bool(noise.jpeg) or not self.forward.is_identity for noise in self.noises])
            stds = stds.maximum(is_mixed[:, None] * ROUNDING_STD)
        # Copies of a value share its noise, so together they must count only as much as one.
        stds = stds * torch.from_numpy(self.copies[:, None] ** 0.5)
        return (self.space.broadcastable(stds) / self.space.unit).clamp(min=MIN_NOISE)

    @cached_property
    def is_exact(self) -> np.ndarray:
        """Whether each holds some of the example's own values, with no noise, [N]."""
        return np.array([self.forward.is_identity and noise.kinds == ("none",) for noise in self.noises])

    @cached_property
    def is_direct(self) -> np.ndarray:
        """Whether each is all of its example in the model's space, with nothing but noise, [N]."""
        is_unpadded = self.model.codec.shape == self.model.codec.format.shape
        has_gaps = np.array([unknown.any() for unknown in self.unknown])
        return ~has_gaps & (self.forward.is_identity and self.space.has_affine_codec and is_unpadded)

    @cached_property
    def noise_levels(self) -> np.ndarray:
        """For each measurement, the noise level of the forward process that it is a state of, or else zero."""
        smallest = flat(self.std).amin(1).numpy()
        largest = flat(self.std).amax(1).numpy()
        is_isotropic = largest < 1.001 * smallest
        is_white = np.array([self._is_white_within_bounds(noise) for noise in self.noises])
        is_state = self.is_direct & is_isotropic & is_white & (self.copies == 1)
        return np.where(is_state, largest, 0)

    def in_data_units(self, row: int) -> Tensor:
        """One measurement with its channels first, in which NaN is a gap."""
        values = _in_double_precision(self.data.examples[row, None])
        gap = complex(np.nan, np.nan) if self.space.is_complex else np.nan
        values[self.unknown[row, None]] = gap
        return self.space.channels_first(torch.from_numpy(values))[0]

    def measurement(self, rows: np.ndarray) -> Measurement:
        """These rows, which must share their JPEG if they have one."""
        space = self.space
        values = self._arranged_values(rows)
        return Measurement(
            values=space.standardised(values),
            std=self.std[rows].float().to(self.model.device),
            operator=space.operator,
            linear=space.jacobian,
            known=self._arranged_known(rows, like=values),
            on_grid=space.format is not None and not space.is_complex and self.model.codec.elementwise,
            symmetric=self.forward.is_symmetric and space.jacobian is not None,
            noise=self._real_noise(rows),
        )

    def _arranged_values(self, rows: np.ndarray) -> Tensor:
        examples = self.data.examples[rows]
        jpeg = self.noises[rows[0]].jpeg
        if jpeg:  # whose blocks need every pixel, known or not
            return jpeg.dequantised(self.space.arranged(torch.from_numpy(_in_double_precision(examples))))
        known_values = np.where(self.unknown[rows], 0, examples)
        return self.space.arranged(torch.from_numpy(_in_double_precision(known_values)))

    def _arranged_known(self, rows: np.ndarray, like: Tensor) -> Tensor | None:
        unknown = self.unknown[rows]
        if not unknown.any():
            return None
        known = self.space.channels_first(torch.from_numpy(~unknown))
        if self.space.is_complex:
            known = known[..., None].expand_as(like)
        return known.to(self.model.device)

    def _real_noise(self, rows: np.ndarray) -> RealNoise | None:
        """How the noise of these rows departs from white, if it does."""
        noises = [self.noises[row] for row in rows]
        if all(noise.is_white for noise in noises):
            return None
        space = self.space
        device = self.model.device

        def stacked(values: Sequence[Sequence[float]]) -> Tensor:
            return space.broadcastable(_stack_channels(values))

        gain = stacked([noise.a for noise in noises])
        darkest = stacked([noise.darkest for noise in noises])
        std = stacked([noise.std for noise in noises])
        floor = stacked([noise.floor for noise in noises])
        # At the typical brightness, the variance is that of `std`.
        typical = darkest + ((std**2 - floor).clamp(min=0) / gain).where(gain > 0, 0)
        copies = space.broadcastable(self.copies[rows, None])
        return RealNoise(
            gain=(gain * copies / space.unit).float().to(device),
            darkest=space.standardised(darkest),
            typical=space.standardised(typical),
            low=space.standardised(stacked([[noise.low] for noise in noises])),
            high=space.standardised(stacked([[noise.high] for noise in noises])),
            unit=(torch.ones_like(gain) * space.unit).float().to(device),
            jpeg=noises[0].jpeg,
        )

    def _is_white_within_bounds(self, noise: Noise) -> bool:
        """Clipping hides little if the clean data itself goes no further."""
        if noise.is_photon or noise.jpeg:
            return False
        low, high = self.model.codec.format.extent
        slack = max(noise.std)
        return noise.low <= low + slack and noise.high >= high - slack

    def _require_right_type(self) -> None:
        examples = self.data.examples
        if examples.dtype.kind not in "buifc" or np.isinf(examples).any():
            raise InputError("A measurement must hold finite numbers, or NaN where nothing was measured.")

        gives_complex = self.forward.fourier
        if self.forward.function:
            gives_complex = self.space.through_function(typical_states(self.model, 1)).is_complex()
        if gives_complex and not self.space.is_complex:
            raise InputError(
                "This operator gives complex numbers, and the measurement is real. Give k-space as a complex array."
            )
        if self.space.is_complex and not gives_complex:
            raise InputError("The measurement is complex. For k-space, give --fourier-mask.")

        model_dtype = self.model.codec.format.dtype
        depths_differ = {examples.dtype.name, model_dtype} == {"uint8", "uint16"}
        if depths_differ and isinstance(self.data, ImageDataset) and not self.forward.function:
            raise InputError(
                f"The measurement is {examples.dtype}, and the model's data {model_dtype}. Convert it to that."
            )

    def _count_copies(self) -> np.ndarray:
        examples = self.data.examples
        format = self.model.codec.format
        copies = np.ones(len(examples), int)
        are_pictures = isinstance(self.data, ImageDataset) or (self.is_estimated and len(format.shape) == 3)
        are_rgb = format.channel_axis == "last" and examples.shape[-1] == 3
        if are_pictures and are_rgb and not self.forward.function:
            is_grey = [(picture == picture[..., :1]).all() for picture in examples]
            copies[is_grey] = 3
        return copies

    def _read_masks(self, options: Mapping[str, Any]) -> np.ndarray:
        layout = self.space.layout
        unknown = read_mask(options.get("mask"), self.data, layout, scales=(1, self.forward.factor))
        if self.forward.fourier:
            unmeasured = read_mask(options["fourier_mask"], self.data, layout, scales=(1,))
            is_zero = self.data.examples == 0
            if is_zero[~unmeasured].all() and not is_zero.all():
                raise InputError(
                    "k-space is zero wherever the mask is black. Invert it: white is where nothing was measured."
                )
            unknown = unknown | unmeasured
        if unknown.all():
            raise InputError("Nothing was measured: the mask is white everywhere. It must be black where a value is.")
        return unknown

    def _given_noise(self, noise_std: ArrayLike) -> Noise:
        stds = np.ravel(noise_std).astype(np.float64)
        channels = self.space.layout.shape[0]
        if len(stds) not in (1, channels) or not (np.isfinite(stds) & (stds >= 0)).all():
            allowed = "one finite number of zero or more"
            if channels > 1:
                allowed += f", or one for each of the {channels} channels"
            raise InputError(f"--noise-std takes {allowed}, and not {stds.tolist()}.")
        return white_noise(stds.tolist())

    def _check_units(self) -> None:
        """Refuse a first measurement that is far from the data's mean, and give notice of one from 0 to 1."""
        if self.forward.function:
            return
        model = self.model
        format = model.codec.format
        first = self.measurement(np.arange(1))
        from_mean = first.residual(torch.zeros(1, *model.codec.shape, device=model.device))
        spread = max(model.sigma_data, model.sampler.sigma_max / math.sqrt(math.prod(format.shape)))
        if from_mean.square().mean().sqrt() > MAX_DEVIATIONS * (self.forward.gain * spread + float(first.std.max())):
            raise InputError("The measurement is far outside the range of the model's data. Give it in the same units.")

        is_float = self.data.examples.dtype.kind == "f"
        largest = format.extent[1]
        if is_float and format.bounds and largest > 100 and np.nanmax(np.abs(self.data.examples[0])) < 2:
            notify(f"The measurement is all below 2, and the model's data reaches {largest:g}. Check its units.")


def _stack_channels(rows: Sequence[Sequence[float]]) -> np.ndarray:
    """[N, C] from rows that have a number for each channel or one for all, or [N, 1] if every row has one."""
    channels = max(map(len, rows))
    return np.array([list(row) * (channels // len(row)) for row in rows], np.float64)


def _in_double_precision(values: np.ndarray) -> np.ndarray:
    """A copy in float64, or in complex128 if the values are complex."""
    if values.dtype.kind == "c":
        return values.astype(np.complex128)
    return values.astype(np.float64)
