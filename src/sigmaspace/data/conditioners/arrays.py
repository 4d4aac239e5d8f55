"""Conditioning on numbers: a vector, a paired image, or the labels of an augmentation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.data.interpolation import interpolated
from sigmaspace.errors import InputError
from sigmaspace.registry import register

MAX_VALUES = 4096
#: Two flips, a scale, and two numbers each for a rotation, a stretch and a shift.
AUGMENTATION_LABELS = 9


def as_rows(conditions: Any) -> Any:
    """A single number for each example is a vector of one float."""
    return conditions[:, None] * 1.0 if conditions.ndim == 1 else conditions


@dataclass(frozen=True)
class Standardised(Conditioner):
    """Its output has unit variance, like x. It ends in a one, so that all zeros can stand for no condition."""

    codec: Codec

    @property
    def format(self) -> Codec:
        return self.codec

    def encode(self, conditions: np.ndarray | Tensor) -> Tensor:
        values = self._arranged(2 * self.codec.encode(as_rows(conditions)))
        return torch.cat([values, torch.ones_like(values[:, :1])], dim=1)

    def _arranged(self, values: Tensor) -> Tensor:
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
    """A paired image, signal or volume, which is resized to the data's `size` and concatenated with x as `maps`.

    A model that was trained on crops of pairs has a `zoom`: its samples are that many times their conditions' size.
    """

    size: Sequence[int]
    zoom: Sequence[float] | None = None

    argument = "maps"

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", tuple(self.size))
        object.__setattr__(self, "zoom", self.zoom and tuple(self.zoom))

    def null(self) -> Tensor:
        return torch.zeros(self.codec.shape[0] + 1, *self.size)

    def _arranged(self, values: Tensor) -> Tensor:
        return interpolated(values, self.size)


def for_arrays(codec: Codec, size: Sequence[int]) -> Conditioner:
    """Conditions with as many axes as the data, whose spatial `size` is given, are concatenated. Others are vectors."""
    return Paired(codec, size) if len(codec.shape) == 1 + len(size) else Vector(codec)


@register("augmentation")
@dataclass(frozen=True)
class Augmentation(Conditioner):
    """The labels of `--augment`, which tell the network what was done to an image. They are zero in sampling."""

    def encode(self, conditions: np.ndarray) -> Tensor:
        return torch.from_numpy(conditions)

    def null(self) -> Tensor:
        return torch.zeros(AUGMENTATION_LABELS)

    def example(self, generator: torch.Generator) -> np.ndarray:
        return self.null().numpy()
