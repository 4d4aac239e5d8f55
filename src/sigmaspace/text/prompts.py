"""The prompts of a job: those that it samples for, and the one that it guides away from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.data.conditioners.base import TEXT, TOKENS
from sigmaspace.errors import InputError
from sigmaspace.files import paths_among
from sigmaspace.files.text import standard_encoding
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.guided_denoisers import ClassifierFree
from sigmaspace.model.base import BaseModel
from sigmaspace.model.guidance import Guidance
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import GuidanceOptions
from sigmaspace.registry import register
from sigmaspace.sampling.guidance_stack import GuidanceStack, replacing_cfg
from sigmaspace.tables.io.sources import TEXT_ENDINGS
from sigmaspace.text.captions import read_prompts
from sigmaspace.text.conditioners import Text


def prompts_in(model: BaseModel, options: Mapping[str, Any]) -> np.ndarray | None:
    """The texts of `prompt` or `prompts`, if either was given."""
    given = [name for name in ("prompt", "prompts") if options.get(name) is not None]
    if not given:
        return None
    if len(given) > 1:
        raise InputError("Give --prompt or --prompts, not both.")
    (name,) = given
    text = _text_conditioner(model, f"--{name}")
    source = options[name]
    if name == "prompts" and isinstance(source, str | os.PathLike):
        source = read_prompts(Path(source), options.get("encoding"))
    prompts = np.array(source, object, ndmin=1)
    if not len(prompts):
        raise InputError("The list of prompts is empty. Give at least one.")
    text.notify_if_cut(prompts)
    return prompts


def takes_captions(options: Mapping[str, Any]) -> bool:
    """Whether examples are to be edited under their own captions, since no other text is given."""
    return not options.keys() & {"prompt", "prompts"}


@register("negative-prompt")
@dataclass(frozen=True)
class AwayFromPrompt(Guidance):
    """Classifier-free guidance, with a `prompt` in place of the empty text."""

    weight: float
    prompt: str

    def wrap(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        text = _text_conditioner(model, "--negative-prompt")
        if model.conditioners.from_data != [TEXT]:
            model.require("unconditional", "A negative prompt", "Remove --negative-prompt.")
        prompts = np.array([self.prompt], object)
        text.notify_if_cut(prompts)
        negative = model.conditioners.arguments({TEXT: text.encode(prompts)}, 1, model.device)
        return ClassifierFree(denoiser, self.weight, negative, model.original.max_guidance_push)


def guidance_away_from(prompt: str, model: BaseModel, options: Mapping[str, Any]) -> list[Guidance]:
    """The guidance that the options ask for, with its classifier-free part turned away from a negative prompt."""
    guidance = GuidanceStack.of(model, only(GuidanceOptions, options))
    if not guidance.is_classifier_free:
        if guidance.guide is None:
            remedy = "Give --guidance, such as 3"
        else:
            remedy = "Remove --guide"
        raise InputError(f"A negative prompt acts only through classifier-free guidance. {remedy}.")
    return replacing_cfg(guidance.wrappers, lambda weight: AwayFromPrompt(weight, prompt))


def require_text_to_decode(model: BaseModel, options: Mapping[str, Any], *examples: object) -> None:
    """Refuse an `encoding` if neither the options nor the `examples` lead to a text file."""
    if "encoding" not in options:
        return
    standard_encoding(options["encoding"])
    files = paths_among(options.get("condition"), options.get("given"), *examples)
    reads_text = any(file.suffix.lower() in (*TEXT_ENDINGS, ".jsonl") for file in files)
    reads_captions = TEXT in model.conditioners and takes_captions(options) and paths_among(*examples)
    if not (reads_text or reads_captions or paths_among(options.get("prompts"))):
        raise InputError("This job reads no text file, so an encoding would change nothing. Remove --encoding.")


def _text_conditioner(model: BaseModel, flag: str) -> Text:
    """The conditioner of the model's captions, which this flag needs."""
    text = model.conditioners.get(TEXT)
    if not isinstance(text, Text):
        if TOKENS in model.conditioners:
            remedy = "Give --token-embeddings instead"
        else:
            remedy = f"Remove {flag}"
        raise InputError(f"This model was trained without --text-encoder, so it reads no prompts. {remedy}.")
    return text
