"""Reading mask files as the weights of the loss: white counts in full, grey in part, and black not at all."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.arrays.bulk_decoding import BulkDecoder, one_at_a_time_if_large
from sigmaspace.arrays.folders import File
from sigmaspace.arrays.formats.colours import full_scale
from sigmaspace.arrays.formats.decoding import decode, read_header
from sigmaspace.arrays.image_plans import FilePlan
from sigmaspace.arrays.images import Images
from sigmaspace.arrays.resizing import Size, cast, resized, same_shape
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.dataset import FULL_WEIGHT
from sigmaspace.data.format import Format
from sigmaspace.errors import InputError


def read_mask(file: IO[bytes], picture_size: Size, size: Size) -> np.ndarray:
    """The weights [pages, H, W], from 0 to 255, for a picture of `picture_size` that was brought to `size`."""
    header = read_header(file)
    if not same_shape(header.size, picture_size):
        raise ValueError(
            f"this mask is {header.size[0]}x{header.size[1]}, and its picture is {picture_size[0]}x{picture_size[1]}"
        )
    file.seek(0)
    with one_at_a_time_if_large(header):
        pixels = np.ma.filled(decode(file, channels=2), 0)
        weights = _weights_from(grey=pixels[..., :1], alpha=pixels[..., 1:])
        levels = cast(FULL_WEIGHT * weights, np.dtype(np.uint8))
        return resized(levels, size, "area")[..., 0]


def read_masks(path: Path, images: Images, masks: Mapping[Path, File]) -> np.ndarray | None:
    """The weights of decoded images, shaped like them but with one channel. None if every pixel counts in full.

    `masks` has the mask of each image that has one, by the image's name.
    """
    plans = images.plans

    def decode_file(index: int) -> np.ndarray:
        plan = plans[index]
        if plan.file.name not in masks:
            return np.full((plan.count, *plan.shape), FULL_WEIGHT, np.uint8)
        with masks[plan.file.name].open() as file:
            weights = read_mask(file, plan.header.size, plan.size)
        return plan.tiles(_for_each_page(weights, plan))

    decoder = BulkDecoder(
        files=[masks.get(plan.file.name, plan.file) for plan in plans],
        counts=[plan.count for plan in plans],
        shape=plans[0].shape,
        dtype=np.dtype(np.uint8),
        decode=decode_file,
    )
    source = ["masks", os.fspath(path.resolve()), plans[0].shape]
    key = [[plan.file.name in masks, plan.header.size, plan.size, plan.corners] for plan in plans]
    weights = decoder.read(source, key)

    if not weights.any():
        raise InputError("Every mask is black, which leaves nothing to learn. Paint white what is to be learnt.")
    if weights.min() == FULL_WEIGHT:
        return None
    if images.channel_axis == "last":
        return weights.reshape(*images.examples.shape[:-1], 1)
    return weights.reshape(images.examples.shape)


def latent_weights(
    weights: np.ndarray | Tensor | None, format: Format, mirrored: np.ndarray | Tensor, size: Sequence[int]
) -> Tensor | None:
    """Average the weights of pictures in a `format` down to [B, 1, *size], and flip those that are `mirrored` [B]."""
    if weights is None:
        return None
    planes = format.channels_first(as_tensor(weights).float()).mean(1, keepdim=True)
    is_mirrored = torch.as_tensor(mirrored)[:, None, None, None]
    planes = torch.where(is_mirrored, planes.flip(-1), planes)
    return functional.adaptive_avg_pool2d(planes, (size[0], size[1]))


def _weights_from(grey: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """From 0 to 1. Transparent pixels do not count, unless all the paint is black: then only they do."""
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
    if largest <= FULL_WEIGHT:
        return FULL_WEIGHT
    return max(full_scale(grey.dtype), largest)


def _for_each_page(weights: np.ndarray, plan: FilePlan) -> np.ndarray:
    """A mask of one page serves every page of its picture."""
    pages = plan.header.total_pages
    if len(weights) not in (1, pages):
        raise ValueError(f"this mask has {len(weights):,} pages, and its picture has {pages:,}")
    return np.broadcast_to(weights, (pages, *weights.shape[1:]))
