"""The tuned samplers that are stored with a model, and which jobs they serve."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sigmaspace.errors import InputError, notify
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import digest
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.sampling.guidance import Guiding


def purpose_of(model: BaseModel, guiding: Guiding) -> dict[str, Any]:
    """What a tuned sampler must have been fitted for, to serve a job."""
    return {
        "weights": weights_fingerprint(model.denoiser),
        "ema": model.ema,
        "shape": list(model.codec.shape),
        "guidance": guiding.described,
        "guide": guiding.guide and weights_fingerprint(guiding.guide.denoiser),
        "interval": guiding.interval and list(guiding.interval),
    }


def weights_fingerprint(module: Any) -> str:
    """A hash of the first and last slice of every tensor, which any training changes. It takes milliseconds."""
    hashed = hashlib.sha256()
    state = module.state_dict() if isinstance(module, nn.Module) else {}
    tensors = state or {
        name: value for name, value in getattr(module, "__dict__", {}).items() if torch.is_tensor(value)
    }
    for _, tensor in sorted(tensors.items()):
        ends = tensor if tensor.ndim < 2 or not state else torch.cat([tensor[:1], tensor[-1:]])
        hashed.update(ends.float().numpy(force=True).tobytes())
    # Nothing tells two bare functions apart but their identity.
    return hashed.hexdigest()[:24] if tensors else f"{os.getpid()}-{id(module)}"


def stored_path(model: BaseModel, evals: int, purpose: Mapping[str, Any]) -> Path | None:
    """Each budget, guidance and EMA has a file of its own."""
    values = {name: value for name in ("guidance", "ema") if (value := purpose[name]) is not None}
    parts = [
        f"{name}-{one:g}" if isinstance(one, int | float) else f"{name}-{digest(one)}" for name, one in values.items()
    ]
    return model.samplers and model.samplers / ("-".join([f"evals-{evals}", *parts]) + ".safetensors")


def stored_for(model: BaseModel, evals: int) -> list[TunedSampler]:
    found = []
    for path in sorted(model.samplers.glob(f"evals-{evals}[.-]*")) if model.samplers else ():
        try:
            found.append(TunedSampler.load(path))
        except InputError as error:
            notify(f"{error} It is skipped.")
    return found


def first_that_fits(candidates: list[TunedSampler], purpose: Mapping[str, Any]) -> TunedSampler | None:
    if fitting := [candidate for candidate in candidates if not candidate.differences(purpose)]:
        return fitting[0]
    name, differences = candidates[0].path or "The sampler", candidates[0].differences(purpose)
    notify(f"{name} was tuned for {differences}, so the untuned default is used. Tune again to replace it.")
    return None
