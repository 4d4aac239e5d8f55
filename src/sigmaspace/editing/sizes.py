"""The sizes at which examples are edited."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sigmaspace.arrays.resized import at_size
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.sizes import in_turn, read_whole_for, require_resizable, with_conditions
from sigmaspace.reading.whole import size_of
from sigmaspace.text.prompts import require_text_to_decode


class EditGroup(NamedTuple):
    """The model at one size, the examples to edit at that size or their source, and the options of their job."""

    model: BaseModel
    source: object
    options: Mapping[str, Any]


def groups_to_edit(model: BaseModel, source: object, options: Mapping[str, Any]) -> list[EditGroup]:
    """One group at the model's size, whose source is not yet read. To `keep_size`, a group for each size."""
    require_text_to_decode(model, options, source)
    if not options.get("keep_size"):
        return [EditGroup(model, source, options)]
    require_resizable(model, "--keep-size")
    groups = [
        with_conditions(at_size(model, size_of(part, model.codec.format)), options, part)
        for part in read_whole_for(model, source, options)
    ]
    return [EditGroup(group.model, group.data, group.options) for group in in_turn(groups, options.get("n") or 1)]
