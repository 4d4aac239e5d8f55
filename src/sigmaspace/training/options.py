"""What a user may say about a run."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from sigmaspace.errors import InputError, require_at_most, require_positive
from sigmaspace.maths.grids import MOST_STEPS
from sigmaspace.registry import describe, is_registered

MOST_WORKERS, LARGEST_RATE = 1024, 1e30
#: These say where the data is, or how to run, and may differ when a run is resumed.
FREE = (
    "labels",
    "given",
    "device",
    "workers",
    "micro_batch",
    "save_every",
    "keep",
    "tensorboard",
    "overwrite",
    "quiet",
)
#: A run that starts from a model takes these from it.
INHERITED = (
    "channels",
    "columns",
    "given_columns",
    "channel_axis",
    "mean",
    "std",
    "bounds",
    "discrete",
    "recipe",
    "paper",
    "schedule",
    "preconditioning",
    "density",
    "weight",
    "timesteps",
    "sigma_min",
    "sigma_max",
    "solver",
    "grid",
    "augment",
    "classes",
)


@dataclass(frozen=True)
class Options:
    """The flags of `sigmaspace train`. None leaves the choice to sigmaspace."""

    minutes: float | None = None
    steps: int | None = None
    seed: int | None = None
    init: str | os.PathLike[str] | None = None
    # Data
    labels: Any = None
    given: Any = None
    given_columns: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    classes: bool | None = None
    size: int | str | None = None
    resample: str | None = None
    crop: int | str | None = None
    channels: int | None = None
    flip: bool | None = None
    augment: float | None = None
    holdout: float | None = None
    channel_axis: str | None = None
    mean: Sequence[float] | float | None = None
    std: Sequence[float] | float | None = None
    bounds: Sequence[float | None] | None = None
    discrete: bool | None = None
    # Design
    recipe: str | None = None
    paper: bool | None = None
    schedule: Any = None
    preconditioning: Any = None
    density: Any = None
    weight: Any = None
    timesteps: int | None = None
    sigma_min: float | None = None
    sigma_max: float | None = None
    solver: Any = None
    grid: Any = None
    net: str | nn.Module | None = None
    # Optimisation
    batch: int | None = None
    optimiser: str | None = None
    lr: float | None = None
    ema: float | None = None
    label_dropout: float | None = None
    # Saving
    snapshots: int | None = None
    save_every: int | None = None
    keep: int | None = None
    tensorboard: bool = False
    # Machine
    workers: int | None = None
    micro_batch: int | None = None
    device: Any = None
    precision: str | None = None
    compile: bool | None = None
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        names = (
            "minutes",
            "steps",
            "batch",
            "lr",
            "timesteps",
            "sigma_min",
            "sigma_max",
            "save_every",
            "keep",
            "workers",
            "micro_batch",
        )
        require_positive(**{name: getattr(self, name) for name in names})
        require_at_most(2**63 - 1, seed=self.seed, steps=self.steps, batch=self.batch, snapshots=self.snapshots)
        require_at_most(10**9, minutes=self.minutes)
        require_at_most(MOST_STEPS, timesteps=self.timesteps)
        if (self.lr or 0) > LARGEST_RATE:
            raise InputError(f"lr can be at most {LARGEST_RATE:g}, not {self.lr:g}.")
        require_at_most(MOST_WORKERS, workers=self.workers)
        if self.minutes and self.steps:
            raise InputError("Give minutes or steps, not both.")
        for name in ("seed", "snapshots"):
            if (getattr(self, name) or 0) < 0:
                raise InputError(f"{name} must be zero or more, not {getattr(self, name)}.")
        for name in ("label_dropout", "augment", "holdout"):
            if not 0 <= (getattr(self, name) or 0) < 1:
                raise InputError(f"{name} is a share from 0 to below 1, not {getattr(self, name)}.")
        fixed = [name for name in INHERITED if getattr(self, name) is not None] + ["net"] * isinstance(self.net, str)
        if self.init and fixed:
            raise InputError(f"The model to start from fixes {', '.join(fixed)}. Leave that out.")

    def asked(self) -> dict[str, Any]:
        """The options that were given and that shape the result, as JSON."""
        given = {name: value for name, value in vars(self).items() if value is not None and name not in FREE}
        return json.loads(json.dumps(given, default=_as_json))


def _as_json(value: Any) -> Any:
    if isinstance(value, nn.Module) and not is_registered(value):
        return type(value).__name__
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else describe(value)
