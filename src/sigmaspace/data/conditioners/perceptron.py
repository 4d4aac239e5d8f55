"""A gated perceptron, which learns summary statistics of a vector that conditions another vector."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.data.conditioners.learned import Learned
from sigmaspace.errors import require_positive
from sigmaspace.registry import register

#: The interquartile range of a unit Gaussian.
GAUSSIAN_IQR = 1.349


@register("perceptron")
class Perceptron(Learned):
    """The network's `maps` hold the standardised condition itself, then what this has learnt of it, and then a one.

    So a mixture can still regress on the condition, and nothing of a long one is lost.

    Args:
        width: the number of hidden units.
        blocks: the number of residual blocks.
        statistics: how many numbers it learns.
        dropout: the probability of dropping a hidden unit in training.
    """

    argument = "maps"

    def __init__(self, width: int = 64, blocks: int = 6, statistics: int = 32, dropout: float = 0.15) -> None:
        super().__init__()
        require_positive(width=width, blocks=blocks, statistics=statistics)
        self.width = width
        self.blocks = blocks
        self.statistics = statistics
        self.dropout = dropout

    def build(self, shape: tuple[int, ...]) -> nn.Module:
        return Summary(math.prod(shape), self.width, self.blocks, self.statistics, self.dropout)

    def initialise(self, values: Tensor) -> None:
        low, median, high = values.flatten(1).quantile(torch.tensor([0.25, 0.5, 0.75]), dim=0)
        spread = (high - low) / GAUSSIAN_IQR
        self.module.get_buffer("median").copy_(median)
        self.module.get_buffer("spread").copy_(spread.where(spread > 0, 1))

    def fixed_part(self, embedded: Tensor) -> Tensor:
        fixed = embedded.clone()
        fixed[:, -self.statistics - 1 : -1] = 0
        return fixed


class Summary(nn.Module):
    """[B, inputs] -> [B, inputs + statistics]. Heavy tails crush the bulk of standardised values, so it reads
    asinh((z - median) / spread) beside each value z.
    """

    median: Tensor
    spread: Tensor

    def __init__(self, inputs: int, width: int, blocks: int, statistics: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("median", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.lift = nn.Linear(2 * inputs, width)
        self.blocks = nn.Sequential(*(GatedBlock(width, dropout) for _ in range(blocks)))
        self.project = nn.Linear(width, statistics)

    def forward(self, z: Tensor) -> Tensor:
        z = z.flatten(1)
        robust = ((z - self.median) / self.spread).asinh()
        h = self.blocks(self.lift(torch.cat([z, robust], dim=1)))
        return torch.cat([z, self.project(h).to(z.dtype)], dim=1)


class GatedBlock(nn.Module):
    """A residual SwiGLU layer (Shazeer 2020, arXiv 2002.05202). Its products can form variances and covariances."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * width)
        self.dropout = nn.Dropout(dropout)
        self.contract = nn.Linear(width, width)
        nn.init.zeros_(self.contract.weight)
        nn.init.zeros_(self.contract.bias)

    def forward(self, h: Tensor) -> Tensor:
        gate, value = self.expand(functional.layer_norm(h, h.shape[-1:])).chunk(2, dim=-1)
        return h + self.contract(self.dropout(functional.silu(gate) * value))
