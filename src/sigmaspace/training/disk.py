"""How much a run saves, which is in proportion to its length, and whether the disk has room for it."""

import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.devices import nominal_flops
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.training.plan import NOMINAL_STEP_SECONDS, PASSES_PER_STEP, Plan
from sigmaspace.training.run_folder import RunFolder
from sigmaspace.training.saving import CHECKPOINT_SECONDS, CHECKPOINTS
from sigmaspace.training.trainer import Trainer

#: Any run may spend this much on its snapshots, and this much on each of several checkpoints, however short it is.
SMALL_SNAPSHOTS_BYTES = 2**29
SMALL_CHECKPOINT_BYTES = 2**26
#: Beyond that, a run has a snapshot for each so many steps. Too few cannot rebuild an average.
STEPS_PER_SNAPSHOT = 400
MIN_SNAPSHOTS = 4
#: A run of fewer steps is short.
SHORT_STEPS = MIN_SNAPSHOTS * STEPS_PER_SNAPSHOT


def affordable_snapshots(model: BaseModel, plan: Plan, device: torch.device) -> int:
    """How many of the plan's snapshots a run of its length can justify."""
    snapshot_bytes = 2 * _bytes(parameter for parameter in model.parameters() if parameter.requires_grad)
    count = SMALL_SNAPSHOTS_BYTES // max(snapshot_bytes, 1)
    if count < plan.snapshots:
        count = max(count, _nominal_steps(model, plan, device) // STEPS_PER_SNAPSHOT)
    if count < MIN_SNAPSHOTS:
        return 0
    return min(count, plan.snapshots)


def _nominal_steps(model: BaseModel, plan: Plan, device: torch.device) -> int:
    """Nothing is timed, so that every launch and every rank agree."""
    if plan.steps:
        return plan.steps
    flops = plan.budget.nominal_seconds * nominal_flops(device, plan.precision) * cluster.world_size()
    return int(flops / (PASSES_PER_STEP * max(model.cost(), 1) * plan.batch))


@dataclass(frozen=True)
class DiskUse:
    """The bytes of each kind of file, and how many of them a run keeps at most."""

    model_bytes: int
    checkpoint_bytes: int
    checkpoints: int
    snapshot_bytes: int
    snapshots: int

    @classmethod
    def of(cls, trainer: Trainer, may_keep_one: bool) -> Self:
        """If it `may_keep_one` checkpoint, a short run does so where they are large."""
        plan = trainer.plan
        checkpoint_bytes = _checkpoint_bytes(trainer)
        checkpoints = min(plan.keep + 1, _checkpoints_written(plan))
        is_large = may_keep_one and checkpoint_bytes > SMALL_CHECKPOINT_BYTES
        if is_large and _nominal_steps(trainer.model, plan, trainer.device) < SHORT_STEPS:
            checkpoints = 1
        return cls(
            model_bytes=_bytes(trainer.result.state_dict().values()),
            checkpoint_bytes=checkpoint_bytes,
            checkpoints=checkpoints,
            snapshot_bytes=_bytes(trainer.averaged_weights().values()),
            snapshots=min(plan.snapshots, plan.steps or plan.snapshots),
        )

    @property
    def total(self) -> int:
        return self.model_bytes + self.checkpoints * self.checkpoint_bytes + self.snapshots * self.snapshot_bytes

    def require_room(self, run: RunFolder, is_resuming: bool) -> None:
        """A checkpoint and a model are written before the older ones go. A run that resumes already has some."""
        written = sum(file.stat().st_size for file in run.files()) if is_resuming else 0
        needed = max(self.total - written, 0) + self.checkpoint_bytes + self.model_bytes
        free = shutil.disk_usage(run.folder).free
        if needed <= free:
            return
        savings = []
        if self.snapshots and not is_resuming:
            savings.append("--snapshots 0")
        if self.checkpoints > 2:
            savings.append("--keep 1")
        remedy = f", or pass {' and '.join(savings)}" if savings else ""
        raise InputError(
            f"This run needs {_in_units(needed)} on the disk of {run.folder}, which has {_in_units(free)} free. "
            f"Free some space, or choose another place{remedy}."
        )

    def __str__(self) -> str:
        checkpoints = f"{self.checkpoints} x {_in_units(self.checkpoint_bytes)} of checkpoints (--keep)"
        snapshots = "no snapshots"
        if self.snapshots:
            snapshots = f"{self.snapshots} x {_in_units(self.snapshot_bytes)} of snapshots"
        return f"up to {_in_units(self.total)}: the model, {checkpoints}, and {snapshots} (--snapshots)"


def _checkpoint_bytes(trainer: Trainer) -> int:
    """The optimizer has no state before its first step."""
    tensors = trainer.state_dict().tensors
    size = _bytes(tensor for name, tensor in tensors.items() if not name.startswith("optimizer:"))
    return size + trainer.optimizer.state_bytes


def _checkpoints_written(plan: Plan) -> int:
    """The periodic ones, the one before the learning rate falls, and the last."""
    seconds = plan.budget.nominal_seconds
    if plan.save_every:
        steps = plan.steps or seconds / NOMINAL_STEP_SECONDS
        periodic = steps / plan.save_every
    else:
        periodic = CHECKPOINTS + seconds / CHECKPOINT_SECONDS
    return math.floor(periodic) + 2


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _in_units(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.3g} MB"
