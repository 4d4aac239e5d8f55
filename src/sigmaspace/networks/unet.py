"""A U-Net for signals, images and volumes of any size."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.errors import InputError, require_positive
from sigmaspace.networks import layers, magnitude, sizing
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, Embedding, concatenated, noise_map_code, split_noise_map
from sigmaspace.networks.patches import count_patches, from_patches, padded, to_patches
from sigmaspace.networks.tokens import Context, CrossAttention, TokenEmbedding
from sigmaspace.registry import CONTEXT, register

#: The width of each level of a suggested U-Net, relative to the first.
MULTIPLIERS = (1, 2, 2, 3, 3, 4, 4, 4, 4, 4)
#: A suggested U-Net has levels down to a grid of at most this many positions.
MAX_COARSEST_POSITIONS = 64


class LayerSet(NamedTuple):
    """The layers that a U-Net is built from."""

    embedding: Callable[..., nn.Module]
    stem: Callable[..., nn.Module]
    block: Callable[..., nn.Module]
    self_attention: Callable[..., nn.Module]
    cross_attention: Callable[..., nn.Module]
    head: Callable[..., nn.Module]
    join: Callable[[Tensor, Tensor], Tensor]
    learning_rate_scale: float


STANDARD_LAYERS = LayerSet(
    embedding=Embedding,
    stem=layers.Stem,
    block=layers.ResidualBlock,
    self_attention=layers.SelfAttention,
    cross_attention=CrossAttention,
    head=layers.Head,
    join=layers.join,
    learning_rate_scale=1.0,
)
MAGNITUDE_PRESERVING_LAYERS = LayerSet(
    embedding=magnitude.MPEmbedding,
    stem=magnitude.MPStem,
    block=magnitude.MPResidualBlock,
    self_attention=magnitude.MPSelfAttention,
    cross_attention=magnitude.MPCrossAttention,
    head=magnitude.MPHead,
    join=magnitude.join,
    learning_rate_scale=15.0,  # since these weights have unit variance
)


@register("unet", context=CONTEXT["network"])
class UNet(nn.Module):
    """A U-Net for signals, images and volumes, with one to three spatial axes.

    Args:
        shape: The shape (C, *size) of one example. Any size works, since it is padded internally.
        classes: The number of class labels, or 0 for no class conditioning.
        noise_span: The values of c_noise at sigma_min and sigma_max, which normalise the noise embedding's input.
        maps: The number of channels for conditioning by concatenation, such as those of a paired image.
        values: The length of the vector for conditioning by embedding, which joins the noise level's embedding.
        token_width: The width of the conditioning tokens, for cross-attention below the first level.
        width: The number of channels at the first U-Net level.
        multipliers: The channels of each U-Net level, as multiples of `width`. Each level halves the resolution.
        blocks: The number of residual blocks per U-Net level, in both the encoder and the decoder.
        patch: The side of the patches that are folded into channels before the first U-Net level.
        attention: How many of the lowest-resolution levels have self-attention. The middle block always has it.
        dropout: The dropout probability inside residual blocks.
        magnitude_preserving: Whether to use EDM2's magnitude-preserving layers (Karras et al. 2024).
    """

    takes_noise_maps = True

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

        layer_set = MAGNITUDE_PRESERVING_LAYERS if magnitude_preserving else STANDARD_LAYERS
        self.join = layer_set.join
        self.learning_rate_scale = layer_set.learning_rate_scale
        self.maps = maps
        self.noise_span = noise_span
        self.patch = patch
        #: The input is padded to a multiple of this, so that every level can halve it.
        self.multiple = patch * 2 ** (len(multipliers) - 1)
        grid = [length // patch for length in padded(size, self.multiple)]
        widths = [width * multiplier for multiplier in multipliers]
        embedding_width = 2 * width

        def make_stage(inputs: int, outputs: int, depth: int, self_attends: bool, cross_attends: bool) -> Stage:
            stage = Stage()
            for block_inputs in [inputs] + [outputs] * (depth - 1):
                stage.blocks.append(layer_set.block(rank, block_inputs, outputs, embedding_width, dropout))
            self_attention = layer_set.self_attention if self_attends else nn.Identity
            stage.attentions.extend(self_attention(rank, outputs) for _ in range(depth))
            if cross_attends and token_width:
                stage.cross_attentions.extend(layer_set.cross_attention(outputs, embedding_width) for _ in range(depth))
            return stage

        self.embedding = layer_set.embedding(embedding_width, classes, noise_span, values)
        self.token_embedding = TokenEmbedding(token_width, embedding_width) if token_width else None
        self.stem = layer_set.stem((channels + maps) * patch**rank, width, grid)
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        widths_above = [width, *widths[:-1]]
        widths_below = [*widths[1:], widths[-1]]
        for level, (above, here, below) in enumerate(zip(widths_above, widths, widths_below, strict=True)):
            self_attends = level >= len(widths) - attention
            self.down.append(make_stage(above, here, blocks, self_attends, cross_attends=level > 0))
            self.up.insert(0, make_stage(below + here, here, blocks, self_attends, cross_attends=level > 0))
        self.middle = make_stage(widths[-1], widths[-1], 1, self_attends=True, cross_attends=True)
        self.head = layer_set.head(rank, widths[0], channels * patch**rank)
        self.passthrough = layers.Passthrough(embedding_width, channels)

    def forward(
        self,
        x: Tensor,
        c_noise: Tensor,
        label: Tensor | None = None,
        maps: Tensor | None = None,
        values: Tensor | None = None,
        tokens: Tensor | None = None,
    ) -> Tensor:
        """Map x [B, C, *size] and c_noise, which is [B] or like x, to an output shaped like x.

        The optional conditions are `label` [B], `maps` [B, maps, *size], `values` [B, values] and
        `tokens` [B, T, token_width + 1], whose last channel is 1 for a token and 0 for padding.
        """
        c_noise, offsets = split_noise_map(c_noise, self.noise_span)
        context = self.token_embedding(tokens, x) if self.token_embedding else None
        embedding = self.embedding(c_noise, label, values, context)
        patches = to_patches(concatenated(x, maps, self.maps), self.patch, self.multiple)
        h = self.stem(patches.movedim(-1, 1))  # a view that is channels-last in memory
        if offsets is not None:
            code = noise_map_code(to_patches(offsets, self.patch, self.multiple), h.movedim(1, -1))
            h = h + code.movedim(-1, 1)

        skips = []
        for level, stage in enumerate(self.down):
            if level > 0:
                h = downsample(h)
            h = stage(h, embedding, context)
            skips.append(h)
        h = self.middle(h, embedding, context)
        for level, stage in enumerate(self.up):
            if level > 0:
                h = upsample(h)
            h = stage(self.join(h, skips.pop()), embedding, context)

        return self.passthrough(x, embedding) + from_patches(self.head(h).movedim(1, -1), self.patch, x.shape[1:])


class Stage(nn.Module):
    """The encoder's or the decoder's residual blocks at one U-Net level, each followed by optional attention."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        self.attentions = nn.ModuleList()
        self.cross_attentions = nn.ModuleList()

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
    pool = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[h.ndim - 3]
    return pool(h, 2)


def upsample(h: Tensor) -> Tensor:
    """Upsample by 2 with nearest neighbours. MPS has no 3D upsampling in the oldest supported torch."""
    if h.ndim == 5 and h.is_mps:
        return h.repeat_interleave(2, 2).repeat_interleave(2, 3).repeat_interleave(2, 4)
    return functional.interpolate(h, scale_factor=2)


@sizing.rule_for("unet")
def suggest_unet(workload: sizing.Workload) -> sizing.NetworkOptions:
    """Choose the smallest patch that leaves a useful width. Larger patches are the cheapest way to save FLOPs."""
    channels, *size = workload.shape
    rank = len(size)
    if not 1 <= rank <= 3:
        return {}
    for patch in (1, 2, 4, 8):
        options: sizing.NetworkOptions = {"patch": patch, "multipliers": _multipliers(size, patch), "blocks": 1}
        width = sizing.affordable_width(UNet, workload, options)
        # A larger patch would hold more values than the first level has channels, or leave too few positions.
        is_largest = channels * (2 * patch) ** rank > 64 or count_patches(size, patch) < 256
        if width >= _useful_width(workload, patch) or is_largest:
            break
    if width > 128:
        options |= {"blocks": 2, "attention": 1}
        width = sizing.affordable_width(UNet, workload, options)
    least = _least_width(workload, patch_values=channels * patch**rank)
    return {"width": sizing.round_width(width, multiple=16, least=least, most=256), **options}


def _multipliers(size: Sequence[int], patch: int) -> Sequence[int]:
    levels = 2
    while levels < len(MULTIPLIERS) and count_patches(size, patch * 2 ** (levels - 1)) > MAX_COARSEST_POSITIONS:
        levels += 1
    return MULTIPLIERS[:levels]


def _useful_width(workload: sizing.Workload, patch: int) -> int:
    """Return the width below which a larger patch is the better choice."""
    # A residual is mostly fine detail. One with structure too keeps its width, and takes patches of 2 to pay for it.
    if workload.is_residual and (patch > 1 or not workload.learns_structure):
        return 8
    if patch > 1:
        return 32
    if workload.favours_detail:
        return 10
    return 64


def _least_width(workload: sizing.Workload, patch_values: int) -> int:
    is_only_detail = workload.is_residual and not workload.learns_structure
    if workload.favours_detail or (is_only_detail and patch_values <= 16):
        return 16
    return 32
