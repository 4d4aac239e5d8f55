"""A limit on a network's size, which stops its construction before the memory is allocated."""

import math
from collections.abc import Callable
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
        self.left, self.refusal = elements, refusal

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in FACTORIES:
            size = kwargs.get("size", args[0] if args and not isinstance(args[0], int) else args)
            self.left -= math.prod(size) + OVERHEAD
            if self.left < 0:
                raise InputError(self.refusal)
        return func(*args, **kwargs)
