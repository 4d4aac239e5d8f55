"""Splitting a job on whole examples into groups that share a size, each with the model and the conditions for it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset
from sigmaspace.arrays.enlarging import enlarged
from sigmaspace.arrays.provenance import SourceFiles
from sigmaspace.arrays.resized import at_size
from sigmaspace.data.condition_option import by_name
from sigmaspace.data.conditioners import Paired
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.wording import shape_text
from sigmaspace.errors import InputError
from sigmaspace.modality import modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.for_model import add_own_captions
from sigmaspace.reading.whole import read_whole, size_of
from sigmaspace.sampling.reporting import part_of
from sigmaspace.text.prompts import takes_captions

Item = TypeVar("Item")


class SizeGroup(NamedTuple):
    """The model at one size, the options of its job, and any whole examples or conditions that have that size."""

    model: BaseModel
    options: dict[str, Any]
    data: ArrayDataset | None = None

    def count_examples(self) -> int:
        if self.data is None:
            return 1
        return len(self.data)

    def with_provenance(self, samples: PendingSamples) -> PendingSamples:
        """Samples of conditions that are scans lie where those do. Any of another size are whole examples."""
        if self.data and len(self.data.placements) == len(samples):
            placements = [placement._replace(like_the_example=False) for placement in self.data.placements]
            return replace(samples, provenance=SourceFiles(self.data.ending, placements))
        if self.model.original is not self.model and samples.provenance is None:
            return replace(samples, provenance=SourceFiles())
        return samples


def groups_by_condition(model: BaseModel, n: int | None, options: dict[str, Any]) -> list[SizeGroup]:
    """A model of cropped pairs follows the size of each condition. Any other has one group, at its own size."""
    given = by_name(options.get("condition"), model.conditioners.from_data)
    zoomed = [name for name, partner in _partners(model).items() if partner.zoom and name in given]
    if not zoomed:
        return [SizeGroup(model, options)]
    groups = list(_groups_of_conditions(model, options, given, zoomed[0]))
    if len(groups) > 1 and (n or "noise" in options):
        raise InputError(
            "The conditions differ in size, so each gives one sample. Give --size, or remove -n and --noise."
        )
    return list(in_turn(groups, 1))


def _groups_of_conditions(
    model: BaseModel, options: dict[str, Any], given: dict[str, Any], name: str
) -> Iterator[SizeGroup]:
    """A group for each size of the paired condition of this name, whose samples are `zoom` times as large."""
    partner = _partners(model)[name]

    def zoomed(size: Sequence[int]) -> Any:
        zooms = (partner.zoom or ())[-len(size) :]
        return tuple(max(round(side * zoom), 1) for side, zoom in zip(size, zooms, strict=True))

    for part in read_whole(given[name], partner.format, zoomed):
        own_size = size_of(part, partner.format)
        size = zoomed(own_size)
        if isinstance(part, ImageDataset):  # whose height and width were enlarged as they were read
            size = (*size[:-2], *own_size[-2:])
        yield with_conditions(at_size(model, size), options | {"condition": given | {name: part}}, part)


def parse_sides(size: int | str | Sequence[int], model: BaseModel) -> tuple[int, ...]:
    """The option `size`, which is one side for all of a model's spatial axes, or one for each."""
    require_resizable(model, "--size")
    rank = len(model.codec.format.shape) - 1
    if isinstance(size, tuple | list):
        text = shape_text(size)
    else:
        text = str(size)
    sides = text.lower().split("x")
    if len(sides) not in (1, rank) or not all(re.fullmatch(r"[1-9]\d{0,17}", side) for side in sides):
        example = shape_text([64, 96, 48, *[8] * rank][:rank])
        raise InputError(f"For this model a size is a whole number for each axis, such as {example}, and not '{text}'.")
    if len(sides) == 1:
        sides *= rank
    return tuple(map(int, sides))


def require_resizable(model: BaseModel, flag: str) -> None:
    if not modality_of(model).is_resizable:
        raise InputError(f"This model's examples have only one size. Remove {flag}.")


def read_whole_for(
    model: BaseModel, source: object, options: Mapping[str, Any], converts: bool = True
) -> list[ArrayDataset]:
    """Whole examples in parts that share a size, with their captions if the job takes those."""
    parts = read_whole(source, model.codec.format, converts=converts, modality=modality_of(model))
    if takes_captions(options):
        for part in parts:
            add_own_captions(model, part, source, options.get("encoding"))
    return parts


def with_conditions(model: BaseModel, options: Mapping[str, Any], data: ArrayDataset | None = None) -> SizeGroup:
    """The group whose paired conditions are read at the size of this model."""
    given = by_name(options.get("condition"), model.conditioners.from_data)
    if not given:
        return SizeGroup(model, dict(options), data)
    size = model.codec.format.shape[1:]
    stems = data.stems if data else None
    for name, partner in _partners(model).items():
        if name in given:
            format = partner.format
            found = only_group(read_whole(given[name], format, lambda _: (size[-2], size[-1]), stems))
            size_of(found, format)  # which refuses other channels
            given[name] = replace(found, examples=enlarged(found.examples, format.channel_axis, format.shape[1:]))
    return SizeGroup(model, {**options, "condition": given}, data)


def _partners(model: BaseModel) -> dict[str, Paired]:
    return {name: part for name, part in model.conditioners.items() if isinstance(part, Paired)}


def only_group(groups: Sequence[Item]) -> Item:
    """For a caller that returns one array."""
    if len(groups) > 1:
        raise InputError(
            "The files differ in size, so they fit no one array. Give one size at a time, or use the command."
        )
    return groups[0]


def in_turn(groups: Sequence[SizeGroup], n: int) -> Iterator[SizeGroup]:
    """The groups as parts of one job with `n` results for each example. Their numbers and their progress follow on."""
    counts = [group.count_examples() for group in groups]
    before = 0
    for group, count in zip(groups, counts, strict=True):
        options = dict(group.options)
        if before:
            options["first"] = options.get("first", 0) + before * n
        if options.get("progress"):
            options["progress"] = part_of(options["progress"], before, count, sum(counts))
        yield group._replace(options=options)
        before += count
