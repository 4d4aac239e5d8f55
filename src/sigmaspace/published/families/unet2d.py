"""Unconditional models of pixels with a `UNet2DModel`, such as DDPM's and those of the score SDE paper."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.networks.diffusers_unet import DiffusersUNet
from sigmaspace.published.checkpoint import SCHEDULER_FILE, PipelineFolder
from sigmaspace.published.conventions import Convention, convention_of
from sigmaspace.published.families.base import Family, ModelParts
from sigmaspace.published.schedulers import refusing, stock_settings
from sigmaspace.recipes.sampler import Starts

#: No tensor shows the size of the images, so it has a limit of its own.
MAX_SIDE = 4096
#: The first noise level of one step, for 32x32 images from -1 to 1. Each further step adds as much.
START_PER_STEP = 4.0


def read(pipeline: PipelineFolder) -> ModelParts:
    config_file, config = pipeline.config("unet")
    scheduler = stock_settings(pipeline.config("scheduler", SCHEDULER_FILE).settings)
    convention = convention_of(scheduler)

    # A network without memory shows that the config works, and which tensors it needs.
    with refusing(f"{config_file} does not describe a network that runs"):
        _require_supported(config, convention)
        shape = _image_shape(config)
        with torch.device("meta"):
            outline = DiffusersUNet(shape, config=config)
            outline(torch.zeros(1, *shape), torch.ones(1))
    weights = pipeline.weights(config_file.parent, needed=outline.unet.state_dict())
    network = DiffusersUNet(shape, config=config, origin={"pipeline": pipeline.pipeline_name, "scheduler": scheduler})
    network.unet.load_state_dict(weights)

    codec = Codec.pixels(shape)
    if convention.is_ve:  # these networks see pixels from 0 to 1
        codec = codec.changed(mean=(0.0,), scale=(255.0,))
    return ModelParts(
        denoiser=Denoiser(network, convention.preconditioning, convention.schedule.sigma_range),
        codec=codec,
        sigma_data=convention.sigma_data,
        sampler=replace(convention.sampler, starts=_few_step_starts(shape, convention)),
        paper_sampler=convention.paper_sampler,
        schedule=convention.schedule,
    )


def _require_supported(config: Mapping[str, Any], convention: Convention) -> None:
    time_embedding = config.get("time_embedding_type", "positional")
    outputs_per_input = config.get("out_channels", 3) / config.get("in_channels", 3)
    if config.get("_class_name") != "UNet2DModel":
        fault = f"is a {config.get('_class_name')}"
    elif config.get("num_class_embeds") or config.get("class_embed_type"):
        fault = "takes class labels"
    elif time_embedding == "learned":
        fault = "does not take fractional timesteps"
    elif time_embedding == "fourier" and not convention.is_ve:
        fault = "divides its output by its timestep, as only a VE network may"
    elif not config.get("sample_size"):
        fault = "has no sample_size"
    elif outputs_per_input not in (1, 2):  # the second half are variances
        fault = "has outputs that do not match its inputs"
    else:
        return
    raise InputError(f"The checkpoint's network {fault}. Only an unconditional UNet2DModel can be read.")


def _image_shape(config: Mapping[str, Any]) -> tuple[int, ...]:
    size = config["sample_size"]
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in sides):
        raise InputError(f"The checkpoint's sample_size must be one or two sides of 1 to {MAX_SIDE}, not {size}.")
    return (config.get("in_channels", 3), *sides)


def _few_step_starts(shape: tuple[int, ...], convention: Convention) -> Starts:
    """One to three steps begin at a lower noise level, since an epsilon prediction's error is multiplied by sigma."""
    # Larger images have a larger spread along their first principal component.
    per_step = START_PER_STEP * (math.prod(shape[1:]) / 32**2) ** 0.25
    if convention.is_ve:  # these networks see half the contrast
        per_step /= 2
    sigma_min = convention.sampler.sigma_min
    return [(steps, max(round(steps * per_step, 2), sigma_min), sigma_min) for steps in (1, 2, 3)]


FAMILY = Family("a UNet2DModel and a scheduler", frozenset({"unet", "scheduler"}), read)
