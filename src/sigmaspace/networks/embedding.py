"""Embeddings of the noise level, the class label and other conditions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sigmaspace.maths.tensors import as_type, flat, per_example
from sigmaspace.networks.tokens import Context

FREQUENCIES = 32
EDM_NOISE_SPAN = (-1.55, 1.1)  # ln(sigma) / 4 at sigma = 0.002 and 80
#: A noise level within this share of the span from one of its ends counts as that end.
END_MARGIN = 0.005
OFFSET_SHARPNESS = 4.0
PRIME = 1_000_003


def fourier_features(c_noise: Tensor, span: Sequence[float]) -> Tensor:
    """Return Fourier features [B, 2 FREQUENCIES] of c_noise [B], after mapping the range `span` to [0, 1].

    Normalising lets one set of frequencies suit every recipe's c_noise, whether ln(sigma) / 4 or 999 t. The frequencies
    are not a buffer, which `.half()` would round.
    """
    fraction = (c_noise.float() - span[0]) / (span[1] - span[0])
    angles = fraction[:, None] * torch.linspace(0, 6, FREQUENCIES, device=c_noise.device).exp2()
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def split_noise_map(c_noise: Tensor, span: Sequence[float]) -> tuple[Tensor, Tensor | None]:
    """Return each example's c_noise [B], and if each value has its own, how far that is from the example's.

    Known and missing values lie at the ends of the `span`, and count only if there are no others. So an example's
    embedding is the same however many of them it has.
    """
    if c_noise.ndim <= 1:
        return c_noise, None
    fraction = (c_noise - span[0]) / (span[1] - span[0])
    is_inside = flat((fraction - 0.5).abs() < 0.5 - END_MARGIN)
    mean_inside = (flat(fraction) * is_inside).sum(1) / is_inside.sum(1).clamp(min=1)
    level = mean_inside.where(is_inside.any(1), flat(fraction).amax(1))
    return span[0] + level * (span[1] - span[0]), fraction - per_example(level, fraction)


def noise_map_code(offsets: Tensor, like: Tensor) -> Tensor:
    """Return a fixed code of a noise map's `offsets` [..., n], to add to the first features `like` [..., width].

    Like a sinusoidal code of positions, it has no weights. So any network takes a noise map, and one that is the same
    everywhere changes nothing. Each offset is coded by its sign and its size, so that both ends stand out.
    """
    offsets = offsets.float()
    features = torch.cat([(OFFSET_SHARPNESS * offsets).tanh(), offsets.abs()], dim=-1)
    return (features @ _spread_directions(features.shape[-1], like.shape[-1], features.device)).to(like.dtype)


def _spread_directions(count: int, width: int, device: torch.device) -> Tensor:
    """Nearly orthogonal rows [count, width], whose phases are those of a cubic sequence modulo a prime."""
    rows = torch.arange(1, count + 1, device=device)[:, None]
    columns = torch.arange(1, width + 1, device=device)
    phases = (rows * 7919 + columns * 104729) % PRIME
    phases = phases * phases % PRIME * phases % PRIME
    return (2 * math.pi / PRIME * phases).cos() / math.sqrt(count / 2)


def labels_or_null(label: Tensor | None, classes: int, c_noise: Tensor) -> Tensor:
    """Return the labels, or else the null class of classifier-free guidance, whose index is `classes`."""
    if label is None:
        return torch.full_like(c_noise, classes, dtype=torch.long)
    return label


def concatenated(x: Tensor, extra: Tensor | None, channels: int) -> Tensor:
    """Concatenate `channels` conditioning channels to x [B, C, ...]. Those that `extra` lacks are zero (null)."""
    if not channels:
        return x
    parts = [x]
    missing = channels
    if extra is not None:
        parts.append(as_type(extra, x.dtype))
        missing -= extra.shape[1]
    if missing:
        parts.append(x.new_zeros(x.shape[0], missing, *x.shape[2:]))
    return torch.cat(parts, dim=1)


def values_or_null(values: Tensor | None, length: int, embedding: Tensor) -> Tensor:
    """Return the conditioning vector [B, length] in the type of `embedding`. What `values` lacks is zero (null)."""
    if values is None:
        return embedding.new_zeros(embedding.shape[0], length)
    return concatenated(values[:, :0].to(embedding.dtype), values, length)


class Embedding(nn.Module):
    """Embeds c_noise [B] as a vector [B, width], with any label [B], vector [B, values] and mean of tokens."""

    def __init__(self, width: int, classes: int, noise_span: Sequence[float], values: int) -> None:
        super().__init__()
        self.classes = classes
        self.noise_span = noise_span
        self.values = values
        self.noise = nn.Linear(2 * FREQUENCIES, width)
        self.vector = nn.Linear(values, width, bias=False) if values else None
        self.label = nn.Embedding(classes + 1, width) if classes else None
        self.mix = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())

    def forward(
        self, c_noise: Tensor, label: Tensor | None, values: Tensor | None, context: Context | None = None
    ) -> Tensor:
        features = fourier_features(c_noise, self.noise_span)
        embedding = self.noise(features.to(self.noise.weight.dtype))
        if self.label is not None:
            embedding = embedding + self.label(labels_or_null(label, self.classes, c_noise))
        if self.vector is not None:
            embedding = embedding + self.vector(values_or_null(values, self.values, embedding))
        if context is not None:
            embedding = embedding + context.mean
        return self.mix(embedding)
