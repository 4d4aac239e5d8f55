"""Sources that give an autoencoder's latents in place of their pictures."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.loss_masks import latent_weights
from sigmaspace.data.cache import cached
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.data.source import ArraySource, Source, checked
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.batch import Batch

#: An interrupted job loses the latents of at most this many pixels.
BLOCK_PIXELS = 2**18
#: A stream's statistics and validation take at most this many examples each, since they have to be encoded.
MAX_FROM_A_STREAM = 256


def batch_codec(codec: AnyCodec) -> AnyCodec:
    """The codec that takes a training source's batches, which for an autoencoder are latents already."""
    return codec.latent if isinstance(codec, Autoencoder) else codec


def cached_latents(
    codec: Autoencoder, examples: np.ndarray, fingerprint: str, flipped: bool, report: Callable[[float], object]
) -> np.ndarray:
    """The latents of every example, or of its mirror image, [N, C, h, w]. `fingerprint` is the examples' hash."""
    size = max(BLOCK_PIXELS // math.prod(codec.format.shape[1:]), 1)
    rows = [len(examples[first : first + size]) for first in range(0, len(examples), size)]

    def block(index: int) -> np.ndarray:
        values = codec.values(examples[index * size : (index + 1) * size])
        if not (latents := codec.transform(values.flip(-1) if flipped else values)).isfinite().all():
            raise InputError(f"{codec.pretrained.subject} gives latents that are not finite. Choose another.")
        report((index + 1) / len(rows))
        return latents.numpy()

    content = ["latents", codec.pretrained.cache_key, fingerprint, codec.format.shape, codec.format.extent, flipped]
    return cached((len(examples), *codec.shape), np.float32, rows, block, content, content)


@dataclass(frozen=True, eq=False)
class CachedLatents(ArraySource):
    """Data that has been read, with the latents of its `views`: each example, and perhaps its mirror image."""

    views: Sequence[np.ndarray] = ()
    #: That of the pictures.
    format: Codec = field(kw_only=True)

    def _gathered(self, rows: np.ndarray, corners: np.ndarray) -> Batch:
        """Nothing is cropped, so the random number of a crop's corner picks the view."""
        chosen, latents = (corners[:, 0] * len(self.views)).astype(int), self.views[0][rows]
        for index, view in enumerate(self.views[1:], 1):
            latents[chosen == index] = view[rows[chosen == index]]
        weights = self.data.weights(rows, self.data.examples.shape[1:], corners)
        weight = latent_weights(weights, self.format, chosen == 1, latents.shape[2:])
        return Batch(torch.from_numpy(latents), self.data.conditions_of(rows), weight=weight)


@dataclass(frozen=True, eq=False)
class StreamedLatents(Source):
    """A stream of pictures, which are encoded as they come. With `flip`, half of them are mirrored first."""

    pictures: Source
    codec: Autoencoder
    flip: bool
    heads: dict[int, Batch] = field(default_factory=dict)

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Batch]:
        for step, batch in enumerate(self.pictures.batches(size, seed, first_step, share), first_step):
            flipped = np.random.default_rng([seed, 2, step]).random(size)[share] < 0.5 * self.flip
            yield self._encoded(batch, torch.from_numpy(flipped))

    def head(self, count: int) -> Batch:
        if (count := min(count, MAX_FROM_A_STREAM)) not in self.heads:
            self.heads[count] = self._encoded(self.pictures.head(count), torch.tensor([False]))
        return self.heads[count]

    def identity(self) -> Any:
        return self.pictures.identity()

    def split(self, share: float, most: int | None) -> tuple[Source, Source | None]:
        training, held_out = self.pictures.split(share, most)
        first = self if training is self.pictures else replace(self, pictures=training, heads={})
        return first, None if held_out is None else replace(self, pictures=held_out, heads={})

    def _encoded(self, batch: Batch, flipped: Tensor) -> Batch:
        if (batch := checked(batch)).mask is not None:
            raise InputError("An autoencoder needs every pixel, and this source has a mask. Remove --autoencoder.")
        values = self.codec.values(as_tensor(batch.y))
        latents = self.codec.transform(values.flip(-1).where(flipped[:, None, None, None], values))
        weight = latent_weights(batch.weight, self.codec.format, flipped, latents.shape[2:])
        return batch._replace(y=latents, weight=weight)
