"""Reading whatever the user points at, in one pass."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from sigmaspace.arrays.folder_layout import Layout, find_layout
from sigmaspace.arrays.folders import Listing, holds_images, holds_volumes, listing, single_ending
from sigmaspace.arrays.formats.array_files import holds_array, read_array
from sigmaspace.arrays.formats.decoding import MODES
from sigmaspace.arrays.images import read_images
from sigmaspace.arrays.items import holds_items, read_items
from sigmaspace.arrays.loss_masks import read_masks
from sigmaspace.arrays.resizing import Resample, Size
from sigmaspace.arrays.volumes import read_volumes, scans_of
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import LABEL, TEXT, UNNAMED
from sigmaspace.data.conforming import conformed
from sigmaspace.data.dataset import Dataset, Form
from sigmaspace.data.gaps import as_array, complete, with_nan
from sigmaspace.data.request import Request
from sigmaspace.errors import InputError
from sigmaspace.reading.labels import index_labels, read_labels
from sigmaspace.shards import Choices, Found, find_shards, read_shards, training_split
from sigmaspace.shards.packed_folders import as_folder
from sigmaspace.tables.examples import read_table
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.model.codec import TableCodec


def form_of(source: Any) -> Form:
    if isinstance(source, Dataset):
        return source.form
    if find_shards(source):
        return "shards"
    return _form_of_other(training_split(source))


def _form_of_other(source: Any) -> Form:
    if isinstance(source, Sheet) or is_table(source):
        return "table"
    if not isinstance(source, str | os.PathLike):
        return "items" if holds_items(source) else "array"
    if holds_volumes(path := Path(source)):
        return "volumes"
    if holds_images(path):
        return "images"
    if not holds_array(path):
        raise InputError(
            f"{source} is not a folder or zip of images, nor a TIFF, .npy, .npz, HDF5, MATLAB, NIfTI or IDX file, "
            "nor a table, nor shards."
        )
    return "array"


def read_dataset(source: Any, labels: Any = None, **options: Any) -> Dataset:
    """Read images, a table, an array or its file, a PyTorch Dataset or a DataLoader. The options are `Request`'s."""
    request = Request(labels, **options)
    if isinstance(source, Dataset):
        return conformed(request.like, replace(source), request.missing) if request.like else replace(source)
    if streamed := shards_in(source, request):
        data = read_shards(*streamed)
        return conformed(request.like, data, request.missing) if request.like else data
    form = _form_of_other(source := training_split(source))
    request = _suited(request, form := "array" if form == "table" and _is_an_array(source, request) else form)
    data, labels = READERS[form](source, request)
    data.form = form
    if data.examples.ndim == 0 or not data.examples.size:
        raise InputError(f"The data has shape {data.examples.shape}, and so holds no examples.")
    if np.ma.isMaskedArray(data.examples):
        data.examples = with_nan(data.examples) if request.missing else complete(data.examples)
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels), len(data), None, request.encoding)
    if labels is not None:
        data.labels, data.classes = index_labels(_complete(labels), len(data))
        if data.held_out is not None:  # samples get the shares of the training split
            counts = np.bincount(data.labels[~data.held_out], minlength=len(data.classes))
            data.classes = replace(data.classes, counts=counts.tolist())
    return conformed(request.like, data, request.missing, bool(request.crop)) if request.like else data


def shards_in(source: Any, request: Request) -> tuple[Found, Choices] | None:
    """The shards that a source stands for, and how to read them. None if it is other data.

    A `datasets` object that is given labels, several columns or conditions other than its captions is read whole.
    """
    conditions = [*(request.condition_columns or ()), *sorted({*request.condition_names} - {LABEL, TEXT})]
    column, others = next(iter(request.columns or ()), None), (request.columns or ())[1:]
    if not isinstance(source, str | os.PathLike) and (request.labels is not None or conditions or others):
        return None
    if not (found := find_shards(source, column, request.encoding)):
        return None
    if request.labels is not None or conditions:
        raise only_own_conditions("--labels" if request.labels is not None else f"the condition '{conditions[0]}'")
    if others:
        raise InputError("One field of a shard's records holds the example. Name only that in --columns.")
    needs_captions = TEXT in request.condition_names
    if not request.flat:
        found = as_folder(found, request, needs_captions)
    return found, Choices(
        parse_size(request.size),
        parse_size(request.crop),
        request.channels,
        _suited(request, "shards").resample,
        column,
        request.classes,
        captions=needs_captions,
        default_size=request.default_size,
        default_channels=colour_channels(request.like) if request.like else None,
    )


def only_own_conditions(unwanted: str) -> InputError:
    return InputError(f"Shards give their own classes and captions, and no other condition. Remove {unwanted}.")


def _is_an_array(table: Any, request: Request) -> bool:
    """A DataFrame is taken by position where nothing asks for its names, or it holds numbers and they repeat."""
    if isinstance(table, str | os.PathLike | Sheet):
        return False
    named = request.typed or request.columns or request.condition_columns or (request.like and request.like.names)
    repeats = getattr(table.columns, "has_duplicates", False)
    return not named or (repeats and np.asarray(table).dtype.kind in "buif")


def _suited(request: Request, form: Form) -> Request:
    """Refuse the options that this form of data has no use for, and add those that a format implies."""
    if request.resample not in (None, *get_args(Resample)):
        raise InputError(f"--resample is nearest, lanczos or area, and not '{request.resample}'.")
    if request.labels is not None and not request.classes:
        raise InputError("Both --labels and --no-classes were given. Remove one of them.")
    if form not in ("images", "shards") and (request.size is not None or request.channels is not None):
        raise InputError("Only images can be resized or converted. Remove --size and --channels.")
    if request.channels not in (None, *MODES):
        raise InputError(f"Images are read with 1, 2, 3 or 4 channels, not {request.channels}.")
    like = request.like
    if (
        form in ("images", "array", "volumes")
        and not like
        and (request.columns is not None or request.condition_columns)
    ):
        raise InputError("Only a table, or items that are dicts, have named columns. Remove --columns.")
    if form != "table" and (request.types or request.header is not None):
        raise InputError("Only a table has a header and types of column. Remove --header and --type.")
    if request.types and not request.typed:
        raise InputError("These options choose a codec that takes only numbers. Remove --type, or those options.")
    if form == "images" and request.default_size and not (request.size or request.crop):
        request = replace(request, size="x".join(map(str, request.default_size)))
    if not like:
        return request
    return replace(
        request,
        columns=like.names or request.columns,
        channels=colour_channels(like) or request.channels,
        resample=request.resample or like.resample,
        missing=request.missing or isinstance(like, TableCodec),
    )


def colour_channels(format: Codec) -> int | None:
    """The channels that any 8-bit image is converted to for a format, if that is one of colour or with alpha."""
    is_colour = format.dtype == "uint8" and format.channel_axis == "last" and format.shape[0] in (2, 3, 4)
    return format.shape[0] if is_colour else None


def parse_size(size: int | str | None) -> Size | None:
    if size is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,17})(?:[xX]([1-9]\d{0,17}))?", str(size))):
        raise InputError(f"A size is one side, such as 64, or height by width, such as 48x64. '{size}' is neither.")
    return int(match[1]), int(match[2] or match[1])


def _complete(labels: Any) -> np.ndarray:
    labels = np.atleast_1d(as_array(labels))
    if labels.dtype.names or labels.dtype.kind in "Vc":
        raise InputError(f"The labels have type {labels.dtype}. Labels are names or whole numbers.")
    unset = sum(as_array(label).tolist() is None for label in labels.flat) if labels.dtype == object else 0
    if gaps := int(np.ma.count_masked(labels)) + unset:
        raise InputError(
            f"The labels declare gaps: {gaps:,} of {labels.size:,} are masked or None. "
            "Give each example a class, or remove those examples."
        )
    return labels


def _from_array(source: Any, request: Request) -> tuple[Dataset, Any]:
    examples = read_array(Path(source)) if isinstance(source, str | os.PathLike) else as_array(source)
    return Dataset(examples), request.labels


def _from_volumes(source: Any, request: Request) -> tuple[Dataset, Any]:
    path, crop = Path(source), parse_size(request.crop)
    scans = scans_of(path, len(request.like.shape) - 1 if request.like else None)
    if not path.is_dir():
        return read_volumes(path, scans, crop, request.sizes), request.labels
    names = [single_ending(scan.path.relative_to(path)) for scan in scans]
    layout = _layout_of(path, names, request)
    if layout.masks:
        raise InputError("Only the masks of images weight the loss, and not those of NIfTI scans. Pass --no-masks.")
    chosen = set(layout.chosen)
    scans = [scan for scan, name in zip(scans, names, strict=True) if name in chosen]
    data = read_volumes(path, scans, crop, request.sizes)
    _add_layout(data, layout, request)
    if request.labels is not None or not request.classes or (labels := layout.labels()) is None:
        return data, request.labels
    class_of = dict(zip(layout.chosen, labels, strict=True))
    return data, [class_of[name] for name in data.files or ()]


def _layout_of(path: Path, names: list[Path], request: Request) -> Layout:
    if request.flat or len(names) == 1:
        return Layout(names, names)
    layout = find_layout(path, names, request.splits, request.masks, request.named_classes)
    if request.splits == "fit" and request.classes and request.labels is None:
        return layout.without_unknown_classes()
    return layout


def _add_layout(data: Dataset, layout: Layout, request: Request) -> None:
    data.layout = None if layout.is_flat else layout
    data.notes = [*layout.notes, *data.notes]
    if request.splits == "fit":
        data.held_out = layout.is_validation(data.files or ())


def _from_items(source: Any, request: Request) -> tuple[Dataset, Any]:
    data, own = read_items(source, request.columns, request.condition_columns, request.condition_names)
    return data, own if request.labels is None and request.classes else request.labels


def _from_images(source: Any, request: Request) -> tuple[Dataset, Any]:
    path, labels = Path(source), request.labels
    with listing(path) as found:
        layout = _layout_of(path, [image.name for image in found.images], request)
        names = layout.chosen
        if isinstance(labels, str | os.PathLike) and len(names) > 1:
            labels = read_labels(Path(labels), len(names), names, request.encoding)  # first, since decoding takes long
        elif labels is None and request.classes:
            labels = found.only(names).manifest_labels() if found.manifest else layout.labels()
        data, owners = _decoded(path, found, layout, request)
    if owners is None:
        return data, labels
    data.files = [names[owner] for owner in owners]
    _add_layout(data, layout, request)
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(Path(labels), len(names), names, request.encoding)
    if labels is None:
        return data, None
    if len(labels := layout.of_chosen(_complete(labels))) != len(names):
        raise InputError(f"There are {len(names):,} images, but {len(labels):,} labels. Give one for each.")
    if found.manifest and labels.ndim == 2 and labels.dtype.kind in "buif":
        data.conditions[UNNAMED] = Dataset(labels[owners].astype(np.float64))
        return data, None
    return data, labels[owners]


def _decoded(path: Path, found: Listing, layout: Layout, request: Request) -> tuple[Dataset, np.ndarray | None]:
    """The chosen images with their masks, and each example's place among those files."""
    size, crop = parse_size(request.size), parse_size(request.crop)
    options = request.channels, request.resample, request.missing
    images = read_images(path, found.only(layout.chosen), size, crop, *options, sizes=request.sizes)
    data = Dataset(images.examples, channel_axis=images.channel_axis, notes=images.notes, resample=images.resample)
    data.file_sizes = images.sizes
    data.sizes = images.sizes if crop and not size else {}
    files = {file.name: file for file in found.images}
    masks = {name: files[layout.masks[name]] for name in layout.chosen if name in layout.masks}
    if masks:
        data.masks = read_masks(path, images, masks)
        note = f"{len(masks):,} of {len(layout.chosen):,} images have a mask, which weights their loss (--no-masks)"
        data.notes = [note, *data.notes]
    return data, images.owners


#: Each gives the examples, and their labels as a sequence or a file.
READERS = {
    "images": _from_images,
    "table": read_table,
    "items": _from_items,
    "array": _from_array,
    "volumes": _from_volumes,
}
