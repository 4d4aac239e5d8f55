"""The networks' standard layers, for one, two or three spatial dimensions."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.maths.tensors import has_tangent
from sigmaspace.networks.attention import attend_over_grid

MAX_GROUPS = 32
#: Smaller groups fill no vector register, and run several times slower on a CPU.
MIN_GROUP_CHANNELS = 16

Layer = TypeVar("Layer", bound=nn.Module)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve over one to three spatial axes with "same" padding."""
    rank = x.ndim - 2
    margin = weight.shape[-1] // 2
    if rank == 3 and x.is_cpu and x.shape[2] == 2:
        # Left to pad a depth of two itself, oneDNN's bfloat16 kernel gives the weights a wrong gradient (torch 2.13).
        x = functional.pad(x, (0, 0, 0, 0, margin, margin))
        return functional.conv3d(x, weight, bias, padding=(0, margin, margin))
    conv = (functional.conv1d, functional.conv2d, functional.conv3d)[rank - 1]
    return conv(x, weight, bias, padding=margin)


class Conv3d(nn.Conv3d):
    """torch's layer, with the guard that `convolve` has against a faulty kernel."""

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias)


def convolution(rank: int, inputs: int, outputs: int, kernel: int) -> nn.Module:
    """Return a convolution layer over `rank` spatial axes, with "same" padding."""
    layer = (nn.Conv1d, nn.Conv2d, Conv3d)[rank - 1]
    return layer(inputs, outputs, kernel, padding=kernel // 2)


def zeroed(layer: Layer) -> Layer:
    """Zero-initialise a layer, so that its residual block starts as the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class GroupNorm(nn.GroupNorm):
    """torch's layer, whose forward-mode derivative needs a contiguous input, in the type of its weights."""

    def forward(self, x: Tensor) -> Tensor:
        if has_tangent(x):
            x = x.to(self.weight.dtype).contiguous()
        return super().forward(x)


def group_norm(channels: int) -> nn.GroupNorm:
    most = min(channels // MIN_GROUP_CHANNELS, MAX_GROUPS)
    divisors = [groups for groups in range(1, most + 1) if channels % groups == 0]
    return GroupNorm(max(divisors, default=1), channels)


def over_grid(vectors: Tensor, like: Tensor) -> Tensor:
    """Reshape [B, C] to [B, C, 1, ...], to broadcast over the spatial axes of `like`."""
    if like.ndim == 2:
        return vectors
    return vectors.reshape(*vectors.shape, *[1] * (like.ndim - 2))


def join(x: Tensor, skip: Tensor) -> Tensor:
    """Concatenate a U-Net's skip connection."""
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


class ResidualBlock(nn.Module):
    """Two convolutions, with the embedding's scale and shift (AdaGN) between them."""

    def __init__(self, rank: int, inputs: int, outputs: int, embedding: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Sequential(group_norm(inputs), nn.SiLU(), convolution(rank, inputs, outputs, 3))
        self.norm = group_norm(outputs)
        self.modulation = nn.Linear(embedding, 2 * outputs)
        self.second = nn.Sequential(nn.SiLU(), nn.Dropout(dropout), zeroed(convolution(rank, outputs, outputs, 3)))
        self.shortcut = nn.Identity() if inputs == outputs else convolution(rank, inputs, outputs, 1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = over_grid(self.modulation(embedding), x).chunk(2, dim=1)
        shortcut = self.shortcut(x)
        h = self.norm(self.first(x)) * (1 + scale) + shift
        return shortcut + self.second(h)


class SelfAttention(nn.Module):
    """A residual layer in which each position of x [B, C, *grid] attends to all the others."""

    def __init__(self, rank: int, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(group_norm(channels), convolution(rank, channels, 3 * channels, 1))
        self.project = zeroed(convolution(rank, channels, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(attend_over_grid(self.qkv(x)))


class Head(nn.Sequential):
    """The output convolution, which starts at zero."""

    def __init__(self, rank: int, width: int, outputs: int) -> None:
        super().__init__(group_norm(width), nn.SiLU(), zeroed(convolution(rank, width, outputs, 3)))


class ModulatedNorm(nn.Module):
    """Adaptive layer norm (adaLN) over the last axis, whose scale and shift come from the embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(width, 2 * width))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.scale_and_shift(embedding)
        return functional.layer_norm(x, x.shape[-1:]) * scale + shift

    def scale_and_shift(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        scale, shift = self.modulation(embedding).chunk(2, dim=-1)
        return 1 + scale, shift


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
