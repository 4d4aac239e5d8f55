"""A U-Net for signals, images and volumes of any size."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.errors import InputError, require_positive
from sigmaspace.networks import layers, magnitude
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, concatenated
from sigmaspace.networks.patches import from_patches, padded, to_patches
from sigmaspace.registry import CONTEXT, register


@register("unet", context=CONTEXT["network"])
class UNet(nn.Module):
    """F(x, c_noise, label, maps, values): [B, C, *size] -> the same shape, with one to three spatial axes.

    Args:
        shape: (C, *size) of one example. Any size works: it is padded inside.
        classes: how many labels there are; 0 for an unconditional network.
        noise_span: the values of c_noise at the two ends of the noise range.
        maps: channels of a condition that lies on the same grid as x.
        values: the length of a condition that is a vector.
        width: channels at the first level.
        multipliers: each level's channels, as multiples of `width`. Each level halves the grid.
        blocks: residual blocks on each side of each level.
        patch: side of the patches that are folded into channels before the first level.
        attention: how many of the coarsest levels have self-attention, beside the middle.
        dropout: probability of dropping an activation inside a block.
        magnitude_preserving: use EDM2's layers.
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        noise_span: Sequence[float] = EDM_NOISE_SPAN,
        *,
        maps: int = 0,
        values: int = 0,
        width: int = 48,
        multipliers: Sequence[int] = (1, 2),
        blocks: int = 1,
        patch: int = 2,
        attention: int = 0,
        dropout: float = 0.0,
        magnitude_preserving: bool = False,
    ) -> None:
        super().__init__()
        channels, *size = shape
        rank = len(size)
        if not 1 <= rank <= 3:
            raise InputError(f"A U-Net needs 1 to 3 spatial axes, and shape {tuple(shape)} has {rank}. Use the mlp.")
        require_positive(width=width, blocks=blocks, patch=patch, multipliers=min(multipliers, default=0))
        if not 0 <= dropout < 1 or attention < 0:
            raise InputError(
                f"dropout must be from 0 to below 1, and attention zero or more: not {dropout}, {attention}."
            )
        kit = magnitude if magnitude_preserving else layers
        self.patch, self.multiple = patch, patch * 2 ** (len(multipliers) - 1)
        self.join, self.maps = kit.join, maps
        #: Weights of unit size need longer steps than the usual small ones.
        self.learning_rate_scale = 15.0 if magnitude_preserving else 1.0
        folded, embedding = channels * patch**rank, 2 * width
        widths = [width * multiplier for multiplier in multipliers]

        def stage(inputs: int, outputs: int, count: int, attends: bool) -> Stage:
            return Stage(
                [kit.Block(rank, outputs if i else inputs, outputs, embedding, dropout) for i in range(count)],
                [kit.Attention(rank, outputs) if attends else nn.Identity() for _ in range(count)],
            )

        self.embedding = kit.Embedding(embedding, classes, noise_span, values)
        self.stem = kit.Stem(
            (channels + maps) * patch**rank, width, [length // patch for length in padded(size, self.multiple)]
        )
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, here in enumerate(widths):
            attends = level >= len(widths) - attention
            above, below = [width, *widths][level], [*widths, here][level + 1]
            self.down.append(stage(above, here, blocks, attends))
            self.up.insert(0, stage(below + here, here, blocks, attends))
        self.middle = stage(widths[-1], widths[-1], 1, attends=True)
        self.head = kit.Head(rank, widths[0], folded)
        self.passthrough = layers.Passthrough(embedding, channels)

    def forward(
        self,
        x: Tensor,
        c_noise: Tensor,
        label: Tensor | None = None,
        maps: Tensor | None = None,
        values: Tensor | None = None,
    ) -> Tensor:
        embedding = self.embedding(c_noise, label, values)
        # Patches have their channels innermost, so this view is already channels-last.
        h = self.stem(to_patches(concatenated(x, maps, self.maps), self.patch, self.multiple).movedim(-1, 1))
        skips = []
        for level, stage in enumerate(self.down):
            h = stage(halved(h) if level else h, embedding)
            skips.append(h)
        h = self.middle(h, embedding)
        for level, stage in enumerate(self.up):
            h = stage(self.join(doubled(h) if level else h, skips.pop()), embedding)
        return self.passthrough(x, embedding) + from_patches(self.head(h).movedim(1, -1), self.patch, x.shape[1:])


class Stage(nn.Module):
    """The blocks on one side of one level, each followed by its attention, if any."""

    def __init__(self, blocks: list[nn.Module], attentions: list[nn.Module]) -> None:
        super().__init__()
        self.blocks, self.attentions = nn.ModuleList(blocks), nn.ModuleList(attentions)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block, attention in zip(self.blocks, self.attentions, strict=True):
            x = attention(block(x, embedding))
        return x


def halved(h: Tensor) -> Tensor:
    """The means of blocks of two a side. MPS cannot pool volumes in the oldest torch that we support."""
    if h.ndim == 5 and h.is_mps:
        return h.unflatten(4, (-1, 2)).unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).mean(7).mean(5).mean(3)
    return (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[h.ndim - 3](h, 2)


def doubled(h: Tensor) -> Tensor:
    """Each value as a block of two a side. MPS cannot enlarge volumes in the oldest torch that we support."""
    if h.ndim == 5 and h.is_mps:
        return h.repeat_interleave(2, 2).repeat_interleave(2, 3).repeat_interleave(2, 4)
    return functional.interpolate(h, scale_factor=2)
