"""A U-Net for signals, images and volumes of any size."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.errors import InputError, require_positive
from sigmaspace.networks import layers, magnitude
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, concatenated
from sigmaspace.networks.patches import from_patches, padded, to_patches
from sigmaspace.networks.tokens import Context, CrossAttention, TokenEmbedding
from sigmaspace.registry import CONTEXT, register


@register("unet", context=CONTEXT["network"])
class UNet(nn.Module):
    """A U-Net for signals, images and volumes, with one to three spatial axes.

    Args:
        shape: The shape (C, *size) of one example. Any size works, since it is padded internally.
        classes: The number of class labels, or 0 for no class conditioning.
        noise_span: The values of c_noise at sigma_min and sigma_max, which normalise the noise embedding's input.
        maps: The number of channels for conditioning by concatenation, such as those of a paired image.
        values: The length of the vector for conditioning by embedding, which joins the noise level's embedding.
        token_width: The width of the tokens, such as a text encoder's, for cross-attention below the first level.
        width: The number of channels at the first U-Net level.
        multipliers: The channels of each U-Net level, as multiples of `width`. Each level halves the resolution.
        blocks: The number of residual blocks per U-Net level, in both the encoder and the decoder.
        patch: The side of the patches that are folded into channels before the first U-Net level.
        attention: How many of the lowest-resolution levels have self-attention. The middle block always has it.
        dropout: The dropout probability inside residual blocks.
        magnitude_preserving: Whether to use EDM2's magnitude-preserving layers (Karras et al. 2024).
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        noise_span: Sequence[float] = EDM_NOISE_SPAN,
        *,
        maps: int = 0,
        values: int = 0,
        token_width: int = 0,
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
            raise InputError(
                f"A U-Net needs 1 to 3 spatial axes, and shape {tuple(shape)} has {rank}. Use the mlp (--net mlp)."
            )
        require_positive(width=width, blocks=blocks, patch=patch, multipliers=min(multipliers, default=0))
        if not 0 <= dropout < 1 or attention < 0:
            raise InputError(
                f"dropout must be at least 0 and below 1, and attention at least 0, not {dropout} and {attention}."
            )
        kit = magnitude if magnitude_preserving else layers
        cross_attention = magnitude.CrossAttention if magnitude_preserving else CrossAttention
        self.patch, self.multiple = patch, patch * 2 ** (len(multipliers) - 1)
        self.join, self.maps = kit.join, maps
        #: Magnitude-preserving weights have unit variance, so they need a higher learning rate.
        self.learning_rate_scale = 15.0 if magnitude_preserving else 1.0
        folded, embedding = channels * patch**rank, 2 * width
        widths = [width * multiplier for multiplier in multipliers]

        def stage(inputs: int, outputs: int, count: int, attends: bool, reads: bool) -> Stage:
            return Stage(
                [kit.Block(rank, outputs if i else inputs, outputs, embedding, dropout) for i in range(count)],
                [kit.Attention(rank, outputs) if attends else nn.Identity() for _ in range(count)],
                [cross_attention(outputs, embedding) for _ in range(count) if reads and token_width],
            )

        self.embedding = kit.Embedding(embedding, classes, noise_span, values)
        self.token_embedding = TokenEmbedding(token_width, embedding) if token_width else None
        self.stem = kit.Stem(
            (channels + maps) * patch**rank, width, [length // patch for length in padded(size, self.multiple)]
        )
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, here in enumerate(widths):
            attends = level >= len(widths) - attention
            above, below = [width, *widths][level], [*widths, here][level + 1]
            self.down.append(stage(above, here, blocks, attends, reads=level > 0))
            self.up.insert(0, stage(below + here, here, blocks, attends, reads=level > 0))
        self.middle = stage(widths[-1], widths[-1], 1, attends=True, reads=True)
        self.head = kit.Head(rank, widths[0], folded)
        self.passthrough = layers.Passthrough(embedding, channels)

    def forward(
        self,
        x: Tensor,
        c_noise: Tensor,
        label: Tensor | None = None,
        maps: Tensor | None = None,
        values: Tensor | None = None,
        tokens: Tensor | None = None,
    ) -> Tensor:
        """Map x [B, C, *size] and c_noise [B] to an output shaped like x.

        The optional conditions are `label` [B], `maps` [B, maps, *size], `values` [B, values] and
        `tokens` [B, T, token_width + 1], whose last channel is 1 for a token and 0 for padding.
        """
        context = self.token_embedding(tokens, x) if self.token_embedding else None
        embedding = self.embedding(c_noise, label, values, context and context.mean)
        # Patches have their channels innermost, so this view is already channels-last.
        h = self.stem(to_patches(concatenated(x, maps, self.maps), self.patch, self.multiple).movedim(-1, 1))
        skips = []
        for level, stage in enumerate(self.down):
            h = stage(downsample(h) if level else h, embedding, context)
            skips.append(h)
        h = self.middle(h, embedding, context)
        for level, stage in enumerate(self.up):
            h = stage(self.join(upsample(h) if level else h, skips.pop()), embedding, context)
        return self.passthrough(x, embedding) + from_patches(self.head(h).movedim(1, -1), self.patch, x.shape[1:])


class Stage(nn.Module):
    """The encoder's or the decoder's residual blocks at one U-Net level, each followed by optional attention."""

    def __init__(self, blocks: list[nn.Module], attentions: list[nn.Module], cross_attentions: list[nn.Module]) -> None:
        super().__init__()
        self.blocks, self.attentions = nn.ModuleList(blocks), nn.ModuleList(attentions)
        self.cross_attentions = nn.ModuleList(cross_attentions)

    def forward(self, x: Tensor, embedding: Tensor, context: Context | None = None) -> Tensor:
        for index, (block, attention) in enumerate(zip(self.blocks, self.attentions, strict=True)):
            x = attention(block(x, embedding))
            if self.cross_attentions:
                x = self.cross_attentions[index](x.movedim(1, -1), context).movedim(-1, 1)
        return x


def downsample(h: Tensor) -> Tensor:
    """Downsample by 2 with average pooling. MPS has no 3D pooling in the oldest supported torch."""
    if h.ndim == 5 and h.is_mps:
        return h.unflatten(4, (-1, 2)).unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).mean(7).mean(5).mean(3)
    return (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[h.ndim - 3](h, 2)


def upsample(h: Tensor) -> Tensor:
    """Upsample by 2 with nearest neighbours. MPS has no 3D upsampling in the oldest supported torch."""
    if h.ndim == 5 and h.is_mps:
        return h.repeat_interleave(2, 2).repeat_interleave(2, 3).repeat_interleave(2, 4)
    return functional.interpolate(h, scale_factor=2)
