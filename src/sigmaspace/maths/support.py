"""Which values the data can take, in the model's space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.maths.tensors import flat, per_channel, per_example
from sigmaspace.registry import register


@register("support")
@dataclass(frozen=True)
class Support:
    """All that a likelihood needs to know of a codec. Each field has a value for each channel, or one for all.

    Attributes:
        scale: the size of one standardised unit in the data's own units. Zero marks a constant.
        width: the distance between neighbouring values of quantised data; None for real values.
        low, high: its least and greatest value.
        dimensions: how many values an example has that vary, if the model's space has another number.
    """

    kind = "support"
    scale: Sequence[float] = (1.0,)
    width: Sequence[float] | None = None
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    dimensions: int | None = None

    def lattice(self, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`width`, `low` and `high`, shaped to broadcast against a batch."""
        return per_channel(self.width or (), like), per_channel(self.low, like), per_channel(self.high, like)

    def varying(self, like: Tensor) -> Tensor:
        """False for the channels that are constant, shaped to broadcast against a batch."""
        return per_channel([scale != 0 for scale in self.scale], like) != 0

    def mean(self, values: Tensor) -> Tensor:
        """[B, C, ...] -> [B], over the elements that are not constant."""
        if self.dimensions:
            return flat(values.where(self.varying(values), 0)).sum(1) / self.dimensions
        if all(self.scale):
            return flat(values).mean(1)
        varying = self.varying(values)
        return flat(values.where(varying, 0)).mean(1) / varying.to(values).mean()

    def per_dimension(self, nats: Tensor, like: Tensor) -> Tensor:
        """The same from values for each element of a batch `like`, or from totals for each example [B]."""
        if nats.ndim > 1:
            return self.mean(nats)
        return nats / (self.dimensions or like[0].numel() * self.varying(like).to(nats).mean())

    @property
    def log_scale(self) -> float:
        """The log-determinant for each element: what decoding adds to a real value's nats."""
        scales = [scale for scale in self.scale if scale]
        return sum(map(math.log, scales)) / max(len(scales), 1)


@register("fourier")
@dataclass(frozen=True)
class FourierFeatures:
    """Extra inputs that show a network the fine structure of quantised data (Kingma et al. 2021, section 5).

    For each channel: the sine and cosine of x at periods of one and two quantisation steps, which fade as noise
    makes them meaningless, and x's distance from each bound in units of sigma. 16-bit activations
    could not recover any of these from x. [B, C, ...] -> [B, 6 C, ...].
    """

    kind = "features"
    per_channel = 6
    support: Support

    def __call__(self, x: Tensor, sigma: Tensor) -> Tensor:
        width, low, high = self.support.lattice(x)
        sigma = per_example(sigma, x)
        features = [(distance / sigma).clamp(max=4) / 2 - 2 for distance in (x - low, high - x)]
        for frequency in (2 * math.pi / width, math.pi / width):
            angle = frequency * (x - low)
            fade = (-((frequency * sigma) ** 2) / 8).exp()
            features += [fade * angle.sin(), fade * angle.cos()]
        return torch.cat(features, dim=1)
