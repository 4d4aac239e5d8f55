"""The log density of each example. A mean over examples forgives errors that one example's figure does not."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.limits import Limits
from sigmaspace.devices import cuda_kernels, inferring
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Condition
from sigmaspace.maths.priors import Isotropic
from sigmaspace.maths.tensors import flat
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.recipes.design import MIN_SIGMA_MAX
from sigmaspace.scoring.ode import ODELikelihood
from sigmaspace.scoring.scored_data import ScoredData

CHUNK_ELEMENTS = 2**16
TOLERANCE = 1e-4
#: Where the divergence is not exact, its estimate takes so many vectors.
HUTCHINSON_VECTORS = 8
#: A network blurs a bound by less than this, in standard deviations.
MAX_BLUR = 0.2
#: New examples pass the extreme of a thousand uniform ones by less than this, in standard deviations.
MAX_OVERSHOOT = 0.05


class ExampleDensity(ODELikelihood):
    """The ODE's likelihood, with an exact divergence in more dimensions, and a closer density at its end."""

    max_exact_dimensions = 256

    def _log_prior(self, x: Tensor, condition: Condition, vectors: Tensor) -> Tensor:
        """An isotropic prior ignores the mean that a condition gives, which would cost an example up to 0.3 nats.

        By Tweedie's formula, the gradient of ln(p(x) / N(x; 0, sigma^2)) is D(x) / sigma^2. Where noise hides the data,
        D is all but linear, so that

            ln p(x) = ln N(x; 0, sigma^2) + x' D(x / 2) / sigma^2 - |D(0)|^2 / (2 sigma^2) - trace(dD/dx) / 2
        """
        model = self.examples.model
        sigma = self.sigma_max
        is_isotropic = isinstance(model.prior.at_level(sigma), Isotropic)
        if not (is_isotropic and sigma >= MIN_SIGMA_MAX and model.can("fresh noise")):
            return super()._log_prior(x, condition, vectors)
        evaluator = Evaluator.of(model, self.examples.precision, gradients=True)
        level = torch.tensor(sigma)
        mean, diagonal = evaluator.with_diagonal(torch.zeros_like(x).float(), level, condition, vectors)
        halfway = evaluator(x.float() / 2, level, **condition)
        log_noise = -((x / sigma) ** 2 + math.log(2 * math.pi * sigma**2)) / 2
        return log_noise + (x * halfway - mean**2 / 2) / sigma**2 - diagonal / 2


@torch.inference_mode(False)
@torch.no_grad()
def log_densities(examples: ScoredData, seed: int) -> Tensor:
    """ln p of each example, in nats, for the data's own units: [N]."""
    codec = examples.model.codec
    if isinstance(codec, Codec) and not codec.is_affine:
        raise InputError(
            "This model has discrete values, or a point mass on a bound, and so has no density in the data's units. "
            "Train it with --no-discrete and --bounds none."
        )
    generator = torch.Generator().manual_seed(seed)
    with inferring(examples.model), cuda_kernels(examples.model.device, tf32=False):
        log_p = _by_the_ode(examples, generator)
        if isinstance(codec, Codec) and codec.limits:
            log_p = _within_limits(log_p, examples, codec, codec.limits, generator)
    return log_p.float()


def _by_the_ode(examples: ScoredData, generator: torch.Generator) -> Tensor:
    codec = examples.model.codec
    size = math.prod(codec.shape)
    vectors = HUTCHINSON_VECTORS if size > ExampleDensity.max_exact_dimensions else None
    estimator = ExampleDensity(examples, *examples.sigma_range(None, None), vectors, TOLERANCE)
    chunks = torch.arange(len(examples)).split(max(CHUNK_ELEMENTS // size, 1))
    per_dimension = torch.cat([estimator(rows, generator)[:, 0].cpu() for rows in chunks])
    like = torch.zeros(1, *codec.shape)
    return -per_dimension / codec.support.per_dimension(torch.ones(1), like)


def _within_limits(
    log_p: Tensor, examples: ScoredData, codec: Codec, limits: Limits, generator: torch.Generator
) -> Tensor:
    """Nothing lies outside the limits. What overshoots one is mirrored back in, and so adds its density there."""
    values = codec.format.to_floats(torch.tensor(examples.data.examples)).double()
    lows, highs = torch.from_numpy(limits.values()).reshape(2, -1, *[1] * (values.ndim - 2))
    is_outside = flat((values < lows - _slack(lows, codec)) | (values > highs + _slack(highs, codec))).any(1)
    gains = torch.zeros_like(log_p)
    if values.ndim == 2 and codec.format.bounds is None:  # on a grid, each of many values would need a solve
        for side, channel in np.argwhere(limits.margins()):
            bound = limits.values()[side, channel]
            is_near = (values[:, channel] - bound).abs() < MAX_BLUR * codec.scale[channel] / 2
            rows = (is_near & ~is_outside).nonzero()[:, 0]
            if len(rows):
                beyond = _by_the_ode(_mirrored(examples, rows.numpy(), channel, bound), generator)
                gains[rows] += (beyond - log_p[rows]).exp().log1p()
    return (log_p + gains).masked_fill(is_outside, -math.inf)


def _slack(bounds: Tensor, codec: Codec) -> Tensor:
    """A bound that is no round number is the extreme of the training data, which new examples pass by a little."""
    stds = torch.tensor(codec.scale).reshape(-1, *[1] * (bounds.ndim - 1)) / 2
    return MAX_OVERSHOOT * stds * (bounds != bounds.round())


def _mirrored(examples: ScoredData, rows: np.ndarray, channel: int, bound: float) -> ScoredData:
    vectors = examples.data.examples[rows].astype(np.float64)
    vectors[:, channel] = 2 * bound - vectors[:, channel]
    return replace(examples, data=examples.data.with_examples(vectors, rows))
