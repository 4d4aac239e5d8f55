"""The command that makes a run again."""

import csv
import io
import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sigmaspace.data.codec import checked_bounds


def command(record: Mapping[str, Any], folder: Path) -> str:
    """Data that came from memory has no path, so a word in capitals stands for it."""
    sources = {name: path or name.upper() for name, path in record["sources"].items()}
    words = ["sigmaspace", "train", sources.pop("data"), "--out", str(folder.absolute()) + "-again"]
    budget = {name: record["settings"][name] for name in ("minutes", "steps") if record["settings"][name]}
    for name, value in {**sources, **record["asked"], **budget}.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words += [f"--{flag}"] if value else [f"--no-{flag}"] * (name in ("classes", "compile", "discrete"))
        else:
            words += [f"--{flag}", _typed(checked_bounds(value).ravel().tolist() if name == "bounds" else value)]
    for plugin in sorted(set(_plugins(record["model"]))):
        words += ["--plugin", plugin]
    return shlex.join(words)


def _typed(value: Any) -> str:
    if isinstance(value, Mapping) and "options" in value:
        options = [
            f"{key}={_typed(one) if isinstance(one, Mapping) else json.dumps(one, separators=(',', ':'))}"
            for key, one in value["options"].items()
        ]
        return ":".join(filter(None, [value["name"], ",".join(options)]))
    if isinstance(value, list):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
        return line.getvalue()
    return str(value)


def _plugins(description: Any) -> Iterator[str]:
    for key, value in description.items() if isinstance(description, Mapping) else ():
        yield from [value] if key == "plugin" else _plugins(value)
