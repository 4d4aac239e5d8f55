"""What a user may say about a run."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from sigmaspace.errors import InputError, require_positive
from sigmaspace.registry import describe, is_registered

#: These say where the data is, or how to run, and may differ when a run is resumed.
FREE = ("labels", "device", "overwrite", "quiet")


@dataclass(frozen=True)
class Options:
    """The flags of `sigmaspace train`. None leaves the choice to sigmaspace."""

    minutes: float | None = None
    steps: int | None = None
    seed: int | None = None
    # Data
    labels: Any = None
    classes: bool | None = None
    size: int | str | None = None
    channel_axis: str | None = None
    mean: Sequence[float] | float | None = None
    std: Sequence[float] | float | None = None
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
    # Machine
    device: Any = None
    precision: str | None = None
    compile: bool | None = None
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        names = ("minutes", "steps", "batch", "lr", "timesteps", "sigma_min", "sigma_max")
        require_positive(**{name: getattr(self, name) for name in names})
        if self.minutes and self.steps:
            raise InputError("Give minutes or steps, not both.")
        if self.seed is not None and self.seed < 0:
            raise InputError(f"The seed must be zero or more, not {self.seed}.")
        if self.label_dropout is not None and not 0 <= self.label_dropout < 1:
            raise InputError(f"label_dropout is a probability below 1, not {self.label_dropout}.")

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
