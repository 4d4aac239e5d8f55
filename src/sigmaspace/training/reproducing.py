"""The options that make a run again, as a config file and as a command."""

import csv
import io
import shlex
from pathlib import Path
from typing import Any

from sigmaspace.options.declaration import flag_for
from sigmaspace.registry import plugins_in
from sigmaspace.store import config_file
from sigmaspace.store.run_record import RunRecord
from sigmaspace.training.settings import OPTIONS, as_config_value


def options_of(record: RunRecord) -> dict[str, Any]:
    """What was asked for and what was planned, without plain defaults. What came from memory is None."""
    options = {**record.sources, "data": record.source or record.sources["data"]}
    for name in OPTIONS:
        if name in record.asked or _was_planned(record, name):
            value = record.settings.get(name, record.asked.get(name))
            options[name] = record.encoders.get(name, as_config_value(value))
    if "class" in record.model["network"]:
        options["net"] = None
    if record.plugins:
        options["plugin"] = record.plugins
    return options


def _was_planned(record: RunRecord, name: str) -> bool:
    if name == "holdout":  # a fraction that is given has no cap, so it would not repeat the default
        return False
    return record.settings.get(name) not in (None, OPTIONS[name].default)


def write_config(folder: Path, record: RunRecord) -> None:
    options = options_of(record)
    from_python = [name for name, value in options.items() if _came_from_memory(value)]
    written = {name: value for name, value in options.items() if name not in from_python}

    plugin_flags = shlex.join(as_flags("plugin", record.plugins))
    notes = [f"To repeat this run: sigmaspace train --config THIS_FILE --out NEW_RUN {plugin_flags}".rstrip()]
    if from_python:
        notes.append("What is listed in from_python must be passed again.")
        written = {"from_python": from_python, **written}
    imported_plugins = plugins_in(record.model)
    if imported_plugins and not record.plugins:
        notes.append(f"It needs what is registered in {', '.join(imported_plugins)}.")
    config_file.write_config(folder, written, notes)


def _came_from_memory(value: Any) -> bool:
    return value is None or (isinstance(value, dict) and None in value.values())


def own_config_files(folder: Path) -> list[Path]:
    """The config files that are as a run wrote them, so that a run may write them again."""
    return [path for path in folder.glob("config*.toml") if config_file.is_unedited(path)]


def command(record: RunRecord, folder: Path) -> str:
    """What came from memory has no path, so a word in capitals stands for it."""
    options: dict[str, Any] = {"plugin": plugins_in(record.model)} | options_of(record)
    words = ["sigmaspace", "train", options.pop("data") or "DATA", "--out", f"{folder}-again"]
    for name, value in options.items():
        words += as_flags(name, value)
    return shlex.join(words)


def as_flags(name: str, value: Any) -> list[str]:
    """The words that give an option this value on the command line."""
    flag = flag_for(name)
    if value is None:
        return [flag, name.upper()]
    if value is True:
        return [flag]
    if value is False:
        return [flag_for(f"no_{name}")]
    if isinstance(value, dict):
        return as_flags(name, [f"{key}={part or key.upper()}" for key, part in value.items()])
    if not isinstance(value, list):
        return [flag, str(value)]
    if OPTIONS[name].gather:
        return [word for part in value for word in (flag, part)]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(value)
    return [flag, line.getvalue()]
