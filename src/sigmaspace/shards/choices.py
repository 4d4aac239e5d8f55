"""Deciding whether some data is read as shards, and with which options."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sigmaspace.arrays.request import ArrayRequest, colour_channels, parse_size
from sigmaspace.arrays.resizing import Size
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.data.resampling import Resample
from sigmaspace.errors import InputError
from sigmaspace.shards.finding import Found, find_shards
from sigmaspace.shards.packed_folders import as_folder


@dataclass(frozen=True)
class Choices:
    """How the user asked for records to be read. Its repr names a run's journal, so its fields must not change.

    Attributes:
        column: the field that holds the example.
        default_size, default_channels: those of a model's format. They apply to images, and arrays ignore them.
        masks: whether masks weight the loss. With None they do, unless their names leave a doubt.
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


def choose_shards(source: Any, request: ArrayRequest) -> tuple[Found, Choices] | None:
    """The shards that a source stands for, and how to read them. None if it is other data.

    A `datasets` object is read whole if it is given labels, several columns, or conditions other than its captions.
    """
    columns = request.columns or ()
    refusal = _refusal(request)
    if refusal and not isinstance(source, Path):
        return None
    column = next(iter(columns), None)
    found = find_shards(source, column, request.encoding)
    if not found:
        return None
    if refusal:
        raise refusal

    needs_captions = TEXT in request.condition_names
    if not request.ignores_layout:
        found = as_folder(found, request, needs_captions)
    request.require_valid_channels()
    request.refuse_header_and_types()
    choices = Choices(
        size=parse_size(request.size),
        crop=parse_size(request.crop),
        channels=request.channels,
        resample=request.chosen_resample,
        column=column,
        classes=request.classes,
        captions=needs_captions,
        default_size=request.default_size,
        default_channels=colour_channels(request.like),
    )
    return found, choices


def only_own_conditions(unwanted: str) -> InputError:
    return InputError(f"Shards give their own classes and captions, and no other condition. Remove {unwanted}.")


def _refusal(request: ArrayRequest) -> InputError | None:
    """Why shards cannot meet a request, if they cannot."""
    if request.labels is not None:
        return only_own_conditions("--labels")
    conditions = [*(request.condition_columns or ()), *sorted(set(request.condition_names) - {LABEL, TEXT})]
    if conditions:
        return only_own_conditions(f"the condition '{conditions[0]}'")
    if len(request.columns or ()) > 1:
        return InputError("One field of a shard's records holds the example. Name only that in --columns.")
    return None
