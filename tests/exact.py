"""Problems whose answers are known in closed form."""

import math

import torch
from torch import nn

import sigmaspace as ss
from sigmaspace.maths.tensors import per_example

MEAN, STD = 0.3, 0.5
ORACLE = ss.GaussianMixture([[MEAN]], STD)
MIXTURE = ss.GaussianMixture([[-0.6, 0.2], [0.5, -0.3], [0.1, 0.7]], [0.3, 0.4, 0.25], [0.3, 0.5, 0.2])
SCHEDULES = ["edm", "vp", "sub-vp", "cosine", "ve", "flow", "iddpm"]
PREDICTIONS = ["edm", "x0", "epsilon", "score", "scaled-score", "v", "flow", "flow-to-data"]
DETERMINISTIC = ["euler", "heun", "rk2", "ddim", "dpmpp-2m", "dpmpp-3m", "unipc", "unipc-3", "ipndm", "adams"]
STOCHASTIC = ["ddpm", "ddim:eta=0.5", "dpmpp-2m:eta=1", "dpmpp-3m:eta=1", "euler-maruyama", "churn"]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=seeded(seed), dtype=torch.float64)


def double(*values):
    return torch.tensor(values, dtype=torch.float64)


def transported(x, sigma, sigma_next):
    """Where the oracle's ODE carries x."""
    return MEAN + (x - MEAN) * math.sqrt((STD**2 + sigma_next**2) / (STD**2 + sigma**2))


class Zero(nn.Module):
    def forward(self, x, c_noise):
        return torch.zeros_like(x)


class IdealNetwork(nn.Module):
    """What a perfectly trained network of one prediction type outputs, from each type's own definition."""

    def __init__(self, denoiser, prediction):
        super().__init__()
        self.denoiser, self.prediction = denoiser, prediction

    def forward(self, scaled, c_noise):
        sigma = per_example(2 * c_noise.exp() if self.prediction == "scaled-score" else (4 * c_noise).exp(), scaled)
        vp, flow, edm = (1 + sigma**2) ** -0.5, 1 / (1 + sigma), (0.25 + sigma**2) ** -0.5
        x = scaled / {"edm": edm, "scaled-score": 1, "flow": flow, "flow-to-data": flow}.get(self.prediction, vp)
        y = self.denoiser(x, sigma.flatten())
        noise = (x - y) / sigma
        return {
            "edm": (y - 0.25 * edm**2 * x) / (0.5 * sigma * edm),
            "x0": y,
            "epsilon": noise,
            "score": -noise / (vp * sigma),
            "scaled-score": -noise,
            "v": vp * noise - sigma * vp * y,
            "flow": noise - y,
            "flow-to-data": y - noise,
        }[self.prediction]


def ideal(denoiser, prediction):
    return ss.Denoiser(IdealNetwork(denoiser, prediction), prediction)
