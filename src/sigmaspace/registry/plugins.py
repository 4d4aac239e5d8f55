"""Running a user's Python files. Only a command or a call can name one, and never a saved file."""

import os
import runpy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.registry.catalogue import NAMES


def load_plugin(file: Path) -> dict[str, Any]:
    """Run a Python file for the sake of its `register` calls, and return what it defines."""
    if not file.is_file():
        raise InputError(f"The plugin {file} does not exist.")
    try:
        return runpy.run_path(str(file))
    except Exception as error:
        raise InputError(f"The plugin {file} failed with {type(error).__name__}: {error}") from error


def load_plugins(files: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] | None) -> list[Path]:
    """Run the files that the `plugin` option names, and return their paths."""
    if isinstance(files, str | os.PathLike):
        files = [files]
    paths = [Path(file) for file in files or ()]
    for path in paths:
        load_plugin(path)
    return paths


def load_function(text: str) -> Callable[..., Any] | None:
    """Return the function that `FILE.py:FUNCTION` names, or None if the text has another form."""
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        return None
    function = load_plugin(Path(file)).get(name)
    if not callable(function):
        raise InputError(f"{file} has no function '{name}'. Give FILE.py:FUNCTION.")
    return function


def is_loaded(plugin: Path) -> bool:
    """Return whether a file of this name has registered a choice, as it does when a program imports it."""
    return any(names.get("plugin") == plugin.name for names in NAMES.values())


def plugins_in(description: object) -> list[str]:
    """Return the files that registered the choices in a description, at any depth."""
    if isinstance(description, list):
        return sorted({file for part in description for file in plugins_in(part)})
    if not isinstance(description, Mapping):
        return []
    files = set(plugins_in(list(description.values())))
    if description.keys() >= {"name", "plugin", "options"}:
        files.add(description["plugin"])
    return sorted(files)
