"""Removing the grain that a Gaussian's denoiser leaves wherever a signal, a picture or a volume is flat."""

import math

import torch
from torch import Tensor

from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.tensors import per_example
from sigmaspace.mixture.density import ConstantModule

#: It is fitted at this many noise levels, which double from the lowest. It fades out above them.
MIN_SIGMA = 0.004
NOISE_LEVELS = 9
#: The finest octaves of detail are shrunk, each where its local energy is under these multiples of the noise's.
OCTAVES = 2
THRESHOLDS = (1.0, 4.0)
VALUES_TO_FIT = 2**17


class Shrinkage(ConstantModule):
    """A correction to a linear denoiser's output M, which shrinks its detail wherever that is no more than noise.

        correction = sum_kj w_kj(sigma) d_k / (1 + (e_k / (t_j n_k(sigma)))^2)

    Here d_k is octave k of M's detail, e_k its local mean square, and n_k the mean square of the noise that M leaves
    in it. A Gaussian has one variance for edges and flat parts alike, so it leaves grain in the flat ones, which a
    network is slow to learn to remove. The weights w are found by least squares, as in the linear expansion of
    thresholds of Blu and Luisier 2007, so they are near zero for data that is Gaussian.

    Attributes:
        noise_shares: n_k / sigma^2 at each noise level, [levels, octaves].
        weights: w at each noise level, [levels, octaves * thresholds].
    """

    noise_shares: Tensor
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("noise_shares", torch.ones(NOISE_LEVELS, OCTAVES))
        self.register_buffer("weights", torch.zeros(NOISE_LEVELS, OCTAVES * len(THRESHOLDS)))

    @classmethod
    @torch.no_grad()
    def fit(cls, denoiser: Denoise, examples: Batch) -> "Shrinkage":
        y, condition, *_ = examples.rows(slice(math.ceil(VALUES_TO_FIT / examples.y[0].numel())))
        shrinkage = cls()
        generator = torch.Generator().manual_seed(0)
        for level in range(NOISE_LEVELS):
            sigma = MIN_SIGMA * 2**level
            sigmas = y.new_full((len(y),), sigma)
            estimate = denoiser(y + sigma * torch.randn(y.shape, generator=generator), sigmas, **condition)
            grain = estimate - denoiser(y, sigmas, **condition)
            energies = torch.stack([detail.square().mean() for detail in _octaves(grain)])
            shrinkage.noise_shares[level] = (energies / sigma**2).clamp(min=1e-6)
            terms = _terms(estimate, sigma**2 * shrinkage.noise_shares[level].expand(len(y), -1))
            shrinkage.weights[level] = _least_squares(torch.stack(terms).flatten(1), (y - estimate).flatten())
        return shrinkage

    def forward(self, estimate: Tensor, sigma: Tensor) -> Tensor:
        """The correction to M [B, C, *size], at sigma [B]."""
        level = (sigma / MIN_SIGMA).log().clamp(min=0) / math.log(2)
        weights = _interpolated(self.weights.to(estimate), level)
        noise_shares = _interpolated(self.noise_shares.to(estimate), level.clamp(max=NOISE_LEVELS - 1))
        terms = _terms(estimate, sigma[:, None] ** 2 * noise_shares)
        correction = torch.zeros_like(estimate)
        for index, term in enumerate(terms):
            correction = correction + per_example(weights[:, index], term) * term
        return correction


def _interpolated(rows: Tensor, position: Tensor) -> Tensor:
    """Rows [levels, n] at fractional positions [B]. Past the last row, they fall to zero."""
    distances = position[:, None] - torch.arange(len(rows), device=rows.device)
    return ((1 - distances.abs()).clamp(min=0)[..., None] * rows).sum(1)


def _terms(estimate: Tensor, noise_energies: Tensor) -> list[Tensor]:
    """Each octave's detail where it is weak, for each threshold. `noise_energies` is [B, octaves]."""
    terms = []
    for octave, detail in enumerate(_octaves(estimate)):
        energy = _blurred(detail.square().mean(1, keepdim=True), 2**octave)
        noise = per_example(noise_energies[:, octave], energy)
        # Written as a ratio that is at most 1, it cannot overflow however little noise there is.
        for threshold in THRESHOLDS:
            quiet = threshold * noise / (threshold * noise + energy + 1e-20)
            terms.append(detail * (quiet**2 / (quiet**2 + (1 - quiet) ** 2)))
    return terms


def _octaves(x: Tensor) -> list[Tensor]:
    """The details of the undecimated wavelet transform, finest first."""
    details = []
    for octave in range(OCTAVES):
        smooth = _blurred(x, 2**octave)
        details.append(x - smooth)
        x = smooth
    return details


def _blurred(x: Tensor, step: int) -> Tensor:
    """The filter (1, 2, 1) / 4 along each spatial axis, with its taps `step` apart. Each end is repeated."""
    for axis, length in enumerate(x.shape[2:], 2):
        if length > step:
            padded = torch.cat([x.narrow(axis, 0, step), x, x.narrow(axis, length - step, step)], dim=axis)
            x = (padded.narrow(axis, 0, length) + padded.narrow(axis, 2 * step, length)) / 4 + x / 2
    return x


def _least_squares(terms: Tensor, target: Tensor) -> Tensor:
    """The weights of terms [n, values]. One that all but vanishes on these examples must not get a huge weight."""
    gram = (terms @ terms.T).double()
    gram.diagonal().add_(1e-3 * target.square().sum() + 1e-30)
    return torch.linalg.solve(gram, (terms @ target).double())
