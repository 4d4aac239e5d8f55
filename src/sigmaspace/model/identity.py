"""Hashes that tell one job from another, so that saved work is never served to the wrong one."""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch

from sigmaspace.data.conditioners import Classes
from sigmaspace.data.statistics import fingerprint
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoiser, ExactDenoiser
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_data, describe_model
from sigmaspace.registry import describe, is_registered
from sigmaspace.store import tensorfile
from sigmaspace.store.document import Damaged
from sigmaspace.store.run_record import MODEL_FILE, SAMPLERS, RunRecord


def digest(*parts: object) -> str:
    """Return a hash of JSON that may hold arrays and tensors, every value of which counts."""
    text = json.dumps(parts, default=_as_json, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _as_json(part: torch.Tensor | np.ndarray | np.generic) -> object:
    if isinstance(part, torch.Tensor):
        raw = part.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)
        return [part.shape, str(part.dtype), hashlib.sha256(raw.numpy().data).hexdigest()]
    if isinstance(part, np.ndarray):
        return fingerprint(part)
    return part.item()


def identify(model: BaseModel) -> str | None:
    """Return a hash of all of a model's weights and choices.

    It is None if some part has no registered name, since nothing then says what that part computes.
    """
    if model.original is not model:
        original = identify(model.original)
        if original is None:
            return None
        return digest(original, model.codec.format.shape)

    denoiser = model.denoiser
    try:
        if type(denoiser) is Denoiser and is_registered(denoiser.network):
            return digest(describe_model(model), model.state_dict())
        if isinstance(denoiser, ExactDenoiser):
            return _identify_exact(model, denoiser)
    except InputError:  # from describing a part that is not registered
        pass
    return None


def _identify_exact(model: BaseModel, denoiser: ExactDenoiser) -> str | None:
    tensors = denoiser.defining_tensors()
    if tensors is None:
        return None
    choices = (model.sampler, model.schedule, model.objective, model.prior)
    return digest(*tensors, describe_data(model), [describe(choice) for choice in choices if choice])


def run_of(model: BaseModel) -> Path | None:
    """Return the run that a model came from, unless the weights of either have changed since."""
    if model.samplers_folder is None or model.samplers_folder.name != SAMPLERS:
        return None
    run = model.samplers_folder.parent
    if RunRecord.find(run) is None:
        return None
    if model.ema is not None:  # its weights were made from the run's snapshots
        return run
    try:
        _, saved_weights = tensorfile.read(run / MODEL_FILE, "model")
    except (OSError, Damaged):
        return None
    return run if digest(saved_weights) == digest(model.state_dict()) else None


def same_data(first: BaseModel, second: BaseModel) -> bool:
    """Return whether two models share their space, and encode their conditions alike."""
    if not same_codec(first, second) or _comparable_conditioners(first) != _comparable_conditioners(second):
        return False
    pairs = zip(first.pretrained, second.pretrained, strict=True)
    return all(ours.reference.agrees_with(theirs.reference) for ours, theirs in pairs)


def same_codec(first: BaseModel, second: BaseModel) -> bool:
    return _comparable_codec(first) == _comparable_codec(second)


def _comparable_codec(model: BaseModel) -> list[object]:
    codec = model.codec
    if isinstance(codec, TransformCodec):
        return [codec.data_codec, codec.latent, _comparable(codec)]
    return [_comparable(codec)]


def _comparable_conditioners(model: BaseModel) -> dict[str, object]:
    return {name: _comparable(model.conditioners[name]) for name in model.conditioners.from_data}


def _comparable(part: object) -> object:
    """Return a value that is equal for two parts that encode alike."""
    if isinstance(part, Classes):
        return part.names  # how often each is drawn does not matter
    is_built_in = type(part).__module__.startswith("sigmaspace.")
    if is_registered(part) and not is_built_in:
        return describe(part)  # a user's own may hold tensors, or lack an equality
    return part
