"""The TOML of a config file: one that a user wrote, or the config.toml that repeats a run."""

import itertools
import re
import tomllib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from sigmaspace.errors import InputError, notify, printable
from sigmaspace.files import atomic
from sigmaspace.files.text import read_text
from sigmaspace.store import migrations
from sigmaspace.store.migrations import VERSION

#: How a run's own file begins. Before format version 3 it had no second line.
HEADER = re.compile(r"# Written by sigmaspace \([0-9a-f]{8}\)\.\n(?:# Format version (?P<version>\d{1,3})\.\n)?")


def read_toml(path: Path) -> dict[str, Any]:
    """Return a file's keys and values. If a run of an older format version wrote it, they are in today's form."""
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
