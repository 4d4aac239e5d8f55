"""What steers a sample: its class, what it is given, and guidance."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.guided_denoisers import Autoguidance, ClassifierFree, Interval

if TYPE_CHECKING:
    from sigmaspace.models.model import Model

STRONGEST_GUIDANCE = 1e6


def label_indices(model: "Model", label: Any, count: int) -> Tensor | None:
    if label is None:
        return None
    names = np.asarray(label).reshape(-1).tolist()
    if len(names) not in (1, count):
        raise InputError(f"Give one class, or one for each of the {count} samples, not {len(names)}.")
    return torch.tensor([model.classes.index(name) for name in names]).expand(count)


def guided(
    model: "Model", denoiser: Denoise, weight: float | None, guide: "Model | None", interval: tuple[float, float] | None
) -> Denoise:
    """`denoiser` is the model's, or a quicker form of it."""
    if weight is None and (guide is not None or interval is not None):
        raise InputError("A guide or an interval has no effect without a guidance weight. Give one, such as 2.")
    if weight is None or weight == 1:
        return denoiser
    if not abs(weight) <= STRONGEST_GUIDANCE:
        raise InputError(
            f"The guidance weight must be finite, and at most {STRONGEST_GUIDANCE:g} in size, not {weight}."
        )
    null = ({"label": len(model.classes)} if model.classes else {}) | ({model.given.name: 0} if model.given else {})
    steered: Denoise
    if guide is not None:
        if (guide.codec, guide.given, list(guide.classes.names)) != (model.codec, model.given, [*model.classes.names]):
            raise InputError("The guide must be trained on the same data and classes as the model, and is not.")
        steered = Autoguidance(denoiser, weight, guide.denoiser)
    elif null:
        model.require_null_condition("Classifier-free guidance", "Give a weaker model as its guide (--guide).")
        steered = ClassifierFree(denoiser, weight, null)
    else:
        raise InputError("This model has no classes to guide towards. Give a weaker model as its guide (--guide).")
    return steered if interval is None else Interval(steered, denoiser, *interval)
