"""How much a run saves, which is in proportion to its length, and whether the disk has room for it."""

import math
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.api.model import Model
from sigmaspace.devices import nominal_flops
from sigmaspace.errors import InputError
from sigmaspace.training.loop import CHECKPOINT_SECONDS, CHECKPOINTS, PASSES_IN_A_STEP
from sigmaspace.training.plan import NOMINAL_STEP_SECONDS
from sigmaspace.training.run_folder import Run
from sigmaspace.training.settings import OPTIONS, Settings
from sigmaspace.training.step import Trainer

#: Any run may spend this much on its snapshots, and this much on each of several checkpoints, however short it is.
SMALL_SNAPSHOTS_BYTES, SMALL_CHECKPOINT_BYTES = 2**29, 2**26
#: Beyond that, a run has a snapshot for each so many steps. Too few cannot rebuild an average.
STEPS_FOR_A_SNAPSHOT, MIN_SNAPSHOTS = 400, 4
#: A run of fewer steps is short.
SHORT_STEPS = MIN_SNAPSHOTS * STEPS_FOR_A_SNAPSHOT


def default_snapshots(model: Model, settings: Settings, device: torch.device) -> int:
    most = OPTIONS["snapshots"].default
    each = 2 * _bytes(parameter for parameter in model.parameters() if parameter.requires_grad)
    count = SMALL_SNAPSHOTS_BYTES // max(each, 1)
    if count < most:
        count = max(count, _nominal_steps(model, settings, device) // STEPS_FOR_A_SNAPSHOT)
    return min(count, most) if count >= MIN_SNAPSHOTS else 0


def keeps_one_checkpoint(trainer: Trainer, options: Mapping[str, Any]) -> bool:
    """Whether the run is short and its checkpoints are large, and the user has not asked for several."""
    if "keep" in options or _checkpoint_bytes(trainer) <= SMALL_CHECKPOINT_BYTES:
        return False
    return _nominal_steps(trainer.model, trainer.settings, trainer.device) < SHORT_STEPS


def _nominal_steps(model: Model, settings: Settings, device: torch.device) -> int:
    """Nothing is timed, so that every launch and every rank agree."""
    if steps := settings.get("steps"):
        return steps
    flops = 60 * (settings.get("minutes") or 0) * nominal_flops(device, settings["precision"]) * cluster.world_size()
    return int(flops / (PASSES_IN_A_STEP * max(model.cost(), 1) * settings["batch"]))


@dataclass(frozen=True)
class DiskUse:
    """The bytes of each kind of file, and how many of them a run keeps at most."""

    model: int
    checkpoint: int
    checkpoints: int
    snapshot: int
    snapshots: int

    @classmethod
    def of(cls, trainer: Trainer, keeps_one: bool) -> "DiskUse":
        settings = trainer.settings
        return cls(
            model=_bytes(trainer.result.state_dict().values()),
            checkpoint=_checkpoint_bytes(trainer),
            checkpoints=1 if keeps_one else min(settings["keep"] + 1, _checkpoints_written(settings)),
            snapshot=_bytes(trainer.averaged_weights().values()),
            snapshots=min(settings["snapshots"], settings.get("steps") or settings["snapshots"]),
        )

    @property
    def kept(self) -> int:
        return self.model + self.checkpoints * self.checkpoint + self.snapshots * self.snapshot

    def require_room(self, run: Run) -> None:
        """A checkpoint and a model are written before the older ones go. What the folder holds will be replaced."""
        held = sum(file.stat().st_size for file in run.files())
        needed = max(self.kept - held, 0) + self.checkpoint + self.model
        if needed > (free := shutil.disk_usage(run.folder).free):
            savings = ["--snapshots 0"] * (self.snapshots > 0 and not held) + ["--keep 1"] * (self.checkpoints > 2)
            remedy = f", or pass {' and '.join(savings)}" if savings else ""
            raise InputError(
                f"This run needs {_spelt(needed)} on the disk of {run.folder}, which has {_spelt(free)} free. "
                f"Free some space, or choose another place{remedy}."
            )

    def __str__(self) -> str:
        checkpoints = f"{self.checkpoints} x {_spelt(self.checkpoint)} of checkpoints (--keep)"
        snapshots = f"{self.snapshots} x {_spelt(self.snapshot)} of snapshots" if self.snapshots else "no snapshots"
        return f"up to {_spelt(self.kept)}: the model, {checkpoints}, and {snapshots} (--snapshots)"


def _checkpoint_bytes(trainer: Trainer) -> int:
    """The optimizers have no state before their first step. Adam then keeps two moments, and Muon one."""
    _, tensors = trainer.state()
    size = _bytes(tensor for name, tensor in tensors.items() if not name.startswith("optimiser:"))
    for optimizer in trainer.optimizers:
        moments = 2 if isinstance(optimizer, torch.optim.Adam) else 1
        size += moments * _bytes(optimizer.param_groups[0]["params"])
    return size


def _checkpoints_written(settings: Settings) -> int:
    """The periodic ones, the one before the learning rate falls, and the last."""
    steps, every = settings.get("steps"), settings.get("save_every")
    seconds = 60 * (settings.get("minutes") or 0) + NOMINAL_STEP_SECONDS * (steps or 0)
    if every:
        periodic = (steps or seconds / NOMINAL_STEP_SECONDS) / every
    else:
        periodic = CHECKPOINTS + seconds / CHECKPOINT_SECONDS
    return math.floor(periodic) + 2


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _spelt(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"
