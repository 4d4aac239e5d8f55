"""The noise that makes a measurement's blocks most likely: none, white, or one whose variance grows with brightness."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.maths.truncation import rectified
from sigmaspace.restoring.blocks import Evidence

#: The ratio between the neighbouring levels of noise at which a likelihood is known. It is interpolated between them.
LEVEL_RATIO = 2**0.2
#: A search ends among this many sizes, between the neighbours of the best level.
FINE_SIZES = 25
#: The shares of the typical variance that photons may have.
PHOTON_SHARES = (0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.87, 0.92, 0.96, 0.98, 0.995)
#: The noise and the mixture of signals are fitted in turn so many times, and the mixture by so many steps of EM.
ROUNDS, EM_STEPS = 4, 6
#: Every kind of signal keeps a part of the weight of this many blocks.
PRIOR_BLOCKS = 2.0
#: How much each of these must raise the log likelihood to be believed.
MIN_GAIN_FOR_NOISE, MIN_GAIN_FOR_EXPECTED_NOISE = 4.0, 2.0
MIN_GAIN_FOR_TEXTURE, MIN_GAIN_FOR_PHOTONS = 3.0, 8.0
#: Allowing for texture lowers any estimate a little. It has found some only if it leaves less than this share.
MAX_TEXTURED_SHARE = 0.8
#: No block is quite Gaussian, so each can add about this much to any gain.
GAIN_OF_A_BLOCK = 0.03
#: In a large picture even a slight growth is sure. It matters if the brightest noise is this many times the darkest.
MIN_PHOTON_RATIO = 1.35


class Fit(NamedTuple):
    """Noise of the variance `floor` + `gain` (y - `darkest`), whose root mean square is `std`."""

    std: float = 0.0
    gain: float = 0.0
    darkest: float = 0.0
    floor: float = 0.0
    log_likelihood: float = -math.inf


def levels_between(least: float, most: float) -> Tensor:
    count = max(math.ceil(math.log(max(most, least) / least, LEVEL_RATIO)), 2) + 1
    return least * LEVEL_RATIO ** torch.arange(count, dtype=torch.float64)


def fitted_noise(evidence: Evidence, levels: Tensor, low: float, high: float, is_expected: bool) -> Fit:
    """Texture can pass for noise, and noise for texture. So texture is allowed for only where the blocks show it.

    Unless noise `is_expected`, it is none if texture could explain it all.
    """
    slack = GAIN_OF_A_BLOCK * len(evidence.shares)
    needed = MIN_GAIN_FOR_EXPECTED_NOISE if is_expected else MIN_GAIN_FOR_NOISE + slack, MIN_GAIN_FOR_PHOTONS + slack
    textured = NoiseSearch(evidence, levels, low, high).best(*needed)
    if not (textured.std or is_expected):
        return textured
    usual = NoiseSearch(evidence.without_texture(), levels, low, high).best(*needed)
    is_sure = textured.log_likelihood - usual.log_likelihood > MIN_GAIN_FOR_TEXTURE + slack
    return textured if is_sure and textured.std < MAX_TEXTURED_SHARE * usual.std else usual


class NoiseSearch:
    """Maximum likelihood, over the noise and over how common each kind of signal is among the blocks.

    `low` and `high` are where the values were clipped, which took some of the noise from the blocks near them.
    """

    def __init__(self, evidence: Evidence, levels: Tensor, low: float, high: float) -> None:
        self.levels, self.low, self.high = levels, low, high
        self.shares, self.brightness = evidence.shares, evidence.brightness
        self.peaks = evidence.log_likelihoods.amax((2, 3))
        self.likelihoods = (evidence.log_likelihoods.flatten(2) - self.peaks[..., None]).clamp_(min=-40).exp_()
        self.darkest = float(self.brightness.min())
        self.above = self.brightness - self.darkest
        self.typical = max(float(self.above.mean()), 1e-30)

    def best(self, gain_for_noise: float, gain_for_photons: float) -> Fit:
        """The simplest noise, unless the next raises the log likelihood by so much."""
        white = self._fitted((0.0,), Fit())
        if white.log_likelihood - self._without_noise() < gain_for_noise:
            return Fit(log_likelihood=white.log_likelihood)
        photon = self._fitted(PHOTON_SHARES, white)
        # Whole blocks, since the mean of a part is itself so noisy that it would stretch the range.
        ends = self.above.mean(2).quantile(torch.tensor([0.02, 0.98], dtype=torch.float64))
        dark, bright = (photon.floor + photon.gain * ends).tolist()
        is_sure = photon.log_likelihood - white.log_likelihood > gain_for_photons
        return photon if is_sure and bright > MIN_PHOTON_RATIO**2 * dark else white

    def _fitted(self, photon_shares: tuple[float, ...], fit: Fit) -> Fit:
        """From a first guess, which says only how much was lost to clipping."""
        shares, weights = torch.tensor(photon_shares, dtype=torch.float64), self._even_weights()
        for _ in range(ROUNDS):
            kept = self._kept(fit) * self.shares[..., None]
            constant, growing = kept.mean(2).sum(1), (kept * self.above / self.typical).mean(2).sum(1)
            # Each block's level, in steps of the table, under noise of the lowest level and each share of photons.
            offsets = torch.lerp(constant, growing, shares[:, None]).log().float() / (2 * math.log(LEVEL_RATIO))
            place, index, log_likelihood = self._search(self._table(weights), offsets)
            std, share = float(self.levels[0]) * LEVEL_RATIO**place, photon_shares[index]
            fit = Fit(std, share * std**2 / self.typical, self.darkest, (1 - share) * std**2, log_likelihood)
            weights = self._reweighted(weights, place + offsets[index])
        return fit

    def _without_noise(self) -> float:
        """The log likelihood at the lowest level."""
        weights, places = self._even_weights(), torch.zeros(len(self.peaks))
        for _ in range(ROUNDS - 1):
            weights = self._reweighted(weights, places)
        return float(self._table(weights)[:, 0].sum())

    def _search(self, table: Tensor, offsets: Tensor) -> tuple[float, int, float]:
        """The best place among the levels, with the best row of `offsets` [rows, n], and its log likelihood."""
        places = torch.arange(len(self.levels), dtype=torch.float32)
        middle = offsets[len(offsets) // 2]
        nearest = places[_interpolated(table, places[:, None] + middle).sum(1).argmax()]
        places = (nearest + torch.linspace(-1.5, 1.5, FINE_SIZES)).clamp(min=0)
        scores = _interpolated(table, places[:, None, None] + offsets).sum(2)
        place, index = divmod(int(scores.argmax()), len(offsets))
        return float(places[place]), index, float(scores.max())

    def _even_weights(self) -> Tensor:
        return torch.full(self.likelihoods.shape[2:], 1 / self.likelihoods.shape[2])

    def _table(self, weights: Tensor) -> Tensor:
        """Each block's log likelihood at each level, [n, levels]."""
        return (self.likelihoods @ weights).log() + self.peaks

    def _reweighted(self, weights: Tensor, places: Tensor) -> Tensor:
        """EM for the weights of the kinds of signal, with each block at its own place among the levels."""
        blocks, places = torch.arange(len(places)), places.clamp(0, len(self.levels) - 1.001)
        below, above = self.likelihoods[blocks, places.long()], self.likelihoods[blocks, places.long() + 1]
        likelihoods = below.log().lerp(above.log(), places.frac()[:, None]).softmax(1)
        for _ in range(EM_STEPS):
            counts = weights * ((1 / (likelihoods @ weights)) @ likelihoods)
            weights = (counts + PRIOR_BLOCKS / len(weights)) / (len(blocks) + PRIOR_BLOCKS)
        return weights

    def _kept(self, fit: Fit) -> Tensor:
        """The share of its noise's variance that each part keeps after clipping, [n, C, parts]."""
        if not fit.std:
            return torch.ones_like(self.brightness)
        dark, bright = math.sqrt(fit.floor), (fit.floor + fit.gain * self.above).sqrt()
        return _kept_at((self.brightness - self.low) / dark) * _kept_at((self.high - self.brightness) / bright)


def _kept_at(distance: Tensor) -> Tensor:
    """The variance of clipped unit noise whose mean is this far inside the bound. The truth is never outside it."""
    means, variances = rectified(torch.linspace(0, 5, 101, dtype=torch.float64))
    return variances[torch.searchsorted(means, distance.contiguous()).clamp(max=len(means) - 1)]


def _interpolated(table: Tensor, places: Tensor) -> Tensor:
    """Each row of a table [n, levels] at its places [..., n], by the parabola through the three nearest levels."""
    count, levels = table.shape
    places = places.clamp(0, levels - 1)
    nearest = places.round().clamp(1, levels - 2)
    index, t = nearest.long() + torch.arange(count) * levels, places - nearest
    before, at, after = (table.take(index + shift) for shift in (-1, 0, 1))
    return at + t * (after - before) / 2 + t**2 * (after + before - 2 * at) / 2
