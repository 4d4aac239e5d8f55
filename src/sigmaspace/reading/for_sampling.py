"""Reading what a sampling job is given. The engine takes only arrays, so every entry point calls `read_inputs`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.data.condition_option import by_name
from sigmaspace.data.conditioners.base import LABEL, TEXT, TOKENS
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.conditions import read_condition
from sigmaspace.text.conditioners import TokenEmbeddings
from sigmaspace.text.prompts import guidance_away_from, prompts_in

Options = TypeVar("Options", bound=Mapping[str, Any])

#: The options that become part of `condition` or of `guidance`.
MERGED_OPTIONS = ("prompt", "prompts", "token_embeddings", "negative_prompt")


def read_inputs(model: BaseModel, options: Options, conditions: Mapping[str, np.ndarray] | None = None) -> Options:
    """The options as `SamplingJob` takes them: `condition` maps names to arrays, and `noise` is an array.

    Prompts and token embeddings join `condition`, and a negative prompt joins `guidance`. Other options are unchanged.

    Args:
        conditions: conditions that are already read, such as those of a data set. They replace those in the options.
    """
    result = {name: value for name, value in options.items() if name not in MERGED_OPTIONS and value is not None}
    if isinstance(options.get("noise"), str | os.PathLike):
        result["noise"] = read_array(Path(options["noise"]))
    if conditions is None:
        conditions = _read_conditions(model, options)
    result["condition"] = conditions
    if options.get("negative_prompt"):
        result["guidance"] = guidance_away_from(options["negative_prompt"], model, result)
    return cast(Options, result)


def condition_sources(model: BaseModel, options: Mapping[str, Any]) -> dict[str, Any]:
    """The `condition` option by name, and not yet read, with any `token_embeddings`."""
    sources = by_name(options.get("condition"), model.conditioners.from_data)
    if options.get("token_embeddings") is not None:
        _add(sources, TOKENS, _read_token_embeddings(model, options["token_embeddings"]))
    return sources


def _read_conditions(model: BaseModel, options: Mapping[str, Any]) -> dict[str, Any]:
    """A condition that the model lacks is left unread. The job refuses it, unless the modality has a use for it."""
    prompts = prompts_in(model, options)
    conditions = condition_sources(model, options)
    if prompts is not None:
        _add(conditions, TEXT, prompts)
    for name in model.conditioners.from_data:
        if name in conditions and name != LABEL:
            conditioner = model.conditioners[name]
            conditions[name] = read_condition(name, conditions[name], conditioner, options.get("encoding")).examples
    return conditions


def _read_token_embeddings(model: BaseModel, source: Any) -> np.ndarray:
    if not isinstance(model.conditioners.get(TOKENS), TokenEmbeddings):
        if TEXT in model.conditioners:
            remedy = "Give --prompt instead"
        else:
            remedy = "Remove that flag"
        raise InputError(f"This model was trained without --token-embeddings. {remedy}.")
    if isinstance(source, str | os.PathLike):
        embeddings = read_array(Path(source))
    else:
        embeddings = as_array(source)
    if embeddings.ndim == 2:  # those of one example
        return embeddings[None]
    return embeddings


def _add(sources: dict[str, Any], name: str, source: np.ndarray) -> None:
    if name in sources:
        raise InputError(f"The condition '{name}' is given twice. Remove --condition.")
    sources[name] = source
