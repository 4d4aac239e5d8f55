"""Sources that give an autoencoder's latents in place of their pictures."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.loss_masks import latent_weights
from sigmaspace.data.cache import cached
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.format import Format
from sigmaspace.data.source import ArraySource, Fetching, Source, checked
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.batch import Batch

#: An interrupted job loses the latents of at most this many pixels.
BLOCK_PIXELS = 2**18
#: A stream's examples have to be encoded. So its statistics and its validation take at most this many each, and a
#: mixture is fitted to at most this many.
MAX_FROM_A_STREAM = 256
MAX_TO_FIT_FROM_A_STREAM = 512


def cached_latents(
    codec: Autoencoder, examples: np.ndarray, fingerprint: str, flipped: bool, report: Callable[[float], object]
) -> np.ndarray:
    """The latents of every example, or of its mirror image, [N, C, h, w]. `fingerprint` is the examples' hash."""
    block_size = max(BLOCK_PIXELS // math.prod(codec.format.shape[1:]), 1)
    blocks = [examples[first : first + block_size] for first in range(0, len(examples), block_size)]

    def encoded_block(index: int) -> np.ndarray:
        pictures = codec.values(blocks[index])
        if flipped:
            pictures = pictures.flip(-1)
        latents = codec.transform(pictures)
        if not latents.isfinite().all():
            raise InputError(f"{codec.pretrained.subject} gives latents that are not finite. Choose another.")
        report((index + 1) / len(blocks))
        return latents.numpy()

    key = ["latents", codec.pretrained.cache_key, fingerprint, codec.format.shape, codec.format.extent, flipped]
    return cached((len(examples), *codec.shape), np.float32, list(map(len, blocks)), encoded_block, key, key)


@dataclass(frozen=True, eq=False, kw_only=True)
class CachedLatents(ArraySource):
    """Pictures of this `format` in memory, with the latents of their `views`: each one, and perhaps its mirror."""

    views: Sequence[np.ndarray]
    format: Format

    @property
    def gives_plain_rows(self) -> bool:
        return False

    def _gathered(self, rows: np.ndarray, corners: np.ndarray) -> Batch:
        """Nothing is cropped, so the random number of a crop's corner picks the view."""
        is_flipped = (corners[:, 0] * len(self.views)).astype(int) == 1
        latents = self.views[0][rows]
        latents[is_flipped] = self.views[-1][rows[is_flipped]]
        pixel_weights = self.data.weights(rows, self.data.examples.shape[1:], corners)
        weight = latent_weights(pixel_weights, self.format, is_flipped, latents.shape[2:])
        return Batch(torch.from_numpy(latents), self.data.conditions_of(rows), weight=weight)


@dataclass(frozen=True, eq=False)
class StreamedLatents(Source):
    """A stream of pictures, which are encoded as they come. With `flip`, half of them are mirrored first."""

    pictures: Source
    codec: Autoencoder
    flip: bool
    heads: dict[int, Batch] = field(default_factory=dict)

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Batch]:
        flip_probability = 0.5 if self.flip else 0.0
        for step, batch in enumerate(self.pictures.batches(size, seed, first_step, share), first_step):
            is_flipped = np.random.default_rng([seed, 2, step]).random(size)[share] < flip_probability
            yield self._encoded(batch, torch.from_numpy(is_flipped))

    def head(self, count: int) -> Batch:
        count = min(count, MAX_FROM_A_STREAM)
        if count not in self.heads:
            self.heads[count] = self._encoded(self.pictures.head(count), is_flipped=torch.tensor([False]))
        return self.heads[count]

    def split(self, fraction: float, max_count: int | None) -> tuple[Source, Source | None]:
        training, held_out = self.pictures.split(fraction, max_count)
        if held_out is None:
            return self._of(training), None
        return self._of(training), self._of(held_out)

    def fetched_as(self, fetching: Fetching) -> Self:
        """The pictures are encoded whole, and on the host."""
        return replace(self, pictures=self.pictures.fetched_as(Fetching(workers=fetching.workers)))

    @property
    def max_examples_to_fit(self) -> float:
        return MAX_TO_FIT_FROM_A_STREAM

    def identity(self) -> Any:
        return self.pictures.identity()

    def summary(self) -> str:
        return self.pictures.summary()

    def attach(self, run: Path, say: Callable[[str], object]) -> AbstractContextManager[None]:
        return self.pictures.attach(run, say)

    def new_labels(self, step: int) -> Counter[str | None]:
        return self.pictures.new_labels(step)

    def _of(self, pictures: Source) -> Self:
        if pictures is self.pictures:
            return self
        return replace(self, pictures=pictures, heads={})

    def _encoded(self, batch: Batch, is_flipped: Tensor) -> Batch:
        batch = checked(batch)
        if batch.mask is not None:
            raise InputError("An autoencoder needs every pixel, and this source has a mask. Remove --autoencoder.")
        pictures = self.codec.values(as_tensor(batch.y))
        latents = self.codec.transform(pictures.flip(-1).where(is_flipped[:, None, None, None], pictures))
        weight = latent_weights(batch.weight, self.codec.format, is_flipped, latents.shape[2:])
        return batch._replace(y=latents, weight=weight)
