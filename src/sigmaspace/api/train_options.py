"""The options that a call of `train` was given, by its caller and by a config file."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

from sigmaspace.data.condition_option import by_name
from sigmaspace.data.conditioners.base import TOKENS
from sigmaspace.errors import InputError
from sigmaspace.model import adapters
from sigmaspace.options.config_file import read_config
from sigmaspace.options.declaration import checked, declared, flag_for
from sigmaspace.options.training import ConfigKeys, TrainOptions
from sigmaspace.pretrained.encoder import full_name
from sigmaspace.registry import is_loaded
from sigmaspace.training.settings import OPTIONS

#: The options that act on a run's folder, and those that act on its loop.
FOLDER_OPTIONS = ("overwrite", "snapshots", "save_every", "keep", "tensorboard")
LOOP_OPTIONS = ("callback", "compile", "cuda_graphs", "micro_batch", "activation_checkpointing", "workers")
BUDGETS = {"minutes", "steps"}
#: All that a config file may hold. An option with no flag takes a Python object.
CONFIG_KEYS = declared(ConfigKeys) | {
    name: option for name, option in OPTIONS.items() if option.flags != () and name != "config"
}


def given_options(data: Any, out: Any, options: TrainOptions) -> tuple[Any, Any, TrainOptions]:
    """The data, the run's folder and the options, each from the call or else from its config file."""
    config_path = options.get("config")
    if config_path:
        config = read_config(Path(config_path), CONFIG_KEYS)
        if data is None:
            data = config.get("data")
        out = out or config.get("out")
        options = _over_config(config, Path(config_path), options, has_data=data is not None)
    if data is None:
        raise InputError("Give the data to train on, or a config file that names it.")
    _require_consistent(options)
    return data, out, _spelt_out(options)


def refuse_options(options: TrainOptions, names: Iterable[str], reason: str) -> None:
    """Refuse those of these options that were given, and would change nothing. The `reason` is a sentence."""
    given = [name for name in names if options.get(name)]
    if given:
        raise InputError(f"{reason} Remove {', '.join(given)}.")


def _over_config(config: dict[str, Any], path: Path, options: TrainOptions, has_data: bool) -> TrainOptions:
    """What is given wins over the config file. A budget of either kind replaces the file's."""
    given = {*options, "data"} if has_data else set(options)
    absent = [name for name in config.get("from_python", ()) if name not in given]
    if absent:
        raise InputError(f"The run that wrote {path} was given {', '.join(absent)} from Python. Pass that again.")
    if "plugin" not in options:
        _require_loaded(config.get("plugin", []), path)

    replaced = {"plugin", *declared(ConfigKeys), *options}
    if BUDGETS & given:
        replaced |= BUDGETS
    kept = {name: value for name, value in config.items() if name not in replaced}
    return cast(TrainOptions, checked(OPTIONS, kept, str(path)) | options)


def _require_loaded(plugins: str | list[str], config: Path) -> None:
    """A config file may be someone else's, so only the command itself can name code to run."""
    files = [plugins] if isinstance(plugins, str) else plugins
    if all(is_loaded(Path(file)) for file in files):
        return
    flags = shlex.join(word for file in files for word in ("--plugin", file))
    raise InputError(
        f"{config} names Python code, which a config file alone cannot run. If you trust that code, "
        f"add {flags} to the command, or in Python pass plugin={files}."
    )


def _require_consistent(options: TrainOptions) -> None:
    if options.keys() >= BUDGETS:
        raise InputError("Give minutes or steps, not both.")
    if "text_encoder" in options and "token_embeddings" in options:
        raise InputError("The network attends to one sequence. Give --text-encoder or --token-embeddings, not both.")
    if "init" not in options:
        return
    inherited = [name for name in options if OPTIONS[name].inherited]
    if isinstance(options.get("net"), str):  # a module is what the model's weights are loaded into
        inherited.append("net")
    if inherited:
        flags = ", ".join(map(flag_for, inherited))
        raise InputError(f"The model to start from fixes {', '.join(inherited)}. Remove {flags}.")


def _spelt_out(options: TrainOptions) -> TrainOptions:
    """Encoders' folders are named from anywhere, token embeddings are a condition, and a coupling brings a recipe."""
    spelt: dict[str, Any] = dict(options)
    for name in spelt.keys() & {"autoencoder", "text_encoder"}:
        spelt[name] = full_name(spelt[name])
    if "init" in spelt:
        spelt["init"] = adapters.unwrapped(spelt["init"])
    if "coupling" in spelt and not spelt.keys() & {"init", "recipe", "schedule", "preconditioning"}:
        spelt["recipe"] = "flow"  # whose paths a coupling makes straight
    if "token_embeddings" in spelt:
        spelt["condition"] = by_name(spelt.get("condition")) | {TOKENS: spelt["token_embeddings"]}
    return cast(TrainOptions, spelt)


def with_token_conditioner(options: TrainOptions) -> TrainOptions:
    """A new model that is given token embeddings needs their conditioner."""
    if "token_embeddings" not in options or "init" in options:
        return options
    other_names = by_name(options["condition"]).keys() - {TOKENS}
    conditioners = by_name(options.get("conditioner"), other_names) | {TOKENS: "token-embeddings"}
    return {**options, "conditioner": conditioners}
