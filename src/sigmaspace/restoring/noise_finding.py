"""Working out the noise of a measurement from that measurement alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.restoring.blocks import Spectra, too_few_values
from sigmaspace.restoring.jpeg import WHITE, Jpeg
from sigmaspace.restoring.noise import Noise
from sigmaspace.restoring.noise_fit import Fit, fitted_noise, levels_between

MIN_VALUES = 16
#: Values were clipped at an end if this many lie on it, beyond so many times those that lie on the next value.
MIN_CLIPPED, MIN_PILE = 5, 2
#: Noise is none if it is under this many times the least that could be told.
NEGLIGIBLE = 1.5
#: A JPEG's planes of chroma can have this share of a channel's noise.
MIN_CHROMA_SHARE = 0.25
#: Channels have noise of their own if one of them has under this share of what they seem to have together.
MAX_OWN_SHARE = 0.75
#: The median of |z| for a unit Gaussian z.
MEDIAN_SIZE = 0.6745


@dataclass(frozen=True, eq=False)
class NoiseFinder:
    """For measurements [C, *size] on a grid, in float64 and the data's units, in which NaN is a gap.

    Attributes:
        simulate: it gives measurements [N, C, *size] of examples that have the model's spectrum, with no noise.
        least: for each channel, the least noise that could be told from none.
        harmless: noise below this is taken for none.
        bounds: the ends of the measurements' type.
        is_shared: whether the channels are known to be in one unit, and so have one noise.
        is_expected: whether there is no operator, so that a whole measurement can only have been given for its noise.
    """

    simulate: Callable[[], Tensor]
    least: Tensor
    harmless: float
    bounds: tuple[float, float]
    is_shared: bool
    is_expected: bool

    def noise_of(self, values: Tensor, jpeg: Jpeg | None = None) -> Noise:
        if not values.isfinite().any():
            return Noise((0.0,))
        low, high = (0.0, float(WHITE)) if jpeg else self._clipping(values)
        fits = self._fits(values, low, high, jpeg)
        std, gain, darkest, floor, _ = zip(*fits, strict=True)
        noise = Noise(std, gain, darkest, floor, jpeg=jpeg)
        if not any(std):
            return noise
        low = low if (values <= low).any() else -math.inf
        high = high if (values >= high).any() else math.inf
        return replace(noise, low=low, high=high)

    def _fits(self, values: Tensor, low: float, high: float, jpeg: Jpeg | None) -> list[Fit]:
        """One for all channels, or one for each. Colours are best taken together, since chroma has little detail."""
        is_aligned = values.isfinite().all(0).sum() * len(values) >= MIN_VALUES  # unlike a mosaic's colours
        if jpeg or (self.is_shared and is_aligned):
            return [self._fit(self._together, values, float(self.least.max()), low, high, jpeg)]
        own = [
            self._fit(spectra, channel, float(least), low, high)
            for spectra, channel, least in zip(self._apart, values.split(1), self.least, strict=True)
        ]
        if self.is_shared:
            return [own[int(values.isfinite().flatten(1).sum(1).argmax())]]
        if not is_aligned or (len(values), values.ndim) != (3, 3):
            return own
        shared = self._fit(self._together, values, float(self.least.max()), low, high)
        means = values.flatten(1).nanmean(1).tolist()
        expected = [math.sqrt(shared.floor + shared.gain * max(mean - shared.darkest, 0)) for mean in means]
        differ = any(fit.std < MAX_OWN_SHARE * std for fit, std in zip(own, expected, strict=True))
        return own if differ else [shared]

    def _fit(
        self, spectra: Spectra, values: Tensor, least: float, low: float, high: float, jpeg: Jpeg | None = None
    ) -> Fit:
        known = values[values.isfinite()]
        if not len(known):
            return Fit()
        if len(known) < MIN_VALUES:
            raise too_few_values()
        levels = levels_between(least * (MIN_CHROMA_SHARE if jpeg else 1), 2 * float(known.std()))
        evidence = spectra.jpeg_evidence(values, levels, jpeg) if jpeg else spectra.evidence(values, levels)
        is_expected = self.is_expected and not jpeg and len(known) == values.numel()
        fit = fitted_noise(evidence, levels, low, high, is_expected)
        if is_expected and not fit.std and values.ndim == 3:  # an edge in every block can hide the noise
            fit = fitted_noise(spectra.in_small_blocks.evidence(values, levels), levels, low, high, is_expected)
        if fit.std < max(NEGLIGIBLE * least, self.harmless):
            return Fit()
        # A value of no photons at all is still uncertain by about half of one.
        return fit._replace(floor=max(fit.floor, least**2, min(fit.gain / 2, fit.std) ** 2))

    @cached_property
    def _together(self) -> Spectra:
        return Spectra(self.simulate())

    @cached_property
    def _apart(self) -> list[Spectra]:
        return [Spectra(channel) for channel in self.simulate().split(1, dim=1)]

    def _clipping(self, values: Tensor) -> tuple[float, float]:
        known = values[values.isfinite()]
        return _lower_bound(known, self.bounds[0]), -_lower_bound(-known, -self.bounds[1])


def _lower_bound(values: Tensor, of_type: float) -> float:
    """The least value, if the values pile up on it or their type ends there."""
    least = values.min()
    rest = values[values > least]
    count, next_count = len(values) - len(rest), int((rest == rest.min()).sum()) if len(rest) else 0
    return float(least) if least <= of_type or count >= MIN_CLIPPED + MIN_PILE * next_count else -math.inf


def noise_of_k_space(values: Tensor, least: Tensor, is_shared: bool) -> Noise:
    """For centred k-space [C, *size]. A real example has m(-k) = conj m(k), so their difference is only noise."""
    axes = tuple(range(1, values.ndim))
    opposite = values.flip(axes).roll([1 - values.shape[axis] % 2 for axis in axes], axes)
    sizes = torch.view_as_real(values - opposite.conj()).abs().flatten(0 if is_shared else 1)
    sizes = sizes.view(-1, sizes.shape[-1])
    if sizes.isfinite().sum(1).min() < 2 * MIN_VALUES:
        raise InputError(
            "The noise of k-space is estimated from opposite frequencies, and too few were measured. "
            "Give it with --noise-std."
        )
    stds = sizes.nanmedian(1).values / (MEDIAN_SIZE * math.sqrt(2))
    stds = stds.where(stds > NEGLIGIBLE * least.min(), 0)
    return Noise(tuple(stds.tolist()), floor=tuple(stds.square().tolist()))
