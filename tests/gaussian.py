"""Gaussian pictures, whose posterior under any linear measurement has a closed form."""

import numpy as np
import torch
from torch import nn

import sigmaspace as ss

SIDE, MEAN, STD = 6, 1000.0, 40.0
_places = np.indices((SIDE, SIDE)).reshape(2, -1).T
_contrast = np.linspace(0.7, 1.3, SIDE**2)  # so that it is not stationary
CORRELATED = np.exp(-np.linalg.norm(_places[:, None] - _places, axis=-1) / 2) * np.outer(_contrast, _contrast)
COVARIANCE = STD**2 * CORRELATED


class Exact(nn.Module):
    """The ideal denoiser of N(0, covariance), which counts its passes for each example."""

    def __init__(self, covariance):
        super().__init__()
        self.variances, self.directions = (one.float() for one in torch.linalg.eigh(torch.tensor(covariance)))
        self.forwards = self.backwards = 0

    def forward(self, x, sigma):
        gains = self.variances / (self.variances + sigma[:, None] ** 2)
        denoised = ((x.flatten(1) @ self.directions * gains) @ self.directions.T).view(x.shape)
        self.forwards += len(x)
        if denoised.requires_grad:
            denoised.register_hook(lambda _: setattr(self, "backwards", self.backwards + len(x)))
        return denoised


def exact_model():
    codec = ss.Codec((1, SIDE, SIDE), "none", "float64", (MEAN,), (2 * STD,), extent=(MEAN - 4 * STD, MEAN + 4 * STD))
    return ss.Model(Exact(CORRELATED / 4), codec)


def pictures(count, seed=0):
    rows = np.random.default_rng(seed).multivariate_normal(np.full(SIDE**2, MEAN), COVARIANCE, count)
    return rows.reshape(count, SIDE, SIDE)


def matrix_of(function):
    """The real matrix of a linear function of one picture. Complex results give their real and imaginary parts."""
    columns = np.stack([np.ravel(function(unit.reshape(SIDE, SIDE))) for unit in np.eye(SIDE**2)], axis=1)
    return np.concatenate([columns.real, columns.imag]) if np.iscomplexobj(columns) else columns


def posterior(matrix, measured, noise):
    measured = np.ravel(measured)
    measured = np.concatenate([measured.real, measured.imag]) if np.iscomplexobj(measured) else measured
    gain = (
        COVARIANCE
        @ matrix.T
        @ np.linalg.inv(matrix @ COVARIANCE @ matrix.T + max(noise, 1e-4) ** 2 * np.eye(len(matrix)))
    )
    return MEAN + gain @ (measured - MEAN * matrix.sum(1)), COVARIANCE - gain @ matrix @ COVARIANCE


def assert_distributed_as(samples, mean, covariance):
    """The errors of the mean and of the covariance are at most twice what chance gives on average."""
    samples = np.asarray(samples).reshape(len(samples), -1)
    count, total = len(samples), np.trace(covariance)
    assert np.linalg.norm(samples.mean(0) - mean) < 2 * np.sqrt(total / count)
    by_chance = np.sqrt((total**2 + np.square(covariance).sum()) / count)
    assert np.linalg.norm(np.cov(samples.T) - covariance) < 2 * by_chance
