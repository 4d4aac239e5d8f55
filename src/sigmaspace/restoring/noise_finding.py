"""Working out the noise of a measurement from that measurement alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.restoring.blocks import BlockSpectra, too_few_values
from sigmaspace.restoring.jpeg import WHITE, Jpeg
from sigmaspace.restoring.noise import Noise, white_noise
from sigmaspace.restoring.noise_fit import NoiseFit, fit_noise, levels_between

MIN_VALUES = 16
#: Values were clipped at an end if this many lie on it, beyond `MIN_PILE` times those that lie on the next value.
MIN_CLIPPED = 5
MIN_PILE = 2
#: Noise is none if it is under this many times the least that could be detected.
NEGLIGIBLE = 1.5
#: A JPEG's planes of chroma can have this share of a channel's noise.
MIN_CHROMA_SHARE = 0.25
#: Channels have noise of their own if one of them has under this share of what they seem to have together.
MAX_OWN_SHARE = 0.75
#: The median of |z| for a unit Gaussian z.
MEDIAN_SIZE = 0.6745


@dataclass(frozen=True, eq=False)
class NoiseFinder:
    """Estimates the noise of measurements [C, *size] on a grid, in float64 and the data's units. NaN is a gap.

    Attributes:
        simulate: gives measurements [N, C, *size] of examples that have the model's spectrum, with no noise.
        detectable: for each channel, the least noise that could be told from none.
        harmless: noise below this is taken for none.
        bounds: the ends of the measurements' type.
        is_shared: whether the channels are known to be in one unit, and so have one noise.
        is_expected: whether there is no operator, so that a whole measurement can only have been given for its noise.
    """

    simulate: Callable[[], Tensor]
    detectable: Tensor
    harmless: float
    bounds: tuple[float, float]
    is_shared: bool
    is_expected: bool

    def noise_of(self, values: Tensor, jpeg: Jpeg | None = None) -> Noise:
        if not values.isfinite().any():
            return Noise((0.0,))
        low, high = self._clipping_bounds(values, jpeg)
        std, gain, darkest, floor, _ = zip(*self._fit_channels(values, low, high, jpeg), strict=True)
        noise = Noise(std, gain, darkest, floor, jpeg=jpeg)
        if any(std) and (values <= low).any():
            noise = replace(noise, low=low)
        if any(std) and (values >= high).any():
            noise = replace(noise, high=high)
        return noise

    def _clipping_bounds(self, values: Tensor, jpeg: Jpeg | None) -> tuple[float, float]:
        if jpeg:
            return 0.0, float(WHITE)
        known = values[values.isfinite()]
        lowest, highest = self.bounds
        return _lower_bound(known, lowest), -_lower_bound(-known, -highest)

    def _fit_channels(self, values: Tensor, low: float, high: float, jpeg: Jpeg | None) -> list[NoiseFit]:
        """One fit for all channels, or one for each. Colours are best taken together, as chroma has little detail."""
        detectable = float(self.detectable.max())
        are_aligned = values.isfinite().all(0).sum() * len(values) >= MIN_VALUES  # unlike a mosaic's colours
        if jpeg or (self.is_shared and are_aligned):
            return [self._fit(self._joint_spectra, values, detectable, low, high, jpeg)]

        separate = [
            self._fit(spectra, channel, float(least), low, high)
            for spectra, channel, least in zip(self._channel_spectra, values.split(1), self.detectable, strict=True)
        ]
        if self.is_shared:
            best_measured = int(values.isfinite().flatten(1).sum(1).argmax())
            return [separate[best_measured]]

        is_colour_picture = len(values) == 3 and values.ndim == 3
        if are_aligned and is_colour_picture:
            joint = self._fit(self._joint_spectra, values, detectable, low, high)
            if not _channels_differ(values, separate, joint):
                return [joint]
        return separate

    def _fit(
        self,
        spectra: BlockSpectra,
        values: Tensor,
        detectable: float,
        low: float,
        high: float,
        jpeg: Jpeg | None = None,
    ) -> NoiseFit:
        known = values[values.isfinite()]
        if not len(known):
            return NoiseFit()
        if len(known) < MIN_VALUES:
            raise too_few_values()

        largest = 2 * float(known.std())
        if jpeg:
            levels = levels_between(detectable * MIN_CHROMA_SHARE, largest)
            fit = fit_noise(spectra.jpeg_evidence(values, levels, jpeg), levels, low, high, is_expected=False)
        else:
            levels = levels_between(detectable, largest)
            is_expected = self.is_expected and len(known) == values.numel()
            fit = fit_noise(spectra.evidence(values, levels), levels, low, high, is_expected)
            if is_expected and not fit.std and values.ndim == 3:  # an edge in every block can hide the noise
                fit = fit_noise(spectra.in_small_blocks.evidence(values, levels), levels, low, high, is_expected)

        if fit.std < max(NEGLIGIBLE * detectable, self.harmless):
            return NoiseFit()
        # A value of no photons at all is still uncertain by about half of one.
        half_a_photon = min(fit.gain / 2, fit.std)
        return fit._replace(floor=max(fit.floor, detectable**2, half_a_photon**2))

    @cached_property
    def _joint_spectra(self) -> BlockSpectra:
        return BlockSpectra(self.simulate())

    @cached_property
    def _channel_spectra(self) -> list[BlockSpectra]:
        return [BlockSpectra(channel) for channel in self.simulate().split(1, dim=1)]


def noise_of_k_space(values: Tensor, detectable: Tensor, is_shared: bool) -> Noise:
    """For centred k-space [C, *size]. A real example has m(-k) = conj m(k), so their difference is only noise."""
    axes = tuple(range(1, values.ndim))
    shifts = [1 - values.shape[axis] % 2 for axis in axes]  # an axis of even length has its origin off centre
    opposite = values.flip(axes).roll(shifts, axes)
    differences = torch.view_as_real(values - opposite.conj()).abs()
    groups = 1 if is_shared else len(values)
    differences = differences.reshape(groups, -1)
    if differences.isfinite().sum(1).min() < 2 * MIN_VALUES:
        raise InputError(
            "The noise of k-space is estimated from opposite frequencies, and too few were measured. "
            "Give it with --noise-std."
        )
    stds = differences.nanmedian(1).values / (MEDIAN_SIZE * math.sqrt(2))
    return white_noise(stds.where(stds > NEGLIGIBLE * detectable.min(), 0).tolist())


def _channels_differ(values: Tensor, separate: list[NoiseFit], joint: NoiseFit) -> bool:
    """Whether some channel has far less noise than the joint fit gives at its mean brightness."""
    means = values.flatten(1).nanmean(1).tolist()
    expected = [math.sqrt(joint.floor + joint.gain * max(mean - joint.darkest, 0)) for mean in means]
    return any(fit.std < MAX_OWN_SHARE * std for fit, std in zip(separate, expected, strict=True))


def _lower_bound(values: Tensor, lowest_of_type: float) -> float:
    """The least value, if the values pile up on it or their type ends there, and otherwise minus infinity."""
    least = values.min()
    rest = values[values > least]
    count = len(values) - len(rest)
    next_count = 0
    if len(rest):
        next_count = int((rest == rest.min()).sum())
    if least <= lowest_of_type or count >= MIN_CLIPPED + MIN_PILE * next_count:
        return float(least)
    return -math.inf
