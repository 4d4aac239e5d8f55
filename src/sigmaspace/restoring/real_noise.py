"""Noise that is not white and Gaussian: it grows with the brightness, is clipped, or has passed through JPEG.

A sensor gives z = A(y) + s e, and clipping and JPEG keep only an interval in which z lies. Suppose that A(y) has the
mean p and the variance v, so that z has the variance t = v + s^2. Then E[A(y) | interval] = p + (v / t) (E[z] - p),
which is the Gaussian update with the truncated mean of z in place of the measurement.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from sigmaspace.maths.measurement import Expected
from sigmaspace.maths.tensors import flat
from sigmaspace.maths.truncation import rectified, truncated
from sigmaspace.restoring.jpeg import Jpeg

#: Noise reaches no bound that is this many standard deviations away.
MAX_REACH = 8.0


@dataclass(frozen=True, eq=False)
class RealNoise:
    """What each example's noise has beside its size. All are in the units of m, and are [B, C or 1, 1, ...].

    Attributes:
        gain: how much the variance grows with the brightness, from `darkest` upwards.
        typical: the brightness at which the noise has the measurement's `std`.
        low, high: where the values were clipped, which may be at infinity.
        unit: the grey levels in one unit of m.
        jpeg: how all of the examples were then compressed, if they were.
    """

    gain: Tensor
    darkest: Tensor
    typical: Tensor
    low: Tensor
    high: Tensor
    unit: Tensor
    jpeg: Jpeg | None = None

    def rows(self, index: Tensor) -> Self:
        return replace(
            self,
            gain=self.gain[index],
            darkest=self.darkest[index],
            typical=self.typical[index],
            low=self.low[index],
            high=self.high[index],
            unit=self.unit[index],
        )

    def variance(self, std: Tensor, predicted: Tensor) -> Tensor:
        """s^2 for each value, if the clean measurement is `predicted`."""
        return std**2 + self.gain * (predicted.maximum(self.darkest) - self.typical)

    def expected(self, values: Tensor, known: Tensor, std: Tensor, predicted: Tensor, error: Tensor) -> Expected:
        """What the `known` values say about a prediction, of whose `error` this is one draw."""
        if self.jpeg:
            residual = (values - self._clipped_mean(std, predicted)).where(known, 0)
            return _through_jpeg(self.jpeg, residual, self.variance(std, predicted), error, self.unit)
        return self._through_clipping(values, known, std, predicted, error)

    def _through_clipping(
        self, values: Tensor, known: Tensor, std: Tensor, predicted: Tensor, error: Tensor
    ) -> Expected:
        """A value at a bound says only that z lies beyond it. Any other value is z."""
        is_low = values <= self.low
        is_clipped = is_low | (values >= self.high)
        prediction_variance = error.square().mean(tuple(range(2, error.ndim)), keepdim=True)
        # No count of photons is negative, so only the noise of darkness can pass the lower bound.
        noise_variance = self.variance(std, torch.where(is_low, self.darkest, predicted))
        total_std = (prediction_variance + noise_variance).sqrt()

        distance = (values - predicted) / total_std
        mean, log_mass = truncated(distance.where(~is_low, -math.inf), distance.where(is_low, math.inf))
        residual = torch.where(is_clipped, mean, distance) * total_std
        log_offset = torch.where(is_clipped, log_mass + mean.square() / 2, -total_std.log())
        log_offset = log_offset + (prediction_variance + std**2).log() / 2
        return Expected(residual.where(known, 0), flat(log_offset.where(known, 0)).sum(1))

    def _clipped_mean(self, std: Tensor, predicted: Tensor) -> Tensor:
        """E[clip(z)], which is nearer to the middle than the prediction is."""
        dark_std = self.variance(std, self.darkest).sqrt()
        own_std = self.variance(std, predicted).sqrt()
        below = dark_std * rectified(((self.low - predicted) / dark_std).clamp(min=-MAX_REACH)).mean
        above = own_std * rectified(((predicted - self.high) / own_std).clamp(min=-MAX_REACH)).mean
        return predicted + below - above


def _through_jpeg(jpeg: Jpeg, residual: Tensor, variance: Tensor, error: Tensor, unit: Tensor) -> Expected:
    """Each coefficient lies within half a step of the file's. They are taken to be independent."""
    residuals = jpeg.analyse(residual * unit)
    errors = jpeg.analyse(error * unit)
    plane_variances = torch.einsum("kc,bchw->bkhw", jpeg.colours(residual).square(), variance * unit**2)

    means = []
    log_offset = residual.new_zeros(len(residual))
    for plane, distance in enumerate(residuals):
        noise_variance = jpeg.blocks(plane_variances[:, plane, None], plane)[:, 0].mean((3, 4), keepdim=True)
        prediction_variance = errors[plane].square().mean((1, 2), keepdim=True)
        total_std = (prediction_variance + noise_variance / math.prod(jpeg.pooling(plane))).sqrt()
        half_step = jpeg.steps(plane, distance) / 2
        mean, log_mass = truncated((distance - half_step) / total_std, (distance + half_step) / total_std)
        means.append(mean * total_std)
        log_offset = log_offset + flat(log_mass + mean.square() / 2 + total_std.log()).sum(1)
    return Expected(jpeg.synthesise(means, residual) / unit, log_offset)
