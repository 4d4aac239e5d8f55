"""The tuned samplers that are stored with a model, and which jobs they serve."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError, notify
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import digest
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.sampling.guidance_stack import GuidanceStack


def purpose_of(model: BaseModel, guidance: GuidanceStack) -> dict[str, Any]:
    """What a tuned sampler must have been fitted for, to serve a job."""
    guide = None if guidance.guide is None else weights_fingerprint(guidance.guide.denoiser)
    interval = list(guidance.interval) if guidance.interval else None
    return {
        "weights": weights_fingerprint(model.denoiser),
        "ema": model.ema,
        "shape": list(model.codec.shape),
        "guidance": guidance.described,
        "guide": guide,
        "interval": interval,
    }


def weights_fingerprint(denoiser: object) -> str:
    """A hash of the first and last slice of every tensor, which any training changes. It takes milliseconds."""
    tensors = _ends_of_weights(denoiser) or _tensor_attributes(denoiser)
    if not tensors:  # nothing tells two bare functions apart but their identity
        return f"{os.getpid()}-{id(denoiser)}"
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(tensors[name].float().numpy(force=True).tobytes())
    return hashed.hexdigest()[:24]


def _ends_of_weights(denoiser: object) -> dict[str, Tensor]:
    if not isinstance(denoiser, nn.Module):
        return {}
    return {name: _ends(tensor) for name, tensor in denoiser.state_dict().items()}


def _ends(tensor: Tensor) -> Tensor:
    if tensor.ndim < 2:
        return tensor
    return torch.cat([tensor[:1], tensor[-1:]])


def _tensor_attributes(denoiser: object) -> dict[str, Tensor]:
    return {name: value for name, value in getattr(denoiser, "__dict__", {}).items() if torch.is_tensor(value)}


def stored_path(model: BaseModel, evals: int, purpose: Mapping[str, Any]) -> Path | None:
    """Each budget, guidance and EMA has a file of its own. None if the model has no folder for them."""
    if model.samplers_folder is None:
        return None
    parts = [f"evals-{evals}"]
    for name in ("guidance", "ema"):
        value = purpose[name]
        if isinstance(value, int | float):
            parts.append(f"{name}-{value:g}")
        elif value is not None:
            parts.append(f"{name}-{digest(value)}")
    return model.samplers_folder / f"{'-'.join(parts)}.safetensors"


def stored_for(model: BaseModel, evals: int) -> list[TunedSampler]:
    """The model's tuned samplers for this budget."""
    if model.samplers_folder is None or not model.samplers_folder.is_dir():
        return []
    found = []
    for path in sorted(model.samplers_folder.glob(f"evals-{evals}[.-]*")):
        try:
            found.append(TunedSampler.load(path))
        except InputError as error:
            notify(f"{error} It is skipped.")
    return found


def first_that_fits(candidates: list[TunedSampler], purpose: Mapping[str, Any]) -> TunedSampler | None:
    """If none was tuned for this purpose, a notice says how the first differs."""
    for candidate in candidates:
        if not candidate.differences(purpose):
            return candidate
    name = candidates[0].path or "The sampler"
    differences = candidates[0].differences(purpose)
    notify(f"{name} was tuned for {differences}, so the untuned default is used. Tune again to replace it.")
    return None
