"""Conditioners that learn, with the network, what to tell it of an array."""

import copy
import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.arrays import as_rows
from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.data.conditioners.extent import Extent
from sigmaspace.data.format import Format
from sigmaspace.data.statistics import spread_out
from sigmaspace.errors import InputError
from sigmaspace.maths.capabilities import name_and_options
from sigmaspace.maths.tensors import at_least_float32, per_example

EXAMPLES_TO_INITIALISE = 4096


class Learned(Conditioner, nn.Module):
    """Passes an array through a module that is trained with the network. A subclass defines `build`.

    The module is given the conditions at unit variance, as [B, C, ...] with their channels first. The network receives
    its output and then a channel of ones, or only zeros where there is no condition.

    Attributes:
        codec: what standardises the conditions, and `extent`, how far those of the training data reach.
        module: what `build` made.
    """

    module: nn.Module

    def __init__(self) -> None:
        super().__init__()
        self.codec: Codec | None = None
        self.extent: Extent | None = None

    def build(self, shape: tuple[int, ...]) -> nn.Module:
        """Return the module for conditions of this shape (C, *size). For `values`, it must give [B, width]."""
        raise NotImplementedError

    def fit(self, conditions: np.ndarray) -> Self:
        rows = as_rows(conditions)
        return self.with_codec(Codec.fit(rows, bounds=(None, None), discrete=False)).initialised_on(rows)

    def initialise(self, values: Tensor) -> None:
        """Set any statistics that a new module keeps, from some standardised training conditions [N, C, ...]."""

    def initialised_on(self, conditions: np.ndarray) -> Self:
        rows = as_rows(conditions)
        self.initialise(2 * self._codec.encode(rows[spread_out(rows, EXAMPLES_TO_INITIALISE)]))
        return self.measured_on(rows)

    def with_codec(self, codec: Codec) -> Self:
        """A copy for the conditions of this codec, with a new module."""
        built = copy.deepcopy(self)
        built.codec = codec
        built.module = built.build(codec.shape)
        return built

    @property
    def _codec(self) -> Codec:
        if self.codec is None:
            raise InputError(f"The conditioner {type(self).__name__} is not fitted yet. Use the result of its `fit`.")
        return self.codec

    @property
    def format(self) -> Format | None:
        return self.codec.format if self.codec else None

    def encode(self, conditions: np.ndarray | Tensor) -> Tensor:
        """The standardised values in a row, and then a one, so that all zeros can mean no condition."""
        values = 2 * self._codec.encode(as_rows(conditions)).flatten(1)
        return torch.cat([values, torch.ones_like(values[:, :1])], dim=1)

    def null(self) -> Tensor:
        return torch.zeros(math.prod(self._codec.shape) + 1)

    def embed(self, encoded: Tensor) -> Tensor:
        values = encoded[:, :-1].unflatten(1, self._codec.shape)
        features = at_least_float32(self.module(values.to(next(self.parameters(), values).dtype)))
        if self.argument == "values" and features.ndim != 2:
            raise InputError(f"A conditioner's module must return [B, width], and returned {list(features.shape)}.")
        return per_example(encoded[:, -1], features) * torch.cat([features, torch.ones_like(features[:, :1])], dim=1)

    def measured_on(self, conditions: np.ndarray) -> Self:
        self.extent = Extent.fit(self._codec, as_rows(conditions))
        return self

    def notice(self, conditions: np.ndarray) -> str | None:
        return self.extent.notice(self._codec, as_rows(conditions)) if self.extent else None

    def summary(self) -> str:
        parameters = sum(parameter.numel() for parameter in self.parameters())
        return f"{super().summary()}, through {name_and_options(self)} ({parameters:,} parameters)"


class OwnModule(Learned):
    """A module that was given as the option `conditioner`. It has no name, so its model cannot be saved."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def build(self, shape: tuple[int, ...]) -> nn.Module:
        return self.module

    def with_codec(self, codec: Codec) -> Self:
        """The module is trained in place, as a network is."""
        self.codec = codec
        return self
