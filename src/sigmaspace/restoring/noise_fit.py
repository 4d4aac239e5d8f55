"""The noise that makes a measurement's blocks most likely: none, white, or one whose variance grows with brightness.

Each block's likelihood is tabulated at a geometric series of noise levels. A position is a fractional index into that
series, so the standard deviation at the position t is levels[0] LEVEL_RATIO^t.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.maths.truncation import rectified
from sigmaspace.restoring.block_likelihoods import Evidence

#: The ratio between neighbouring levels of noise. The likelihood is interpolated between them.
LEVEL_RATIO = 2**0.2
#: A search ends among this many positions, between the neighbours of the best level.
FINE_POSITIONS = 25
#: The shares of the typical variance that photons may have.
PHOTON_SHARES = (0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.87, 0.92, 0.96, 0.98, 0.995)
#: The noise and the mixture of signals are fitted in turn so many times.
ROUNDS = 4
#: Each fit of the mixture takes so many steps of EM.
EM_STEPS = 6
#: The kinds of signal share the weight of this many blocks as a prior, so that none falls to zero.
PRIOR_BLOCKS = 2.0
#: How much each of these must raise the log likelihood to be believed.
MIN_GAIN_FOR_NOISE = 4.0
MIN_GAIN_FOR_EXPECTED_NOISE = 2.0
MIN_GAIN_FOR_TEXTURE = 3.0
MIN_GAIN_FOR_PHOTONS = 8.0
#: Allowing for texture lowers any estimate a little. It has found some only if it leaves less than this share.
MAX_TEXTURED_SHARE = 0.8
#: No block is quite Gaussian, so each can add about this much to any gain.
GAIN_OF_A_BLOCK = 0.03
#: In a large picture even a slight growth is sure. It matters if the brightest noise is this many times the darkest.
MIN_PHOTON_RATIO = 1.35


class NoiseFit(NamedTuple):
    """Noise of the variance `floor` + `gain` (y - `darkest`), whose root mean square is `std`. The default is none."""

    std: float = 0.0
    gain: float = 0.0
    darkest: float = 0.0
    floor: float = 0.0
    log_likelihood: float = -math.inf


class SearchResult(NamedTuple):
    """The best position among the levels, with the index of the best share of photons."""

    position: float
    share_index: int
    log_likelihood: float


def levels_between(smallest: float, largest: float) -> Tensor:
    """At least three levels, from `smallest` to `largest` or a little beyond."""
    steps = math.ceil(math.log(max(largest, smallest) / smallest, LEVEL_RATIO))
    return smallest * LEVEL_RATIO ** torch.arange(max(steps, 2) + 1, dtype=torch.float64)


def fit_noise(evidence: Evidence, levels: Tensor, low: float, high: float, is_expected: bool) -> NoiseFit:
    """Texture can pass for noise, and noise for texture. So texture is allowed for only where the blocks show it.

    Unless noise `is_expected`, it is none if texture could explain it all. Values were clipped at `low` and `high`.
    """
    slack = GAIN_OF_A_BLOCK * len(evidence.shares)
    gain_for_noise = MIN_GAIN_FOR_EXPECTED_NOISE if is_expected else MIN_GAIN_FOR_NOISE + slack
    gain_for_photons = MIN_GAIN_FOR_PHOTONS + slack

    textured = NoiseSearch(evidence, levels, low, high).best(gain_for_noise, gain_for_photons)
    if not textured.std and not is_expected:
        return textured
    plain = NoiseSearch(evidence.without_texture(), levels, low, high).best(gain_for_noise, gain_for_photons)
    is_significant = textured.log_likelihood - plain.log_likelihood > MIN_GAIN_FOR_TEXTURE + slack
    if is_significant and textured.std < MAX_TEXTURED_SHARE * plain.std:
        return textured
    return plain


class NoiseSearch:
    """Maximum likelihood, over the noise and over the weights of the kinds of signal among the n blocks.

    `low` and `high` are where the values were clipped, which took some of the noise from the blocks near them.

    Attributes:
        likelihoods: [n, levels, kinds], each divided by the largest over the kinds.
        log_peaks: the logarithms of those divisors, [n, levels].
        above_darkest: the brightness of each part of each block over that of the darkest, [n, C, parts].
    """

    def __init__(self, evidence: Evidence, levels: Tensor, low: float, high: float) -> None:
        self.levels = levels
        self.low = low
        self.high = high
        self.channel_shares = evidence.shares
        self.log_peaks = evidence.log_likelihoods.amax((2, 3))
        self.likelihoods = (evidence.log_likelihoods.flatten(2) - self.log_peaks[..., None]).clamp_(min=-40).exp_()
        self.brightness = evidence.brightness
        self.darkest = float(self.brightness.min())
        self.above_darkest = self.brightness - self.darkest
        self.typical_brightness = max(float(self.above_darkest.mean()), 1e-30)

    def best(self, gain_for_noise: float, gain_for_photons: float) -> NoiseFit:
        """No noise, white noise or photon noise: each must raise the log likelihood of the last by its gain."""
        white = self._fit(photon_shares=(0.0,), guess=NoiseFit())
        if white.log_likelihood - self._log_likelihood_without_noise() < gain_for_noise:
            return NoiseFit(log_likelihood=white.log_likelihood)
        photon = self._fit(PHOTON_SHARES, guess=white)
        if photon.log_likelihood - white.log_likelihood > gain_for_photons and self._grows_enough(photon):
            return photon
        return white

    def _grows_enough(self, fit: NoiseFit) -> bool:
        # Whole blocks, since the mean of a part is itself so noisy that it would stretch the range.
        extremes = self.above_darkest.mean(2).quantile(torch.tensor([0.02, 0.98], dtype=torch.float64))
        dark_variance, bright_variance = (fit.floor + fit.gain * extremes).tolist()
        return bright_variance > MIN_PHOTON_RATIO**2 * dark_variance

    def _fit(self, photon_shares: tuple[float, ...], guess: NoiseFit) -> NoiseFit:
        """Fit the noise and the weights in turn. The first `guess` says only how much was lost to clipping."""
        fit = guess
        weights = self._even_weights()
        for _ in range(ROUNDS):
            offsets = self._offsets(fit, photon_shares)
            found = self._search(self._log_likelihood_table(weights), offsets)
            std = float(self.levels[0]) * LEVEL_RATIO**found.position
            share = photon_shares[found.share_index]
            fit = NoiseFit(
                std=std,
                gain=share * std**2 / self.typical_brightness,
                darkest=self.darkest,
                floor=(1 - share) * std**2,
                log_likelihood=found.log_likelihood,
            )
            weights = self._reweighted(weights, found.position + offsets[found.share_index])
        return fit

    def _log_likelihood_without_noise(self) -> float:
        """That at the lowest level."""
        weights = self._even_weights()
        positions = torch.zeros(len(self.log_peaks))
        for _ in range(ROUNDS - 1):
            weights = self._reweighted(weights, positions)
        return float(self._log_likelihood_table(weights)[:, 0].sum())

    def _offsets(self, fit: NoiseFit, photon_shares: tuple[float, ...]) -> Tensor:
        """Each block's position less that of the noise as a whole, for each share of photons: [shares, n]."""
        kept = self._kept_after_clipping(fit) * self.channel_shares[..., None]
        if_white = kept.mean(2).sum(1)
        if_all_photons = (kept * self.above_darkest / self.typical_brightness).mean(2).sum(1)
        shares = torch.tensor(photon_shares, dtype=torch.float64)
        relative_variances = torch.lerp(if_white, if_all_photons, shares[:, None])
        return relative_variances.log().float() / (2 * math.log(LEVEL_RATIO))

    def _search(self, table: Tensor, offsets: Tensor) -> SearchResult:
        """Find the best level for a middling share of photons, and then try every share finely round it."""
        coarse = torch.arange(len(self.levels), dtype=torch.float32)
        middling = offsets[len(offsets) // 2]
        nearest = coarse[_interpolated(table, coarse[:, None] + middling).sum(1).argmax()]

        fine = (nearest + torch.linspace(-1.5, 1.5, FINE_POSITIONS)).clamp(min=0)
        scores = _interpolated(table, fine[:, None, None] + offsets).sum(2)
        position_index, share_index = divmod(int(scores.argmax()), len(offsets))
        return SearchResult(float(fine[position_index]), share_index, float(scores.max()))

    def _even_weights(self) -> Tensor:
        kinds = self.likelihoods.shape[2]
        return torch.full((kinds,), 1 / kinds)

    def _log_likelihood_table(self, weights: Tensor) -> Tensor:
        """Each block's log likelihood at each level, [n, levels]."""
        return (self.likelihoods @ weights).log() + self.log_peaks

    def _reweighted(self, weights: Tensor, positions: Tensor) -> Tensor:
        """EM for the weights of the kinds of signal, with each block at its own position among the levels."""
        blocks = torch.arange(len(positions))
        positions = positions.clamp(0, len(self.levels) - 1.001)
        below = self.likelihoods[blocks, positions.long()]
        above = self.likelihoods[blocks, positions.long() + 1]
        likelihoods = below.log().lerp(above.log(), positions.frac()[:, None]).softmax(1)
        for _ in range(EM_STEPS):
            counts = weights * ((1 / (likelihoods @ weights)) @ likelihoods)
            weights = (counts + PRIOR_BLOCKS / len(weights)) / (len(blocks) + PRIOR_BLOCKS)
        return weights

    def _kept_after_clipping(self, fit: NoiseFit) -> Tensor:
        """The share of its noise's variance that each part keeps, [n, C, parts]."""
        if not fit.std:
            return torch.ones_like(self.brightness)
        dark_std = math.sqrt(fit.floor)
        own_std = (fit.floor + fit.gain * self.above_darkest).sqrt()
        kept_at_low = _clipped_variance((self.brightness - self.low) / dark_std)
        kept_at_high = _clipped_variance((self.high - self.brightness) / own_std)
        return kept_at_low * kept_at_high


def _clipped_variance(distance: Tensor) -> Tensor:
    """The variance of clipped unit noise whose mean is this far inside the bound. The truth is never outside it."""
    means, variances = rectified(torch.linspace(0, 5, 101, dtype=torch.float64))
    return variances[torch.searchsorted(means, distance.contiguous()).clamp(max=len(means) - 1)]


def _interpolated(table: Tensor, positions: Tensor) -> Tensor:
    """Each row of a table [n, levels] at its positions [..., n], by the parabola through the three nearest levels."""
    count, levels = table.shape
    positions = positions.clamp(0, levels - 1)
    nearest = positions.round().clamp(1, levels - 2)
    t = positions - nearest
    flat_index = nearest.long() + torch.arange(count) * levels
    before = table.take(flat_index - 1)
    at = table.take(flat_index)
    after = table.take(flat_index + 1)
    return at + t * (after - before) / 2 + t**2 * (after + before - 2 * at) / 2
