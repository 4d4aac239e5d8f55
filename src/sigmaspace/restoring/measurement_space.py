"""The space in which measurements are compared with the model's states, and the operator that maps states into it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.format import Format
from sigmaspace.data.layout import model_shape
from sigmaspace.data.transform_codec import data_codec_of
from sigmaspace.maths.stationary import random_signs
from sigmaspace.maths.tensors import per_channel
from sigmaspace.model.base import BaseModel
from sigmaspace.restoring.forward_model import ForwardModel


def typical_states(model: BaseModel, count: int) -> Tensor:
    """States of the data's own spread, which are well within its bounds."""
    like = torch.empty(count, *model.codec.shape, device=model.device)
    return model.codec.clamp(model.sigma_data / 2 * random_signs(like, torch.Generator().manual_seed(0)))


class MeasurementSpace:
    """Measurements with their channels first, in `unit`s from an `origin`, so that float32 loses nothing of them.

    A complex measurement has its two parts along a last axis.

    Attributes:
        data_codec: the affine codec of the data's own values, which gives the units.
        shape: that of one measurement, as the user gave it.
        format: the layout of one measurement, if it has a grid and the data's channels.
    """

    def __init__(self, model: BaseModel, forward: ForwardModel, measurements: np.ndarray) -> None:
        self.model = model
        self.forward = forward
        self.data_codec = data_codec_of(model.original.codec)
        self.shape = measurements.shape[1:]
        self.is_complex = measurements.dtype.kind == "c"
        self.format = _format_like(model.codec.format, self.shape)

    @property
    def layout(self) -> Format:
        """The `format`, or else one that takes all of a measurement's values for a single channel."""
        return self.format or Format((1, *self.shape), "none")

    @cached_property
    def scale(self) -> Tensor:
        """What 1 in the model's space is in each channel's units, [C, 1, ...] in float64."""
        format = self.model.codec.format
        scales = torch.tensor([scale or 1.0 for scale in self.data_codec.scale], dtype=torch.float64)
        return scales.view(-1, *[1] * (len(format.shape) - 1))

    @cached_property
    def mean(self) -> Tensor:
        """Each channel's mean in the data's units, [C, 1, ...]."""
        format = self.model.codec.format
        offsets = [float(offset) for offset in format.origin or [0]]
        return per_channel(self.data_codec.mean, self.scale[None]) + per_channel(offsets, self.scale[None])

    @cached_property
    def origin(self) -> Tensor:
        """The measurement of the data's mean, or zero under a user's function."""
        if self.forward.function:
            return torch.zeros((), dtype=torch.float64)
        return self.forward.linear(self.mean.expand(1, *self.model.codec.format.shape))

    @cached_property
    def unit(self) -> Tensor:
        """About how much the measurement changes when an example does by 1 in the model's space."""
        if self.forward.function:
            typical = typical_states(self.model, 1)
            change = (self.through_function(typical) - self.through_function(0 * typical)).abs().cpu().double()
            slope = change.square().mean().sqrt() * 2 / self.model.sigma_data
            return slope.where(change.any(), 1.0)
        if self.is_complex:
            return self.scale[..., None]
        return self.scale

    @cached_property
    def has_affine_codec(self) -> bool:
        """Whether the data is an affine function of the state everywhere, with no levels or point masses."""
        return self.model.original.codec.is_affine

    @property
    def jacobian(self) -> Callable[[Tensor], Tensor] | None:
        """The operator's Jacobian as a function, if it is the same everywhere.

        The slope is taken to be 1 across the gap beside a point mass, so that a state can be drawn out of it.
        """
        if self.forward.function or not isinstance(self.model.original.codec, Codec):
            return None
        return self._linear

    def operator(self, y: Tensor) -> Tensor:
        """A(y): the measurements of states y, in this space."""
        if self.forward.function:
            return self.arranged(self.through_function(y)).float() / float(self.unit)
        if self.has_affine_codec:
            return self._linear(y)
        codec = self.model.codec
        data = codec.format.channels_first(codec.to_data(y))
        return self.forward.linear((data - self.mean.float().to(y.device)) / self.scale.float().to(y.device))

    def through_function(self, y: Tensor) -> Tensor:
        """What a user's function measures of states y, in its own units and layout."""
        result = self.forward.apply(self.model.codec.to_data(y), self.model.codec.format)
        if result.ndim <= len(self.shape):  # it gives a single number for each example
            return result[:, None]
        return result

    def simulate(self, states: Tensor) -> Tensor:
        """What would be measured of these states, in the data's units, up to a constant."""
        operator = self.jacobian or self.operator
        return operator(states).cpu().double() * self.unit

    def channels_first(self, values: Tensor) -> Tensor:
        """Measurements in the user's layout, with their channels first if they have any."""
        if self.format is None:
            return values
        return self.format.channels_first(values)

    def arranged(self, values: Tensor) -> Tensor:
        """Measurements in the user's layout, in this space's."""
        values = self.channels_first(values)
        if values.is_complex():
            return torch.view_as_real(values)
        return values

    def standardised(self, values: Tensor) -> Tensor:
        """Arranged values in the data's units, in this space's units and on the model's device."""
        return ((values - self.origin) / self.unit).float().to(self.model.device)

    def broadcastable(self, per_measurement: np.ndarray | Tensor) -> Tensor:
        """[N, C or 1] with as many axes as measurements have in this space."""
        rank = len(self.format.shape) if self.format else len(self.shape)
        more_axes = rank - 1 + int(self.is_complex)
        return torch.as_tensor(per_measurement).reshape(*per_measurement.shape, *[1] * more_axes)

    def _linear(self, y: Tensor) -> Tensor:
        return self.forward.linear(self.model.visible(y))


def _format_like(data_format: Format, shape: tuple[int, ...]) -> Format | None:
    """The data's format at the size of a measurement, unless that has other axes or channels."""
    if len(shape) != len(data_format.data_shape):
        return None
    channels_first = model_shape(shape, data_format.channel_axis)
    if channels_first[0] != data_format.shape[0]:
        return None
    return replace(data_format, shape=channels_first)
