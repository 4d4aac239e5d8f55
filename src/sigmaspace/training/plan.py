"""`Plan`: every choice that a run trains by, once nothing is left open."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from sigmaspace.training.muon import MUON_MIN_WIDTH, MUON_WEIGHT_DECAY
from sigmaspace.training.settings import recorded, with_train_defaults

#: What a step is taken to last, so that a budget in steps can be planned for without timing anything.
NOMINAL_STEP_SECONDS = 0.1
#: A step, with its backward pass, costs about this many forward passes of its batch.
PASSES_PER_STEP = 3
#: Calibrating the sampler takes this share of a run's work, and at most these seconds of a budget in minutes.
CALIBRATION_SHARE = 0.05
MAX_CALIBRATION_SECONDS = 20
WARMUP_STEPS = 30
#: The learning rate decays over this last fraction of the budget.
DECAY_FRACTION = 0.6


@dataclass(frozen=True)
class RunBudget:
    """How long a run trains: `minutes` or `steps`, of which the other is None."""

    minutes: float | None = None
    steps: int | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls(settings.get("minutes"), settings.get("steps"))

    @property
    def amount(self) -> float:
        return self.minutes or self.steps or 0

    @property
    def unit(self) -> Literal["minutes", "steps"]:
        return "minutes" if self.minutes else "steps"

    @property
    def nominal_seconds(self) -> float:
        if self.minutes:
            return 60 * self.minutes
        return NOMINAL_STEP_SECONDS * self.amount


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A field that has the name of an option of `train` means what that option does.

    Attributes:
        max_held_out: the cap on the count of held-out examples. A `holdout` that the user gave has none.
        keeps_best: whether the result has the weights with the lowest held-out loss, and not the last ones.
        calibrates: whether the run ends by fitting the model's sampling to what it has learnt.
        oversamples: whether each batch has extra examples that hold rare values.
        muon_min_width: the narrowest layer that Muon updates. Adam takes the rest.
        muon_block: the size of the blocks that Muon orthogonalises, or None for whole matrices.
        muon_lr_factor: how many times `lr` Muon's learning rate is.
        muon_weight_decay: the share of its weights that each of its steps takes away, over the learning rate.
        is_finetuning: whether the run started from another model.
        allows_tf32: whether CUDA may round float32 products to TF32.
        sized_parts: the choices that were sized for the budget, such as `net`, as their flags would spell them.
    """

    minutes: float | None = None
    steps: int | None = None
    seed: int

    batch: int
    holdout: float
    max_held_out: int | None = None
    flip: bool
    augment: float
    label_dropout: float
    oversamples: bool = False

    optimizer: str
    lr: float
    ema: float
    muon_min_width: int = MUON_MIN_WIDTH
    muon_block: int | None = None
    muon_lr_factor: float = 1.0
    muon_weight_decay: float = MUON_WEIGHT_DECAY
    is_finetuning: bool = False
    keeps_best: bool = False
    calibrates: bool = False
    boost: float | None = None
    sized_parts: Mapping[str, str] = field(default_factory=dict)

    snapshots: int
    keep: int
    save_every: int | None = None
    tensorboard: bool
    callback: Callable[[dict[str, float]], object] | None = None
    overwrite: bool

    precision: str
    allows_tf32: bool = False
    compile: bool
    cuda_graphs: bool | None = None
    micro_batch: int | None = None
    activation_checkpointing: bool
    workers: int

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """The plan that some settings hold. An option that they lack has its default, and other keys are ignored."""
        complete: Mapping[str, Any] = with_train_defaults(settings)
        names = {entry.name for entry in fields(cls)}
        return cls(**{name: value for name, value in complete.items() if name in names})

    def as_settings(self) -> dict[str, Any]:
        """The JSON that a run's record keeps, from which `of` makes the plan again."""
        chosen = {name: value for name, value in vars(self).items() if value is not None}
        sized_parts = chosen.pop("sized_parts")
        # Each launch works these out from the options that the run was given.
        del chosen["is_finetuning"], chosen["allows_tf32"]
        return recorded(chosen | sized_parts)

    @property
    def budget(self) -> RunBudget:
        return RunBudget(self.minutes, self.steps)

    @property
    def calibration_share(self) -> float:
        """The share of the run's work that is left for calibrating the sampler."""
        if not self.calibrates:
            return 0.0
        if self.minutes:
            return min(CALIBRATION_SHARE, MAX_CALIBRATION_SECONDS / 60 / self.minutes)
        return CALIBRATION_SHARE

    def progress(self, steps: int, seconds: float) -> float:
        """The fraction of the budget that so many steps, taken in so many seconds, have spent."""
        if self.minutes:
            return seconds / 60 / (1 - self.calibration_share) / self.minutes
        return steps / self.budget.amount


def learning_rate_factor(step: int, progress: float) -> float:
    """A short warm-up, a constant rate, and a linear decay to zero."""
    warmup = min((step + 1) / WARMUP_STEPS, 1.0)
    decay = min((1 - progress) / DECAY_FRACTION, 1.0)
    return warmup * decay


def is_decaying(progress: float) -> bool:
    return learning_rate_factor(WARMUP_STEPS, progress) < 1
