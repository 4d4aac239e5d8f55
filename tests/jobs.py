"""Each job that a saved model can do, at the smallest size. Each returns a tensor of its results."""

import numpy as np
import torch
from tiny import FLOAT32, IMAGES, TABLE

import sigmaspace as ss

QUIET = {"quiet": True, **FLOAT32}


def sample(model, folder):
    return model.sample(3, seed=5, evals=4, **FLOAT32)


def tune(model, folder):
    tuned = ss.tune(model, 2, folder / "tuned.safetensors", teachers=16, trials=1, **QUIET)
    return model.sample(3, sampler=tuned.path, **FLOAT32)


def inpaint(model, folder):
    mask = np.eye(6, dtype=bool)
    filled = model.inpaint(IMAGES[:2], mask, evals=8, **FLOAT32)
    assert np.array_equal(filled.reshape(2, 6, 6).numpy()[:, ~mask], IMAGES[:2, ~mask])
    return filled


def restore(model, folder):
    """On tiles, with every operator that has kernels of its own."""
    measured = np.tile(IMAGES[:1], (1, 1, 2))[:, :4, :7]
    options = {"blur": 0.7, "downscale": 2, "mask": np.eye(4, 7), "noise_std": 8, "evals": 12, "steps": 3, "n": 2}
    return model.restore(measured, **options, sigma_max=0.5, **FLOAT32).samples


def particles(model, folder):
    measured = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(IMAGES[0]), norm="ortho"))[None]
    options = {"fourier_mask": np.eye(6), "noise_std": 8, "method": "particles", "evals": 16, "steps": 2, "n": 1}
    return model.restore(measured, **options, sigma_max=0.5, **FLOAT32).samples


def impute(model, folder):
    return model.inpaint(np.where(np.eye(3), np.nan, TABLE[:3]), evals=16, **FLOAT32)


def sdedit(model, folder):
    return model.sdedit(IMAGES[:2], steps=2, **FLOAT32)


def interpolate(model, folder):
    return model.interpolate(IMAGES[:1], IMAGES[1:2], n=3, steps=2, **FLOAT32)


def elbo(model, folder):
    result = ss.likelihood(model, IMAGES, max_draws=2, **QUIET)
    return torch.tensor([mean for mean, _ in result.terms.values()])


def ode(model, folder):
    result = ss.likelihood(model, IMAGES[:2], "ode", max_draws=2, hutchinson_vectors=1, tolerance=0.1, **QUIET)
    return torch.tensor([row["bits_per_dim"] for row in result.per_example])


def evaluate(model, folder):
    return torch.tensor(list(ss.evaluate(model, IMAGES, features="values", steps=2, **QUIET).scores.values()))


JOBS = [sample, tune, inpaint, restore, sdedit, interpolate, elbo, ode, evaluate]
