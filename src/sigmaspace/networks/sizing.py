"""Choosing a network's size from the data's shape and a budget of floating-point operations (FLOPs).

Each architecture registers its own rule, in its own file.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

#: The width at which an architecture's cost is measured.
REFERENCE_WIDTH = 64


@dataclass(frozen=True)
class Workload:
    """What a network is sized for.

    Attributes:
        shape: The shape (C, *size) of one example.
        flops: The budget for one forward pass of one example.
        favours_detail: Whether the objective depends mostly on neighbouring values, as a likelihood does.
        is_residual: Whether the network only corrects another estimate, which leaves it mostly fine detail.
        learns_structure: Whether such a network has coarse structure to learn too, from its conditions.
    """

    shape: Sequence[int]
    flops: float
    favours_detail: bool = False
    is_residual: bool = False
    learns_structure: bool = False


#: Keyword arguments of a network's constructor.
NetworkOptions = dict[str, int | Sequence[int]]
SizingRule = Callable[[Workload], NetworkOptions]

_rules: dict[str, SizingRule] = {}


def rule_for(name: str) -> Callable[[SizingRule], SizingRule]:
    """Return a decorator that makes a function the sizing rule of the network that is registered as `name`."""

    def decorate(rule: SizingRule) -> SizingRule:
        _rules[name] = rule
        return rule

    return decorate


def has_rule(name: str) -> bool:
    return name in _rules


def suggested_options(name: str, workload: Workload) -> NetworkOptions:
    """Return the options with which a network costs about the budget. A network that has no rule gets none."""
    if not has_rule(name):
        return {}
    return _rules[name](workload)


def cost(network: nn.Module, shape: Sequence[int], level: float = 1.0, /, **condition: Tensor | bool) -> float:
    """Count the FLOPs in one forward pass of one example through a network or a denoiser, at this noise level."""
    device = next(network.parameters(), torch.empty(0)).device
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *shape, device=device), torch.full([1], level, device=device), **condition)
    return max(counter.get_total_flops(), 1)


def affordable_width(architecture: Callable[..., nn.Module], workload: Workload, options: NetworkOptions) -> float:
    """Return the width that spends the budget, assuming that the cost grows as the square of the width."""
    with torch.device("meta"):
        network = architecture(workload.shape, width=REFERENCE_WIDTH, **options)
        reference_cost = cost(network, workload.shape)
    return REFERENCE_WIDTH * math.sqrt(workload.flops / reference_cost)


def round_width(width: float, *, multiple: int, least: int, most: int) -> int:
    return min(max(round(width / multiple) * multiple, least), most)
