"""All of one job's guidance, from the options `guidance`, `guide` and `interval`."""

import math
import numbers
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeGuard

import numpy as np
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.guided_denoisers import Interval
from sigmaspace.model.base import BaseModel
from sigmaspace.model.guidance import Guidance
from sigmaspace.options.sampling import GuidanceOptions
from sigmaspace.registry import create, describe, is_registered, load_function
from sigmaspace.sampling.guidance import CFG, ByWeakerModel, Reward


class RewardFromFile(Reward):
    """A reward that was given as FILE.py:FUNCTION, and so can be recognised by another process."""

    def __init__(self, function: Callable[[Tensor], Tensor], text: str) -> None:
        super().__init__(function)
        file, _, name = text.rpartition(":")
        self.name = f"{name}-{zlib.crc32(Path(file).read_bytes()):08x}"


@dataclass(frozen=True)
class GuidanceStack:
    """The `wrappers` of a denoiser in order from the innermost, and the `interval` of noise levels that they act in."""

    wrappers: Sequence[Guidance]
    guide: BaseModel | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, model: BaseModel, options: GuidanceOptions) -> Self:
        guide = options.get("guide")
        interval = options.get("interval")
        wrappers = [_as_guidance(choice) for choice in _listed(options.get("guidance", model.guidance))]
        _require_compatible(wrappers, guide, interval)

        wrappers = [wrapper for wrapper in wrappers if wrapper != CFG(1)]
        if guide is not None:
            wrappers = replacing_cfg(wrappers, lambda weight: ByWeakerModel(weight, guide))
        return cls(wrappers, guide, interval)

    def guided(self, denoiser: Denoise, model: BaseModel) -> Denoise:
        """Wrap a form of the model's denoiser."""
        if not self.is_active:
            return denoiser
        for participant in (model, *self.models):
            participant.require("denoising", "Guidance")
        guided = denoiser
        for wrapper in self.wrappers:
            guided = wrapper.wrap(guided, model)
        if self.interval:
            return Interval(guided, denoiser, *self.interval)
        return guided

    @property
    def is_active(self) -> bool:
        return bool(self.wrappers)

    @property
    def is_classifier_free(self) -> bool:
        return any(map(_is_plain_cfg, self.wrappers))

    @property
    def models(self) -> list[BaseModel]:
        """The models that it runs, beside the one that it guides."""
        if self.guide is None:
            return []
        return [self.guide]

    @property
    def passes(self) -> int:
        """The function evaluations that one call of the guided denoiser counts as."""
        return math.prod(wrapper.passes for wrapper in self.wrappers)

    @property
    def needs_gradients(self) -> bool:
        return any(wrapper.needs_gradients for wrapper in self.wrappers)

    @property
    def is_named(self) -> bool:
        """Whether `described` says what it computes, and so means the same in another process."""
        return all(
            isinstance(wrapper, ByWeakerModel | RewardFromFile) or is_registered(wrapper) for wrapper in self.wrappers
        )

    @property
    def described(self) -> Any:
        """None for no guidance, a number for a plain weight, and otherwise JSON."""
        parts = [_described(wrapper) for wrapper in self.wrappers]
        if len(parts) == 1:
            return parts[0]
        return parts or None


def replacing_cfg(wrappers: Sequence[Guidance], replacement: Callable[[float], Guidance]) -> list[Guidance]:
    """The wrappers, with each `CFG` replaced by other guidance of the same weight."""
    result = list(wrappers)
    for index, wrapper in enumerate(wrappers):
        if _is_plain_cfg(wrapper):
            result[index] = replacement(wrapper.weight)
    return result


def _is_plain_cfg(wrapper: Guidance) -> TypeGuard[CFG]:
    """A subclass computes something else, so its weight neither describes it nor can be given to other guidance."""
    return type(wrapper) is CFG


def _listed(guidance: object) -> Sequence[object]:
    if guidance is None:
        return []
    if isinstance(guidance, list | tuple):
        return guidance
    return [guidance]


def _as_guidance(choice: Any) -> Guidance:
    if isinstance(choice, Guidance):
        return choice
    if isinstance(choice, bool | np.bool_):  # False would be a weight of zero, which ignores the condition
        raise InputError(f"guidance is a weight, not {choice}. A weight of 1 is no guidance, and 2 or 3 is usual.")
    if isinstance(choice, int):
        return CFG(choice)
    if isinstance(choice, numbers.Real) or getattr(choice, "ndim", None) == 0:
        return CFG(float(choice))
    if isinstance(choice, str):
        function = load_function(choice)
        if function:
            return RewardFromFile(function, choice)
        return create("guidance", choice)
    if isinstance(choice, type):
        return create("guidance", choice)  # which refuses a class
    if not callable(choice):
        raise InputError(f"guidance must be a weight, a function or a Guidance, not {choice!r:.60}.")
    return Reward(choice)


def _require_compatible(wrappers: Sequence[Guidance], guide: object, interval: object) -> None:
    if not isinstance(guide, BaseModel | None):
        raise InputError(f"guide must be a model, not {guide!r:.60}. Open one with sigmaspace.load.")
    has_weight = any(map(_is_plain_cfg, wrappers))
    if (guide is not None and not has_weight) or (interval and not wrappers):
        raise InputError("A guide or an interval has no effect without a guidance weight. Give one, such as 2.")
    if sum(isinstance(wrapper, Reward) for wrapper in wrappers) > 1:
        raise InputError("Only one reward can guide at a time. Add the rewards up in one function.")


def _described(wrapper: Guidance) -> Any:
    if _is_plain_cfg(wrapper) or isinstance(wrapper, ByWeakerModel):
        return wrapper.weight
    if is_registered(wrapper):
        return describe(wrapper)
    if isinstance(wrapper, RewardFromFile):
        return wrapper.name
    if type(wrapper) is Reward:
        return f"{_name_of(wrapper.function)}-{wrapper.weight:g}"
    return f"{_name_of(wrapper)}-1"


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)
