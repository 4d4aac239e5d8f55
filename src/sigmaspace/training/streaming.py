"""Opening shards for a run, and accounting for the records that it skips."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sigmaspace.core.base_model import BaseModel
from sigmaspace.data.conditioners import Classes, Conditioner
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.conforming import conformed
from sigmaspace.data.latents import StreamedLatents
from sigmaspace.data.reading import only_own_conditions, shards_in
from sigmaspace.data.request import Request
from sigmaspace.data.shards import Shards
from sigmaspace.data.source import Source
from sigmaspace.progress import Progress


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
    shards = Shards.open(*streamed, classes if isinstance(classes := conditioners.get(LABEL), Classes) else None)
    if start:
        conformed(start.codec.format, replace(shards.data), cropped=bool(request.crop) and not shards.data.channel_axis)
    return shards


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
