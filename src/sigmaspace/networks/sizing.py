"""Choosing a network's size and architecture from the data's shape and a FLOP budget per example."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from sigmaspace.networks.dit import DiT
from sigmaspace.networks.unet import UNet

MULTIPLIERS = (1, 2, 2, 3, 3, 4, 4, 4, 4, 4)
COARSEST_CELLS = 64
REFERENCE_WIDTH = 64


def cost(network: nn.Module, shape: Sequence[int], **condition: torch.Tensor) -> float:
    """Count the FLOPs in one forward pass of one example through a network or a denoiser."""
    device = next(network.parameters(), torch.empty(0)).device
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, *shape, device=device), torch.ones(1, device=device), **condition)
    return max(counter.get_total_flops(), 1)


def suggest(
    name: str,
    shape: Sequence[int],
    flops: float,
    pixelwise: bool = False,
    corrects: bool = False,
    captioned: bool = False,
) -> dict[str, Any]:
    """Return options for a built-in network whose forward pass costs about `flops`, or {} for any other network.

    Likelihood depends mostly on correlations between neighbouring pixels, so `pixelwise` reduces the width before it
    enlarges the patches. A network that `corrects` a mixture is left mostly with fine detail, and goes further so.
    If it is also `captioned` it has shapes to learn too, so it keeps its width, and takes patches of 2 to pay for it.
    """
    if name == "mlp":
        wanted = min(max(4 * math.prod(shape), 128), 1024)
        return {"width": _rounded(min(math.sqrt(flops / 24), wanted), 32, 64, 1024)}
    if name == "table":
        return {"width": _rounded(max(2 * shape[0], math.sqrt(flops / 8000)), 32, 128, 1024)}
    if name == "unet" and 2 <= len(shape) <= 4:
        return _unet(shape, flops, pixelwise, corrects, captioned)
    if name == "dit" and len(shape) >= 2:
        return _dit(shape, flops)
    return {}


def _unet(shape: Sequence[int], flops: float, pixelwise: bool, corrects: bool, captioned: bool) -> dict[str, Any]:
    """Choose the smallest patch that leaves a useful width. Larger patches are the cheapest way to save FLOPs."""
    channels, *size = shape
    for patch in (1, 2, 4, 8):
        halvings = next(n for n in range(len(MULTIPLIERS)) if _cells(size, patch * 2**n) <= COARSEST_CELLS or n == 9)
        options = {"patch": patch, "multipliers": MULTIPLIERS[: max(halvings + 1, 2)], "blocks": 1}
        width = _width_for(UNet, shape, flops, options)
        useful = _useful_width(patch, pixelwise, corrects and not (captioned and patch == 1))
        # A larger patch would hold more values than the first U-Net level has channels.
        if width >= useful or channels * (2 * patch) ** len(size) > 64 or _cells(size, patch) < 256:
            break
    if width > 128:
        options |= {"blocks": 2, "attention": 1}
        width = _width_for(UNet, shape, flops, options)
    narrow = pixelwise or (corrects and not captioned and channels * patch ** len(size) <= 16)
    return {"width": _rounded(width, 16, 16 if narrow else 32, 256), **options}


def _useful_width(patch: int, pixelwise: bool, corrects: bool) -> int:
    if corrects:
        return 8
    if patch > 1:
        return 32
    return 10 if pixelwise else 64


def _dit(shape: Sequence[int], flops: float) -> dict[str, Any]:
    channels, *size = shape
    tokens = 64 if flops < 2e9 else 256
    patch = next(2**n for n in range(32) if _cells(size, 2**n) <= tokens or channels * 2 ** ((n + 1) * len(size)) > 256)
    options = {"patch": patch, "blocks": min(max(round(4 * (flops / 1e8) ** 0.25), 4), 12)}
    return {"width": _rounded(_width_for(DiT, shape, flops, options), 32, 64, 1024), **options}


def _cells(size: Sequence[int], stride: int) -> int:
    return math.prod(math.ceil(length / stride) for length in size)


def _width_for(network: type[nn.Module], shape: Sequence[int], flops: float, options: dict[str, Any]) -> float:
    """Return the width that costs `flops`, assuming that the cost grows as the square of the width."""
    with torch.device("meta"):
        reference = cost(network(shape, width=REFERENCE_WIDTH, **options), shape)
    return REFERENCE_WIDTH * math.sqrt(flops / reference)


def _rounded(width: float, multiple: int, least: int, most: int) -> int:
    return min(max(round(width / multiple) * multiple, least), most)
