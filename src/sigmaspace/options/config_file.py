"""Options from a config file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.files import file_of, is_pattern, matching
from sigmaspace.options.declaration import Option, by_own_names
from sigmaspace.options.values import is_betas_file
from sigmaspace.registry import has_type
from sigmaspace.store.config_file import read_toml

#: The options whose text may be a name, of a Hub model or of a registered source, in place of a path.
MAY_BE_NAMES = ("init", "data", "autoencoder", "text_encoder")
TEXT_OF_A_CHOICE = re.compile(r"[\w-]+:\w+=")


def read_config(path: Path, options: Mapping[str, Option]) -> dict[str, Any]:
    """Return the file's values, with its relative paths taken from the folder that it is in."""
    values = by_own_names(options, read_toml(path), f"The config file {path}")
    for name, value in values.items():
        option = options[name]
        if not _mixture_is_default(option, value):
            raise InputError(f"In {path}, {name} must be of type {option.type_name}, not {str(value)[:60]!r}.")
        if option.is_path or (option.kind == "schedule" and is_betas_file(value)):
            values[name] = _relative_to(path.parent, name, value)
    return values


def _mixture_is_default(option: Option, value: Any) -> bool:
    if isinstance(value, bool):  # which Python would also take for a number
        return option.type in (bool, bool | None)
    if isinstance(value, str) and option.parse:
        return True
    return has_type(value, option.type)


def _relative_to(folder: Path, name: str, value: Any) -> Any:
    """Return the value of an option with each path in it taken from `folder`."""
    if isinstance(value, dict):
        return {key: _relative_to(folder, name, entry) for key, entry in value.items()}
    if isinstance(value, list) and name == "plugin":  # any other list holds values, such as labels
        return [_relative_to(folder, name, entry) for entry in value]
    if not isinstance(value, str):
        return value
    path = folder / os.path.expanduser(value)  # noqa: PTH111 (Path raises for an unknown user)
    if name in MAY_BE_NAMES and (TEXT_OF_A_CHOICE.match(value) or not _exists(path)):
        return value
    return os.fspath(path)


def _exists(path: Path) -> bool:
    if is_pattern(path):
        return any(file.exists() for file in matching(path))
    return file_of(path).exists()
