"""Opening shards for a run, and accounting for the records that it skips."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sigmaspace.data.conditioners import Classes, Conditioner
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.conforming import conformed
from sigmaspace.data.request import Request
from sigmaspace.data.source import Source
from sigmaspace.errors import InputError
from sigmaspace.latents.sources import StreamedLatents
from sigmaspace.model.base import BaseModel
from sigmaspace.progress import Progress
from sigmaspace.reading.dataset import only_own_conditions, shards_in
from sigmaspace.reading.unused_options import require_used
from sigmaspace.shards import Shards


def open_shards(
    data: Any, request: Request, condition: Any, conditioners: Mapping[str, Conditioner], start: BaseModel | None
) -> Shards | None:
    """None if the data is not shards. `conditioners` are those that the user chose, and `start` is a model to fit."""
    if condition is not None and not isinstance(data, str | os.PathLike):
        return None
    if start:
        format, conditioners = (
            start.codec.format,
            {name: start.conditioners[name] for name in start.conditioners.from_data},
        )
        size = format.shape[-2:] if len(format.shape) > 2 else None
        request = replace(request, like=format, default_size=size, classes=LABEL in conditioners)
    if not (streamed := shards_in(data, replace(request, condition_names={*request.condition_names, *conditioners}))):
        return None
    if condition is not None:
        raise only_own_conditions("--condition and --token-embeddings")
    found, choices = streamed
    choices = replace(choices, masks=False if request.flat else request.masks)
    shards = Shards.open(found, choices, classes if isinstance(classes := conditioners.get(LABEL), Classes) else None)
    if start:
        conformed(start.codec.format, replace(shards.data), cropped=bool(request.crop) and not shards.data.channel_axis)
    return shards


def require_used_by_shards(asked: Mapping[str, Any], shards: Shards) -> None:
    """Refuse the options of reading that would change nothing."""
    data = shards.data
    if asked.get("resample") and not data.channel_axis:
        raise InputError("Only images are resized, and these shards hold arrays. Remove --resample.")
    if asked.get("encoding") and not data.condition_names:
        raise InputError("No caption or class is read, so there is nothing to decode. Remove --encoding.")
    if asked.get("masks") is not None and not any(record.has_mask() for record, _ in shards.decoded):
        flag = "--masks" if asked["masks"] else "--no-masks"
        raise InputError(f"None of the first {len(data):,} records has a mask, such as NAME.mask.png. Remove {flag}.")
    require_used({name: asked[name] for name in asked.keys() - {"resample", "encoding", "masks"}}, data, [])


def for_classes_of(model: BaseModel, source: Source) -> Source:
    """A run that resumes keeps to the classes that it started with, whichever its shards now show."""
    if not isinstance(source, Shards) or not model.classes:
        return source
    return replace(source, decoder=replace(source.decoder, known=frozenset(model.classes.names)))


def count_classes(model: BaseModel, training: Source, step: int) -> None:
    """Add to the model's counts the records of a step's batch that were too many to count before training."""
    shards = pictures_of(training)
    labels = shards.new_labels(step) if isinstance(shards, Shards) else None
    if labels:
        names, counts = model.classes.names, model.classes.counts
        model.classes = Classes(names, [count + labels[name] for name, count in zip(names, counts, strict=True)])


def pictures_of(source: Source) -> Source:
    """The source itself, or the one whose latents it gives."""
    return source.pictures if isinstance(source, StreamedLatents) else source


@contextmanager
def journalled(training: Source, run: Path, progress: Progress) -> Iterator[None]:
    """While shards are trained on, what is found out about them is kept in the run. The totals are said at the end."""
    if not isinstance(shards := pictures_of(training), Shards):
        yield
        return
    journal = shards.keep_journal_in(run)
    try:
        yield
    finally:
        for total in journal.totals():
            progress.say(f"{total}.")
