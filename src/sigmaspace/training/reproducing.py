"""The options that make a run again, as a config file and as a command."""

import csv
import io
import itertools
import shlex
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from sigmaspace.errors import printable
from sigmaspace.files import atomic
from sigmaspace.options.declaration import flag_for
from sigmaspace.registry import plugins_in
from sigmaspace.training.settings import OPTIONS, plain


def options_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """What was asked for and what was planned, without plain defaults. What came from memory is None."""
    settings, asked = record["settings"], record["asked"]
    names = [name for name in OPTIONS if name in asked or settings.get(name) not in (None, OPTIONS[name].default)]
    # A fraction that is given has no cap, unlike the default.
    names = [name for name in names if name != "holdout" or name in asked]
    options = {name: plain(OPTIONS[name], settings.get(name, asked.get(name))) for name in names}
    options |= {name: place for name, place in record.get("encoders", {}).items() if name in options}
    own_network = {"net": None} if "class" in record["model"]["network"] else {}
    plugins = {"plugin": record["plugins"]} if record.get("plugins") else {}
    return (
        {**record["sources"], "data": record.get("source") or record["sources"]["data"]}
        | options
        | own_network
        | plugins
    )


def write_config(folder: Path, record: Mapping[str, Any]) -> None:
    """Write config.toml, or config-2.toml and so on where that is the user's own, or has been edited."""
    options = options_of(record)
    absent = [name for name, one in options.items() if one is None or (isinstance(one, dict) and None in one.values())]
    flags = shlex.join(as_flags("plugin", options.get("plugin", [])))
    notes = [f"To repeat this run: sigmaspace train --config THIS_FILE --out NEW_RUN {flags}".rstrip()]
    notes += ["What is listed in from_python must be passed again."] if absent else []
    if not options.get("plugin") and (files := plugins_in(record["model"])):
        notes.append(f"It needs what is registered in {', '.join(files)}.")
    body = "".join(f"# {printable(note)}\n" for note in notes)
    written = {name: value for name, value in options.items() if name not in absent}
    body += tomli_w.dumps({"from_python": absent, **written} if absent else written)
    content = _signed(body.encode("utf-8", "backslashreplace"))
    for path in (folder / f"config{f'-{number}' * (number > 1)}.toml" for number in itertools.count(1)):
        if not path.exists() or is_ours(path):
            with atomic(path) as file:
                file.write(content)
            return


def is_ours(path: Path) -> bool:
    """Whether a config file is as a run wrote it, so that a run may write it again."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    return content == _signed(content.partition(b"\n")[2])


def _signed(body: bytes) -> bytes:
    return b"# Written by sigmaspace (%08x).\n%b" % (zlib.crc32(body), body)


def command(record: Mapping[str, Any], folder: Path) -> str:
    """What came from memory has no path, so a word in capitals stands for it."""
    options: dict[str, Any] = {"plugin": plugins_in(record["model"])} | options_of(record)
    words = ["sigmaspace", "train", options.pop("data") or "DATA", "--out", f"{folder}-again"]
    return shlex.join(words + [word for name, value in options.items() for word in as_flags(name, value)])


def as_flags(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag_for(name if value else f"no_{name}")]
    if isinstance(value, dict):
        value = [f"{key}={one or key.upper()}" for key, one in value.items()]
    if isinstance(value, list) and OPTIONS[name].gather:
        return [word for one in value for word in (flag_for(name), one)]
    if isinstance(value, list):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
        value = line.getvalue()
    return [flag_for(name), name.upper() if value is None else str(value)]
