"""A residual multilayer perceptron, for vectors."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from sigmaspace.errors import require_positive
from sigmaspace.networks import sizing
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, Embedding, concatenated, noise_map_code, split_noise_map
from sigmaspace.networks.layers import ModulatedNorm, Passthrough, zeroed
from sigmaspace.networks.tokens import TokenEmbedding
from sigmaspace.registry import CONTEXT, register

#: The code of a whole example's noise map would drown its values, and its pattern of gaps would give the example away.
NOISE_MAP_GAIN = 0.1


@register("mlp", context=CONTEXT["network"])
class MLP(nn.Module):
    """A residual multilayer perceptron (MLP) for vectors and tables, which flattens each example.

    Args:
        shape: The shape (C, *size) of one example.
        classes: The number of class labels, or 0 for no class conditioning.
        noise_span: The values of c_noise at sigma_min and sigma_max.
        maps: The number of channels for conditioning by concatenation.
        values: The length of the vector for conditioning by embedding.
        token_width: The width of the conditioning tokens, whose mean joins the noise level's embedding.
        width: The number of hidden units.
        blocks: The number of residual blocks.
    """

    takes_noise_maps = True

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        noise_span: Sequence[float] = EDM_NOISE_SPAN,
        *,
        maps: int = 0,
        values: int = 0,
        token_width: int = 0,
        width: int = 128,
        blocks: int = 3,
    ) -> None:
        super().__init__()
        require_positive(width=width, blocks=blocks)
        channels, *size = shape
        self.maps = maps
        self.noise_span = noise_span

        self.embedding = Embedding(width, classes, noise_span, values)
        self.token_embedding = TokenEmbedding(token_width, width) if token_width else None
        self.lift = nn.Linear((channels + maps) * math.prod(size), width)
        self.norms = nn.ModuleList(ModulatedNorm(width) for _ in range(blocks))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), zeroed(nn.Linear(width, width))) for _ in range(blocks)
        )
        self.project = zeroed(nn.Linear(width, math.prod(shape)))
        self.passthrough = Passthrough(width, channels)

    def forward(
        self,
        x: Tensor,
        c_noise: Tensor,
        label: Tensor | None = None,
        maps: Tensor | None = None,
        values: Tensor | None = None,
        tokens: Tensor | None = None,
    ) -> Tensor:
        """Map x [B, C, *size] and c_noise, which is [B] or like x, to an output shaped like x.

        The optional conditions are `label` [B], `maps` [B, maps, *size], `values` [B, values] and
        `tokens` [B, T, token_width + 1], whose last channel is 1 for a token and 0 for padding.
        """
        c_noise, offsets = split_noise_map(c_noise, self.noise_span)
        context = self.token_embedding(tokens, x) if self.token_embedding else None
        embedding = self.embedding(c_noise, label, values, context)
        h = self.lift(concatenated(x, maps, self.maps).flatten(1))
        if offsets is not None:
            h = h + NOISE_MAP_GAIN * noise_map_code(offsets.flatten(1), h)
        for norm, block in zip(self.norms, self.blocks, strict=True):
            h = h + block(norm(h, embedding))
        return self.passthrough(x, embedding) + self.project(h).reshape(x.shape)


@sizing.rule_for("mlp")
def suggest_mlp(workload: sizing.Workload) -> sizing.NetworkOptions:
    """About four units for each value of an example, if the budget allows."""
    useful = min(max(4 * math.prod(workload.shape), 128), 1024)
    affordable = math.sqrt(workload.flops / 24)  # three blocks cost 24 width^2
    return {"width": sizing.round_width(min(affordable, useful), multiple=32, least=64, most=1024)}
