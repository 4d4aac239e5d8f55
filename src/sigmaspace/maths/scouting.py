"""A cheap look down the noise levels, for the choices between modes that a measurement leaves open."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.krylov import dot, ratio, scaled
from sigmaspace.maths.measurement import Innovation, Measurement
from sigmaspace.maths.stationary import Stationary
from sigmaspace.maths.tensors import flat

#: The denoiser is probed this many noise levels away, which reaches a mode of under 1%.
REACH = 4.0
PASSES_FOR_A_LEVEL = 3
#: A bend of this many noise levels is a choice between modes, if it falls by this factor within so many levels.
MIN_SETTLING_BEND = 1.0
SETTLING = 10
SETTLING_LEVELS = 3
#: One that lasts must have this size for each measured value, within these limits. No smaller bend counts at all.
BEND_FOR_A_VALUE = 0.025
MIN_BEND = 0.4
MAX_BEND_NEEDED = 2.5
#: Until it meets one that could settle, the scout steers by a noise level towards any of this size: a rare mode.
MIN_HINT = 0.01
#: Modes are still being chosen until they are this many noise levels apart.
APART = 6
#: Weights bear the errors of so many resolved values: measured ones that stand out from the noise.
FEW_RESOLVED = 24
#: Past that, the scout goes on until so many are resolved, or to this noise level.
MAX_RESOLVED = 512
MIN_SIGMA = 0.05


class ModeChoices(NamedTuple):
    """What a scout found for each measurement.

    Attributes:
        levels: whether modes may still be chosen at each noise level, [B, levels].
        directions: orthonormal rows that tell the modes apart, and rows of zeros, [B, levels, d].
    """

    levels: Tensor
    directions: Tensor


class Probe(NamedTuple):
    """A bend [B, d], the size of its open part in noise levels or else NaN [B], and whether few are resolved [B]."""

    bend: Tensor
    size: Tensor
    is_few: Tensor


def scout(
    denoiser: Denoise, measurement: Measurement, spectrum: Stationary, centre: Tensor, sigmas: Tensor
) -> ModeChoices:
    """Find where the denoiser bends, in a way that weights could correct.

    A choice between separate modes is a bend that soon settles. The denoiser of richly detailed data instead bends at
    every fine level, since it makes thousands of small choices, and no affordable number of particles could weigh them
    all. So a bend that lasts counts only while few values are resolved, and must be larger the more are measured.
    """
    probes = list(_probes(denoiser, measurement, spectrum, centre, sigmas))
    bends, sizes, is_few = (torch.stack(parts, 1) for parts in zip(*probes, strict=True))
    following = pad(sizes[:, 1:], (0, SETTLING_LEVELS), value=torch.nan).unfold(1, SETTLING_LEVELS, 1)
    settles = (SETTLING * following < sizes[..., None]).any(2)
    measured = flat(measurement.masked(torch.ones_like(measurement.values))).sum(1, keepdim=True)
    needed = (BEND_FOR_A_VALUE * measured).clamp(MIN_BEND, MAX_BEND_NEEDED)
    is_choice = (settles & (sizes > MIN_SETTLING_BEND)) | (is_few & (sizes > needed))
    has_later_choice = is_choice.long().flip(1).cumsum(1).flip(1) > 0
    levels = (sizes > MIN_BEND) & has_later_choice
    directions = bends.new_zeros(len(bends), len(probes), bends.shape[2])
    for index in range(len(probes)):
        directions[:, index] = scaled(levels[:, index], _new_direction(bends[:, index], directions))

    # The scout may have settled sooner than most trajectories do. A bend is at most the distance between the modes.
    probed = sigmas[: len(probes)].to(sizes)
    distance = (sizes * probed).where(is_choice, 0).amax(1, keepdim=True)
    has_begun = levels.cumsum(1) > 0
    is_unsettled = has_begun & (distance < APART * probed)
    return ModeChoices(levels | is_unsettled, directions)


def _probes(
    denoiser: Denoise, measurement: Measurement, spectrum: Stationary, centre: Tensor, sigmas: Tensor
) -> Iterator[Probe]:
    """Follow one trajectory from about `centre`, by DDPM's steps under Wiener guidance, and measure at each level

        bend = D(x + h v) + D(x - h v) - 2 D(x)        h = REACH sigma

    A Gaussian's denoiser is linear, so its bend is zero. Near a boundary between two modes, the bend is along the
    boundary's normal. The unit vector v is what the measurement leaves open of the last bend, and of the last change
    in D. Every example has the same noise, so its batch does not change its result.
    """
    generator = torch.Generator().manual_seed(0)

    def noise() -> Tensor:
        return torch.randn(centre.shape[1:], generator=generator).to(centre)

    x = centre + sigmas[0] * noise()
    previous = centre
    open_bend = torch.zeros_like(centre)
    resolved = centre.new_zeros(len(centre))
    largest = torch.zeros_like(resolved)
    for sigma, sigma_next in zip(sigmas, pad(sigmas[1:], (0, 1)), strict=True):
        denoised = denoiser(x, sigma)
        innovation = Innovation(measurement, denoised, spectrum.after_noise(sigma))
        pull = innovation.gain(innovation.solve(innovation.residual))
        resolved = resolved.maximum(dot(pull, pull) / sigma**2)
        max_resolved = MAX_RESOLVED if sigma > MIN_SIGMA else FEW_RESOLVED
        goes_on = resolved < max_resolved
        if not goes_on.any():
            yield Probe(torch.zeros_like(flat(x)), torch.full_like(resolved, torch.nan), goes_on)
            return
        step = REACH * sigma * _between(open_bend, _left_open(denoised - previous, innovation))
        bend = denoiser(x + step, sigma) + denoiser(x - step, sigma) - 2 * denoised
        previous = denoised
        open_bend = _left_open(bend, innovation)
        size = dot(open_bend, open_bend).sqrt() / sigma
        yield Probe(flat(bend), size.where(goes_on, torch.nan), resolved < FEW_RESOLVED)
        largest = largest.maximum(size)
        is_hint = (size > MIN_HINT) & (largest < MIN_SETTLING_BEND)
        target = denoised + pull + scaled(is_hint, sigma * _unit(open_bend))
        kept = float(sigma_next / sigma) ** 2
        x = torch.lerp(target, x, kept) + sigma_next * (1 - kept) ** 0.5 * noise()


def along(directions: Tensor, x: Tensor) -> Tensor:
    """The projection of each example's vectors x [B, P, d] onto its orthonormal `directions` [B, R, d]."""
    return x @ directions.mT @ directions


def _left_open(change: Tensor, innovation: Innovation) -> Tensor:
    """A change in D, less what the measurement would take back."""
    seen = innovation.measurement.masked(innovation.forward(change))
    return change - innovation.gain(innovation.solve(seen))


def _new_direction(vector: Tensor, directions: Tensor) -> Tensor:
    """The unit vector along what the directions lack of it, or zero if that is too little to trust."""
    rest = vector - along(directions, vector[:, None])[:, 0]
    return scaled(dot(rest, rest) > 1e-3 * dot(vector, vector), _unit(rest))


def _between(a: Tensor, b: Tensor) -> Tensor:
    """The unit vector that halves the acute angle between two lines."""
    sign = 1 - 2 * (dot(a, b) < 0).to(a.dtype)
    return _unit(_unit(a) + scaled(sign, _unit(b)))


def _unit(x: Tensor) -> Tensor:
    length = dot(x, x).sqrt()
    return scaled(ratio(torch.ones_like(length), length), x)
