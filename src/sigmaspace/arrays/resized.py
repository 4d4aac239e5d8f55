"""A model of signals, images or volumes, for examples of another size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from torch import Tensor

from sigmaspace.arrays.formats.decoding import MAX_FILE_PIXELS
from sigmaspace.arrays.operators import mirrored
from sigmaspace.arrays.tiling import Tiled, count_tiles
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners import Conditioner, Paired
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.devices import batch_size
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.model.base import BaseModel
from sigmaspace.model.summary import by
from sigmaspace.recipes.design import with_starts


class Resized(BaseModel):
    """It runs the `original` model on tiles. It has the isotropic prior, since any other knows only one tile."""

    def __init__(self, original: BaseModel, size: Sequence[int]) -> None:
        tile, sampler = original.codec.shape[1:], original.saved_sampler
        super().__init__(
            Tiled(original.denoiser, tile, batch_size(original.device, original.codec.shape)),
            _codec_at(original.codec, size),
            conditioners={name: _conditioner_at(one, size) for name, one in original.conditioners.items()},
            sigma_data=original.sigma_data,
            sampler=with_starts(sampler, original.sampler.sigma_max) if sampler.starts else sampler,
            paper_sampler=original.saved_paper_sampler,
            schedule=original.schedule,
            guidance=original.guidance,
            modality=original.modality,
        )
        self.original, self.tiles = original, count_tiles(self.codec.shape[1:], tile)
        self.has_null_condition, self.sources = original.has_null_condition, original.inputs

    def tiled(self, denoiser: Denoise, gradients: bool, shifts: bool) -> Tiled:
        """Another form of the original's denoiser, such as a compiled one, on this model's tiles."""
        shape = self.original.codec.shape
        return Tiled(denoiser, shape[1:], batch_size(self.device, shape, gradients), shifts)

    def cost(self) -> float:
        return self.tiles * self.original.cost()


def original_of(model: BaseModel) -> BaseModel:
    return model.original if isinstance(model, Resized) else model


def at_size(model: BaseModel, size: Sequence[int]) -> BaseModel:
    """The model for examples of this spatial size, which is the model itself if that is its own."""
    if tuple(size) == (model := original_of(model)).codec.format.shape[1:]:
        return model
    model.require("denoising", "Another size")
    if isinstance(model.codec, Autoencoder):
        own = by(model.codec.format.shape[1:])
        raise InputError(
            f"A model of latents makes pictures of only its own size, {own}. Remove --size or --keep-size."
        )
    if not model.codec.elementwise:
        raise InputError(f"Another size needs a codec that is elementwise, and {type(model.codec).__name__} is not.")
    if math.prod(size) > MAX_FILE_PIXELS:
        raise InputError(f"A size of {by(size)} is past the limit of {MAX_FILE_PIXELS:,} pixels.")
    return Resized(model, size)


def _with_size(codec: Codec, size: Sequence[int]) -> Codec:
    return replace(codec, shape=(codec.shape[0], *size))


def _codec_at(codec: AnyCodec, size: Sequence[int]) -> AnyCodec:
    format, canvas = _with_size(codec.format, size), (codec.shape[0], *map(max, size, codec.shape[1:]))
    sized = format if isinstance(codec, Codec) else codec.with_format(format, _with_size(codec.latent, size))
    return sized if sized.shape == canvas else cast(AnyCodec, Padded(sized, canvas))


def _conditioner_at(conditioner: Conditioner, size: Sequence[int]) -> Conditioner:
    if isinstance(conditioner, Paired):
        return Paired(_with_size(conditioner.codec, size), size)
    if conditioner.argument == "maps":
        raise InputError(f"The conditioner {type(conditioner).__name__} gives maps of only the model's own size.")
    return conditioner


@dataclass(frozen=True)
class Padded:
    """A codec of examples that are smaller than a tile. Each is the first corner of a state of this `shape`."""

    inner: AnyCodec
    shape: tuple[int, ...]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def encode(self, examples: Any) -> Tensor:
        margins = [(0, ours - theirs) for ours, theirs in zip(self.shape[1:], self.inner.shape[1:], strict=True)]
        return mirrored(self.inner.encode(examples), margins)

    def to_data(self, y: Tensor) -> Tensor:
        return self.inner.to_data(visible(y, self.inner))

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        return self.inner.decode(visible(y, self.inner), noisy=noisy)


def visible(y: Tensor, codec: AnyCodec) -> Tensor:
    """The part of states [B, C, ...] that is the example, and not padding. Only an elementwise codec is padded."""
    for axis, length in enumerate(codec.format.shape[1:] if codec.elementwise else (), 2):
        y = y.narrow(axis, 0, length)
    return y
