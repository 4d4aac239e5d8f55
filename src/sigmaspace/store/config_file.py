"""Options as a TOML file: one that a user wrote, or the config.toml that repeats a run."""

import itertools
import os
import re
import tomllib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from sigmaspace.errors import InputError, notify, printable
from sigmaspace.files import atomic, file_of, is_pattern, matching
from sigmaspace.files.text import read_text
from sigmaspace.options.declaration import Option, standard_names
from sigmaspace.options.values import is_betas_file
from sigmaspace.registry import has_type
from sigmaspace.store import migrations
from sigmaspace.store.migrations import VERSION

#: The options whose text may be a name, of a Hub model or of a registered source, in place of a path.
MAY_BE_NAMES = ("init", "data", "autoencoder", "text_encoder")
#: How a run's own file begins. Before format version 3 it had no second line.
HEADER = re.compile(r"# Written by sigmaspace \([0-9a-f]{8}\)\.\n(?:# Format version (?P<version>\d{1,3})\.\n)?")
TEXT_OF_A_CHOICE = re.compile(r"[\w-]+:\w+=")


def read_config(path: Path, options: Mapping[str, Option]) -> dict[str, Any]:
    """Return the file's values, with its relative paths taken from the folder that it is in."""
    values = standard_names(options, _read_toml(path), f"The config file {path}")
    for name, value in values.items():
        option = options[name]
        if not _suits(option, value):
            raise InputError(f"In {path}, {name} must be of type {option.type_name}, not {str(value)[:60]!r}.")
        if option.is_path or (option.kind == "schedule" and is_betas_file(value)):
            values[name] = _relative_to(path.parent, name, value)
    return values


def write_config(run: Path, values: Mapping[str, Any], notes: Sequence[str]) -> None:
    """Write a run's config.toml, with the `notes` as comments.

    If that is the user's own file, or has been edited, config-2.toml is written instead, and so on.
    """
    comments = "".join(f"# {printable(note)}\n" for note in (f"Format version {VERSION}.", *notes))
    body = (comments + tomli_w.dumps(values)).encode("utf-8", "backslashreplace")
    path = next(path for path in _config_paths(run) if not path.exists() or is_unedited(path))
    with atomic(path) as file:
        file.write(_with_checksum(body))


def is_unedited(path: Path) -> bool:
    """Return whether a config file is as a run wrote it, so that a run may write it again."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    _, _, body = content.partition(b"\n")
    return content == _with_checksum(body)


def _config_paths(run: Path) -> Iterator[Path]:
    yield run / "config.toml"
    for number in itertools.count(2):
        yield run / f"config-{number}.toml"


def _with_checksum(body: bytes) -> bytes:
    return b"# Written by sigmaspace (%08x).\n%b" % (zlib.crc32(body), body)


def _read_toml(path: Path) -> dict[str, Any]:
    decoded = read_text(path)
    for note in decoded.notes(f"The config file {path}", hint="save it as UTF-8 if that is wrong"):
        notify(f"{note}.")
    text = re.sub("\r\n?", "\n", decoded.text)
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The config file {path} cannot be read as TOML: {error}.") from error

    header = HEADER.match(text)
    if header is None:
        return content
    return migrations.config(content, version=int(header["version"] or 2))


def _suits(option: Option, value: Any) -> bool:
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
