"""Guidance: ways to steer sampling, and the guided denoisers that they are made of."""

import math
import numbers
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.resized import at_size, original_of
from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.guided_denoisers import Autoguidance, ClassifierFree, Interval, Tilted
from sigmaspace.mixture.parts import follows_words
from sigmaspace.model.base import BaseModel
from sigmaspace.model.guidance import Guidance
from sigmaspace.model.identity import same_data
from sigmaspace.registry import create, describe, is_registered, load_function, register
from sigmaspace.text.prompts import text_of

__all__ = ["CFG", "Autoguidance", "ClassifierFree", "Guidance", "Interval", "Reward"]

STRONGEST_GUIDANCE = 1e6
#: Where a caption all but fixes the example, its Gaussian is far narrower than that of no caption. Guidance between the
#: two then overshoots further at each step, unless it is held to this share of the noise. Usually it is far below that.
MAX_PUSH = 0.5


def _require_moderate(weight: float) -> None:
    if not abs(weight) <= STRONGEST_GUIDANCE:
        raise InputError(
            f"The guidance weight must be finite, and at most {STRONGEST_GUIDANCE:g} in size, not {weight}."
        )


def _max_push(model: BaseModel) -> float | None:
    return MAX_PUSH if follows_words(original_of(model).denoiser) else None


@register("cfg")
@dataclass(frozen=True)
class CFG(Guidance):
    """Classifier-free guidance on all of a model's conditions, which is what `guidance=weight` means."""

    weight: float

    def __post_init__(self) -> None:
        _require_moderate(self.weight)

    def wrap(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        if not model.conditioners.from_data:
            raise InputError("This model has no classes to guide towards. Give a weaker model as its guide (--guide).")
        model.require_null_condition("Classifier-free guidance", "Give a weaker --guide, or --guidance 1.")
        return ClassifierFree(denoiser, self.weight, model.null_condition(1), _max_push(model))


@register("negative-prompt")
@dataclass(frozen=True)
class AwayFromPrompt(Guidance):
    """Classifier-free guidance, with a `prompt` in place of the empty text."""

    weight: float
    prompt: str

    def wrap(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        text, prompts = text_of(model, "--negative-prompt"), np.array([self.prompt], object)
        if model.conditioners.from_data != [TEXT]:
            model.require_null_condition("A negative prompt", "Remove --negative-prompt.")
        text.notify_if_cut(prompts)
        negative = model.conditioners.arguments({TEXT: text.encode(prompts)}, 1, model.device)
        return ClassifierFree(denoiser, self.weight, negative, _max_push(model))


@dataclass(frozen=True)
class ByWeakerModel(Guidance):
    weight: float
    guide: BaseModel

    def wrap(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        if not same_data(original_of(model), self.guide):
            raise InputError("The guide must be trained on the same data and classes as the model, and is not.")
        return Autoguidance(denoiser, self.weight, at_size(self.guide, model.codec.format.shape[1:]).denoiser)


class Reward(Guidance):
    """Guidance by a reward or a classifier, towards p(y) exp(weight r(y)). It is what `guidance=function` means.

    The reward's gradient is taken at the x0 estimate and passed back through the denoiser, so each
    step costs two function evaluations. The result is exact for Gaussian data with a linear reward,
    or with a Gaussian measurement of one direction, and is approximate otherwise.

    Args:
        function: takes a batch of floats in the data's own units and layout, on the model's device. It
            returns each example's reward or log-probability [B], or else the gradient of that, shaped like the batch.
        weight: a factor on the reward.
    """

    passes = 2

    def __init__(self, function: Callable[[Tensor], Tensor], weight: float = 1.0) -> None:
        _require_moderate(weight)
        self.function, self.weight = function, weight

    def wrap(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        def gradient(y: Tensor) -> Tensor:
            with torch.enable_grad(), torch.autocast(y.device.type, enabled=False):
                data = model.codec.to_data(y := y.detach().requires_grad_())
                return self.weight * torch.autograd.grad(data, y, self._gradient(data.detach().requires_grad_()))[0]

        return Tilted(denoiser, gradient)

    def _gradient(self, data: Tensor) -> Tensor:
        result = self.function(data)
        shape = tuple(result.shape) if torch.is_tensor(result) else None
        if shape == data.shape and shape[1:] != (1,):
            return result.detach().to(data)
        # For examples of one value, [B, 1] could be either a reward or a gradient.
        if shape not in ((), (len(data),), (len(data), 1)) or shape == data.shape:
            raise InputError(
                f"The guidance function must return a tensor of shape [{len(data)}], with each example's reward, "
                f"not {type(result).__name__ if shape is None else list(shape)}. For examples of several values, "
                "it may return the reward's gradient, shaped like them."
            )
        if not result.requires_grad:
            raise InputError(
                "The guidance function's result has no gradient. Compute it from its argument with "
                "differentiable torch operations, or return the gradient itself."
            )
        return torch.autograd.grad(result.sum(), data, materialize_grads=True)[0]


class FromFile(Reward):
    """A reward that was given as FILE.py:FUNCTION, and so can be recognised by another process."""

    def __init__(self, function: Callable[[Tensor], Tensor], text: str) -> None:
        super().__init__(function)
        file, _, name = text.rpartition(":")
        self.name = f"{name}-{zlib.crc32(Path(file).read_bytes()):08x}"


@dataclass(frozen=True)
class Guiding:
    """All of a job's guidance: the `wrappers` in order from the innermost, and the `interval` that they act in."""

    wrappers: Sequence[Guidance]
    guide: BaseModel | None
    interval: tuple[float, float] | None

    @classmethod
    def of(
        cls, guidance: Any, guide: BaseModel | None, interval: tuple[float, float] | None, negative: str | None = None
    ) -> Self:
        asked = [] if guidance is None else guidance if isinstance(guidance, list | tuple) else [guidance]
        wrappers = [_as_guidance(one) for one in asked]
        if not isinstance(guide, BaseModel | None):
            raise InputError(f"guide must be a model, not {guide!r:.60}. Open one with sigmaspace.load.")
        if (guide is not None and not any(isinstance(one, CFG) for one in wrappers)) or (interval and not wrappers):
            raise InputError("A guide or an interval has no effect without a guidance weight. Give one, such as 2.")
        if sum(isinstance(one, Reward) for one in wrappers) > 1:
            raise InputError("Only one reward can guide at a time. Add the rewards up in one function.")
        wrappers = [one for one in wrappers if not isinstance(one, CFG) or one.weight != 1]
        if negative and (guide is not None or not any(isinstance(one, CFG) for one in wrappers)):
            remedy = "Remove --guide" if guide is not None else "Give --guidance, such as 3"
            raise InputError(f"A negative prompt acts only through classifier-free guidance. {remedy}.")
        if negative:
            wrappers = [AwayFromPrompt(one.weight, negative) if isinstance(one, CFG) else one for one in wrappers]
        if guide is not None:
            wrappers = [ByWeakerModel(one.weight, guide) if isinstance(one, CFG) else one for one in wrappers]
        return cls(wrappers, guide, interval)

    @property
    def passes(self) -> int:
        return math.prod(one.passes for one in self.wrappers)

    def guided(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        for one in (model, self.guide) if self.wrappers else ():
            if one is not None:
                one.require("denoising", "Guidance")
        guided = denoiser
        for wrapper in self.wrappers:
            guided = wrapper.wrap(guided, model)
        return Interval(guided, denoiser, *self.interval) if self.interval and self.wrappers else guided

    @property
    def is_named(self) -> bool:
        """Whether `described` says what it computes, and so means the same in another process."""
        return all(isinstance(one, ByWeakerModel | FromFile) or is_registered(one) for one in self.wrappers)

    @property
    def described(self) -> Any:
        """None for no guidance, a number for a plain weight, and otherwise JSON."""
        parts = [_described(one) for one in self.wrappers]
        return parts[0] if len(parts) == 1 else parts or None


def _as_guidance(choice: Any) -> Guidance:
    if isinstance(choice, numbers.Real) or getattr(choice, "ndim", None) == 0:
        return CFG(choice if isinstance(choice, int) else float(choice))
    if isinstance(choice, str):
        function = load_function(choice)
        return FromFile(function, choice) if function else create("guidance", choice)
    if isinstance(choice, type):
        return create("guidance", choice)  # which refuses a class
    if not (isinstance(choice, Guidance) or callable(choice)):
        raise InputError(f"guidance must be a weight, a function or a Guidance, not {choice!r:.60}.")
    return choice if isinstance(choice, Guidance) else Reward(choice)


def _described(wrapper: Guidance) -> Any:
    if isinstance(wrapper, CFG | ByWeakerModel):
        return wrapper.weight
    if is_registered(wrapper):
        return describe(wrapper)
    if isinstance(wrapper, FromFile):
        return wrapper.name
    function, weight = (wrapper.function, wrapper.weight) if type(wrapper) is Reward else (wrapper, 1)
    return f"{getattr(function, '__name__', type(function).__name__)}-{weight:g}"
