"""Training on examples of which some values are missing, and others may be given."""

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths import densities, weights
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.objectives import DenoisingLoss, Draws, TrainingState, squared_error
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.registry import register

#: The chances that the part which an example is given is scattered, that it is the inside of a box or its outside.
SCATTERED_SHARE = 0.4
INSIDE_SHARE = 0.3
#: A box has about this chance of reaching a given end of an axis, so that many are halves, stripes or whole channels.
OVERHANG = 0.5
#: A gap has this many times sigma_max. At sigma_max itself, its filling would count beside values that are as noisy.
GAP_NOISE_FACTOR = 10


@register("partial", context=["density", "weight", "sigma_max"])
class PartialDenoising(DenoisingLoss):
    """The denoising loss with a noise level for each value: zero if it is given, and the highest if it is missing.

        sigma_i = 0 if given, 10 sigma_max if missing, and otherwise sigma        L = lambda(sigma) mean((D_i - y_i)^2)

    The mean is over the values that are neither. So much noise hides a value, so the network learns the exact
    denoiser of the rest, provided that gaps do not depend on the values in them.

    Args:
        density, weight: as in `DenoisingLoss`.
        sigma_max: the highest noise level of a value that is present.
        given: the share of the examples that are given a random part of themselves, so that the model learns to
            complete any part. The part is scattered values, or the inside or the outside of a box.
    """

    def __init__(
        self,
        density: densities.Density | str | None = None,
        weight: weights.Weight | str | None = None,
        sigma_max: float = 80.0,
        given: float = 0.5,
    ) -> None:
        super().__init__(density, weight)
        if not 0 <= given < 1:
            raise InputError(f"given is a share of the examples, from 0 to below 1, and not {given}.")
        self.sigma_max = sigma_max
        self.given = given

    def draw(self, y: Tensor, generator: torch.Generator) -> Draws:
        draws = super().draw(y, generator)
        is_chosen = _uniform([len(y)], generator) < self.given
        part = random_parts(y.shape, generator)
        leaves_something = ~flat(part).all(1)
        return draws.adding(is_given=part & per_example(is_chosen & leaves_something, part))

    def loss(self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState) -> dict[str, Tensor]:
        sigma = self.density.quantile(draws.uniform)
        is_present = torch.ones_like(batch.y, dtype=torch.bool) if batch.mask is None else batch.mask
        is_given = draws.extra.get("is_given", torch.zeros_like(is_present))
        sigmas = per_example(sigma, batch.y).where(~is_given, 0).where(is_present, GAP_NOISE_FACTOR * self.sigma_max)
        errors = squared_error(denoiser, batch.y, draws.noise, sigmas, **batch.condition)
        return self.weighted(batch._replace(mask=is_present & ~is_given).mean(errors), sigma)


def random_parts(shape: torch.Size, generator: torch.Generator) -> Tensor:
    """A random part of each of B examples, as a mask [B, C, ...]."""
    count, channels, *size = shape
    kind, share, is_by_position = _uniform([3, count, *[1] * (len(shape) - 1)], generator)
    scores = _uniform(list(shape), generator)
    if size:  # half of the time, the channels of one position go together
        scores = scores.where(is_by_position < 0.5, scores[:, :1])
    scattered = scores < share

    box = torch.ones_like(scattered)
    for axis, length in enumerate([channels, *size], 1):
        box &= _random_intervals(count, length, generator).unflatten(1, _along(axis, length, len(shape)))
    is_inside = kind < SCATTERED_SHARE + INSIDE_SHARE
    return torch.where(kind < SCATTERED_SHARE, scattered, box == is_inside)


def _random_intervals(count: int, length: int, generator: torch.Generator) -> Tensor:
    """Masks [count, length], each of an interval that holds at least one place."""
    first, last = (length * _uniform([2, count, 1], generator)).floor().sort(0).values
    reaches_start, reaches_end = _uniform([2, count, 1], generator) < OVERHANG
    places = torch.arange(length, device=generator.device)
    return (reaches_start | (first <= places)) & (reaches_end | (places <= last))


def _along(axis: int, length: int, rank: int) -> list[int]:
    """The shape of one example in which only this axis of the batch is longer than 1."""
    return [length if other == axis else 1 for other in range(1, rank)]


def _uniform(shape: list[int], generator: torch.Generator) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)
