"""EDM2's magnitude-preserving layers (Karras et al. 2024, arXiv 2312.02696, appendix B).

Each layer preserves the unit mean square of its activations, so the network needs no group normalisation and no biases.
Each `MP` layer has the signature of the standard one that it replaces.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.maths.tensors import working_type
from sigmaspace.networks.attention import attend_over_grid, attend_to
from sigmaspace.networks.embedding import FREQUENCIES, fourier_features, labels_or_null, values_or_null
from sigmaspace.networks.layers import convolve, over_grid
from sigmaspace.networks.tokens import Context

#: The weight of a residual branch where it is blended into the main path.
RESIDUAL_SHARE = 0.3
#: Activations are clamped to this size, so that a rare spike cannot overflow half precision.
ACTIVATION_LIMIT = 256
#: The root mean square of silu(x), for a unit Gaussian x.
SILU_RMS = 0.596


def normalise(x: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """Return x / (RMS + 1e-4) along `dim`."""
    norm = torch.linalg.vector_norm(x, dim=dim, keepdim=True, dtype=working_type(x))
    rms = norm * math.sqrt(norm.numel() / x.numel())
    return x / (rms + 1e-4).to(x.dtype)


def silu(x: Tensor) -> Tensor:
    return functional.silu(x) / SILU_RMS


def blend(a: Tensor, b: Tensor, share: float) -> Tensor:
    """Return the magnitude-preserving sum ((1 - t) a + t b) / sqrt((1 - t)^2 + t^2), where t is `share`."""
    return torch.lerp(a, b.to(a.dtype), share) / math.hypot(1 - share, share)


def join(x: Tensor, skip: Tensor) -> Tensor:
    """Concatenate channels so that each input carries half of the energy, whatever their widths."""
    half = (x.shape[1] + skip.shape[1]) / 2
    return torch.cat([x * math.sqrt(half / x.shape[1]), skip * math.sqrt(half / skip.shape[1])], dim=1)


class Linear(nn.Module):
    """A linear layer (rank 0) or a convolution in which each output's weights are normalised to unit length."""

    def __init__(self, rank: int, inputs: int, outputs: int, kernel: int = 1) -> None:
        super().__init__()
        self.rank = rank
        self.weight = nn.Parameter(torch.randn(outputs, inputs, *[kernel] * rank))

    def unit_weight(self) -> Tensor:
        fan_in = tuple(range(1, self.weight.ndim))
        may_write = not torch._C._are_functorch_transforms_active()  # `torch.func` forbids it
        if self.training and self.weight.requires_grad and may_write:
            # Forced weight normalisation keeps the effective learning rate fixed. Writing through
            # `.data` lets a caller run two forward passes before one backward pass.
            self.weight.data.copy_(normalise(self.weight.detach(), fan_in))
        return normalise(self.weight, fan_in) / math.sqrt(self.weight[0].numel())

    def forward(self, x: Tensor) -> Tensor:
        weight = self.unit_weight()
        if self.rank == 0:
            return functional.linear(x, weight)
        return convolve(x, weight)


class MPEmbedding(nn.Module):
    def __init__(self, width: int, classes: int, noise_span: Sequence[float], values: int) -> None:
        super().__init__()
        self.classes = classes
        self.noise_span = noise_span
        self.values = values
        self.noise = Linear(0, 2 * FREQUENCIES, width)
        self.vector = Linear(0, values, width) if values else None
        self.label = Linear(0, classes + 1, width) if classes else None

    def forward(
        self, c_noise: Tensor, label: Tensor | None, values: Tensor | None, context: Context | None = None
    ) -> Tensor:
        features = fourier_features(c_noise, self.noise_span).to(self.noise.weight.dtype)
        embedding = self.noise(math.sqrt(2) * features)
        if self.label is not None:
            # The same as the layer's output for a one-hot vector of unit root mean square.
            rows = functional.embedding(labels_or_null(label, self.classes, c_noise), self.label.unit_weight().T)
            embedding = blend(embedding, rows * math.sqrt(self.classes + 1), 0.5)
        if self.vector is not None:
            embedding = blend(embedding, self.vector(values_or_null(values, self.values, embedding)), 0.5)
        if context is not None:
            embedding = blend(embedding, normalise(context.mean), 0.5)
        return silu(embedding)


class MPStem(nn.Module):
    """The input convolution, with a constant channel in place of biases and a learned position embedding."""

    def __init__(self, inputs: int, width: int, grid: list[int]) -> None:
        super().__init__()
        self.lift = Linear(len(grid), inputs + 1, width, 3)
        self.position = nn.Parameter(torch.zeros(1, width, *grid))

    def forward(self, x: Tensor) -> Tensor:
        ones = torch.ones_like(x[:, 0, ..., None])
        x = torch.cat([x.movedim(1, -1), ones], dim=-1).movedim(-1, 1)  # which keeps it channels-last in memory
        x = self.lift(x)
        return x + self.position.to(x.dtype)


class MPResidualBlock(nn.Module):
    """A residual block. Encoder blocks apply pixel norm on entry, and decoder blocks, which narrow, do not."""

    def __init__(self, rank: int, inputs: int, outputs: int, embedding: int, dropout: float) -> None:
        super().__init__()
        self.is_encoder = inputs <= outputs
        self.shortcut = nn.Identity() if inputs == outputs else Linear(rank, inputs, outputs)
        branch_inputs = outputs if self.is_encoder else inputs  # an encoder's branch starts after the shortcut
        self.first = Linear(rank, branch_inputs, outputs, 3)
        self.modulation = Linear(0, embedding, outputs)
        self.gain = nn.Parameter(torch.zeros(1))
        self.dropout = nn.Dropout(dropout)
        self.second = Linear(rank, outputs, outputs, 3)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        main = self.shortcut(x)
        if self.is_encoder:
            main = normalise(main, dim=1)
            x = main
        multiplier = over_grid(1 + self.gain * self.modulation(embedding), x).to(x.dtype)
        branch = self.first(silu(x)) * multiplier
        branch = self.second(self.dropout(silu(branch)))
        return blend(main, branch, RESIDUAL_SHARE).clamp(-ACTIVATION_LIMIT, ACTIVATION_LIMIT)


class MPSelfAttention(nn.Module):
    def __init__(self, rank: int, channels: int) -> None:
        super().__init__()
        self.qkv = Linear(rank, channels, 3 * channels)
        self.project = Linear(rank, channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        attended = attend_over_grid(self.qkv(x), normalise)
        return blend(x, self.project(attended), RESIDUAL_SHARE)


class MPCrossAttention(nn.Module):
    def __init__(self, channels: int, context: int) -> None:
        super().__init__()
        self.query = Linear(0, channels, channels)
        self.embed_tokens = Linear(0, context, 2 * channels)
        self.project = Linear(0, channels, channels)

    def forward(self, h: Tensor, context: Context) -> Tensor:
        query = self.query(h.flatten(1, -2))
        attended = attend_to(query, self.embed_tokens(context.tokens), context.bias, normalise)
        return blend(h, self.project(attended).reshape(h.shape), RESIDUAL_SHARE)


class MPHead(nn.Module):
    def __init__(self, rank: int, width: int, outputs: int) -> None:
        super().__init__()
        self.project = Linear(rank, width, outputs, 3)
        self.gain = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * self.project(x)
