"""The defaults of pictures that a pyramid learns beside a mixture, and where that is the default."""

import math
from dataclasses import replace
from statistics import fmean
from typing import cast

import torch

from sigmaspace import registry
from sigmaspace.maths.objectives import DenoisingLoss
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.mixture.defaults import MixtureDefaults
from sigmaspace.mixture.density import MixtureDensity
from sigmaspace.mixture.parts import MixturePreconditioning
from sigmaspace.mixture.window_loss import WindowDenoising
from sigmaspace.model.base import BaseModel
from sigmaspace.networks import sizing
from sigmaspace.networks.pyramid import pyramid_in
from sigmaspace.networks.scales import size_at
from sigmaspace.networks.sizing import Workload
from sigmaspace.recipes.design import Design
from sigmaspace.training.defaults import MAX_BATCH, MAX_BATCH_ELEMENTS, NetworkChoice
from sigmaspace.training.task import Task

#: A pyramid is for pictures of at least so many values, with at most so many channels. A U-Net is better on fewer.
MIN_VALUES = 1200
MAX_CHANNELS = 4
#: A budget with so many FLOPs for each pixel affords a wide U-Net on whole pictures, with its norms and attention.
FLOPS_PER_PIXEL_FOR_A_UNET = 5e5
#: A window has as many pixels as the budget gives these FLOPs to, and may always have this many.
FLOPS_PER_PIXEL_OF_A_WINDOW = 2e5
ALWAYS_AFFORDABLE_PIXELS = 45**2
MIN_WINDOW_SIDE = 12
#: A scale serves the noise levels at which what a Gaussian recovers of finer detail is under this share of its error.
MAX_SHARE_LOST = 0.01

#: A batch leaves about this many steps, and has at least so many windows.
TARGET_STEPS = 4000
MIN_WINDOWS = 16
MUON_LR_FACTOR = 5.0
MUON_WEIGHT_DECAY = 0.05


class PyramidDefaults(MixtureDefaults):
    """A model that has no pyramid keeps the defaults of the mixture."""

    def design(self, task: Task) -> Design:
        design = super().design(task)
        loss = design.objective
        scales = self._scales(task)
        if type(loss) is not DenoisingLoss or scales < 2:
            return design
        # Reading a large picture takes as long as training on a window, so it gives several.
        return replace(design, objective=WindowDenoising(loss.density, loss.weight, scales, count=2 ** (scales - 2)))

    def network(self, task: Task, preconditioning: Preconditioning) -> NetworkChoice:
        scales = self._scales(task)
        if not scales:
            return super().network(task, preconditioning)
        density = cast(MixtureDensity, cast(MixturePreconditioning, preconditioning).density)
        return NetworkChoice(f"pyramid:switches={switches_for(density, scales)}".replace(" ", ""))

    def workload(self, task: Task, preconditioning: Preconditioning) -> Workload:
        workload = super().workload(task, preconditioning)
        channels, *size = workload.shape
        return replace(workload, shape=(channels, *size_at(size, max(self._scales(task) - 1, 0))))

    def example_cost(self, model: BaseModel) -> float:
        pyramid = pyramid_in(model.denoiser)
        if pyramid and isinstance(model.objective, WindowDenoising):
            return model.objective.count * pyramid.window_cost()
        return super().example_cost(model)

    def evaluation_cost(self, model: BaseModel) -> float:
        """A pyramid's mean over its scales."""
        pyramid = pyramid_in(model.denoiser)
        if not pyramid or not pyramid.switches:
            return super().evaluation_cost(model)
        sigmas = [0.99 * sigma for sigma in pyramid.switches] + [2 * pyramid.switches[-1]]
        return fmean(
            sizing.cost(model.denoiser, model.codec.shape, sigma, **model.null_condition(1)) for sigma in sigmas
        )

    def batch_size(self, model: BaseModel, task: Task, examples: float, cost: float) -> int:
        pyramid = pyramid_in(model.denoiser)
        if not pyramid or not isinstance(model.objective, DenoisingLoss):
            return super().batch_size(model, task, examples, cost)
        device = task.compute.device.type
        count = model.objective.count if isinstance(model.objective, WindowDenoising) else 1
        windows = min(max(count * examples / TARGET_STEPS, MIN_WINDOWS), MAX_BATCH[device])
        fits = max(MAX_BATCH_ELEMENTS[device] // math.prod(model.codec.shape), 1)
        return min(2 ** round(math.log2(max(windows / count, 1))), 2 ** int(math.log2(fits)))

    def muon_min_width(self, model: BaseModel, task: Task) -> int | None:
        """Muon takes the stem too, whose inputs are much alike and would slow Adam."""
        pyramid = pyramid_in(model.denoiser)
        if pyramid:
            return min(pyramid.stem.in_channels, pyramid.stem.out_channels)
        return super().muon_min_width(model, task)

    def muon_lr_factor(self, model: BaseModel) -> float:
        """Adam moves the embedding, which at Muon's rate can silence a network that has no normalisation."""
        return MUON_LR_FACTOR if pyramid_in(model.denoiser) else super().muon_lr_factor(model)

    def weight_decay(self, model: BaseModel, task: Task, batch: int, steps: float, lr: float) -> float | None:
        if pyramid_in(model.denoiser):
            return MUON_WEIGHT_DECAY
        return super().weight_decay(model, task, batch, steps, lr)

    def _scales(self, task: Task) -> int:
        """How many scales a new model's pyramid has, or 0 if its network is to be another."""
        overrides = self.overrides(task)
        has_plain_mixture = overrides.preconditioning == "mixture" and overrides.objective is None
        has_plain_loss = task.options["recipe"] == "edm" and overrides.coupling is None
        if not (has_plain_mixture and has_plain_loss and _suits_a_pyramid(task)):
            return 0
        size = task.codec.shape[1:]
        affordable = max(task.network_flops / FLOPS_PER_PIXEL_OF_A_WINDOW, ALWAYS_AFFORDABLE_PIXELS)
        scales = 1
        while math.prod(size_at(size, scales - 1)) > affordable and min(size_at(size, scales)) >= MIN_WINDOW_SIDE:
            scales += 1
        return scales


def _suits_a_pyramid(task: Task) -> bool:
    channels, *size = task.codec.shape
    is_picture = len(size) == 2 and channels <= MAX_CHANNELS and task.codec.pretrained is None
    if not is_picture or task.conditioners.has_more_than_classes:
        return False
    if "net" in task.options:
        choice = task.options["net"]
        return isinstance(choice, str) and registry.parse(choice)["name"] == "pyramid"
    pixels = math.prod(size)
    return channels * pixels >= MIN_VALUES and task.network_flops < FLOPS_PER_PIXEL_FOR_A_UNET * pixels


def switches_for(density: MixtureDensity, scales: int) -> list[float]:
    """The noise level from which each coarser scale serves.

    Of a variance l, a Gaussian's denoiser recovers l^2 / (l + sigma^2), and its error is l sigma^2 / (l + sigma^2).
    """
    spectrum = density.spectrum.view(density.shape)
    switches = []
    sigma = 0.01
    for scale in range(1, scales):
        height, width = size_at(density.shape[1:], scale)
        is_finer = torch.ones_like(spectrum, dtype=torch.bool)
        is_finer[:, :height, :width] = False
        share_lost = math.inf
        while share_lost > MAX_SHARE_LOST:
            sigma *= 1.1
            gains = spectrum / (spectrum + sigma**2)
            share_lost = float((gains * spectrum * is_finer).sum() / (gains * sigma**2).sum())
        switches.append(float(f"{sigma:.2g}"))
    return switches
