"""Splitting a job on whole examples into runs that share a size, each with the model and the conditions for it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sigmaspace.arrays.formats.image_files import Storage
from sigmaspace.arrays.resized import at_size
from sigmaspace.data.conditioners import Paired
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.interpolation import enlarged
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.model.summary import by
from sigmaspace.reading.conditions import by_name
from sigmaspace.reading.for_model import add_own_captions
from sigmaspace.reading.whole import read_whole, size_of
from sigmaspace.text.prompts import require_text_to_decode, takes_captions

Item = TypeVar("Item")


class Run(NamedTuple):
    """The model at one size, the options of its job, and any examples or whole conditions."""

    model: BaseModel
    options: dict[str, Any]
    data: Dataset | None = None

    def placed(self, samples: PendingSamples) -> PendingSamples:
        """The samples of conditions that are scans lie where those do."""
        if not self.data or len(self.data.placements) != len(samples.seeds):
            return samples
        placements = [one._replace(like_the_example=False) for one in self.data.placements]
        return replace(samples, storage=Storage(self.data.ending, placements))


def parse_sides(size: Any, model: BaseModel) -> tuple[int, ...]:
    """One side for all of a model's spatial axes, or one for each."""
    rank, text = len(model.codec.format.shape) - 1, by(size) if isinstance(size, tuple | list) else size
    if not rank:
        raise InputError("This model's examples are vectors, which have only one size. Remove --size.")
    sides = str(text).lower().split("x")
    if len(sides) not in (1, rank) or not all(re.fullmatch(r"[1-9]\d{0,17}", side) for side in sides):
        example = "x".join(["64", "96", "48", *["8"] * rank][:rank])
        raise InputError(f"For this model a size is a whole number for each axis, such as {example}, and not '{text}'.")
    return tuple(map(int, sides * (rank // len(sides))))


def to_sample(model: BaseModel, n: int | None, options: Mapping[str, Any]) -> list[Run]:
    """At the `size` that is asked for. A model of cropped pairs otherwise follows the size of each condition."""
    require_text_to_decode(model, options)
    options, given = dict(options), by_name(options.get("condition"), model.conditioners.from_data)
    if (size := options.pop("size", None)) is not None:
        return [with_conditions(at_size(model, parse_sides(size, model)), options)]
    partners = [(name, one) for name, one in _partners(model).items() if one.zoom and name in given]
    if not partners:
        return [Run(model, options)]
    (name, partner), runs = partners[0], []

    def zoomed(size: Sequence[int]) -> Any:
        return tuple(
            max(round(side * zoom), 1) for side, zoom in zip(size, (partner.zoom or ())[-len(size) :], strict=True)
        )

    for part in read_whole(given[name], partner.codec, zoomed):
        size = zoomed(own := size_of(part, partner.codec))
        size = (*size[:-2], *own[-2:]) if part.form == "images" else size  # which were enlarged as they were read
        runs.append(with_conditions(at_size(model, size), options | {"condition": given | {name: part}}, part))
    if runs[1:] and (n or "noise" in options):
        raise InputError(
            "The conditions differ in size, so each gives one sample. Give --size, or remove -n and --noise."
        )
    return list(in_turn(runs, 1))


def to_edit(model: BaseModel, source: Any, options: Mapping[str, Any]) -> list[tuple[BaseModel, Any, Any]]:
    """Each run's model, examples and options. Unless they are to `keep_size`, the examples are not yet read."""
    require_text_to_decode(model, options, source)
    if not options.get("keep_size"):
        return [(model, source, options)]
    format = model.codec.format
    if len(format.shape) == 1:
        raise InputError("This model's examples are vectors, which have only one size. Remove --keep-size.")
    parts = read_whole_for(model, source, options)
    runs = [with_conditions(at_size(model, size_of(one, format)), options, one) for one in parts]
    return [(run.model, run.data, run.options) for run in in_turn(runs, options.get("n") or 1)]


def read_whole_for(model: BaseModel, source: Any, options: Mapping[str, Any], converts: bool = True) -> list[Dataset]:
    """Runs of whole examples, with their captions if the job takes those."""
    parts = read_whole(source, model.codec.format, converts=converts)
    for part in parts if takes_captions(options) else ():
        add_own_captions(model, part, source, options.get("encoding"))
    return parts


def with_conditions(model: BaseModel, options: Mapping[str, Any], data: Dataset | None = None) -> Run:
    """The run whose paired conditions are read at the size of this model."""
    given, size = by_name(options.get("condition"), model.conditioners.from_data), model.codec.format.shape[1:]
    for name, partner in _partners(model).items():
        if name in given:
            format = partner.codec
            found = only_run(
                read_whole(given[name], format, lambda _: (size[-2], size[-1]), data.stems if data else None)
            )
            size_of(found, format)  # which refuses other channels
            given[name] = replace(found, examples=enlarged(found.examples, format.channel_axis, format.shape[1:]))
    return Run(model, {**options, **({"condition": given} if given else {})}, data)


def _partners(model: BaseModel) -> dict[str, Paired]:
    return {name: one for name, one in model.conditioners.items() if isinstance(one, Paired)}


def only_run(runs: Sequence[Item]) -> Item:
    if runs[1:]:
        raise InputError(
            "The files differ in size, so they fit no one array. Give one size at a time, or use the command."
        )
    return runs[0]


def in_turn(runs: Sequence[Run], each: int) -> Iterator[Run]:
    """The runs of one job, each example of which has `each` results. Their numbers and their progress follow on."""
    counts = [len(run.data or [None]) for run in runs]
    for run, before, count in zip(runs, np.cumsum([0, *counts]).tolist(), counts, strict=False):
        options = dict(run.options)
        if before:
            options["first"] = options.get("first", 0) + before * each
        if report := options.get("progress"):
            options["progress"] = _scaled(report, before / sum(counts), count / sum(counts))
        yield run._replace(options=options)


def _scaled(report: Callable[[float], object], start: float, share: float) -> Callable[[float], object]:
    return lambda done: report(start + done * share)
