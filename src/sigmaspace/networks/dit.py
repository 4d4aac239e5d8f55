"""A diffusion transformer (Peebles and Xie 2023, arXiv 2212.09748)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError, require_positive
from sigmaspace.networks import sizing
from sigmaspace.networks.attention import attend
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, Embedding, concatenated, noise_map_code, split_noise_map
from sigmaspace.networks.layers import ModulatedNorm, Passthrough, zeroed
from sigmaspace.networks.patches import count_patches, from_patches, padded, to_patches
from sigmaspace.networks.tokens import Context, CrossAttention, TokenEmbedding
from sigmaspace.registry import CONTEXT, register

#: A suggested patch holds at most this many values.
MAX_PATCH_VALUES = 256


@register("dit", context=CONTEXT["network"])
class DiT(nn.Module):
    """A diffusion transformer (DiT) over patches of data with any number of spatial axes.

    See Peebles and Xie 2023 (arXiv 2212.09748).

    Args:
        shape: The shape (C, *size) of one example. It is padded internally to a multiple of `patch`.
        classes: The number of class labels, or 0 for no class conditioning.
        noise_span: The values of c_noise at sigma_min and sigma_max.
        maps: The number of channels for conditioning by concatenation.
        values: The length of the vector for conditioning by embedding.
        token_width: The width of the tokens for conditioning by cross-attention.
        width: The hidden size of each token.
        blocks: The number of transformer blocks.
        patch: The side of the patch that forms one token.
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
        blocks: int = 4,
        patch: int = 4,
    ) -> None:
        super().__init__()
        channels, *size = shape
        if not size:
            raise InputError(f"A DiT needs a spatial axis, and shape {tuple(shape)} has none. Use the mlp (--net mlp).")
        require_positive(width=width, blocks=blocks, patch=patch)
        self.patch = patch
        self.maps = maps
        self.noise_span = noise_span
        patch_volume = patch ** len(size)
        grid = [length // patch for length in padded(size, patch)]

        self.embedding = Embedding(width, classes, noise_span, values)
        self.token_embedding = TokenEmbedding(token_width, width) if token_width else None
        self.lift = nn.Linear((channels + maps) * patch_volume, width)
        self.position = nn.Parameter(initial_positions(grid, width))
        self.blocks = nn.ModuleList(TransformerBlock(width, cross_attends=token_width > 0) for _ in range(blocks))
        self.norm = ModulatedNorm(width)
        self.project = zeroed(nn.Linear(width, channels * patch_volume))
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

        patches = to_patches(concatenated(x, maps, self.maps), self.patch, self.patch)
        grid = patches.shape[1:-1]
        h = self.lift(patches.flatten(1, -2))
        h = h + self.position.to(h.dtype)
        if offsets is not None:
            h = h + noise_map_code(to_patches(offsets, self.patch, self.patch).flatten(1, -2), h)
        for block in self.blocks:
            h = block(h, embedding[:, None], context)
        patches = self.project(self.norm(h, embedding[:, None])).unflatten(1, grid)
        return self.passthrough(x, embedding) + from_patches(patches, self.patch, x.shape[1:])


class TransformerBlock(nn.Module):
    """Self-attention and then an MLP, each after an adaptive layer norm (adaLN), with cross-attention in between."""

    def __init__(self, width: int, cross_attends: bool) -> None:
        super().__init__()
        self.norms = nn.ModuleList([ModulatedNorm(width), ModulatedNorm(width)])
        self.qkv = nn.Linear(width, 3 * width)
        self.project = zeroed(nn.Linear(width, width))
        self.perceptron = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), zeroed(nn.Linear(4 * width, width)))
        self.cross_attention = CrossAttention(width, width) if cross_attends else None

    def forward(self, h: Tensor, embedding: Tensor, context: Context | None = None) -> Tensor:
        h = h + self.project(attend(self.qkv(self.norms[0](h, embedding))))
        if self.cross_attention:
            h = self.cross_attention(h, context)
        return h + self.perceptron(self.norms[1](h, embedding))


def initial_positions(grid: Sequence[int], width: int) -> Tensor:
    """Return initial position embeddings [tokens, width]: random plane waves, so neighbours start alike."""
    angles = torch.empty(math.prod(grid), width)  # first, so that an `Allowance` checks its size
    axes = [torch.arange(float(length)) for length in grid]
    coordinates = torch.cartesian_prod(*axes).reshape(-1, len(grid))
    wave_vectors = torch.randn(len(grid), width)
    phases = 2 * math.pi * torch.rand(width)
    angles.copy_(coordinates @ wave_vectors)
    return (angles * 0.7 + phases).cos()


@sizing.rule_for("dit")
def suggest_dit(workload: sizing.Workload) -> sizing.NetworkOptions:
    """The budget sets the number of tokens and the depth, and the width takes what is left."""
    channels, *size = workload.shape
    if not size:
        return {}
    max_tokens = 64 if workload.flops < 2e9 else 256
    patch = 1
    while count_patches(size, patch) > max_tokens and channels * (2 * patch) ** len(size) <= MAX_PATCH_VALUES:
        patch *= 2
    blocks = round(4 * (workload.flops / 1e8) ** 0.25)
    options: sizing.NetworkOptions = {"patch": patch, "blocks": min(max(blocks, 4), 12)}
    width = sizing.affordable_width(DiT, workload, options)
    return {"width": sizing.round_width(width, multiple=32, least=64, most=1024), **options}
