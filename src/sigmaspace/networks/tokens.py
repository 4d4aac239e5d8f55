"""Cross-attention to a sequence of conditioning tokens (Rombach et al. 2022, arXiv 2112.10752, section 3.3)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.networks.attention import attend_to
from sigmaspace.networks.layers import zeroed

#: Added to the logits of padding. It is finite in half precision.
PADDING_BIAS = -1e4


class Context(NamedTuple):
    """The `tokens` [B, T, width] to attend to, the bias of their logits [B, 1, 1, T], and their mean [B, width]."""

    tokens: Tensor
    bias: Tensor
    mean: Tensor


class TokenEmbedding(nn.Module):
    """Projects tokens [B, T, inputs + 1], whose last channel is 0 for padding, to a context.

    A learned token is put first, so that there is something to attend to when there is no condition.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, width)
        self.first = nn.Parameter(torch.zeros(1, 1, width))

    def forward(self, tokens: Tensor | None, x: Tensor) -> Context:
        """Without tokens, return the context that stands for no condition, for each example of x."""
        inputs = self.project.in_features
        if tokens is None:
            tokens = self.first.new_zeros(x.shape[0], 1, inputs + 1)
        # Each encoder's embeddings have a scale of their own, which half precision may not hold.
        normalised = functional.layer_norm(tokens[..., :-1], (inputs,))
        embedded = self.project(normalised.to(self.first.dtype))

        present = tokens[..., -1].to(embedded.dtype)
        mean = (present[..., None] * embedded).sum(1) / present.sum(1, keepdim=True).clamp(min=1)
        first = self.first.to(embedded.dtype).expand(x.shape[0], -1, -1)
        bias = functional.pad(PADDING_BIAS * (1 - present), (1, 0))
        return Context(torch.cat([first, embedded], dim=1), bias[:, None, None], mean)


class CrossAttention(nn.Module):
    """A residual layer in which each position of h [B, ..., channels] attends to the context."""

    def __init__(self, channels: int, context: int) -> None:
        super().__init__()
        self.query = nn.Linear(channels, channels)
        self.embed_tokens = nn.Linear(context, 2 * channels)
        self.project = zeroed(nn.Linear(channels, channels))

    def forward(self, h: Tensor, context: Context) -> Tensor:
        query = self.query(functional.layer_norm(h, h.shape[-1:]).flatten(1, -2))
        attended = attend_to(query, self.embed_tokens(context.tokens), context.bias)
        return h + self.project(attended).reshape(h.shape)
