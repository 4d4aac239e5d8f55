"""Reading conditions, and pairing them with their examples."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.folders import stem_of
from sigmaspace.arrays.formats.nifti import compare_orientations
from sigmaspace.arrays.resizing import Resample, same_shape
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import LABEL, UNNAMED, Conditioner
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_column
from sigmaspace.errors import InputError, notify
from sigmaspace.files import names_a_path
from sigmaspace.files.text import read_text
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sources import is_table
from sigmaspace.text.caption_files import NEWLINE

ARRAY_FILE = re.compile(r"(?i)\.(npy|npz(:\w+)?|zip|nii(\.gz)?|(h5|hdf5?|he5|nxs|nc|mat)(:.+)?)$")


def by_name(condition: Any, known: Iterable[str] = ()) -> dict[str, Any]:
    """The `condition` option as a mapping. One without a name is for the only condition, other than the class."""
    if condition is None or isinstance(condition, Mapping):
        return {name: one for name, one in (condition or {}).items() if one is not None}
    names = [name for name in known if name != LABEL]
    return {names[0] if len(names) == 1 else UNNAMED: condition}


def read_condition(name: str, source: Any, conditioner: Conditioner, encoding: str | None = None) -> Dataset:
    """Conditions in the form that a conditioner takes.

    A table that has a column of this name gives that column. Unless the conditioner has a format, a
    `.txt` file has one condition on each line.
    """
    format = conditioner.format
    by_column = name != UNNAMED and not (format and format.names)
    if by_column and _is_table(source):
        sheet = read_sheet(source, known_names=[name], encoding=encoding)
        if sheet.has(name) and sheet.headed:
            source = sheet.column(name)
    if format:
        source = _typed_numbers(source, format)
        data = read_dataset(source, like=format, default_size=format.shape[-2:], classes=False, encoding=encoding)
    elif not _names_a_file(source):
        data = Dataset(as_column(source))
    elif Path(source).suffix.lower() == ".txt":
        decoded = read_text(Path(source), encoding)
        lines = NEWLINE.split(decoded.text.rstrip("\r\n"))
        data = Dataset(as_column(lines), notes=decoded.notes(Path(source).name))
    else:
        data = read_dataset(source, classes=False, encoding=encoding)
    if not len(data):
        raise InputError("The list of conditions is empty. Give at least one.")
    for note in data.plain_notes:
        notify(f"--condition: {note}.")
    return replace(data, notes=())


def _is_table(source: Any) -> bool:
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".txt":
        return False
    return is_table(source)


def _typed_numbers(source: Any, format: Codec) -> Any:
    """A number, or text such as "1.5,2" that names no file, is one condition. In a list, 30 stands for 30.0."""
    if isinstance(source, list) and format.bounds is None and (listed := as_column(source)).dtype.kind == "i":
        return listed.astype(np.float64)
    if not isinstance(source, int | float | str) or names_a_path(str(source)):
        return source
    try:
        numbers = np.array(str(source).split(","), np.float64 if format.bounds is None else np.int64)
        return numbers.reshape(1, *format.data_shape)
    except ValueError:
        return source


def _names_a_file(source: Any) -> bool:
    """Other text is one condition, such as a caption."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    if is_table(source) or ARRAY_FILE.search(source):
        return True
    return bool(os.path.dirname(source)) and names_a_path(source)  # noqa: PTH120 (Path drops a last slash)


def read_partners(data: Dataset, source: Any, resample: Resample | None = None, encoding: str | None = None) -> Dataset:
    """Conditions to train with, which have no conditioner yet. Images are brought to the size of the examples."""
    size = _size_of(data) if data.channel_axis else None
    return read_dataset(source, default_size=size, classes=False, resample=resample, encoding=encoding)


def require_aligned(data: Dataset, conditions: Dataset, may_crop: bool) -> None:
    """Refuse an image and a condition that would show different parts of their scene, unless the user `may_crop`."""
    theirs = {stem_of(name): size for name, size in conditions.file_sizes.items()}
    for name, size in data.file_sizes.items() if theirs else ():
        other = theirs.get(stem_of(name), size)
        if not may_crop and not same_shape(size, other):
            raise InputError(
                f"{name} is {size[0]}x{size[1]} and its condition is {other[0]}x{other[1]}, so the condition would be "
                "cropped where its image is not. Give them the same proportions, or pass --size to crop each about "
                "its centre."
            )
        if may_crop and conditions.zoom and not same_shape(_size_of(data), other):
            raise InputError(
                f"With --crop, conditions are kept whole, and that of {name} has other proportions than --size. "
                f"Give --size those of {other[0]}x{other[1]}, or remove it."
            )


def _size_of(images: Dataset) -> tuple[int, ...]:
    return images.examples.shape[-3:-1] if images.channel_axis == "last" else images.examples.shape[-2:]


def paired(data: Dataset, others: Dataset) -> Dataset:
    """`others` in the order of `data`. Files pair by their path without its ending, and rows by their place."""
    compare_orientations(data.placements, others.placements)
    if data.files is None or others.files is None or len({*data.files}) == len({*others.files}) == 1:
        if data.layout and len(data) == len(data.layout.chosen):
            others = replace(others, examples=data.layout.of_chosen(others.examples))
        if len(data) != len(others):
            raise InputError(f"There are {len(data):,} examples, but {len(others):,} conditions. Give one for each.")
        return others
    ours, theirs = ([stem_of(file) for file in side.files or ()] for side in (data, others))
    rows = {stem: row for row, stem in enumerate(theirs)}
    known = {*ours, *map(stem_of, data.layout.pictures if data.layout else ())}  # with the splits that are not read
    lonely = [("examples", sorted(set(ours) - set(theirs))), ("conditions", sorted(set(theirs) - known))]
    if faults := [
        f"{len(stems):,} {side} have no partner: {', '.join(stems[:10])}." for side, stems in lonely if stems
    ]:
        raise InputError(" ".join([*faults, "A pair must share its name, but for the ending."]))
    for stem, file in zip(theirs, others.files, strict=True):
        if file != others.files[rows[stem]]:
            raise InputError(f"Several conditions are named {stem}, with different endings. Keep one.")
    if ours == theirs:
        return others
    wanted = set(ours)
    chosen = [row for row, stem in enumerate(theirs) if stem in wanted]
    if [theirs[row] for row in chosen] != ours:
        if len(chosen) != len(wanted):
            raise InputError(
                "A file of conditions holds several volumes, but not as many as its partner. Make them agree."
            )
        chosen = [rows[stem] for stem in ours]
    return replace(others, examples=others.examples[np.array(chosen)])
