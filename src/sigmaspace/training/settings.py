"""What a run's first launch fixes."""

from dataclasses import dataclass

#: The learning rate falls over this last share of the budget.
FALLING_SHARE = 0.6
WARMUP_STEPS = 30
MOST_HELD_OUT = 1000


@dataclass(frozen=True)
class Settings:
    """How a run is optimised. Later its budget may grow, and its precision and compiling may change."""

    recipe: str
    minutes: float | None
    steps: int | None
    seed: int
    batch: int
    optimiser: str
    lr: float
    ema: float
    label_dropout: float
    precision: str
    compile: bool
    flip: bool
    augment: float
    holdout: float
    snapshots: int
    #: The default share of held-out examples is capped. Runs of format version 1 capped any share.
    most_held_out: int | None = MOST_HELD_OUT

    @property
    def budget(self) -> float:
        return self.minutes or self.steps or 0

    def spent(self, steps: int, seconds: float) -> float:
        """The fraction of the budget that is gone."""
        return (seconds / 60 if self.minutes else steps) / self.budget


def is_falling(spent: float) -> bool:
    return learning_rate_factor(WARMUP_STEPS, spent) < 1


def learning_rate_factor(step: int, spent: float) -> float:
    """A short warm-up, a plateau, and a straight fall to zero."""
    return min((step + 1) / WARMUP_STEPS, 1.0) * min((1 - spent) / FALLING_SHARE, 1.0)
