"""Options as a TOML file."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError, notify
from sigmaspace.files import file_of, is_pattern, matching
from sigmaspace.files.text import read_text
from sigmaspace.options.declaration import Option, standard_names
from sigmaspace.options.values import is_betas_file
from sigmaspace.registry import has_type

MAY_BE_NAMES = ("init", "data", "autoencoder", "text_encoder")


def read_config(path: Path, options: Mapping[str, Option]) -> dict[str, Any]:
    """The file's values, under their standard names, with its paths taken from the folder that it is in."""
    decoded = read_text(path)
    for note in decoded.notes(f"The config file {path}", hint="save it as UTF-8 if that is wrong"):
        notify(f"{note}.")
    try:
        content = tomllib.loads("\n".join(re.split("\r\n?", decoded.text)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The config file {path} cannot be read as TOML: {error}.") from error
    given = standard_names(options, content, f"The config file {path}")
    for name, value in given.items():
        option = options[name]
        fits = has_type(value, option.type) and (not isinstance(value, bool) or option.type in (bool, bool | None))
        if not (fits or (isinstance(value, str) and option.parse)):
            raise InputError(f"In {path}, {name} must be of type {option.type_name}, not {str(value)[:60]!r}.")
        if option.is_path or (option.kind == "schedule" and is_betas_file(value)):
            given[name] = _from_folder(path.parent, value, may_be_name=name in MAY_BE_NAMES, in_lists=name == "plugin")
    return given


def _from_folder(folder: Path, value: Any, may_be_name: bool, in_lists: bool) -> Any:
    """Text that `may_be_name`, as of a Hub model or a source, is left as it is if it names no file there."""
    if isinstance(value, dict):
        return {key: _from_folder(folder, one, may_be_name, in_lists) for key, one in value.items()}
    if isinstance(value, list) and in_lists:
        return [_from_folder(folder, one, may_be_name, in_lists) for one in value]
    if not isinstance(value, str):
        return value
    path = folder / os.path.expanduser(value)  # noqa: PTH111 (Path raises for an unknown user)
    files = matching(path) if is_pattern(path) else [file_of(path)]
    is_name = may_be_name and (re.match(r"[\w-]+:\w+=", value) or not any(file.exists() for file in files))
    return value if is_name else os.fspath(path)
