"""How a network is told the noise level, the class and any other condition."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

FREQUENCIES = 32
EDM_NOISE_SPAN = (-1.55, 1.1)  # ln(sigma) / 4 at sigma = 0.002 and 80


def fourier_features(c_noise: Tensor, span: Sequence[float]) -> Tensor:
    """[B] -> [B, 2 FREQUENCIES]: sines and cosines of c_noise, measured as a fraction of `span`.

    The span makes one set of frequencies suit every recipe's c_noise, be it ln(sigma) / 4 or 999 t.
    The frequencies are not a buffer, which `.half()` would round.
    """
    fraction = (c_noise.float() - span[0]) / (span[1] - span[0])
    angles = fraction[:, None] * torch.linspace(0, 6, FREQUENCIES, device=c_noise.device).exp2()
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def labels_or_null(label: Tensor | None, classes: int, c_noise: Tensor) -> Tensor:
    """Index `classes` is the null class, which stands for "no label"."""
    return torch.full_like(c_noise, classes, dtype=torch.long) if label is None else label


def concatenated(x: Tensor, extra: Tensor | None, channels: int) -> Tensor:
    """x [B, C, ...] with more channels after its own. Those that `extra` leaves out are zero, which means "none"."""
    if not channels:
        return x
    given = [] if extra is None else [extra.to(x.dtype)]
    missing = channels - sum(part.shape[1] for part in given)
    return torch.cat([x, *given, x.new_zeros(x.shape[0], missing, *x.shape[2:])], dim=1)


class Embedding(nn.Module):
    """(c_noise [B], label [B] or None, values [B, values] or None) -> [B, width]."""

    def __init__(self, width: int, classes: int, noise_span: Sequence[float], values: int) -> None:
        super().__init__()
        self.classes, self.noise_span, self.values = classes, noise_span, values
        self.noise = nn.Linear(2 * FREQUENCIES, width)
        self.vector = nn.Linear(values, width, bias=False) if values else None
        self.label = nn.Embedding(classes + 1, width) if classes else None
        self.mix = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())

    def forward(self, c_noise: Tensor, label: Tensor | None, values: Tensor | None) -> Tensor:
        embedding = self.noise(fourier_features(c_noise, self.noise_span).to(self.noise.weight.dtype))
        if self.label is not None:
            embedding = embedding + self.label(labels_or_null(label, self.classes, c_noise))
        if self.vector is not None:
            embedding = embedding + self.vector(concatenated(embedding[:, :0], values, self.values))
        return self.mix(embedding)
