"""Reading with a modality of the user's own, whose reader need do no more than parse its files."""

import os
from pathlib import Path
from typing import Any

from sigmaspace import registry
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_array
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.errors import InputError
from sigmaspace.modality import Modality
from sigmaspace.modality.base import KIND_SPECIFIC_OPTIONS
from sigmaspace.options.declaration import flag_for
from sigmaspace.reading.kinds import is_built_in


def plugin_for(source: Any, modality: Modality | None) -> Modality | None:
    """The user's own modality that reads a source, if one does. If a model's `modality` is given, no other is asked."""
    if not isinstance(source, Path) or not os.path.exists(source):  # noqa: PTH110 (Path raises on a long name)
        return None
    if modality:
        candidates = [modality]
    else:
        candidates = [registry.create("modality", name) for name in registry.names_without_options("modality")]
    plugins = [candidate for candidate in candidates if not is_built_in(candidate)]
    return next((plugin for plugin in plugins if plugin.reads(source)), None)


def read_with_plugin(plugin: Modality, path: Path, request: ReadRequest) -> Dataset:
    """A data set with its examples in an array, and the names of any files relative to `path`."""
    _refuse_unused_options(plugin, request)
    try:
        data = plugin.read(path, request)
    except InputError:
        raise
    except (ValueError, EOFError) as error:  # as most parsers report a damaged file
        raise InputError(f"{type(plugin).__name__} cannot read {path}: {str(error).rstrip('.')}.") from error
    if not isinstance(data, Dataset):
        return Dataset(as_array(data))
    data.examples = as_array(data.examples)
    if data.files is not None:
        data.files = [_name_within(path, Path(file)) for file in data.files]
    return data


def _refuse_unused_options(plugin: Modality, request: ReadRequest) -> None:
    for name in KIND_SPECIFIC_OPTIONS:
        is_from_model = name == "condition_columns" and request.like is not None
        if request.options.get(name) is not None and name not in plugin.read_options and not is_from_model:
            raise InputError(
                f"{type(plugin).__name__} reads this data, and has no use for {flag_for(name)}. Remove it."
            )


def _name_within(source: Path, file: Path) -> Path:
    if file == source:
        return Path(file.name)
    if file.is_relative_to(source):
        return file.relative_to(source)
    return file
