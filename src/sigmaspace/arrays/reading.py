"""Choosing the reader of some signals, images or volumes."""

from pathlib import Path
from typing import Any

from sigmaspace.arrays.datasets import ArrayDataset, PlainArray
from sigmaspace.arrays.folder_readers import read_image_files, read_scan_files
from sigmaspace.arrays.folders import holds_images, holds_volumes
from sigmaspace.arrays.formats.array_files import holds_array, read_array
from sigmaspace.arrays.items import holds_items, read_items
from sigmaspace.arrays.request import ArrayRequest
from sigmaspace.data.gaps import as_array


def is_readable(path: Path) -> bool:
    return holds_images(path) or holds_volumes(path) or holds_array(path)


def read_arrays(source: Any, request: ArrayRequest) -> ArrayDataset:
    """Read NIfTI scans, images, a PyTorch Dataset or DataLoader, or an array or its file."""
    request.refuse_header_and_types()
    if isinstance(source, Path):
        if holds_volumes(source):
            return read_scan_files(source, request)
        if holds_images(source):
            return read_image_files(source, request)
    elif holds_items(source):
        return read_items(source, request)
    return read_plain_array(source, request)


def read_plain_array(source: Any, request: ArrayRequest) -> PlainArray:
    request.refuse_resizing()
    request.refuse_columns()
    if isinstance(source, Path):
        return PlainArray(read_array(source))
    return PlainArray(as_array(source))
