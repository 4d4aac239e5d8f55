"""The networks' standard layers, for one, two or three spatial dimensions."""

import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.networks.embedding import Embedding

__all__ = ["Attention", "Block", "Embedding", "Head", "Stem", "join"]

HEAD_WIDTH = 32
FEW_TOKENS = 256
Layer = TypeVar("Layer", bound=nn.Module)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve over one to three spatial axes with "same" padding."""
    rank, margin = x.ndim - 2, weight.shape[-1] // 2
    if rank == 3 and x.is_cpu and x.shape[2] == 2:
        # Left to pad a depth of two itself, oneDNN's bfloat16 kernel gives the weights a wrong gradient (torch 2.13).
        return functional.conv3d(functional.pad(x, (0, 0, 0, 0, margin, margin)), weight, bias, 1, (0, margin, margin))
    return (functional.conv1d, functional.conv2d, functional.conv3d)[rank - 1](x, weight, bias, padding=margin)


class Conv3d(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias)


def convolution(rank: int, inputs: int, outputs: int, kernel: int) -> nn.Module:
    return (nn.Conv1d, nn.Conv2d, Conv3d)[rank - 1](inputs, outputs, kernel, padding=kernel // 2)


def zeroed(layer: Layer) -> Layer:
    """Zero-initialise a layer, so that its residual block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def group_norm(channels: int) -> nn.GroupNorm:
    # Groups of fewer than 16 channels fill no vector register, and run several times slower on a CPU.
    groups = max(count for count in range(1, 33) if count == 1 or (channels % count == 0 and channels >= 16 * count))
    return nn.GroupNorm(groups, channels)


def over_grid(vectors: Tensor, like: Tensor) -> Tensor:
    """Reshape [B, C] to [B, C, 1, ...], to broadcast over the spatial axes of `like`."""
    return vectors.reshape(*vectors.shape, *[1] * (like.ndim - 2))


def attend(qkv: Tensor, normalise: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Apply multi-head self-attention: [B, tokens, 3 C] -> [B, tokens, C]."""
    parts = qkv.unflatten(-1, (3, count_heads(qkv.shape[-1] // 3), -1)).permute(2, 0, 3, 1, 4)
    return mixed_values(*(normalise(parts) if normalise else parts).unbind())


def count_heads(channels: int) -> int:
    return math.gcd(channels, max(channels // HEAD_WIDTH, 1))


def mixed_values(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return softmax(Q K' / sqrt(d) + bias) V for heads [B, heads, tokens, d], joined as [B, tokens, heads d]."""
    if query.is_cpu and query.requires_grad and key.shape[2] <= FEW_TOKENS:
        # The CPU's fused kernel has a backward pass several times slower than this.
        logits = query * query.shape[3] ** -0.5 @ key.mT
        mixed = (logits if bias is None else logits + bias).softmax(-1) @ value
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value, bias)
    return mixed.transpose(1, 2).flatten(2)


def attend_over_grid(qkv: Tensor, normalise: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Apply self-attention across spatial positions: [B, 3 C, *grid] -> [B, C, *grid]."""
    tokens = attend(qkv.movedim(1, -1).flatten(1, -2).contiguous(), normalise)
    return tokens.unflatten(1, qkv.shape[2:]).movedim(-1, 1)


def join(x: Tensor, skip: Tensor) -> Tensor:
    return torch.cat([x, skip], dim=1)


class Stem(nn.Module):
    """The input convolution, which projects patches to the network's width and adds a learned position embedding."""

    def __init__(self, inputs: int, width: int, grid: list[int]) -> None:
        super().__init__()
        self.lift = convolution(len(grid), inputs, width, 3)
        self.position = nn.Parameter(torch.zeros(1, width, *grid))

    def forward(self, x: Tensor) -> Tensor:
        x = self.lift(x)
        return x + self.position.to(x.dtype)


class Block(nn.Module):
    """A residual block of two convolutions, with the embedding's scale and shift (AdaGN) between them."""

    def __init__(self, rank: int, inputs: int, outputs: int, embedding: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Sequential(group_norm(inputs), nn.SiLU(), convolution(rank, inputs, outputs, 3))
        self.norm = group_norm(outputs)
        self.modulation = nn.Linear(embedding, 2 * outputs)
        self.second = nn.Sequential(nn.SiLU(), nn.Dropout(dropout), zeroed(convolution(rank, outputs, outputs, 3)))
        self.shortcut = nn.Identity() if inputs == outputs else convolution(rank, inputs, outputs, 1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = over_grid(self.modulation(embedding), x).chunk(2, dim=1)
        return self.shortcut(x) + self.second(self.norm(self.first(x)) * (1 + scale) + shift)


class Attention(nn.Module):
    def __init__(self, rank: int, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(group_norm(channels), convolution(rank, channels, 3 * channels, 1))
        self.project = zeroed(convolution(rank, channels, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(attend_over_grid(self.qkv(x)))


class Head(nn.Sequential):
    def __init__(self, rank: int, width: int, outputs: int) -> None:
        super().__init__(group_norm(width), nn.SiLU(), zeroed(convolution(rank, width, outputs, 3)))


class ModulatedNorm(nn.Module):
    """Adaptive layer norm (adaLN) over the last axis, whose scale and shift come from the embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(width, 2 * width))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding).chunk(2, dim=-1)
        return functional.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift


class Passthrough(nn.Module):
    """A skip connection from input to output, with a learned gain that depends on the noise level.

    Most prediction targets contain a multiple of the input. Adding it here spares the layers from carrying it through
    patches and 16-bit activations.
    """

    def __init__(self, embedding: int, channels: int) -> None:
        super().__init__()
        self.gain = zeroed(nn.Linear(embedding, channels))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        return over_grid(self.gain(embedding), x) * x
