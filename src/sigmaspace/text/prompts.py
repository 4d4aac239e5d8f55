"""Prompts and token embeddings, as conditions of a job."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.data.conditioners.base import TEXT, TOKENS
from sigmaspace.data.gaps import as_array
from sigmaspace.errors import InputError
from sigmaspace.files import paths_among
from sigmaspace.files.text import standard_encoding
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.conditions import by_name
from sigmaspace.tables.io.sources import TEXT_ENDINGS
from sigmaspace.text.captions import read_prompts
from sigmaspace.text.conditioners import Text, TokenEmbeddings


def text_of(model: BaseModel, flag: str) -> Text:
    """The conditioner of the model's captions, which this flag needs."""
    if not isinstance(text := model.conditioners.get(TEXT), Text):
        remedy = "Give --token-embeddings instead" if TOKENS in model.conditioners else f"Remove {flag}"
        raise InputError(f"This model was trained without --text-encoder, so it reads no prompts. {remedy}.")
    return text


def takes_captions(options: Mapping[str, Any]) -> bool:
    """Whether examples are to be edited under their own captions, since no other text is given."""
    return not options.keys() & {"prompt", "prompts"}


def require_text_to_decode(model: BaseModel, options: Mapping[str, Any], *examples: Any) -> None:
    """Refuse an `encoding` if neither the options nor the `examples` lead to a text file."""
    if "encoding" not in options:
        return
    standard_encoding(options["encoding"])
    files = paths_among(options.get("condition"), *examples)
    reads_text = any(file.suffix.lower() in (*TEXT_ENDINGS, ".jsonl") for file in files)
    reads_captions = TEXT in model.conditioners and takes_captions(options) and paths_among(*examples)
    if not (reads_text or reads_captions or paths_among(options.get("prompts"))):
        raise InputError("This job reads no text file, so an encoding would change nothing. Remove --encoding.")


def prompts_in(model: BaseModel, options: Mapping[str, Any]) -> np.ndarray | None:
    """The texts of `prompt` or `prompts`, if either was given."""
    prompt, file = options.get("prompt"), options.get("prompts")
    if prompt is None and file is None:
        return None
    if prompt is not None and file is not None:
        raise InputError("Give --prompt or --prompts, not both.")
    text, listed = text_of(model, "--prompts" if prompt is None else "--prompt"), file if prompt is None else prompt
    listed = read_prompts(Path(file), options.get("encoding")) if isinstance(file, str | os.PathLike) else listed
    if not len(prompts := np.array([listed] if isinstance(listed, str) else listed, object, ndmin=1)):
        raise InputError("The list of prompts is empty. Give at least one.")
    text.notify_if_cut(prompts)
    return prompts


def conditions_in(model: BaseModel, options: Mapping[str, Any], prompts: np.ndarray | None = None) -> dict[str, Any]:
    """The `condition` option by name, with these prompts and any `token_embeddings`."""
    given = by_name(options.get("condition"), model.conditioners.from_data)
    more: dict[str, Any] = {} if prompts is None else {TEXT: prompts}
    if (source := options.get("token_embeddings")) is not None:
        if not isinstance(model.conditioners.get(TOKENS), TokenEmbeddings):
            remedy = "Give --prompt instead" if TEXT in model.conditioners else "Remove that flag"
            raise InputError(f"This model was trained without --token-embeddings. {remedy}.")
        embeddings = read_array(Path(source)) if isinstance(source, str | os.PathLike) else as_array(source)
        more[TOKENS] = embeddings[None] if embeddings.ndim == 2 else embeddings
    if twice := sorted(given.keys() & more.keys()):
        raise InputError(f"The condition '{twice[0]}' is given twice. Remove --condition.")
    return given | more
