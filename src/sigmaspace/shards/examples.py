"""Decoding records into examples of one shape and type."""

import io
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.formats.decoding import decode, read_header
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.data.dataset import FULL_WEIGHT, Dataset
from sigmaspace.data.labels import index_labels
from sigmaspace.data.layout import cut
from sigmaspace.data.wording import shape_text
from sigmaspace.shards import masks
from sigmaspace.shards.attempts import first_sound, required
from sigmaspace.shards.choices import Choices
from sigmaspace.shards.finding import Found
from sigmaspace.shards.journal import Journal
from sigmaspace.shards.objects import IndexedShard
from sigmaspace.shards.records import Record, Shard
from sigmaspace.shards.stream import Stream
from sigmaspace.shards.survey import MAX_AXES, image_or_array, survey

#: A job that holds its data in memory, such as `evaluate`, reads up to this many values, within these counts.
MAX_ELEMENTS_READ = 2**28
MIN_READ = 256
MAX_READ = 10_000


class ShardDataset(ArrayDataset):
    """Records of shards that have been decoded."""


class Example(NamedTuple):
    """A decoded record. `weights` are its mask's, from 0 to 255, shaped like its `values` but with one channel."""

    values: np.ndarray
    label: str | None
    caption: str | None
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Decoder:
    """Gives each record's example one `shape` and `dtype`, or raises an error that says why it cannot.

    Attributes:
        choices: with nothing left open. They have `channels` if the examples are images.
        stored_values: how many values a typical record decodes to before it is resized.
        known: the classes that an example may have, if they are settled.
    """

    choices: Choices
    shape: tuple[int, ...]
    dtype: str
    stored_values: int
    notes: Sequence[str] = ()
    known: Collection[str] | None = None

    @classmethod
    def fit(cls, sample: Sequence[Record], choices: Choices, journal: Journal) -> Self:
        return cls(*survey(sample, choices, journal))

    def __call__(self, record: Record, corner: np.ndarray) -> Example:
        """`corner` places any crop, with a number in [0, 1) for each of `MAX_AXES`."""
        content = image_or_array(record.example(self.choices.column))
        values = self._pixels(content, corner) if isinstance(content, bytes) else content
        self._require_like_the_others(values)
        label = self._label(record) if self.choices.classes else None
        caption = record.caption() if self.choices.captions else None
        return Example(np.asarray(values), label, caption, self._weights(record, content, corner))

    def decoded(self, records: Iterable[Record], most: int, journal: Journal) -> list[tuple[Record, Example]]:
        """The first `most` records that give an example, each with its example. The crops are always the same."""

        def example_of(record: Record) -> Example:
            random = np.random.default_rng([record.number, *record.name.encode("utf-8", "replace")])
            example = self(record, random.random(MAX_AXES))
            if example.caption == "":
                journal.lacks_caption(record.name)
            return example._replace(values=example.values.copy())  # a view would keep the whole of a cropped image

        return first_sound(records, example_of, most, journal)

    def dataset(self, decoded: Sequence[tuple[Record, Example]]) -> ShardDataset:
        values, conditions, weights = stacked([example for _, example in decoded])
        files = [_as_path(record) for record, _ in decoded]
        data = ShardDataset(values, files=files, notes=list(self.notes), masks=weights)
        if self.choices.channels:
            data.channel_axis = "none" if self.choices.channels == 1 else "last"
            data.resample = self.choices.resample
        if LABEL in conditions:
            data.labels, data.classes = index_labels(conditions.pop(LABEL), len(data))
        data.conditions = {name: Dataset(column) for name, column in conditions.items()}
        return data

    def _pixels(self, content: bytes, corner: np.ndarray) -> np.ndarray:
        choices = self.choices
        if choices.channels is None:
            raise ValueError("it is an image, and the others are arrays")
        pages = decode(io.BytesIO(content), choices.channels, choices.size, choices.resample or "lanczos")
        if len(pages) > 1:
            raise ValueError(f"it has {len(pages):,} pages, and a record is one image")
        pixels = pages[0]
        size = pixels.shape[:2]
        if choices.crop and np.less(size, choices.crop).any():
            raise ValueError(f"it is {shape_text(size)}, too small for crops of {shape_text(choices.crop)} (--crop)")
        if choices.crop and not np.ma.is_masked(pixels):
            pixels = _crop(pixels, (*choices.crop, choices.channels), corner)
        if choices.channels == 1:
            return pixels[..., 0]
        return pixels

    def _require_like_the_others(self, values: np.ndarray) -> None:
        if values.shape != self.shape or values.dtype.name != self.dtype:
            found = f"{values.dtype.name} of {shape_text(values.shape)}"
            raise ValueError(f"it is {found}, and the others are {self.dtype} of {shape_text(self.shape)}")
        if np.ma.is_masked(values) or (values.dtype.kind == "f" and not np.isfinite(values).all()):
            raise ValueError("it has values that are missing or not finite")

    def _label(self, record: Record) -> str:
        label = record.label()
        if label is None:
            raise ValueError("it has no class (--no-classes trains without any)")
        if self.known is not None and label not in self.known:
            raise ValueError(
                f"its class '{label}' is not one of the model's, which a new run can be given with "
                "--conditioner 'label=classes:names=[...]'"
            )
        return label

    def _weights(self, record: Record, content: bytes | np.ndarray, corner: np.ndarray) -> np.ndarray | None:
        """Its mask, resized and cropped as its example is."""
        choices = self.choices
        if choices.masks is False:
            return None
        mask = record.mask(choices.column)
        if mask is None:
            return None
        if isinstance(content, np.ndarray):
            return masks.for_array(image_or_array(mask), content.shape)
        own_size = read_header(io.BytesIO(content)).size
        weights = masks.for_image(image_or_array(mask), own_size, choices.size or own_size)
        if choices.crop:
            weights = _crop(weights, choices.crop, corner)
        if choices.channels == 1:
            return weights
        return weights[..., None]


def stacked(examples: Sequence[Example]) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray | None]:
    """Return the values, the conditions by name, and the weights if any example has a mask."""
    values, labels, captions, weights = zip(*examples, strict=True)
    columns = {LABEL: labels, TEXT: captions}
    conditions = {name: np.array(column, object) for name, column in columns.items() if column[0] is not None}
    return np.stack(values), conditions, _stacked_weights(weights)


def read_shards(found: Found, choices: Choices) -> ShardDataset:
    """The examples in their stored order: all of a Dataset, and of other shards as many as are cheap to hold."""
    stream = Stream.of(found.shards)
    journal = stream.journal
    sample, _ = stream.sample()
    decoder = Decoder.fit(sample, choices, journal)
    records = stream.once()
    decoded = required(decoder.decoded(records, _count_to_read(found.shards[0], decoder), journal), journal)

    place_of = {shard: place for place, shard in enumerate(found.shards)}
    decoded.sort(key=lambda pair: (place_of[pair[0].shard], pair[0].number))
    data = decoder.dataset(decoded)
    notes = list(found.notes)
    if next(records, None) is not None:
        notes.append(f"Only a sample of {len(data):,} of the shards' records was read")
    data.notes = [*notes, *data.notes, *journal.totals()]
    return data


def _count_to_read(shard: Shard, decoder: Decoder) -> int:
    if isinstance(shard, IndexedShard):
        return len(shard.dataset)
    return max(min(MAX_ELEMENTS_READ // math.prod(decoder.shape), MAX_READ), MIN_READ)


def _stacked_weights(weights: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Beside examples that have masks, the others count in full."""
    first = next((mask for mask in weights if mask is not None), None)
    if first is None:
        return None
    stack = np.full((len(weights), *first.shape), FULL_WEIGHT, first.dtype)
    for row, mask in enumerate(weights):
        if mask is not None:
            stack[row] = mask
    return stack


def _crop(values: np.ndarray, shape: Sequence[int], corner: np.ndarray) -> np.ndarray:
    return cut(values[None], np.zeros(1, int), shape, corner[None, : len(shape)])[0]


def _as_path(record: Record) -> Path:
    """A name that results can be written under, which stays inside their folder whatever the tar says."""
    parts = PurePosixPath(record.name.replace("\\", "/").replace(":", "_") + ".png").parts
    return Path(*(part for part in parts if part not in ("/", "..")))
