"""The conditions of each sample of a job."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.data.gaps import as_column
from sigmaspace.data.seeds import Seeds
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Condition
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.conditions import by_name, read_condition
from sigmaspace.sampling.noise import SeededNoise
from sigmaspace.text.conditioners import Text, Tokens


@dataclass(frozen=True)
class Conditioning:
    """The samples take the `given` conditions in turn, each `repeats` times. Any other is drawn, or else null."""

    model: BaseModel
    given: dict[str, np.ndarray]
    repeats: int = 1
    draws: bool = True

    @classmethod
    def of(
        cls,
        model: BaseModel,
        label: Any,
        condition: Any,
        repeats: int = 1,
        draws: bool = True,
        encoding: str | None = None,
    ) -> Self:
        conditioners = model.conditioners
        sources = by_name(condition, conditioners.from_data)
        label = sources.pop(LABEL, None) if label is None else label
        conditioners.require_known([*sources, *([] if label is None else [LABEL])])
        given = {
            name: read_condition(name, one, conditioners[name], encoding).examples for name, one in sources.items()
        }
        if label is not None:
            given[LABEL] = as_column(label).reshape(-1)
            conditioners[LABEL].encode(given[LABEL])  # so that an unknown class is refused before any work
        conditioners.require_given(given)
        if isinstance(conditioners.get(TEXT), Text) and not any(given.get(TEXT, ())):
            model.require_null_condition("Sampling with no prompt", "Give one with --prompt.")
        return cls(model, given, repeats, draws)

    @property
    def count(self) -> int | None:
        """How many samples the conditions are for. One class, or one prompt, is for any number."""
        conditioners = self.model.conditioners
        shared = [name for name in self.given if name == LABEL or isinstance(conditioners[name], Tokens)]
        return max((len(one) for name, one in self.given.items() if name not in shared or len(one) > 1), default=None)

    @property
    def lacks_its_prompt(self) -> bool:
        """Whether a text is the model's only condition, and there is none."""
        conditioners = self.model.conditioners
        only_text = conditioners.from_data == [TEXT] and isinstance(conditioners[TEXT], Text)
        return only_text and not any(self.given.get(TEXT, ()))

    def require_count(self, count: int) -> None:
        if LABEL in self.given and (labels := len(self.given[LABEL])) != 1 and labels * self.repeats != count:
            raise InputError(f"Give one class, or one for each of the {count // self.repeats} samples, not {labels}.")

    def arguments(self, seeds: Seeds, rows: slice, streams: SeededNoise) -> Condition:
        """The denoiser's keyword arguments for these rows of a job."""
        conditioners = self.model.conditioners
        conditions = {name: one[seeds.turns(rows, len(one), self.repeats)] for name, one in self.given.items()}
        for name in conditioners.from_data:
            # A condition is drawn even when it is given, so that giving it changes no later noise.
            drawn = conditioners[name].examples(streams.generators)
            if self.draws and name not in conditions:
                conditions[name] = as_column(drawn)
        return conditioners.arguments(conditioners.encode(conditions), rows.stop - rows.start, self.model.device)
