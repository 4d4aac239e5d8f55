"""Hashes that tell one job from another, so that saved work is never served to the wrong one."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from sigmaspace.data.statistics import fingerprint
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.mixture import GaussianMixture
from sigmaspace.registry import describe, is_registered

if TYPE_CHECKING:
    from sigmaspace.models.model import Model


def digest(*parts: Any) -> str:
    """A hash of JSON that may hold arrays and tensors, every value of which counts."""

    def spelt(part: Any) -> Any:
        if isinstance(part, torch.Tensor):
            raw = part.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)
            return [part.shape, str(part.dtype), hashlib.sha256(raw.numpy().data).hexdigest()]
        return fingerprint(part) if isinstance(part, np.ndarray) else part.item()

    return hashlib.sha256(json.dumps(parts, default=spelt, sort_keys=True).encode()).hexdigest()[:24]


def identify(model: "Model") -> str | None:
    """A hash of all the weights and of every choice round them.

    It is None if some part has no registered name, since nothing then says what that part computes.
    """
    denoiser = model.denoiser
    try:
        if type(denoiser) is Denoiser and is_registered(denoiser.network):
            return digest(model._describe(), model.state_dict())
        if type(denoiser) is GaussianMixture:
            choices = [describe(choice) for choice in (model.sampler, model.schedule, model.objective) if choice]
            return digest(denoiser.means, denoiser.stds, denoiser.weights, vars(model.codec), model.sigma_data, choices)
    except InputError:
        pass
    return None
