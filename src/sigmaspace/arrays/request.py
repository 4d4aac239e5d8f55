"""The options of reading signals, images and volumes, and the refusal of those that do not apply."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from sigmaspace.arrays.formats.png import MODES
from sigmaspace.arrays.resizing import Size
from sigmaspace.data.format import Format
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.resampling import Resample
from sigmaspace.errors import InputError

SIZE = re.compile(r"(?P<height>[1-9]\d{0,17})(?:[xX](?P<width>[1-9]\d{0,17}))?")


@dataclass(frozen=True)
class ArrayRequest(ReadRequest):
    """How examples on a grid are to be read. Fields that are not described here are the options of `train`.

    Attributes:
        default_size: what images are resized to if there is no `size` or `crop`. Other data ignores it.
        sizes: what images and scans are resized to before a `crop`, by their stems.
        named_classes: whether classes were asked for, so that a sub-folder is one whatever its name.
        masks: whether masks weight the loss. By default those do whose names leave no doubt.
        ignores_layout: whether a folder's names say nothing but its classes, as for a run of format version 1 or 2.
    """

    size: int | str | None = None
    crop: int | str | None = None
    channels: int | None = None
    resample: Resample | None = None
    columns: Sequence[str] | None = None
    condition_columns: Sequence[str] | None = None
    default_size: Sequence[int] | None = None
    sizes: Mapping[str, Sequence[int]] | None = None
    named_classes: bool = False
    masks: bool | None = None
    ignores_layout: bool = False

    def __post_init__(self) -> None:
        if self.resample not in (None, *get_args(Resample)):
            raise InputError(f"--resample is nearest, lanczos or area, and not '{self.resample}'.")

    @property
    def chosen_resample(self) -> Resample | None:
        """The method that was asked for, or else the one that the model was trained with."""
        if self.resample is None and self.like:
            return self.like.resample
        return self.resample

    def require_valid_channels(self) -> None:
        if self.channels not in (None, *MODES):
            raise InputError(f"Images are read with 1, 2, 3 or 4 channels, not {self.channels}.")

    def refuse_resizing(self) -> None:
        if self.size is not None or self.channels is not None:
            raise InputError("Only images can be resized or converted. Remove --size and --channels.")

    def refuse_columns(self) -> None:
        """A model passes on the names of its own columns, and those are ignored."""
        if not self.like and (self.columns is not None or self.condition_columns):
            raise InputError("Only a table, or items that are dicts, have named columns. Remove --columns.")

    def refuse_header_and_types(self) -> None:
        if self.options.get("types") or self.options.get("header") is not None:
            raise InputError("Only a table has a header and types of column. Remove --header and --type.")


def parse_size(size: int | str | None) -> Size | None:
    """64 -> (64, 64), and "48x64" -> (48, 64)."""
    if size is None:
        return None
    match = SIZE.fullmatch(str(size))
    if not match:
        raise InputError(f"A size is one side, such as 64, or height by width, such as 48x64. '{size}' is neither.")
    return int(match["height"]), int(match["width"] or match["height"])


def colour_channels(format: Format | None) -> int | None:
    """The channels that any 8-bit image is converted to for a format, if that has colour or alpha."""
    if format is None or format.dtype != "uint8" or format.channel_axis != "last":
        return None
    channels = format.shape[0]
    if channels in (2, 3, 4):
        return channels
    return None
