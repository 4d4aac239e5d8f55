"""Reading conditions, and pairing them with their examples."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sigmaspace.arrays.datasets import ArrayDataset
from sigmaspace.arrays.formats.nifti import compare_orientations
from sigmaspace.arrays.resizing import same_shape
from sigmaspace.data.conditioners.base import UNNAMED, Conditioner
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.gaps import as_entries
from sigmaspace.data.names import stem_of
from sigmaspace.data.resampling import Resample
from sigmaspace.errors import InputError, notify
from sigmaspace.files import names_a_path
from sigmaspace.files.text import read_text
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sources import is_table
from sigmaspace.text.caption_files import NEWLINE

ARRAY_FILE = re.compile(r"(?i)\.(npy|npz(:\w+)?|zip|nii(\.gz)?|(h5|hdf5?|he5|nxs|nc|mat)(:.+)?)$")
#: A message names up to this many files that have no partner.
MAX_NAMED = 10


def read_condition(name: str, source: Any, conditioner: Conditioner, encoding: str | None = None) -> Dataset:
    """Conditions in the form that a conditioner takes.

    A table that has a column of this name gives that column. Unless the conditioner has a format, a
    `.txt` file has one condition on each line.
    """
    format = conditioner.format
    has_named_entries = format and format.names
    if name != UNNAMED and not has_named_entries:
        source = _column_or_source(name, source, encoding)
    if format:
        source = _typed_numbers(source, format)
        data = read_dataset(source, like=format, default_size=format.shape[-2:], classes=False, encoding=encoding)
    else:
        data = _read_without_format(source, encoding)
    if not len(data):
        raise InputError("The list of conditions is empty. Give at least one.")
    for note in data.plain_notes:
        notify(f"--condition: {note}.")
    return replace(data, notes=())


def _column_or_source(name: str, source: Any, encoding: str | None) -> Any:
    if _is_text_file(source) or not is_table(source):
        return source
    sheet = read_sheet(source, known_names=[name], encoding=encoding)
    if sheet.has(name) and sheet.headed:
        return sheet.column(name)
    return source


def _read_without_format(source: Any, encoding: str | None) -> Dataset:
    if not _names_a_file(source):
        return Dataset(as_entries(source))
    if not _is_text_file(source):
        return read_dataset(source, classes=False, encoding=encoding)
    decoded = read_text(Path(source), encoding)
    lines = NEWLINE.split(decoded.text.rstrip("\r\n"))
    return Dataset(as_entries(lines), notes=decoded.notes(Path(source).name))


def _is_text_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".txt"


def _typed_numbers(source: Any, format: Format) -> Any:
    """A number, or text such as "1.5,2" that names no file, is one condition. In a list, 30 stands for 30.0."""
    is_real = format.bounds is None
    if isinstance(source, list | np.ndarray | Tensor) and len(format.data_shape) == 1:
        return _as_vectors(source, format)
    if isinstance(source, list) and is_real:
        listed = as_entries(source)
        if listed.dtype.kind == "i":
            return listed.astype(np.float64)
        return source
    if not isinstance(source, int | float | str) or names_a_path(str(source)):
        return source
    dtype = np.float64 if is_real else np.int64
    try:
        return np.array(str(source).split(","), dtype).reshape(1, *format.data_shape)
    except ValueError:
        return source


def _as_vectors(source: Any, format: Format) -> Any:
    """A flat vector is one condition, and whole numbers are the same whether they are integers or floats."""
    values = as_entries(source)
    if values.dtype.kind not in "iuf":
        return source
    if values.shape == format.data_shape:
        values = values[None]
    if format.bounds is None and values.dtype.kind != "f":
        return values.astype(np.float64)
    if format.bounds is not None and values.dtype.kind == "f" and np.isfinite(values).all() and not (values % 1).any():
        return values.astype(np.int64)
    return values


def _names_a_file(source: Any) -> bool:
    """Any other text is itself a condition, such as a caption."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    if is_table(source) or ARRAY_FILE.search(source):
        return True
    return bool(os.path.dirname(source)) and names_a_path(source)  # noqa: PTH120 (Path drops a last slash)


def read_partners(data: Dataset, source: Any, resample: Resample | None = None, encoding: str | None = None) -> Dataset:
    """Conditions to train with, which have no conditioner yet. Images are brought to the size of the examples."""
    size = None
    if data.channel_axis:
        size = _image_size(data)
    conditions = read_dataset(source, default_size=size, classes=False, resample=resample, encoding=encoding)
    return replace(conditions, names=conditions.names or _column_names(source))


def _column_names(source: Any) -> tuple[str, ...]:
    """Those of a DataFrame, if they tell its columns apart. Later frames are then matched by them, as files are."""
    names = tuple(getattr(source, "columns", ())) if is_table(source) else ()
    if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return names
    return ()


def require_aligned(data: Dataset, conditions: Dataset, may_crop: bool) -> None:
    """Refuse an image and a condition that would show different parts of their scene, unless the user `may_crop`."""
    conditions = ArrayDataset.of(conditions)
    condition_sizes = {stem_of(name): size for name, size in conditions.file_sizes.items()}
    if not condition_sizes:
        return
    for name, size in ArrayDataset.of(data).file_sizes.items():
        other = condition_sizes.get(stem_of(name), size)
        if not may_crop and not same_shape(size, other):
            raise InputError(
                f"{name} is {size[0]}x{size[1]} and its condition is {other[0]}x{other[1]}, so the condition would be "
                "cropped where its image is not. Give them the same proportions, or pass --size to crop each about "
                "its centre."
            )
        if may_crop and conditions.zoom and not same_shape(_image_size(data), other):
            raise InputError(
                f"With --crop, conditions are kept whole, and that of {name} has other proportions than --size. "
                f"Give --size those of {other[0]}x{other[1]}, or remove it."
            )


def _image_size(images: Dataset) -> tuple[int, ...]:
    if images.channel_axis == "last":
        return images.examples.shape[-3:-1]
    return images.examples.shape[-2:]


def paired(data: Dataset, conditions: Dataset) -> Dataset:
    """The conditions in the order of `data`. Files pair by their path without its suffix, and rows by their place."""
    examples = ArrayDataset.of(data)
    compare_orientations(examples.placements, ArrayDataset.of(conditions).placements)
    if data.files is None or conditions.files is None or len(set(data.files)) == len(set(conditions.files)) == 1:
        return _paired_by_place(examples, conditions)

    stems = [stem_of(file) for file in data.files]
    condition_stems = [stem_of(file) for file in conditions.files]
    _require_partners(examples, stems, condition_stems)
    _require_distinct_stems(conditions.files)
    if stems == condition_stems:
        return conditions
    return replace(conditions, examples=conditions.examples[_rows_of(stems, condition_stems)])


def _paired_by_place(data: ArrayDataset, conditions: Dataset) -> Dataset:
    if data.layout and len(data) == len(data.layout.chosen):
        conditions = replace(conditions, examples=data.layout.of_chosen(conditions.examples))
    if len(data) != len(conditions):
        raise InputError(f"There are {len(data):,} examples, but {len(conditions):,} conditions. Give one for each.")
    return conditions


def _require_partners(data: ArrayDataset, stems: Sequence[str], condition_stems: Sequence[str]) -> None:
    in_any_split = set(stems)
    if data.layout:
        in_any_split.update(map(stem_of, data.layout.pictures))
    unpaired = {
        "examples": sorted(set(stems) - set(condition_stems)),
        "conditions": sorted(set(condition_stems) - in_any_split),
    }
    faults = [
        f"{len(names):,} {side} have no partner: {', '.join(names[:MAX_NAMED])}."
        for side, names in unpaired.items()
        if names
    ]
    if faults:
        raise InputError(" ".join([*faults, "A pair must share its name, but for the ending."]))


def _require_distinct_stems(files: Sequence[Path]) -> None:
    file_of = {stem_of(file): file for file in files}
    for file in files:
        if file != file_of[stem_of(file)]:
            raise InputError(f"Several conditions are named {stem_of(file)}, with different endings. Keep one.")


def _rows_of(stems: Sequence[str], condition_stems: Sequence[str]) -> np.ndarray:
    """The row of each example's condition. A stem repeats if its file holds several examples."""
    wanted = set(stems)
    rows = [row for row, stem in enumerate(condition_stems) if stem in wanted]
    if [condition_stems[row] for row in rows] == stems:
        return np.array(rows)
    if len(rows) != len(wanted):
        raise InputError("A file of conditions holds several volumes, but not as many as its partner. Make them agree.")
    row_of = {stem: row for row, stem in enumerate(condition_stems)}
    return np.array([row_of[stem] for stem in stems])
