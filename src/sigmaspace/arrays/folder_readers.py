"""Reading a folder or zip of images, or a folder of NIfTI scans, with its splits, classes and masks."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sigmaspace.arrays.datasets import ArrayDataset, ImageDataset, PlainArray, VolumeDataset
from sigmaspace.arrays.folder_layout import FolderLayout, find_layout
from sigmaspace.arrays.folders import Listing, listing, single_ending
from sigmaspace.arrays.images import Images, read_images
from sigmaspace.arrays.loss_masks import read_masks
from sigmaspace.arrays.request import ArrayRequest, colour_channels, parse_size
from sigmaspace.arrays.volumes import read_volumes, scans_of
from sigmaspace.data.conditioners.base import UNNAMED
from sigmaspace.data.labels import complete_labels
from sigmaspace.errors import InputError


def read_image_files(path: Path, request: ArrayRequest) -> ImageDataset:
    """Read a folder or zip of images, or one image file. The pages of a lone file are its examples."""
    request.require_valid_channels()
    request.refuse_columns()
    with listing(path) as found:
        layout = _layout_of(path, [image.name for image in found.images], request)
        names = layout.chosen
        labels = None
        if request.wants_own_labels:
            labels = _own_labels(found, layout)
        elif len(names) > 1:  # a bad file of labels is refused before decoding, which takes long
            labels = request.given_labels(len(names), names)
        images = _decode(path, found.only(names), request)
        data = _as_dataset(images, request)
        _add_masks(data, path, images, found, layout)

    if images.owners is None:
        if labels is not None:
            data.labels = complete_labels(labels)
        return data
    data.files = [names[owner] for owner in images.owners]
    _add_layout(data, layout, request)
    if request.labels is not None and len(names) == 1:
        labels = request.given_labels(1, names)
    if labels is not None:
        _add_labels(data, _one_for_each(labels, layout)[images.owners], has_manifest=found.manifest is not None)
    return data


def read_scan_files(path: Path, request: ArrayRequest) -> VolumeDataset:
    """Read a NIfTI file, or a folder of them."""
    request.refuse_resizing()
    request.refuse_columns()
    crop = parse_size(request.crop)
    rank = len(request.like.shape) - 1 if request.like else None
    scans = scans_of(path, rank)
    if not path.is_dir():
        return read_volumes(path, scans, crop, request.sizes)

    names = [single_ending(scan.path.relative_to(path)) for scan in scans]
    layout = _layout_of(path, names, request)
    if layout.masks:
        raise InputError("Only the masks of images weight the loss, and not those of NIfTI scans. Pass --no-masks.")
    chosen = set(layout.chosen)
    scans = [scan for scan, name in zip(scans, names, strict=True) if name in chosen]
    data = read_volumes(path, scans, crop, request.sizes)
    _add_layout(data, layout, request)
    if not request.wants_own_labels:
        return data
    labels = layout.labels()
    if labels is not None:
        label_of = dict(zip(layout.chosen, labels, strict=True))
        data.labels = np.array([label_of[name] for name in data.files or ()])
    return data


def _layout_of(path: Path, names: list[Path], request: ArrayRequest) -> FolderLayout:
    if request.ignores_layout or len(names) == 1:
        return FolderLayout(names, names)
    layout = find_layout(path, names, request.splits, request.masks, request.named_classes)
    if request.splits == "fit" and request.wants_own_labels:
        return layout.without_unknown_classes()
    return layout


def _add_layout(data: ArrayDataset, layout: FolderLayout, request: ArrayRequest) -> None:
    data.notes = [*layout.notes, *data.notes]
    if not layout.is_flat:
        data.layout = layout
    if request.splits == "fit":
        data.held_out = layout.is_validation(data.files or ())


def _decode(path: Path, found: Listing, request: ArrayRequest) -> Images:
    size = parse_size(_wanted_size(request))
    crop = parse_size(request.crop)
    channels = colour_channels(request.like) or request.channels
    return read_images(path, found, size, crop, channels, request.chosen_resample, request.missing, sizes=request.sizes)


def _wanted_size(request: ArrayRequest) -> int | str | None:
    if request.default_size and not request.size and not request.crop:
        return "x".join(map(str, request.default_size))
    return request.size


def _as_dataset(images: Images, request: ArrayRequest) -> ImageDataset:
    data = ImageDataset(
        images.examples,
        channel_axis=images.channel_axis,
        notes=images.notes,
        resample=images.resample,
        file_sizes=images.sizes,
    )
    if request.crop and not request.size:
        data.sizes = images.sizes
    return data


def _add_masks(data: ImageDataset, path: Path, images: Images, found: Listing, layout: FolderLayout) -> None:
    files = {file.name: file for file in found.images}
    masks = {name: files[layout.masks[name]] for name in layout.chosen if name in layout.masks}
    if not masks:
        return
    data.masks = read_masks(path, images, masks)
    note = f"{len(masks):,} of {len(layout.chosen):,} images have a mask, which weights their loss (--no-masks)"
    data.notes = [note, *data.notes]


def _own_labels(found: Listing, layout: FolderLayout) -> ArrayLike | None:
    if found.manifest:
        return found.only(layout.chosen).manifest_labels()
    return layout.labels()


def _one_for_each(labels: ArrayLike, layout: FolderLayout) -> np.ndarray:
    """A label for each of the chosen files. They may have been given for those of every split."""
    chosen = layout.of_chosen(complete_labels(labels))
    if len(chosen) != len(layout.chosen):
        raise InputError(f"There are {len(layout.chosen):,} images, but {len(chosen):,} labels. Give one for each.")
    return chosen


def _add_labels(data: ImageDataset, labels: np.ndarray, has_manifest: bool) -> None:
    """EDM's dataset.json may hold a vector for each image in place of a class."""
    if has_manifest and labels.ndim == 2 and labels.dtype.kind in "buif":
        data.conditions[UNNAMED] = PlainArray(labels.astype(np.float64))
    else:
        data.labels = labels
