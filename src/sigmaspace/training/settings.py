"""A run's options as JSON, and which of them a later launch may change."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import Option, declared, flag_for, with_defaults
from sigmaspace.options.training import TrainOptions
from sigmaspace.registry import as_text, describe, is_registered

OPTIONS = declared(TrainOptions)


def with_train_defaults(options: Mapping[str, Any]) -> TrainOptions:
    return with_defaults(TrainOptions, options)


def recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that shape the result, as JSON."""
    kept = {name: value for name, value in options.items() if _shapes_the_result(name)}
    return json.loads(json.dumps(kept, default=_as_json))


def _shapes_the_result(name: str) -> bool:
    return name not in OPTIONS or OPTIONS[name].on_resume != "free"


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return None  # like data that came from memory, it has no path
    if isinstance(value, nn.Module) and not is_registered(value) and not hasattr(value, "kind"):
        return type(value).__name__
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return describe(value)


def resumed_options(
    given: Mapping[str, Any], asked: Mapping[str, Any], settings: Mapping[str, Any], folder: Path, remedy: str
) -> dict[str, Any]:
    """What a run was first `asked` for, with the changes that this launch may make.

    Those are a larger budget, and whatever suits the run to the machine. Any other option that is `given` must
    repeat what was asked for, or what was planned in the run's `settings`.
    """
    options = dict(asked)
    planned = with_train_defaults(settings)
    for name, value in given.items():
        option = OPTIONS[name]
        earlier = asked.get(name, planned.get(name))
        has_grown = option.on_resume == "growing" and earlier is not None and value >= earlier
        if has_grown or option.on_resume == "adjustable":
            options[name] = value
        elif not _are_equal(option, value, earlier) and not _are_equal(option, value, planned.get(name)):
            raise InputError(f"{folder} {_conflict(option, earlier, value)}. Remove that flag. {remedy}")
    return options


def _conflict(option: Option, earlier: Any, value: Any) -> str:
    flag = flag_for(option.name)
    start = f"without {flag}" if earlier is None else f"with {flag} {as_config_value(earlier)}"
    return f"was started {start}, and cannot go on with {flag} {as_config_value(value)}"


def _are_equal(option: Option, first: Any, second: Any) -> bool:
    first = as_config_value(first)
    second = as_config_value(second)
    if option.is_path and isinstance(first, str) and isinstance(second, str):
        return os.path.realpath(first) == os.path.realpath(second)
    return first == second


def as_config_value(value: Any) -> Any:
    """A recorded value as a config file has it: a choice is text, and a bound that is None is infinite."""
    if isinstance(value, Mapping) and "options" in value:
        return as_text(value)
    if isinstance(value, Mapping):
        return {name: as_config_value(part) for name, part in value.items()}
    if isinstance(value, list) and None in value:
        return [infinity if end is None else end for end, infinity in zip(value, (-math.inf, math.inf), strict=False)]
    return value
