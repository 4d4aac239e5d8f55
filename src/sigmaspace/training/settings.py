"""A run's settings: the options that were asked for, their defaults, and what was planned for the rest."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from torch import nn

from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import Option, declared, flag_for, with_defaults
from sigmaspace.options.training import TrainOptions
from sigmaspace.registry import as_text, describe, is_registered, saved_name

OPTIONS = declared(TrainOptions)
BUDGETS = ("minutes", "steps")
#: The learning rate decays over this last fraction of the budget.
DECAY_FRACTION = 0.6
WARMUP_STEPS = 30
#: Fitting the sampler takes this share of a run's work, and of a budget in minutes at most these seconds.
CLOSING_SHARE, MAX_CLOSING_SECONDS = 0.03, 20


class Settings(TrainOptions, total=False):
    #: The default fraction of held-out examples is capped. Runs of format version 1 capped any fraction.
    most_held_out: int | None
    #: Whether the run ends by fitting its sampler.
    calibrates: bool
    #: Whether the run keeps the weights with the lowest held-out loss, and not its last.
    keeps_best: bool
    #: Whether each batch of a table has extra rows that hold its rare values.
    oversamples: bool
    #: The `narrowest` layer that Muon takes, and the `block` that it orthogonalises in.
    muon: dict[str, Any]


def require_consistent(options: TrainOptions) -> None:
    if all(name in options for name in BUDGETS):
        raise InputError("Give minutes or steps, not both.")
    if "text_encoder" in options and "token_embeddings" in options:
        raise InputError("The network attends to one sequence. Give --text-encoder or --token-embeddings, not both.")
    fixed = [name for name in options if OPTIONS[name].inherited] + ["net"] * isinstance(options.get("net"), str)
    if "init" in options and fixed:
        raise InputError(f"The model to start from fixes {', '.join(fixed)}. Remove {', '.join(map(flag_for, fixed))}.")


def recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that shape the result, as JSON."""
    kept = {name: one for name, one in options.items() if name not in OPTIONS or OPTIONS[name].on_resume != "free"}
    return json.loads(json.dumps(kept, default=_as_json))


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return None  # as for data that came from memory
    if isinstance(value, nn.Module) and not is_registered(value) and not hasattr(value, "kind"):
        return type(value).__name__
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else describe(value)


def settings_from(*layers: Mapping[str, Any]) -> Settings:
    """The declared defaults, and then each layer in turn."""
    return cast(Settings, with_defaults(TrainOptions, {name: one for layer in layers for name, one in layer.items()}))


def changes_on_resuming(
    folder: Path, asked: Mapping[str, Any], stored: Mapping[str, Any], afresh: str
) -> dict[str, Any]:
    """The options that this launch changes, if it may: a larger budget, and what suits the run to the machine."""
    changes, settings = {}, settings_from(stored["settings"])
    for name, value in asked.items():
        option, had = OPTIONS[name], stored["asked"].get(name, settings.get(name))
        if option.on_resume == "adjustable" or (option.on_resume == "growing" and had is not None and value >= had):
            changes[name] = value
        elif _canonical(option, value) not in (_canonical(option, had), _canonical(option, settings.get(name))):
            before = f"without {flag_for(name)}" if had is None else f"with {flag_for(name)} {plain(option, had)}"
            raise InputError(
                f"{folder} was started {before}, and cannot go on with {flag_for(name)} {plain(option, value)}. "
                f"Remove that flag. {afresh}"
            )
    return changes


def plain(option: Option, value: Any) -> Any:
    """A recorded value as a config file has it: a choice is text, and a bound that is None is infinite."""
    if isinstance(value, Mapping):
        return as_text(value) if "options" in value else {name: plain(option, one) for name, one in value.items()}
    if isinstance(value, list) and None in value:
        return [end if one is None else one for one, end in zip(value, (-math.inf, math.inf), strict=False)]
    return value


def _canonical(option: Option, value: Any) -> Any:
    if isinstance(value := plain(option, value), str) and option.is_path:
        return os.path.realpath(value)
    if not (isinstance(value, str) and option.kind):
        return value
    name, _, options = value.partition(":")
    return saved_name(option.kind, name), options


def budget(settings: Mapping[str, Any]) -> float:
    return settings.get("minutes") or settings.get("steps") or 0


def spent(settings: Settings, steps: int, seconds: float) -> float:
    """The fraction of the budget for steps that is gone."""
    return (seconds / 60 / (1 - closing_share(settings)) if settings.get("minutes") else steps) / budget(settings)


def closing_share(settings: Settings) -> float:
    most = MAX_CLOSING_SECONDS / 60 / minutes if (minutes := settings.get("minutes")) else 1
    return min(CLOSING_SHARE, most) if settings.get("calibrates") else 0.0


def is_decaying(progress: float) -> bool:
    return learning_rate_factor(WARMUP_STEPS, progress) < 1


def learning_rate_factor(step: int, progress: float) -> float:
    """A short warm-up, a constant rate, and a linear decay to zero."""
    return min((step + 1) / WARMUP_STEPS, 1.0) * min((1 - progress) / DECAY_FRACTION, 1.0)
