"""Conditioning on numbers: a vector, an array that is paired with the example, or the labels of an augmentation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.data.conditioners.extent import Extent
from sigmaspace.data.format import Format
from sigmaspace.data.interpolation import interpolated
from sigmaspace.errors import InputError
from sigmaspace.registry import register

#: A condition that joins the embedding has fewer values than this.
MAX_VALUES = 4096
#: Two flips, a scale, and two numbers each for a rotation, a stretch and a shift.
AUGMENTATION_LABELS = 9

Array = TypeVar("Array", bound=np.ndarray | Tensor)


def as_rows(conditions: Array) -> Array:
    """A single number for each example is a vector of one float."""
    if conditions.ndim == 1:
        return cast(Array, conditions[:, None] * 1.0)
    return conditions


@dataclass(frozen=True)
class Standardised(Conditioner):
    """Numbers that `codec` scales to unit variance, like x, and then a one, so that all zeros can mean no condition.

    `extent` is how far the training data's conditions reach, if that is known.
    """

    codec: Codec
    extent: Extent | None = field(default=None, kw_only=True, compare=False, repr=False)

    @property
    def format(self) -> Format:
        return self.codec.format

    def encode(self, conditions: np.ndarray | Tensor) -> Tensor:
        values = self._arranged(2 * self.codec.encode(as_rows(conditions)))
        return torch.cat([values, torch.ones_like(values[:, :1])], dim=1)

    def measured_on(self, conditions: np.ndarray) -> Self:
        return replace(self, extent=Extent.fit(self.codec, as_rows(conditions)))

    def notice(self, conditions: np.ndarray) -> str | None:
        return Extent(*self.extent).notice(self.codec, as_rows(conditions)) if self.extent else None

    def _arranged(self, values: Tensor) -> Tensor:
        """The encoded values, in the shape that the network takes."""
        raise NotImplementedError


@register("vector")
@dataclass(frozen=True)
class Vector(Standardised):
    """Numbers, which `codec` standardises, and which join the network's embedding as `values`."""

    def __post_init__(self) -> None:
        if math.prod(self.codec.shape) >= MAX_VALUES:
            raise InputError(f"A condition needs as many axes as the data, or at most {MAX_VALUES:,} values.")

    def null(self) -> Tensor:
        return torch.zeros(math.prod(self.codec.shape) + 1)

    def _arranged(self, values: Tensor) -> Tensor:
        return values.flatten(1)


@register("paired")
@dataclass(frozen=True)
class Paired(Standardised):
    """An array with as many axes as the data, which is resized to its `size` and concatenated with x as `maps`.

    A model that was trained on crops of pairs has a `zoom`: its samples are that many times their conditions' size.
    """

    size: Sequence[int]
    zoom: Sequence[float] | None = None

    argument = "maps"

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", tuple(self.size))
        if self.zoom:
            object.__setattr__(self, "zoom", tuple(self.zoom))

    def measured_on(self, conditions: np.ndarray) -> Self:
        """Conditions that are cropped in training have any size, and so no extent."""
        return self if self.zoom else super().measured_on(conditions)

    def null(self) -> Tensor:
        return torch.zeros(self.codec.shape[0] + 1, *self.size)

    def _arranged(self, values: Tensor) -> Tensor:
        return interpolated(values, self.size)


def for_arrays(codec: Codec, size: Sequence[int]) -> Conditioner:
    """Conditions with as many axes as the data, whose spatial `size` is given, are concatenated. Others are vectors."""
    if len(codec.shape) == 1 + len(size):
        return Paired(codec, size)
    return Vector(codec)


@register("fixed")
@dataclass(frozen=True)
class Fixed(Conditioner):
    """Asks `train` to pass numbers to the network as they are, standardised, where it would learn a conditioner."""


@register("augmentation")
@dataclass(frozen=True)
class Augmentation(Conditioner):
    """The labels of `--augment`, which tell the network what was done to an example. They are zero in sampling."""

    def encode(self, conditions: np.ndarray) -> Tensor:
        return torch.from_numpy(conditions)

    def null(self) -> Tensor:
        return torch.zeros(AUGMENTATION_LABELS)

    def example(self, generator: torch.Generator) -> np.ndarray:
        return self.null().numpy()
