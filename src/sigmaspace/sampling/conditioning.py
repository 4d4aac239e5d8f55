"""The conditions of each sample of a job."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from sigmaspace.data.conditioners.base import LABEL, Conditioner
from sigmaspace.data.gaps import as_entries
from sigmaspace.data.seeds import Seeds
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Condition
from sigmaspace.model.base import BaseModel
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.options.sampling import ConditionOptions
from sigmaspace.sampling.noise import SeededNoise


@dataclass(frozen=True)
class Conditioning:
    """Which condition each sample of a job has.

    Attributes:
        given: the values of each condition that the user gave. The samples cycle through them.
        repeats: how many consecutive samples share a value. With 2, the values a, b give a, a, b, b, a, a.
        draws: whether a condition that is not given is drawn at random by its conditioner. Otherwise it is null.
    """

    model: BaseModel
    given: dict[str, np.ndarray]
    repeats: int = 1
    draws: bool = True

    @classmethod
    def of(cls, model: BaseModel, options: ConditionOptions, repeats: int = 1, draws: bool = True) -> Self:
        """Check the options `condition`, which maps names to arrays, and `label` against what the model takes."""
        conditioners = model.conditioners
        conditions = dict(options.get("condition") or {})
        if options.get("label") is not None:
            conditions[LABEL] = options["label"]
        conditioners.require_known(conditions)
        conditioners.require_given(conditions)

        given = {name: as_entries(values) for name, values in conditions.items()}
        if LABEL in given:
            given[LABEL] = given[LABEL].reshape(-1)
            conditioners[LABEL].encode(given[LABEL])  # so that an unknown class is refused before any work
        conditioners.notify_of_unusual(given)
        conditioning = cls(model, given, repeats, draws)
        for blank in conditioning._blank_conditioners():
            model.require("unconditional", f"Sampling with no {blank.noun}", f"Give one with {blank.flag}.")
        return conditioning

    def arguments(self, seeds: Seeds, rows: slice, streams: SeededNoise) -> Condition:
        """The denoiser's keyword arguments for these rows of a job."""
        conditioners = self.model.conditioners
        conditions = {name: values[seeds.turns(rows, len(values), self.repeats)] for name, values in self.given.items()}
        for name in conditioners.from_data:
            # A condition is drawn even when it is given, so that giving it changes no later noise.
            drawn = conditioners[name].examples(streams.generators)
            if self.draws and name not in conditions:
                conditions[name] = as_entries(drawn)
        return conditioners.arguments(conditioners.encode(conditions), rows.stop - rows.start, self.model.device)

    @property
    def count(self) -> int | None:
        """How many samples the conditions are for. None if they serve any number, as a single class does."""
        conditioners = self.model.conditioners
        counts = [
            len(values) for name, values in self.given.items() if len(values) > 1 or not conditioners[name].is_shareable
        ]
        return max(counts, default=None)

    def turns(self) -> list[tuple[str, int]]:
        """For each given condition but the class, what messages call its values, and how many there are."""
        conditioners = self.model.conditioners
        return [(conditioners[name].plural, len(values)) for name, values in self.given.items() if name != LABEL]

    def require_count(self, count: int) -> None:
        if LABEL not in self.given:
            return
        labels = len(self.given[LABEL])
        if labels != 1 and labels * self.repeats != count:
            raise InputError(f"Give one class, or one for each of the {count // self.repeats} samples, not {labels}.")

    def require_guidance_target(self) -> None:
        """Refuse classifier-free guidance if the model's only condition is blank, since it would change nothing."""
        if len(self.model.conditioners.from_data) > 1:
            return
        for blank in self._blank_conditioners():
            raise InputError(
                f"Guidance needs a {blank.noun} to guide towards. Give one with {blank.flag}, or remove --guidance."
            )

    def _blank_conditioners(self) -> list[Conditioner]:
        conditioners = self.model.conditioners.items()
        return [conditioner for name, conditioner in conditioners if conditioner.is_blank(self.given.get(name))]


@dataclass(frozen=True)
class ConditionedDenoiser:
    """The denoiser of `count` samples, under their conditions. A solver may evaluate several particles for each."""

    evaluator: Evaluator
    condition: Condition
    count: int

    def __call__(self, x: Tensor, sigma: Tensor, **inputs: Tensor) -> Tensor:
        condition = self.condition
        particles = len(x) // self.count
        if particles > 1:
            condition = {name: values.repeat_interleave(particles, 0) for name, values in condition.items()}
        return self.evaluator(x, sigma, **condition, **inputs)

    def rows(self, index: Tensor) -> "ConditionedDenoiser":
        """The denoiser of the samples at these indices, which may repeat."""
        condition = {name: values[index.to(values.device)] for name, values in self.condition.items()}
        return ConditionedDenoiser(self.evaluator, condition, len(index))
