"""Guidance: ways to steer sampling, and the guided denoisers that they are made of."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.guided_denoisers import Autoguidance, ClassifierFree, Interval, Tilted
from sigmaspace.model.base import BaseModel
from sigmaspace.model.guidance import Guidance
from sigmaspace.model.identity import same_data
from sigmaspace.registry import register

__all__ = ["CFG", "Autoguidance", "ClassifierFree", "Guidance", "Interval", "Reward"]

MAX_WEIGHT = 1e6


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
        model.require("unconditional", "Classifier-free guidance", "Give a weaker --guide, or --guidance 1.")
        return ClassifierFree(denoiser, self.weight, model.null_condition(1), model.original.max_guidance_push)


@dataclass(frozen=True)
class ByWeakerModel(Guidance):
    """Autoguidance, which is what `guidance=weight` means beside a `guide`."""

    weight: float
    guide: BaseModel

    def wrap(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        if model.conditioners.modules:
            raise InputError(
                "A guide cannot read what this model's own conditioner has learnt. Remove --guide, or train both "
                "models with --conditioner fixed."
            )
        if not same_data(model.original, self.guide):
            raise InputError("The guide must be trained on the same data and classes as the model, and is not.")
        return Autoguidance(denoiser, self.weight, model.shaped_like(self.guide).denoiser)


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
        self.function = function
        self.weight = weight

    @property
    def needs_gradients(self) -> bool:
        return True

    def wrap(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        model.require("fresh noise", "Guidance by a reward")

        def gradient(y: Tensor) -> Tensor:
            with torch.enable_grad(), torch.autocast(y.device.type, enabled=False):
                y = y.detach().requires_grad_()
                data = model.codec.to_data(y)
                by_data = self._gradient(data.detach().requires_grad_())
                return self.weight * torch.autograd.grad(data, y, by_data)[0]

        return Tilted(denoiser, gradient)

    def _gradient(self, data: Tensor) -> Tensor:
        result = self.function(data)
        if not torch.is_tensor(result):
            raise _wrong_result(data, type(result).__name__)
        if result.shape == data.shape:
            if data.shape[1:] == (1,):  # [B, 1] could then be either a reward or a gradient
                raise _wrong_result(data, list(result.shape))
            return result.detach().to(data)
        if result.shape not in ((), (len(data),), (len(data), 1)):
            raise _wrong_result(data, list(result.shape))
        if not result.requires_grad:
            raise InputError(
                "The guidance function's result has no gradient. Compute it from its argument with "
                "differentiable torch operations, or return the gradient itself."
            )
        return torch.autograd.grad(result.sum(), data, materialize_grads=True)[0]


def _wrong_result(data: Tensor, found: object) -> InputError:
    return InputError(
        f"The guidance function must return a tensor of shape [{len(data)}], with each example's reward, "
        f"not {found}. For examples of several values, it may return the reward's gradient, shaped like them."
    )


def _require_moderate(weight: float) -> None:
    if not abs(weight) <= MAX_WEIGHT:
        raise InputError(f"The guidance weight must be finite, and at most {MAX_WEIGHT:g} in size, not {weight}.")
