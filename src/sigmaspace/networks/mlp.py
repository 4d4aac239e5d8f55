"""A residual multilayer perceptron, for vectors."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.errors import require_positive
from sigmaspace.maths.shared_levels import as_number
from sigmaspace.networks import sizing
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, Embedding, concatenated, noise_map_code, split_noise_map
from sigmaspace.networks.layers import ModulatedNorm, Passthrough, over_grid, zeroed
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
    #: Its c_noise may be [1], for a whole batch.
    broadcasts_noise_level = True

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
        self.blocks = nn.ModuleList(TwoLayers(width) for _ in range(blocks))
        self.project = zeroed(nn.Linear(width, math.prod(shape)))
        self.passthrough = Passthrough(width, channels)
        self._planned: dict[float | None, Sequence[Tensor]] = {}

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
        is_planned = label is None and values is None and context is None and torch.is_inference_mode_enabled()
        modulations = self._planned.get(as_number(c_noise)) if is_planned else None
        gain, *per_block = modulations or self._modulations(self.embedding(c_noise, label, values, context))
        h = self.lift(concatenated(x, maps, self.maps).flatten(1))
        if offsets is not None:
            h = h + NOISE_MAP_GAIN * noise_map_code(offsets.flatten(1), h)
        for block, scale, shift in zip(self.blocks, per_block[::2], per_block[1::2], strict=True):
            h = h + block(shift.addcmul(functional.layer_norm(h, h.shape[1:]), scale))
        return self.project(h).reshape(x.shape).addcmul(over_grid(gain, x), x)

    def _modulations(self, embedding: Tensor) -> list[Tensor]:
        """All that the embedding decides: the gain on x, and then each block's scale and shift."""
        modulations = [self.passthrough.gain(embedding)]
        for norm in self.norms.children():
            modulations += cast(ModulatedNorm, norm).scale_and_shift(embedding)
        return modulations

    @contextmanager
    def expecting(self, c_noise: Tensor) -> Iterator[None]:
        """Embed a sampler's noise levels [L] in one pass. For a few samples, that is half of the network's work."""
        modulations = self._modulations(self.embedding(c_noise, None, None))
        rows = zip(*(modulation.split(1) for modulation in modulations), strict=True)
        self._planned.update(zip(c_noise.tolist(), rows, strict=True))
        try:
            yield
        finally:
            self._planned.clear()


class TwoLayers(nn.Sequential):
    """A block's two layers, of which the second starts at zero."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(width, width), nn.SiLU(), zeroed(nn.Linear(width, width)))

    def forward(self, h: Tensor) -> Tensor:
        first, _, second = self
        return second(functional.silu(first(h)))  # calling the activation's module would take longer than it does


@sizing.rule_for("mlp")
def suggest_mlp(workload: sizing.Workload) -> sizing.NetworkOptions:
    """About four units for each value of an example, if the budget allows."""
    size = math.prod(workload.shape)
    useful = min(max(4 * size, 128), 1024)
    affordable = math.sqrt(workload.flops / 24)  # three blocks cost 24 width^2
    return {"width": sizing.round_width(min(affordable, useful), multiple=32, least=64, most=1024)}
