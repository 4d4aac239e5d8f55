"""A limit on a network's size, which stops its construction before the memory is allocated."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sigmaspace.errors import InputError

FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
#: The fixed cost of a tensor and its module, counted in elements, so that a billion tiny layers are refused too.
OVERHEAD = 10_000


class Allowance(TorchFunctionMode):
    """A context in which new tensors may hold `elements` values in total. Exceeding that raises `InputError`."""

    def __init__(self, elements: float, refusal: str) -> None:
        super().__init__()
        self.elements_left = elements
        self.refusal = refusal

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func in FACTORIES:
            self.elements_left -= math.prod(_requested_size(args, kwargs)) + OVERHEAD
            if self.elements_left < 0:
                raise InputError(self.refusal)
        return func(*args, **kwargs)


def _requested_size(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[int]:
    """A factory takes its size as `size=(2, 3)`, as `(2, 3)`, or as `2, 3`."""
    if "size" in kwargs:
        return kwargs["size"]
    if args and not isinstance(args[0], int):
        return args[0]
    return args
