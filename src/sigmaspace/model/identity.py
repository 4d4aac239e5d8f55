"""Hashes that tell one job from another, so that saved work is never served to the wrong one."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sigmaspace.arrays.resized import Resized
from sigmaspace.data.conditioners import Classes
from sigmaspace.data.statistics import fingerprint
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_data, describe_model
from sigmaspace.registry import describe, is_registered
from sigmaspace.store import tensorfile
from sigmaspace.store.run_record import MODEL_FILE, SAMPLERS, RunRecord


def digest(*parts: Any) -> str:
    """A hash of JSON that may hold arrays and tensors, every value of which counts."""

    def spelt(part: Any) -> Any:
        if isinstance(part, torch.Tensor):
            raw = part.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)
            return [part.shape, str(part.dtype), hashlib.sha256(raw.numpy().data).hexdigest()]
        return fingerprint(part) if isinstance(part, np.ndarray) else part.item()

    return hashlib.sha256(json.dumps(parts, default=spelt, sort_keys=True).encode()).hexdigest()[:24]


def identify(model: BaseModel) -> str | None:
    """A hash of all the weights and of every choice round them.

    It is None if some part has no registered name, since nothing then says what that part computes.
    """
    if isinstance(model, Resized):
        return (original := identify(model.original)) and digest(original, model.codec.format.shape)
    denoiser = model.denoiser
    try:
        if type(denoiser) is Denoiser and is_registered(denoiser.network):
            return digest(describe_model(model), model.state_dict())
        if type(denoiser) is GaussianMixture:
            choices = [
                describe(choice) for choice in (model.sampler, model.schedule, model.objective, model.prior) if choice
            ]
            return digest(denoiser.means, denoiser.stds, denoiser.weights, describe_data(model), choices)
    except InputError:
        pass
    return None


def run_of(model: BaseModel) -> Path | None:
    """Return the run that a model came from, unless the weights of either have changed since."""
    if model.samplers is None or model.samplers.name != SAMPLERS:
        return None
    run = model.samplers.parent
    if RunRecord.find(run) is None:
        return None
    if model.ema is not None:  # its weights were made from the run's snapshots
        return run
    try:
        _, saved_weights = tensorfile.read(run / MODEL_FILE, "model")
    except (OSError, tensorfile.Damaged):
        return None
    return run if digest(saved_weights) == digest(model.state_dict()) else None


def same_data(first: BaseModel, second: BaseModel) -> bool:
    """Whether two models share their space, and encode their conditions alike."""

    def encoders(model: BaseModel) -> dict[str, Any]:
        parts = {name: model.conditioners[name] for name in model.conditioners.from_data}
        return {name: part.names if isinstance(part, Classes) else _comparable(part) for name, part in parts.items()}

    if not same_codec(first, second) or encoders(first) != encoders(second):
        return False
    pairs = zip(first.pretrained, second.pretrained, strict=True)
    return all(ours.reference.agrees_with(theirs.reference) for ours, theirs in pairs)


def same_codec(first: BaseModel, second: BaseModel) -> bool:
    ours, theirs = ((one.format, getattr(one, "latent", None), _comparable(one)) for one in (first.codec, second.codec))
    return ours == theirs


def _comparable(part: Any) -> Any:
    """A part of a user's own may hold tensors, or lack an equality, so it is compared by its description."""
    is_ours = type(part).__module__.startswith("sigmaspace.")
    return describe(part) if is_registered(part) and not is_ours else part
