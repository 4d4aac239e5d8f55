"""Settling the shape and type of all examples from the first records, by the rules that a folder is read by."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from sigmaspace.arrays.folders import File
from sigmaspace.arrays.formats.decoding import decode, read_header
from sigmaspace.arrays.formats.header import Header
from sigmaspace.arrays.formats.npy import NPY_MAGIC, read_npy
from sigmaspace.arrays.image_notes import GUESSES, caveats
from sigmaspace.arrays.image_plans import automatic_size, guess_resample, require_small
from sigmaspace.arrays.resizing import Size
from sigmaspace.data.wording import shape_text
from sigmaspace.errors import InputError
from sigmaspace.shards.attempts import first_sound, required
from sigmaspace.shards.choices import Choices
from sigmaspace.shards.journal import Journal
from sigmaspace.shards.records import Record

RECORDS_EXAMINED = 256
#: An array has at most this many axes to be cropped along.
MAX_AXES = 4
Value = TypeVar("Value")


class ShardSurvey(NamedTuple):
    """The fields that a `Decoder` starts with."""

    choices: Choices
    shape: tuple[int, ...]
    dtype: str
    stored_values: int
    notes: list[str]


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


def survey(sample: Sequence[Record], choices: Choices, journal: Journal) -> ShardSurvey:
    """Settle what the choices leave open from the first records that can be read."""
    examine = partial(_examine, column=choices.column)
    examined = required(first_sound(sample, examine, RECORDS_EXAMINED, journal), journal)
    records = [record for record, _ in examined]
    has_classes, notes = _survey_classes(records, choices)
    choices = replace(choices, classes=has_classes)
    if choices.masks is None:
        _require_no_doubtful_mask(records)

    pictures = [(record, found) for record, found in examined if isinstance(found, Header)]
    if pictures:
        files = [File(Path(), partial(_opened, record, choices.column)) for record, _ in pictures]
        return _survey_images(files, [header for _, header in pictures], choices, notes)
    if choices.size or choices.channels:
        raise InputError("Only images can be resized or converted. Remove --size and --channels.")
    shape, dtype = _commonest(found for _, found in examined if isinstance(found, ArrayType))
    return ShardSurvey(replace(choices, resample=None), shape, dtype, math.prod(shape), notes)


def image_or_array(content: bytes | np.ndarray) -> bytes | np.ndarray:
    """An image file as it is, and an array's file as that array."""
    if isinstance(content, bytes) and content.startswith(NPY_MAGIC):
        content = read_npy(io.BytesIO(content), len(content))
    if isinstance(content, np.ndarray) and (content.dtype.kind not in "buif" or not 0 < content.ndim <= MAX_AXES):
        raise ValueError(f"it is {content.dtype} with {content.ndim} axes, and not numbers with 1 to {MAX_AXES}")
    return content


def _examine(record: Record, column: str | None) -> Header | ArrayType:
    content = image_or_array(record.example(column))
    if isinstance(content, bytes):
        return read_header(io.BytesIO(content))
    return ArrayType(content.shape, content.dtype.name)


def _survey_classes(records: Sequence[Record], choices: Choices) -> tuple[bool, list[str]]:
    """Return whether classes are used, as they are if most records have one, and any note."""
    if not choices.classes:
        return False, []
    labelled = sum(record.label_if_sound() is not None for record in records)
    if 2 * labelled > len(records):
        return True, []
    if not labelled:
        return False, []
    return False, [f"Only {labelled:,} of the first {len(records):,} records have a class, so none is used"]


def _require_no_doubtful_mask(records: Sequence[Record]) -> None:
    for record in records:
        if record.has_doubtful_mask():
            raise InputError(
                f"{record.name} has a file that is named as a mask, but not for what. Pass --masks to learn only "
                "where such masks are white, or --no-masks to learn whole pictures."
            )


def _survey_images(files: Sequence[File], headers: Sequence[Header], asked: Choices, notes: list[str]) -> ShardSurvey:
    size = _image_size(headers, asked)
    asked_channels = asked.default_channels or asked.channels
    channels = asked_channels or max(header.channels for header in headers)
    is_grey = channels == 1 or (asked_channels is None and channels == 3 and all(map(_may_be_grey, files)))
    guess = None
    if size and not asked.resample:  # later images may need resizing even if none of these does
        guess = guess_resample(files, headers, channels)

    resized = sum(header.size != size for header in headers)
    tally = Counter(note for header in headers for note in caveats(header, channels, asked_channels, is_grey, True))
    if size and resized:
        tally[f"resized and centre-cropped to {shape_text(size)} (--size)"] = resized
    notes = [*notes, *(f"{times:,} of the first {len(files):,} images {note}" for note, times in tally.items())]
    if guess and resized:
        notes.append(GUESSES[guess])
    if is_grey and not asked_channels and len(files) == RECORDS_EXAMINED:
        notes.append(f"The first {len(files):,} images are grey, so all are read as grey (--channels 3)")

    shape: tuple[int, ...] = asked.crop or size or ()
    if is_grey:
        channels = 1
    else:
        shape = (*shape, channels)
    choices = replace(asked, size=size, channels=channels, resample=asked.resample or guess)
    dtype = _commonest(header.dtype for header in headers)
    stored_values = sum(math.prod(header.size) * header.channels for header in headers) // len(headers)
    return ShardSurvey(choices, shape, dtype, stored_values, notes)


def _image_size(headers: Sequence[Header], asked: Choices) -> Size | None:
    """What images are resized to. None if they are cropped at their own size."""
    require_small(asked.size, asked.crop)
    if asked.size and asked.crop and np.less(asked.size, asked.crop).any():
        raise InputError(f"Images of {shape_text(asked.size)} hold no crop of {shape_text(asked.crop)}. Lower --crop.")
    if asked.size or asked.crop:
        return asked.size
    if asked.default_size:
        return asked.default_size[0], asked.default_size[1]
    return automatic_size([header.size for header in headers])


def _opened(record: Record, column: str | None) -> io.BytesIO:
    return io.BytesIO(bytes(record.example(column)))


def _may_be_grey(file: File) -> bool:
    try:
        pixels = decode(file.open(), 3)
    except Exception:  # which is reported when the record is decoded
        return True
    return bool((pixels == pixels[..., :1]).all())


def _commonest(values: Iterable[Value]) -> Value:
    return Counter(values).most_common(1)[0][0]
