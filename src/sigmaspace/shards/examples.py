"""Turning records into examples of one shape and type, by the rules that a folder of images is read by."""

import io
import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self, TypeVar

import numpy as np

from sigmaspace.arrays import images
from sigmaspace.arrays.folders import File
from sigmaspace.arrays.formats.array_files import NPY_MAGIC, read_npy
from sigmaspace.arrays.formats.decoding import Header, decode, read_header
from sigmaspace.arrays.resizing import Resample, Size
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.data.dataset import FULL_WEIGHT, Dataset
from sigmaspace.data.layout import cut
from sigmaspace.errors import InputError
from sigmaspace.reading.labels import index_labels
from sigmaspace.shards import masks
from sigmaspace.shards.finding import Found
from sigmaspace.shards.journal import Journal
from sigmaspace.shards.objects import IndexedShard
from sigmaspace.shards.outages import Unreachable, retried
from sigmaspace.shards.records import Record
from sigmaspace.shards.stream import Stream

#: The size, channels and bit depth of all the records are chosen from this many.
RECORDS_EXAMINED = 256
#: A job that holds its data in memory, such as `evaluate`, reads up to this many values and examples.
MAX_ELEMENTS_READ, MAX_READ = 2**28, 10_000
#: An array has at most this many axes to be cropped along.
MAX_AXES = 4
Result = TypeVar("Result")


@dataclass(frozen=True)
class Choices:
    """How the user asked for records to be read. `column` names the field that holds the example.

    The defaults are those of a model's format. They apply to images, and arrays ignore them. `masks` says whether
    masks weight the loss. If it is None, they do unless their names leave a doubt.
    """

    size: Size | None = None
    crop: Size | None = None
    channels: int | None = None
    resample: Resample | None = None
    column: str | None = None
    classes: bool = True
    captions: bool = False
    default_size: Sequence[int] | None = None
    default_channels: int | None = None
    masks: bool | None = False


class Example(NamedTuple):
    """`weights` are its mask's, from 0 to 255, with the shape of its `values` but for their channels."""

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
        """Settle what the choices leave open from the first records that can be read."""
        examined = first_sound(sample, partial(_examine, column=choices.column), RECORDS_EXAMINED, journal)
        records = [record for record, _ in required(examined, journal)]
        labelled = sum(record.label_if_sound() is not None for record in records) if choices.classes else 0
        choices, notes = replace(choices, classes=2 * labelled > len(records)), []
        if labelled and not choices.classes:
            notes.append(f"Only {labelled:,} of the first {len(records):,} records have a class, so none is used")
        if choices.masks is None:
            _require_plain_masks(records)
        if pictures := [(record, found) for record, found in examined if isinstance(found, Header)]:
            return cls._for_images([one for one, _ in pictures], [one for _, one in pictures], choices, notes)
        if choices.size or choices.channels:
            raise InputError("Only images can be resized or converted. Remove --size and --channels.")
        choices = replace(choices, resample=None)
        shape, dtype = _commonest(found for _, found in examined if not isinstance(found, Header))
        return cls(choices, shape, dtype, math.prod(shape), notes)

    @classmethod
    def _for_images(
        cls, records: Sequence[Record], headers: Sequence[Header], asked: Choices, notes: list[str]
    ) -> Self:
        default = (asked.default_size[0], asked.default_size[1]) if asked.default_size else None
        asked = replace(asked, channels=asked.default_channels or asked.channels)
        images.require_small(asked.size, asked.crop)
        size = asked.size or (None if asked.crop else default or images.automatic_size([one.size for one in headers]))
        if size and asked.crop and np.less(size, asked.crop).any():
            raise InputError(f"Images of {_by(size)} hold no crop of {_by(asked.crop)}. Lower --crop.")
        files = [File(Path(), partial(_opened, record, asked.column)) for record in records]
        count, resized = asked.channels or max(one.channels for one in headers), sum(h.size != size for h in headers)
        # Later images may need resizing even if none of these does.
        guess = images.guess_resample(files, headers, count) if size and not asked.resample else None
        grey = count == 1 or (asked.channels is None and count == 3 and all(map(_may_be_grey, files)))
        tally = Counter(note for one in headers for note in images.caveats(one, count, asked.channels, grey, True))
        if size:
            tally[f"resized and centre-cropped to {_by(size)} (--size)"] = resized
        notes += [f"{times:,} of the first {len(files):,} images {note}" for note, times in tally.items() if times]
        notes += [images.GUESSES[guess]] if guess and resized else []
        if grey and not asked.channels and len(files) == RECORDS_EXAMINED:
            notes.append(f"The first {len(files):,} images are grey, so all are read as grey (--channels 3)")
        choices = replace(asked, size=size, channels=1 if grey else count, resample=asked.resample or guess)
        shape = (*(asked.crop or size or ()), *([] if grey else [count]))
        stored = sum(math.prod(one.size) * one.channels for one in headers) // len(headers)
        return cls(choices, shape, _commonest(one.dtype for one in headers), stored, notes)

    def __call__(self, record: Record, corner: np.ndarray) -> Example:
        """`corner` places any crop, with a number in [0, 1) for each of `MAX_AXES`."""
        choices, content = self.choices, _loaded(record.example(self.choices.column))
        values = self._pixels(content, corner) if isinstance(content, bytes) else content
        if (values.shape, values.dtype.name) != (self.shape, self.dtype):
            found = f"{values.dtype.name} of {_by(values.shape)}"
            raise ValueError(f"it is {found}, and the others are {self.dtype} of {_by(self.shape)}")
        if np.ma.is_masked(values) or (values.dtype.kind == "f" and not np.isfinite(values).all()):
            raise ValueError("it has values that are missing or not finite")
        if (label := record.label() if choices.classes else None) is None and choices.classes:
            raise ValueError("it has no class (--no-classes trains without any)")
        if label is not None and self.known is not None and label not in self.known:
            raise ValueError(
                f"its class '{label}' is not one of the model's, which a new run can be given with "
                "--conditioner 'label=classes:names=[...]'"
            )
        caption = record.caption() if choices.captions else None
        return Example(np.asarray(values), label, caption, self._weights(record, content, corner))

    def _weights(self, record: Record, content: bytes | np.ndarray, corner: np.ndarray) -> np.ndarray | None:
        """Its mask, resized and cropped as its example is."""
        choices = self.choices
        mask = None if choices.masks is False else record.mask(choices.column)
        if mask is None:
            return None
        if isinstance(content, np.ndarray):
            return masks.for_array(_loaded(mask), content.shape)
        own = read_header(io.BytesIO(content)).size
        weights = masks.for_image(_loaded(mask), own, choices.size or own)
        if choices.crop:
            weights = cut(weights[None], np.zeros(1, int), choices.crop, corner[None, :2])[0]
        return weights if choices.channels == 1 else weights[..., None]

    def _pixels(self, content: bytes, corner: np.ndarray) -> np.ndarray:
        choices = self.choices
        if choices.channels is None:
            raise ValueError("it is an image, and the others are arrays")
        pixels = decode(io.BytesIO(content), choices.channels, choices.size, choices.resample or "lanczos")
        if len(pixels) > 1:
            raise ValueError(f"it has {len(pixels):,} pages, and a record is one image")
        if choices.crop and np.less(pixels.shape[1:3], choices.crop).any():
            raise ValueError(f"it is {_by(pixels.shape[1:3])}, too small for crops of {_by(choices.crop)} (--crop)")
        if choices.crop and not np.ma.is_masked(pixels):
            pixels = cut(pixels, np.zeros(1, int), (*choices.crop, choices.channels), corner[None, :3])
        return pixels[0, ..., 0] if choices.channels == 1 else pixels[0]

    def decoded(self, records: Iterable[Record], most: int, journal: Journal) -> list[tuple[Record, Example]]:
        """The first `most` records that give an example, each with its example. The crops are always the same."""

        def example(record: Record) -> Example:
            corner = np.random.default_rng([record.number, *record.name.encode("utf-8", "replace")]).random(MAX_AXES)
            found = self(record, corner)
            if found.caption == "":
                journal.lacks_caption(record.name)
            return found._replace(values=found.values.copy())  # a view would keep the whole of a cropped image

        return first_sound(records, example, most, journal)

    def dataset(self, decoded: Sequence[tuple[Record, Example]]) -> Dataset:
        values, conditions, weights = stacked([example for _, example in decoded])
        data = Dataset(values, files=[_as_path(record) for record, _ in decoded], notes=list(self.notes), form="shards")
        data.masks = weights
        if channels := self.choices.channels:
            data.channel_axis, data.resample = "none" if channels == 1 else "last", self.choices.resample
        if LABEL in conditions:
            data.labels, data.classes = index_labels(conditions.pop(LABEL), len(data))
        data.conditions = {name: Dataset(one) for name, one in conditions.items()}
        return data


def stacked(examples: Sequence[Example]) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray | None]:
    """The values, the conditions and any weights. Beside examples that have masks, the others count in full."""
    values, labels, captions, weights = zip(*examples, strict=True)
    named = {LABEL: labels, TEXT: captions}
    conditions = {name: np.array(one, object) for name, one in named.items() if one[0] is not None}
    masked = [one for one in weights if one is not None]
    if not masked:
        return np.stack(values), conditions, None
    full = np.full_like(masked[0], FULL_WEIGHT)
    return np.stack(values), conditions, np.stack([full if one is None else one for one in weights])


def read_shards(found: Found, choices: Choices) -> Dataset:
    """The examples in their stored order: all of a Dataset, and of other shards as many as are cheap to hold."""
    journal = (stream := Stream.of(found.shards)).journal
    decoder = Decoder.fit(stream.sample()[0], choices, journal)
    most = max(min(MAX_ELEMENTS_READ // math.prod(decoder.shape), MAX_READ), RECORDS_EXAMINED)
    most = len(only.dataset) if isinstance(only := found.shards[0], IndexedShard) else most
    decoded = required(decoder.decoded(records := stream.once(), most, journal), journal)
    order = {shard: index for index, shard in enumerate(found.shards)}
    data = decoder.dataset(sorted(decoded, key=lambda pair: (order[pair[0].shard], pair[0].number)))
    part = [] if next(records, None) is None else [f"Only a sample of {len(data):,} of the shards' records was read"]
    data.notes = [*found.notes, *part, *data.notes, *journal.totals()]
    return data


def attempt(read: Callable[[Record], Result], record: Record, journal: Journal) -> Result | None:
    """None for a record that is damaged."""
    try:
        return retried(partial(read, record))
    except (Unreachable, MemoryError):
        raise
    except Exception as error:  # each codec raises its own exception types
        journal.skip(record.name, error)
        return None


def first_sound(
    records: Iterable[Record], read: Callable[[Record], Result], most: int, journal: Journal
) -> list[tuple[Record, Result]]:
    """Read records in parallel until `most` have succeeded."""
    remaining: Iterator[Record] = iter(records)
    sound: list[tuple[Record, Result]] = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        while some := list(islice(remaining, min(most - len(sound), RECORDS_EXAMINED))):
            results = pool.map(partial(attempt, read, journal=journal), some)
            sound += [(record, result) for record, result in zip(some, results, strict=True) if result is not None]
    return sound


def required(sound: list[Result], journal: Journal) -> list[Result]:
    if not sound:
        causes = "".join(f"\n  {cause}" for cause in journal.first_skipped(3))
        raise InputError(f"No usable record was found in the shards. Check that they hold images.{causes}")
    return sound


def _require_plain_masks(records: Sequence[Record]) -> None:
    for record in records:
        if record.has_doubtful_mask():
            raise InputError(
                f"{record.name} has a file that is named as a mask, but not for what. Pass --masks to learn only "
                "where such masks are white, or --no-masks to learn whole pictures."
            )


def _loaded(content: bytes | np.ndarray) -> bytes | np.ndarray:
    """An image file as it is, and an array's file as that array."""
    if isinstance(content, bytes) and content.startswith(NPY_MAGIC):
        content = read_npy(io.BytesIO(content), len(content))
    if isinstance(content, np.ndarray) and (content.dtype.kind not in "buif" or not 0 < content.ndim <= MAX_AXES):
        raise ValueError(f"it is {content.dtype} with {content.ndim} axes, and not numbers with 1 to {MAX_AXES}")
    return content


def _examine(record: Record, column: str | None) -> Header | tuple[tuple[int, ...], str]:
    content = _loaded(record.example(column))
    return read_header(io.BytesIO(content)) if isinstance(content, bytes) else (content.shape, content.dtype.name)


def _opened(record: Record, column: str | None) -> io.BytesIO:
    return io.BytesIO(bytes(record.example(column)))


def _may_be_grey(file: File) -> bool:
    try:
        pixels = decode(file.open(), 3)
    except Exception:  # which is reported when the record is decoded
        return True
    return bool((pixels == pixels[..., :1]).all())


def _as_path(record: Record) -> Path:
    """A name that results can be written under, which stays inside their folder whatever the tar says."""
    parts = PurePosixPath(record.name.replace("\\", "/").replace(":", "_") + ".png").parts
    return Path(*(part for part in parts if part not in ("/", "..")))


def _commonest(values: Iterable[Result]) -> Result:
    return Counter(values).most_common(1)[0][0]


def _by(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))
