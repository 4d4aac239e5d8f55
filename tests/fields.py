"""Stationary Gaussian pictures of any size with the spectrum of photographs, and their exact denoiser."""

import io

import numpy as np
import torch
from PIL import Image
from torch import nn

import sigmaspace as ss
from sigmaspace.maths.stationary import Stationary


class Wiener(nn.Module):
    def __init__(self, spectrum):
        super().__init__()
        self.spectrum, self.forwards = spectrum, 0

    def forward(self, x, sigma):
        self.forwards += len(x)
        variances = self.spectrum.variances
        gains = variances / (variances + sigma.reshape(-1, *[1] * variances.ndim) ** 2)
        return self.spectrum.synthesise(gains * self.spectrum.analyse(x))


class Fields:
    """Examples of this shape (C, *size), which lie about `mean` with the standard deviation `std`."""

    def __init__(self, shape, mean=128.0, std=40.0, dtype="uint8"):
        self.spectrum = Stationary.power_law(shape, 0.5)
        self.spectrum.variances.view(shape[0], -1)[:, 0] *= 0.01  # so that each has about that mean
        self.spectrum.variances.mul_(0.25 / self.spectrum.variances.mean())
        bounds = None if dtype.startswith("float") else (0, np.iinfo(dtype).max)
        axis = "none" if shape[0] == 1 else "last"
        extent = bounds or (mean - 5 * std, mean + 5 * std)
        codec = ss.Codec(
            shape, axis, dtype, (mean,), (2 * std,), bounds=bounds, step=float(bool(bounds)), extent=extent
        )
        self.model = ss.Model(Wiener(self.spectrum), codec)

    def draw(self, count=1, seed=0):
        noise = torch.randn(count, *self.model.codec.shape, generator=torch.Generator().manual_seed(seed))
        y = self.model.codec.clamp(self.spectrum.synthesise(noise * self.spectrum.variances.sqrt()))
        return self.model.codec.to_data(y).double().numpy()


def noisy(clean, std, seed=0):
    return clean + std * np.random.default_rng(seed).normal(size=clean.shape)


def in_8_bits(values):
    return values.round().clip(0, 255).astype(np.uint8)


def through_jpeg(picture, file=None, **options):
    """The picture as it is decoded again."""
    file = file or io.BytesIO()
    Image.fromarray(in_8_bits(picture)).save(file, "JPEG", **options)
    return np.asarray(Image.open(file))


def decibels(estimate, truth):
    """Less than zero, and more for a better estimate."""
    return -10 * np.log10(np.square(np.asarray(estimate, float) - truth).mean())
