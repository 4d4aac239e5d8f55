"""Stopping the building of a network that is too large, before its memory is taken."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sigmaspace.errors import InputError

FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
#: What a tensor and its module cost beside their values, as a count of values. It ends a billion tiny layers.
OVERHEAD = 10_000


class Allowance(TorchFunctionMode):
    """A context in which new tensors may hold `elements` values in all. The one that would pass that is refused."""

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
