"""Post-hoc EMA: reconstructing any EMA length from a run's snapshots (Karras et al. 2024, arXiv 2312.02696)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.ema import mixing_weights, power_exponent
from sigmaspace.store import tensorfile

SNAPSHOTS = "snapshots"
CHECKPOINTS = "checkpoints"
STEP_FILE = re.compile(r"step-\d{7,}(-plateau)?\.(safetensors|png)$")


class SnapshotFile(NamedTuple):
    """A file with one average of the weights for each of its `exponents`, after a number of `updates`."""

    path: Path
    updates: int
    exponents: list[float]


def step_of(path: Path) -> int:
    return int(re.findall(r"\d+", path.name)[0])


def by_step(folder: Path, ending: str = "safetensors") -> list[Path]:
    """Return the checkpoints, snapshots or previews in a folder, oldest first."""
    files = (path for path in folder.glob(f"step-*.{ending}") if STEP_FILE.match(path.name))
    return sorted(files, key=lambda path: (step_of(path), path.name))


def averaged(run: Path, sigma_rel: float) -> dict[str, Tensor]:
    """Reconstruct the weights for the EMA length `sigma_rel` at the last snapshot. Zero gives the raw weights.

    The result is the linear combination of the stored averages whose profile over time is nearest to the wanted one.
    """
    if sigma_rel == 0:
        return _raw_weights(run)
    snapshots = _snapshots(run)
    stored_profiles = [(snapshot.updates, exponent) for snapshot in snapshots for exponent in snapshot.exponents]
    wanted_profile = (max(snapshot.updates for snapshot in snapshots), power_exponent(sigma_rel))
    coefficients = mixing_weights(stored_profiles, wanted_profile).tolist()

    total: dict[str, Tensor] = {}
    for coefficient, weights in zip(coefficients, _stored_averages(snapshots), strict=True):
        for name, tensor in weights.items():
            if torch.is_floating_point(tensor):
                total[name] = total.get(name, 0) + coefficient * tensor.double()
            else:
                total[name] = tensor
    return total


def _raw_weights(run: Path) -> dict[str, Tensor]:
    checkpoints = by_step(run / CHECKPOINTS)
    if not checkpoints:
        raise InputError(
            f"{run} has no checkpoints, which post-hoc EMA needs. Give the complete folder of a training run."
        )
    _, tensors = tensorfile.read(checkpoints[-1], "checkpoint")
    return tensorfile.part(tensors, "weights")


def _snapshots(run: Path) -> list[SnapshotFile]:
    # Skipped optimizer steps can leave two snapshots with the same number of updates, or one with none.
    by_updates = {}
    for path in by_step(run / SNAPSHOTS):
        content = tensorfile.describe(path, "snapshot")
        if content["updates"]:
            by_updates[content["updates"]] = SnapshotFile(path, content["updates"], content["exponents"])
    if not by_updates:
        raise InputError(
            f"{run} has no snapshots, which post-hoc EMA needs. Give the complete folder of a training run, "
            "which was trained with --snapshots if it is short and its model is large."
        )
    return list(by_updates.values())


def _stored_averages(snapshots: list[SnapshotFile]) -> Iterator[dict[str, Tensor]]:
    """Yield each average in turn, with only one file in memory at a time."""
    for snapshot in snapshots:
        _, tensors = tensorfile.read(snapshot.path, "snapshot")
        for index in range(len(snapshot.exponents)):
            yield tensorfile.part(tensors, f"average{index}")
