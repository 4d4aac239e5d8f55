"""What decides each sample's random numbers: its job's seed, and its own number."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Seeds:
    """Some consecutive samples of one `seed`, by their `numbers`."""

    seed: int
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, numbers=self.numbers[rows])

    def __str__(self) -> str:
        if len(self) == 1:
            return f"sample {self.numbers[0]} of seed {self.seed}"
        return f"samples {self.numbers[0]} to {self.numbers[-1]} of seed {self.seed}"

    def first_turn(self, conditions: int) -> int:
        """Which of so many conditions the first of these samples takes.

        If there is one for each sample, they go in order. Otherwise the turns count from sample 0, so that a sample's
        condition does not depend on where its job starts.
        """
        if conditions == len(self):
            return 0
        return self.numbers.start % conditions

    def turns(self, rows: slice, conditions: int, repeats: int = 1) -> np.ndarray:
        """The condition that each of these rows takes, if each serves `repeats` samples running."""
        places = self.first_turn(conditions * repeats) + np.arange(rows.start, rows.stop)
        return places // repeats % conditions
