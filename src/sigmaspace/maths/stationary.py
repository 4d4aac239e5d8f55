"""Covariances that are the same everywhere on a grid, and so are diagonal in its cosines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sigmaspace.maths.bands import Bands, dct_matrix

#: Along a longer axis than this, an FFT is quicker than a matrix product.
LONGEST_FOR_A_MATRIX = 512
#: The power of natural scenes falls as this power of the frequency.
NATURAL_SLOPE = 2.7
#: Luminance and two chromas have these shares of it.
COLOUR_SHARES = (0.9, 0.08, 0.02)


def dct(x: Tensor) -> Tensor:
    """The orthonormal DCT-II along the last axis. A long axis takes one real FFT (Makhoul 1980)."""
    length = x.shape[-1]
    if length <= LONGEST_FOR_A_MATRIX:
        # Contiguous rows make one large product, where strided ones make many small ones.
        return x.contiguous() @ dct_matrix(length, x.dtype, x.device).T
    turned = torch.fft.rfft(torch.cat([x[..., ::2], x[..., 1::2].flip(-1)], -1)) * _twiddles(x)
    return torch.cat([turned.real, -turned.imag[..., 1 : (length + 1) // 2].flip(-1)], -1)


def inverse_dct(u: Tensor) -> Tensor:
    length = u.shape[-1]
    if length <= LONGEST_FOR_A_MATRIX:
        return u.contiguous() @ dct_matrix(length, u.dtype, u.device)
    evens = (length + 1) // 2
    imaginary = torch.cat([torch.zeros_like(u[..., :1]), -u[..., evens:].flip(-1)], -1)
    folded = torch.fft.irfft(torch.complex(u[..., : length // 2 + 1], imaginary) / _twiddles(u), length)
    x = torch.empty_like(u)
    x[..., ::2] = folded[..., :evens]
    x[..., 1::2] = folded[..., evens:].flip(-1)
    return x


def _twiddles(like: Tensor) -> Tensor:
    length = like.shape[-1]
    frequency = torch.arange(length // 2 + 1, dtype=like.dtype, device=like.device)
    return torch.polar((frequency.clamp(max=1) / length + 1 / length).sqrt(), -math.pi / 2 / length * frequency)


def random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    """The same for each example, so that its batch does not change its result."""
    return (2 * torch.randint(2, like.shape[1:], generator=generator, dtype=torch.int8) - 1).to(like).expand_as(like)


@dataclass(frozen=True, eq=False)
class Stationary:
    """A covariance that is diagonal in some components across the channels, and in a DCT along each other axis.

    Attributes:
        variances: the variance of each coordinate, [C, *size] or one set for each example. It is the power spectrum.
        rotation: the components as orthonormal rows, [C, C]. It is empty if they are the channels themselves.
    """

    variances: Tensor
    rotation: Tensor

    @classmethod
    def power_law(cls, shape: Sequence[int], std: float) -> Self:
        """The spectrum of natural scenes, for data of which only the root mean square `std` is known."""
        channels, *size = shape
        squares = torch.full(size, 0.5 / max(size, default=1) ** 2)
        for axis, length in enumerate(size):
            squares.movedim(axis, -1).add_((torch.arange(length) / length) ** 2)
        power = squares ** (-(NATURAL_SLOPE + len(size) - 2) / 2)
        if channels == len(COLOUR_SHARES) and len(size) == 2:
            shares = channels * torch.tensor(COLOUR_SHARES)
            rotation = dct_matrix(channels, power.dtype, power.device)
        else:
            shares = torch.ones(channels)
            rotation = torch.empty(0)
        variances = shares.reshape(-1, *[1] * len(size)) * power * (std**2 / power.mean())
        return cls(variances, rotation)

    def resized(self, size: Sequence[int]) -> Self:
        """The same spectrum for a larger example, interpolated in its logarithm between the frequencies that it has."""
        logs = self.variances.log()
        for axis, length in enumerate(size, 1):
            places = (torch.arange(length) * (logs.shape[axis] / length)).clamp(max=logs.shape[axis] - 1)
            below, above = (logs.movedim(axis, -1)[..., end.long()] for end in (places.floor(), places.ceil()))
            logs = below.lerp(above, places.frac()).movedim(-1, axis)
        return type(self)(logs.exp(), self.rotation)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.variances.to(device), self.rotation.to(device))

    def after_noise(self, sigma: Tensor) -> Self:
        """Cov[y | y + sigma noise] for Gaussian y of this covariance: l sigma^2 / (l + sigma^2) for each variance l."""
        return type(self)(self.variances * sigma**2 / (self.variances + sigma**2), self.rotation)

    def fitted_to(self, covariance: Callable[[Tensor], Tensor], like: Tensor) -> Self:
        """The nearest in this basis to each example's `covariance`, by bands, from one product with random signs."""
        bands = Bands(tuple(like.shape[1:]), self.rotation).index
        sizes = bands.bincount().to(like)
        bands = bands.to(like.device)
        signs = random_signs(like, torch.Generator().manual_seed(0))
        squares = self.analyse(covariance(self.synthesise(signs))).flatten(1).square()
        means = squares.new_zeros(len(like), len(sizes)).index_add(1, bands, squares) / sizes
        return type(self)(means.sqrt()[:, bands].view(like.shape), self.rotation)

    def __call__(self, x: Tensor) -> Tensor:
        """The covariance times x [B, C, *size]."""
        return self.synthesise(self.analyse(x) * self.variances)

    def analyse(self, x: Tensor) -> Tensor:
        """The coordinates of x [B, C, ...], which may have any size."""
        if self.rotation.numel():
            x = torch.einsum("kc,bc...->bk...", self.rotation.to(x), x)
        for axis in range(2, x.ndim):
            x = dct(x.movedim(axis, -1)).movedim(-1, axis)
        return x

    def synthesise(self, u: Tensor) -> Tensor:
        for axis in range(2, u.ndim):
            u = inverse_dct(u.movedim(axis, -1)).movedim(-1, axis)
        if self.rotation.numel():
            u = torch.einsum("kc,bk...->bc...", self.rotation.to(u), u)
        return u
