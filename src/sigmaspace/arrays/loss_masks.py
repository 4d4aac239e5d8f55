"""Reading mask files as the weights of the loss: white counts in full, grey in part, and black not at all."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.arrays.folders import File
from sigmaspace.arrays.formats.colours import full_scale
from sigmaspace.arrays.formats.decoding import decode, read_header
from sigmaspace.arrays.images import Images, Plan, gather, turn_for
from sigmaspace.arrays.resizing import Size, cast, resized, same_shape
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.dataset import FULL_WEIGHT
from sigmaspace.errors import InputError


def read_mask(file: IO[bytes], own: Size, size: Size) -> np.ndarray:
    """The weights, from 0 to 255, for a picture of its `own` size that was brought to `size`: [pages, H, W]."""
    header = read_header(file)
    if not same_shape(header.size, own):
        raise ValueError(f"this mask is {header.size[0]}x{header.size[1]}, and its picture is {own[0]}x{own[1]}")
    file.seek(0)
    with turn_for(header):
        pixels = np.ma.filled(decode(file, channels=2), 0)
        weights = _brightness(pixels[..., :1], pixels[..., 1:])
        return resized(cast(FULL_WEIGHT * weights, np.dtype(np.uint8)), size, "area")[..., 0]


def read_masks(path: Path, images: Images, masks: Mapping[Path, File]) -> np.ndarray | None:
    """The weights of decoded images, from the `masks` of some, by their names. None if every pixel counts in full."""
    plans = images.plans

    def weights_of(index: int) -> np.ndarray:
        plan = plans[index]
        if plan.file.name not in masks:
            return np.full((plan.count, *plan.shape), FULL_WEIGHT, np.uint8)
        with masks[plan.file.name].open() as file:
            return plan.tiles(_for_each_page(read_mask(file, plan.header.size, plan.size), plan))

    files = [masks.get(plan.file.name, plan.file) for plan in plans]
    source = ["masks", os.fspath(path.resolve()), plans[0].shape]
    content = [[plan.file.name in masks, plan.header.size, plan.size, plan.corners] for plan in plans]
    counts = [plan.count for plan in plans]
    weights = gather(files, counts, plans[0].shape, np.dtype(np.uint8), weights_of, {}, source, content)
    if not weights.any():
        raise InputError("Every mask is black, which leaves nothing to learn. Paint white what is to be learnt.")
    if weights.min() == FULL_WEIGHT:
        return None
    shape = images.examples.shape
    return weights.reshape((*shape[:-1], 1) if images.channel_axis == "last" else shape)


def latent_weights(weights: Any, format: Codec, mirrored: Any, size: Sequence[int]) -> Tensor | None:
    """The weights of pictures in a `format`, of which some were `mirrored`, as those of latents of this size."""
    if weights is None:
        return None
    planes = format.channels_first(as_tensor(weights).float()).mean(1, keepdim=True)
    planes = planes.flip(-1).where(torch.as_tensor(mirrored)[:, None, None, None], planes)
    return functional.adaptive_avg_pool2d(planes, (size[0], size[1]))


def _brightness(grey: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """From 0 to 1. What is transparent does not count, unless all the paint is black, and so marks what does not."""
    if not np.isfinite(grey).all():
        raise ValueError("a mask must hold finite values")
    opacity = alpha / np.float32(full_scale(alpha.dtype))
    if not grey[alpha > 0].any():
        return 1 - opacity
    return opacity * (grey / np.float32(_white_of(grey))).clip(0, 1)


def _white_of(grey: np.ndarray) -> float:
    """Programs write a mask of two values as 0 and 1, and store 8-bit levels in wider types."""
    largest = grey.max()
    if largest <= 1:
        return 1
    return FULL_WEIGHT if largest <= FULL_WEIGHT else max(full_scale(grey.dtype), largest)


def _for_each_page(weights: np.ndarray, plan: Plan) -> np.ndarray:
    pages = plan.header.frames * plan.header.pages
    if len(weights) not in (1, pages):
        raise ValueError(f"this mask has {len(weights):,} pages, and its picture has {pages:,}")
    return np.broadcast_to(weights, (pages, *weights.shape[1:]))
