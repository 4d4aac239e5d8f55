"""Training a pyramid on windows, so that a step costs about the same for pictures of any size."""

from typing import cast

import torch
from torch import Tensor

from sigmaspace.devices import in_full_precision
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths import densities, weights
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.maths.objectives import DenoisingLoss, Draws, TrainingState
from sigmaspace.maths.tensors import at_least_float32, flat, per_example
from sigmaspace.mixture.density import MixtureDensity
from sigmaspace.mixture.fitting import MAX_COORDINATES
from sigmaspace.mixture.parts import MixturePreconditioning
from sigmaspace.mixture.windows import WindowedMixture, Windows
from sigmaspace.networks.pyramid import Pyramid, pyramid_in
from sigmaspace.networks.scales import size_at
from sigmaspace.registry import register

#: A value of a window counts only if less than this share of it comes from what is masked.
MAX_MASKED_SHARE = 0.05


@register("windows", context=["density", "weight"])
class WindowDenoising(DenoisingLoss):
    """The denoising loss of a `pyramid` beside a mixture, on a few windows of each picture.

    Each window has its own noise level, and is cut at the scale that serves that level. It has the size of the whole
    picture at the coarsest scale. The loss leaves out the finer detail, which the network cannot change at that level.

    Args:
        density, weight: as in `DenoisingLoss`.
        scales: how many the pyramid has.
        count: the windows of each picture.
    """

    def __init__(
        self,
        density: densities.Density | str | None = None,
        weight: weights.Weight | str | None = None,
        scales: int = 1,
        count: int = 1,
    ) -> None:
        super().__init__(density, weight)
        require_positive(scales=scales, count=count)
        self.scales = scales
        self.count = count

    def draw(self, y: Tensor, generator: torch.Generator) -> Draws:
        """The noise is that of each picture's windows, [B, count, C, h, w]."""
        batch, channels, *size = y.shape
        window = size_at(size, self.scales - 1)
        draws = Draws.like(y.new_empty(()).expand(batch, self.count, channels, *window), generator)
        return draws.adding(
            places=torch.rand(batch, self.count, 2, generator=generator, device=generator.device),
            other_noise=torch.randn(batch, self.count, MAX_COORDINATES, generator=generator, device=generator.device),
        )

    def loss(self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState) -> dict[str, Tensor]:
        pyramid, preconditioning = self._parts_of(denoiser)
        density = cast(MixtureDensity, preconditioning.density)
        pictures = at_least_float32(batch.y)
        strata = torch.arange(self.count, device=pictures.device)
        sigma = self.density.quantile((draws.uniform[:, None] + strata).flatten() / self.count)
        c_noise = preconditioning.c_noise(sigma)
        noise = draws.noise.flatten(0, 1)
        places = draws.extra["places"].flatten(0, 1)
        other_noise = draws.extra["other_noise"].flatten(0, 1).to(noise)
        condition = {name: values.repeat_interleave(self.count, 0) for name, values in batch.condition.items()}

        with in_full_precision(pictures.device):
            mixture = density.remembered(("windows", self.scales), lambda: WindowedMixture(density, self.scales))
            windows = mixture.windows(pyramid.scale_at(c_noise), places)
            y = mixture.cut(pictures, windows)
            x = y + per_example(sigma, y) * noise
            skip = mixture.filtered(x, sigma, windows)
            skip = skip + mixture.correction(pictures, noise, other_noise, sigma, windows, condition.get("label"))
            counted = _counted(batch, mixture, windows)

        residual, maps = preconditioning.network_input(x, skip, sigma).chunk(2, dim=1)
        maps = mixture.in_pixel_units(maps, windows)
        prediction = cast(Denoiser, denoiser).network(residual, c_noise, maps=maps, are_windows=True, **condition)
        target = mixture.in_pixel_units(y - skip, windows)
        errors = (per_example(preconditioning.c_out(sigma), y) * prediction - target).square()
        terms = self.weighted(flat(counted * errors).mean(1), sigma)
        return {name: term.view(-1, self.count).mean(1) for name, term in terms.items()}

    def _parts_of(self, denoiser: Denoise) -> tuple[Pyramid, MixturePreconditioning]:
        if isinstance(denoiser, Denoiser):
            pyramid = pyramid_in(denoiser)
            preconditioning = denoiser.preconditioning
            has_the_scales = pyramid is not None and len(pyramid.switches) + 1 == self.scales
            if pyramid and has_the_scales and suits_windows(preconditioning):
                return pyramid, cast(MixturePreconditioning, preconditioning)
        raise InputError(
            f"The objective windows needs a pyramid of {self.scales} scales, beside a mixture that follows no "
            "condition but the class. Remove --objective, or take --objective denoising."
        )


def suits_windows(preconditioning: object) -> bool:
    if not isinstance(preconditioning, MixturePreconditioning):
        return False
    is_plain_mixture = isinstance(preconditioning.fitted, MixtureDensity) and preconditioning.shrinkage is None
    return is_plain_mixture and not preconditioning.plain_input


def _counted(batch: Batch, mixture: WindowedMixture, windows: Windows) -> Tensor | float:
    """How much each value of each window counts."""
    if batch.mask is None and batch.weight is None:
        return 1.0
    weight = torch.ones_like(batch.y) if batch.weight is None else batch.weight
    if batch.mask is not None:
        weight = weight * batch.mask

    def in_windows(values: Tensor) -> Tensor:
        return mixture.in_pixel_units(mixture.cut(values.to(batch.y), windows), windows)

    is_clear = in_windows(weight == 0).abs() < MAX_MASKED_SHARE
    return is_clear * in_windows(weight).clamp(0, 1)
