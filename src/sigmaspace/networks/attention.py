"""Multi-head attention, as functions of queries, keys and values that are already projected."""

import math
from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from sigmaspace.maths.tensors import has_tangent

HEAD_WIDTH = 32
#: Up to this many keys, the CPU's fused kernel has a backward pass several times slower than the plain formula's.
MAX_UNFUSED_KEYS = 256

#: Applied to each head's queries, keys and values, along their last axis.
Normalise = Callable[[Tensor], Tensor]


def attend(qkv: Tensor, normalise: Normalise | None = None) -> Tensor:
    """Apply self-attention: [B, tokens, 3 C] -> [B, tokens, C]."""
    heads = _count_heads(qkv.shape[-1] // 3)
    qkv = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)  # [3, B, heads, tokens, d]
    if normalise:
        qkv = normalise(qkv)
    query, key, value = qkv.unbind()
    return _scaled_dot_product(query, key, value)


def attend_over_grid(qkv: Tensor, normalise: Normalise | None = None) -> Tensor:
    """Apply self-attention across spatial positions: [B, 3 C, *grid] -> [B, C, *grid]."""
    tokens = qkv.movedim(1, -1).flatten(1, -2).contiguous()
    return attend(tokens, normalise).unflatten(1, qkv.shape[2:]).movedim(-1, 1)


def attend_to(query: Tensor, keys_and_values: Tensor, bias: Tensor, normalise: Normalise | None = None) -> Tensor:
    """Apply cross-attention: queries [B, N, C], and keys and values [B, T, 2 C], give [B, N, C]."""
    heads = _count_heads(query.shape[-1])
    query = query.unflatten(-1, (heads, -1)).transpose(1, 2)  # [B, heads, N, d]
    pairs = keys_and_values.unflatten(-1, (2, heads, -1)).permute(2, 0, 3, 1, 4)  # [2, B, heads, T, d]
    if normalise:
        query = normalise(query)
        pairs = normalise(pairs)
    return _scaled_dot_product(query, pairs[0], pairs[1], bias.to(query.dtype))


def _count_heads(channels: int) -> int:
    return math.gcd(channels, max(channels // HEAD_WIDTH, 1))


def _scaled_dot_product(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return softmax(Q K' / sqrt(d) + bias) V for heads [B, heads, tokens, d], joined as [B, tokens, heads d]."""
    is_quicker_unfused = query.is_cpu and query.requires_grad and key.shape[2] <= MAX_UNFUSED_KEYS
    if is_quicker_unfused or has_tangent(query) or has_tangent(key):
        logits = query * query.shape[3] ** -0.5 @ key.mT
        if bias is not None:
            logits = logits + bias
        attended = logits.softmax(-1) @ value
    else:
        attended = functional.scaled_dot_product_attention(query, key, value, bias)
    return attended.transpose(1, 2).flatten(2)
