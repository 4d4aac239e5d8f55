"""A small convolutional network, which sees a picture at the scale that suits its noise level."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.tensors import per_example
from sigmaspace.networks import layers, sizing
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, Embedding, concatenated, noise_map_code, split_noise_map
from sigmaspace.networks.patches import count_patches, from_patches, padded, to_patches
from sigmaspace.networks.scales import lowpassed, shrinkage_at, size_at, upsampled
from sigmaspace.registry import register, set_saved_option

EMBEDDING = 64
#: The embedding varies this many times more slowly with the noise level than a U-Net's, which is quicker to learn.
SMOOTHING = 8
#: With no normalisation, the first weights must be large enough to reach the bend in the activation.
INITIAL_GAIN = 2.5
#: A suggested network has levels down to a grid of at most this many positions, for each size of patch.
MAX_COARSEST_POSITIONS = {1: 64, 2: 25}
#: Patches of 2 have more weights for the same work, and learn more slowly. In colour they pay from this width.
MIN_WIDTH_FOR_PATCHES = 40


@register("pyramid", context=["shape", "classes", "noise_span", "maps", "values"])
class Pyramid(nn.Module):
    """One U-Net for every scale of a picture. Above each of the `switches`, it works at half the resolution.

    Noise hides fine detail first. So the finest scale serves low noise levels, at which a pixel depends only on those
    nearby, and the coarsest serves high ones. No layer looks at the whole picture, so it can be trained on windows.

    Args:
        shape: The shape (C, H, W) of one example.
        classes: The number of class labels, or 0 for no class conditioning.
        noise_span: The values of c_noise at sigma_min and sigma_max.
        maps: The number of channels for conditioning by concatenation.
        values: The length of the vector for conditioning by embedding.
        width: The number of channels at the first U-Net level.
        multipliers: The channels of each U-Net level, as multiples of `width`. Each level halves the resolution.
        blocks: The number of residual blocks per U-Net level, in both the encoder and the decoder.
        patch: The side of the patches that are folded into channels before the first U-Net level.
        switches: The rising noise levels at which the scale changes, if c_noise is ln(sigma) / 4.
        cascade: Whether every finer scale adds its output too, as it must to sample in one step. Each then sees the
            coarser ones' output added to `maps`, if those have as many channels as the picture.
    """

    takes_noise_maps = True
    learning_rate_scale = 0.4  # since it has no normalisation

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        noise_span: Sequence[float] = EDM_NOISE_SPAN,
        *,
        maps: int = 0,
        values: int = 0,
        width: int = 16,
        multipliers: Sequence[int] = (1, 2, 2),
        blocks: int = 1,
        patch: int = 1,
        switches: Sequence[float] = (),
        cascade: bool = False,
    ) -> None:
        super().__init__()
        channels, *size = shape
        if len(size) != 2:
            raise InputError(f"A pyramid is for pictures, and the shape is {tuple(shape)}. Use --net unet or mlp.")
        require_positive(width=width, blocks=blocks, patch=patch, multipliers=min(multipliers, default=0))
        if any(lower >= higher for lower, higher in pairwise([0, *switches])):
            raise InputError(f"switches must be rising noise levels, not {list(switches)}.")
        self.size = tuple(size)
        self.maps = maps
        self.noise_span = noise_span
        self.patch = patch
        self.switches = tuple(switches)
        self.cascade = cascade
        #: The size of the whole picture at the coarsest scale.
        self.window = size_at(size, len(switches))
        self.multiple = patch * 2 ** (len(multipliers) - 1)

        low, high = noise_span
        self.embedding = Embedding(EMBEDDING, classes, (low, low + SMOOTHING * (high - low)), values)
        self.scale_embedding = nn.Parameter(torch.zeros(len(switches) + 1, EMBEDDING))
        self.stem = _convolution((channels + maps) * patch**2, width)
        grid = [length // patch for length in padded(self.window, self.multiple)]
        self.position = nn.Parameter(torch.zeros(1, width, *grid))
        widths = [width * multiplier for multiplier in multipliers]
        self.encoder = nn.ModuleList(nn.ModuleList(Block(width) for _ in range(blocks)) for width in widths)
        self.decoder = nn.ModuleList(nn.ModuleList(Block(width) for _ in range(blocks)) for width in widths)
        self.widen = nn.ModuleList(nn.Conv2d(above, below, 1, bias=False) for above, below in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Conv2d(below, above, 1, bias=False) for above, below in pairwise(widths))
        self.head = layers.zeroed(nn.Conv2d(widths[0], channels * patch**2, 3, padding=1))
        self.passthrough = layers.Passthrough(EMBEDDING, channels)

    def scale_at(self, c_noise: Tensor) -> Tensor:
        """The scale [B] that serves each noise level, from 0 for the finest."""
        scale = torch.zeros_like(c_noise, dtype=torch.long)
        for sigma in self.switches:
            scale = scale + (c_noise > math.log(sigma) / 4)
        return scale

    def set_cascade(self, cascade: bool) -> None:
        self.cascade = cascade
        set_saved_option(self, "cascade", cascade)

    def window_cost(self) -> float:
        """The floating-point operations in a forward pass of one window."""
        return sizing.cost(self, (self.passthrough.gain.out_features, *self.window), are_windows=True)

    def forward(
        self,
        x: Tensor,
        c_noise: Tensor,
        label: Tensor | None = None,
        maps: Tensor | None = None,
        values: Tensor | None = None,
        are_windows: bool = False,
    ) -> Tensor:
        """Map x [B, C, H, W] and c_noise, which is [B] or like x, to an output shaped like x.

        At a coarser scale, x keeps the variance of its noise, and `maps` and the output keep the size of their values.
        Inputs that `are_windows` are at their own scales already, and have the size `window`.
        """
        c_noise, offsets = split_noise_map(c_noise, self.noise_span)
        embedding = self.embedding(c_noise, label, values)
        scales = self.scale_at(c_noise)
        if are_windows or not self.switches:
            is_whole = per_example(scales == len(self.switches), x)
            return self._unet(x, maps, offsets, embedding + self.scale_embedding[scales], is_whole * self.position)

        output = torch.zeros_like(x)
        for scale in reversed(self._needed(scales)):
            serves = scales >= scale if self.cascade else scales == scale
            seen = maps
            if self.cascade and maps is not None and maps.shape == output.shape:
                seen = maps + output
            output = output + per_example(serves, x) * self._at_scale(scale, x, seen, offsets, embedding)
        return output

    def _needed(self, scales: Tensor) -> Sequence[int]:
        """An exported program cannot branch on the noise level, so it runs every scale."""
        is_exporting = torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling()
        if is_exporting or scales.is_meta:
            return range(len(self.switches) + 1)
        present = sorted(set(scales.tolist()))
        return range(present[-1] + 1) if self.cascade else present

    def _at_scale(
        self, scale: int, x: Tensor, maps: Tensor | None, offsets: Tensor | None, embedding: Tensor
    ) -> Tensor:
        shrinkage = shrinkage_at(self.size, scale)
        if maps is not None:
            maps = lowpassed(maps, scale) / shrinkage
        if offsets is not None:
            offsets = lowpassed(offsets, scale) / shrinkage
        position = self.position if scale == len(self.switches) else None
        output = self._unet(lowpassed(x, scale), maps, offsets, embedding + self.scale_embedding[scale], position)
        return upsampled(shrinkage * output, scale, self.size)

    def _unet(
        self, x: Tensor, maps: Tensor | None, offsets: Tensor | None, embedding: Tensor, position: Tensor | None
    ) -> Tensor:
        patches = to_patches(concatenated(x, maps, self.maps), self.patch, self.multiple)
        h = self.stem(patches.contiguous().movedim(-1, 1))
        if position is not None:
            h = h + position.to(h.dtype)
        if offsets is not None:
            code = noise_map_code(to_patches(offsets, self.patch, self.multiple), h.movedim(1, -1))
            h = h + code.movedim(-1, 1)
        h = self._from_level(0, h, embedding)
        return self.passthrough(x, embedding) + from_patches(self.head(h).movedim(1, -1), self.patch, x.shape[1:])

    def _from_level(self, level: int, h: Tensor, embedding: Tensor) -> Tensor:
        """The encoder and the decoder of one level, with all the levels below it between them."""
        for block in self.encoder[level].children():
            h = block(h, embedding)
        if level < len(self.widen):
            below = self._from_level(level + 1, self.widen[level](functional.avg_pool2d(h, 2)), embedding)
            h = h + functional.interpolate(self.narrow[level](below), scale_factor=2)
        for block in self.decoder[level].children():
            h = block(h, embedding)
        return h


def pyramid_in(module: nn.Module) -> Pyramid | None:
    """A denoiser's pyramid, if it has one. That may be inside a wrapper, such as a compiled one."""
    return next((part for part in module.modules() if isinstance(part, Pyramid)), None)


class Block(nn.Module):
    """A residual block of two convolutions, with the embedding's scale and shift between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _convolution(width, width)
        self.modulation = nn.Linear(EMBEDDING, 2 * width)
        self.second = layers.zeroed(nn.Conv2d(width, width, 3, padding=1, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = layers.over_grid(self.modulation(embedding), x).chunk(2, dim=1)
        h = torch.addcmul(shift, self.first(functional.silu(x)), 1 + scale)
        return x + self.second(functional.silu(h))


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    bound = INITIAL_GAIN / math.sqrt(layer.weight[0].numel())
    nn.init.uniform_(layer.weight, -bound, bound)
    return layer


@sizing.rule_for("pyramid")
def suggest_pyramid(workload: sizing.Workload) -> sizing.NetworkOptions:
    """For a workload whose shape is that of one window."""
    channels, *size = workload.shape
    if len(size) != 2:
        return {}
    options: sizing.NetworkOptions = {"patch": 2, "multipliers": [1] * _levels(size, patch=2)}
    width = sizing.affordable_width(Pyramid, workload, options)
    if channels > 1 and width >= MIN_WIDTH_FOR_PATCHES:
        return {"width": sizing.round_width(width, multiple=16, least=48, most=256), **options}
    options = {"patch": 1, "multipliers": [1] + [2] * (_levels(size, patch=1) - 1)}
    width = sizing.affordable_width(Pyramid, workload, options)
    return {"width": sizing.round_width(width, multiple=8, least=16, most=256), **options}


def _levels(size: Sequence[int], patch: int) -> int:
    levels = 2
    while count_patches(size, patch * 2 ** (levels - 1)) > MAX_COARSEST_POSITIONS[patch]:
        levels += 1
    return levels
