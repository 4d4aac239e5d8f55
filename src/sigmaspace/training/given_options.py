"""The options that a launch was given, by its caller and by a config file."""

import shlex
from pathlib import Path
from typing import Any, cast

from sigmaspace.data.conditioners.base import TOKENS
from sigmaspace.errors import InputError
from sigmaspace.model import adapters
from sigmaspace.options.config_file import read_config
from sigmaspace.options.declaration import checked, declared
from sigmaspace.options.training import ConfigKeys, TrainOptions
from sigmaspace.pretrained.encoder import full_name
from sigmaspace.reading.conditions import by_name
from sigmaspace.registry import is_loaded
from sigmaspace.training.settings import (
    BUDGETS,
    OPTIONS,
)


def with_config(data: Any, out: Any, options: TrainOptions) -> tuple[Any, Any, TrainOptions]:
    """What is given wins over the config file. A budget of either kind replaces the file's."""
    if path := options.get("config"):
        keys = declared(ConfigKeys) | {name: option for name, option in OPTIONS.items() if option.flags != ()}
        found = read_config(Path(path), {name: option for name, option in keys.items() if name != "config"})
        data, out = found.get("data") if data is None else data, out or found.get("out")
        given = [*options, *["data"] * (data is not None)]
        if absent := [name for name in found.get("from_python", ()) if name not in given]:
            raise InputError(f"The run that wrote {path} was given {', '.join(absent)} from Python. Pass that again.")
        plugins = found.pop("plugin", [])
        if "plugin" not in options:
            _require_loaded([plugins] if isinstance(plugins, str) else plugins, path)
        replaced = {*declared(ConfigKeys), *options, *(BUDGETS if any(name in options for name in BUDGETS) else ())}
        kept = checked(OPTIONS, {name: one for name, one in found.items() if name not in replaced}, str(path))
        options = cast(TrainOptions, kept | options)
    if data is None or out is None:
        missing = "the data to train on" if data is None else "a folder for the run (--out)"
        raise InputError(f"Give {missing}, or a config file that names it.")
    return data, out, options


def _require_loaded(files: list[str], config: Any) -> None:
    """A config file may be someone else's, so only the command itself can name code to run."""
    if all(is_loaded(Path(file)) for file in files):
        return
    flags = shlex.join(word for file in files for word in ("--plugin", file))
    raise InputError(
        f"{config} names Python code, which a config file alone cannot run. If you trust that code, "
        f"add {flags} to the command, or in Python pass plugin={files}."
    )


def spelt_out(options: TrainOptions) -> TrainOptions:
    """A run names its encoders' folders from anywhere. Token embeddings are one of its conditions."""
    spelt: dict[str, Any] = dict(options)
    for name in spelt.keys() & {"autoencoder", "text_encoder"}:
        spelt[name] = full_name(spelt[name])
    if "init" in spelt:
        spelt["init"] = adapters.unwrapped(spelt["init"])
    if "token_embeddings" in spelt:
        spelt["condition"] = by_name(spelt.get("condition")) | {TOKENS: spelt["token_embeddings"]}
    return cast(TrainOptions, spelt)
