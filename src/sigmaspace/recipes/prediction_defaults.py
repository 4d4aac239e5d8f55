"""The loss weight and the noise density that suit a prediction type, which is told by its coefficients.

A network's error reaches the denoiser multiplied by c_out. A weight that does not cancel that factor spends the whole
gradient on one end of the range of noise levels.
"""

from enum import Enum, auto

import torch

from sigmaspace.maths import densities, schedules, weights
from sigmaspace.maths.preconditioning import EDM, Operator, Preconditioning

#: Noise levels that are far below and far above the spread of standardised data.
EXTREME_SIGMAS = 0.01, 50.0


class Target(Enum):
    """What a network has to predict."""

    #: At every noise level, as with epsilon and the scores.
    NOISE = auto()
    #: At every noise level, as with x0.
    DATA = auto()
    #: The noise at low levels and the data at high ones, as with edm, v and flow.
    BOTH = auto()


def target_of(preconditioning: Preconditioning) -> Target:
    """Where the skip passes x on, the network must find the noise in it. Where it does not, it must find the data."""
    if isinstance(preconditioning, EDM | Operator):
        return Target.BOTH
    at_low_noise, at_high_noise = preconditioning.c_skip(torch.tensor(EXTREME_SIGMAS)).tolist()
    if at_high_noise > 0.5:
        return Target.NOISE
    if at_low_noise < 0.5:
        return Target.DATA
    return Target.BOTH


def weight_for(preconditioning: Preconditioning) -> weights.Weight:
    target = target_of(preconditioning)
    if target is Target.NOISE:
        return weights.SNR()
    if target is Target.DATA:
        return weights.MinSNR()
    return weights.EDM(getattr(preconditioning, "sigma_data", weights.EDM.sigma_data))


def density_for(preconditioning: Preconditioning, sigma_min: float, sigma_max: float) -> densities.Density | None:
    """Return the density to use in place of the log-normal one, or None if that one suits.

    The log-normal density seldom draws the high noise levels, where the class is decided. A network that predicts the
    noise must be most exact there, since its error is multiplied by sigma, so it gets DDPM's density.
    """
    if target_of(preconditioning) is Target.BOTH:
        return None
    return densities.Uniform(schedules.VP(), sigma_min, sigma_max)
