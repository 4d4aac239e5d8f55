"""A batch of examples, with their conditions."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor

from sigmaspace.maths.tensors import flat


class Batch(NamedTuple):
    """Some examples, their named conditions, and a mask of the values that are present.

    A training batch has three stages. A `Source` yields it in the user's own units and layout, as arrays or tensors.
    The codec and the conditioners then encode it, as tensors with their channels first. Last, its conditions become
    the denoiser's keywords, so that an `Objective` calls `denoiser(x, sigma, **batch.condition)`.

    Attributes:
        y: the clean examples, [B, ...].
        condition: each condition by its name, with one entry for each example. Classes are named "label".
        mask: true where a value of `y` is present, and shaped like it. None means that all are present.
        weight: how much each value of `y` counts in the loss, from 0 to 1. It is shaped like `y`, but may have one
            channel. Unlike a mask, it hides nothing from the network. None means that all count in full.
    """

    y: Any
    condition: Mapping[str, Any] = MappingProxyType({})
    mask: Any = None
    weight: Any = None

    def rows(self, index: Any) -> "Batch":
        """The examples that a slice, or an array of indices, selects."""
        condition = {name: values[index] for name, values in self.condition.items()}
        mask = None if self.mask is None else self.mask[index]
        weight = None if self.weight is None else self.weight[index]
        return Batch(self.y[index], condition, mask, weight)

    def mean(self, values: Tensor) -> Tensor:
        """Each example's mean of `values` [B, ...] times their weights, over the elements that are present: [B]."""
        if self.weight is not None:
            values = values * self.weight
        if self.mask is None:
            return flat(values).mean(1)
        return flat(values.where(self.mask, 0)).sum(1) / flat(self.mask).sum(1).clamp(min=1)
