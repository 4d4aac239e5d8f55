"""A model of signals, images or volumes, for examples of another size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor

from sigmaspace.arrays.formats.header import MAX_FILE_PIXELS
from sigmaspace.arrays.operators import mirrored
from sigmaspace.arrays.tiling import Tiled, count_tiles, recomputes
from sigmaspace.data.base_codec import BaseCodec, Examples
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners import Conditioner, Paired
from sigmaspace.data.transform_codec import TransformCodec, data_codec_of
from sigmaspace.data.wording import shape_text
from sigmaspace.devices import batch_size
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.model.base import BaseModel
from sigmaspace.recipes.default_samplers import with_starts


def at_size(model: BaseModel, size: Sequence[int]) -> BaseModel:
    """The model for examples of this spatial size, which is the model itself if that is its own."""
    model = model.original
    if tuple(size) == model.codec.format.shape[1:]:
        return model
    model.require("denoising", "Another size")
    model.require("resizing", "Another size")
    if math.prod(size) > MAX_FILE_PIXELS:
        raise InputError(f"A size of {shape_text(size)} is past the limit of {MAX_FILE_PIXELS:,} pixels.")
    return Resized(model, size)


class Resized(BaseModel):
    """It runs the `original` model on tiles. It has the isotropic prior, since any other knows only one tile."""

    def __init__(self, original: BaseModel, size: Sequence[int]) -> None:
        shape = original.codec.shape
        sampler = original.saved_sampler
        if sampler.starts:
            sampler = with_starts(sampler, original.sampler.sigma_max)
        super().__init__(
            Tiled(original.denoiser, shape[1:], batch_size(original.device, shape)),
            _codec_at(original.codec, size),
            conditioners={name: _conditioner_at(part, size) for name, part in original.conditioners.items()},
            sigma_data=original.sigma_data,
            sampler=sampler,
            paper_sampler=original.saved_paper_sampler,
            schedule=original.schedule,
            guidance=original.guidance,
            modality=original.modality,
        )
        self._original = original
        self.tile = shape[1:]
        self.has_null_condition = original.has_null_condition
        self.sources = original.inputs

    @property
    def original(self) -> BaseModel:
        return self._original

    @property
    def calls_per_evaluation(self) -> int:
        return count_tiles(self.codec.shape[1:], self.tile)

    @property
    def backward_cost(self) -> int:
        return 2 if recomputes(self.codec.shape, self.tile) else 1

    def cost(self) -> float:
        return self.calls_per_evaluation * self.original.cost()

    def adapted(self, denoiser: Denoise, *, gradients: bool, stochastic: bool) -> Denoise:
        """Tiles move only under a stochastic solver, since an ODE needs a denoiser that is continuous in sigma."""
        batch = batch_size(self.device, self.original.codec.shape, gradients)
        return Tiled(denoiser, self.tile, batch, shifts=stochastic)

    def shaped_like(self, other: BaseModel) -> BaseModel:
        return at_size(other, self.codec.format.shape[1:])

    def visible(self, y: Tensor) -> Tensor:
        return _corner(y, self.codec.format.shape[1:])


@dataclass(frozen=True)
class Padded:
    """A codec of examples that are smaller than a tile. Each is the first corner of a state of this `shape`."""

    inner: BaseCodec
    shape: tuple[int, ...]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def encode(self, examples: Examples) -> Tensor:
        margins = [(0, padded - own) for padded, own in zip(self.shape[1:], self.inner.shape[1:], strict=True)]
        return mirrored(self.inner.encode(examples), margins)

    def to_data(self, y: Tensor) -> Tensor:
        return self.inner.to_data(_corner(y, self.inner.shape[1:]))

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        return self.inner.decode(_corner(y, self.inner.shape[1:]), noisy=noisy)


def _corner(y: Tensor, size: Sequence[int]) -> Tensor:
    """The first corner of this size, of states [B, C, ...]."""
    for axis, length in enumerate(size, 2):
        y = y.narrow(axis, 0, length)
    return y


def _with_size(codec: Codec, size: Sequence[int]) -> Codec:
    return codec.changed(shape=(codec.shape[0], *size))


def _codec_at(codec: BaseCodec, size: Sequence[int]) -> BaseCodec:
    data_codec = _with_size(data_codec_of(codec), size)
    sized: BaseCodec = data_codec
    if isinstance(codec, TransformCodec):
        sized = codec.with_codecs(data_codec, _with_size(codec.latent, size))
    at_least_a_tile = (codec.shape[0], *map(max, size, codec.shape[1:]))
    if sized.shape == at_least_a_tile:
        return sized
    return cast(BaseCodec, Padded(sized, at_least_a_tile))


def _conditioner_at(conditioner: Conditioner, size: Sequence[int]) -> Conditioner:
    if isinstance(conditioner, Paired):
        return Paired(_with_size(conditioner.codec, size), size)
    if conditioner.argument == "maps":
        raise InputError(f"The conditioner {type(conditioner).__name__} gives maps of only the model's own size.")
    return conditioner
