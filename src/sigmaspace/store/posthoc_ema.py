"""Post-hoc EMA: reconstructing any EMA length from a run's snapshots (Karras et al. 2024, arXiv 2312.02696)."""

import re
from pathlib import Path

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.ema import mixing_weights, power_exponent
from sigmaspace.store import tensorfile

SNAPSHOTS, CHECKPOINTS = "snapshots", "checkpoints"
STEP_FILE = re.compile(r"step-\d{7,}(-plateau)?\.(safetensors|png)$")


def step_of(path: Path) -> int:
    return int(re.findall(r"\d+", path.name)[0])


def by_step(folder: Path, ending: str = "safetensors") -> list[Path]:
    found = (path for path in folder.glob(f"step-*.{ending}") if STEP_FILE.match(path.name))
    return sorted(found, key=lambda path: (step_of(path), path.name))


def averaged(run: Path, sigma_rel: float) -> dict[str, Tensor]:
    """Reconstruct the weights for the EMA length `sigma_rel` at the last snapshot. Zero gives raw weights."""
    if sigma_rel == 0 and (checkpoints := by_step(run / CHECKPOINTS)):
        return tensorfile.part(tensorfile.read(checkpoints[-1], "checkpoint")[1], "weights")
    if sigma_rel == 0 or not (files := by_step(run / SNAPSHOTS)):
        remedy = ", which was trained with --snapshots if it is short and its model is large" if sigma_rel else ""
        raise InputError(
            f"{run} has no {SNAPSHOTS if sigma_rel else CHECKPOINTS}, which post-hoc EMA needs. "
            f"Give the complete folder of a training run{remedy}."
        )
    # Skipped optimiser steps can leave two snapshots with the same update count.
    described = {
        content["updates"]: (file, content)
        for file in files
        if (content := tensorfile.describe(file, "snapshot"))["updates"]
    }
    profiles = [(updates, exponent) for updates, (_, content) in described.items() for exponent in content["exponents"]]
    coefficients = iter(mixing_weights(profiles, (max(described), power_exponent(sigma_rel))).tolist())
    total: dict[str, Tensor] = {}
    for file, content in described.values():
        tensors = tensorfile.read(file, "snapshot")[1]
        for index in range(len(content["exponents"])):
            coefficient, weights = next(coefficients), tensorfile.part(tensors, f"average{index}")
            for name, tensor in weights.items():
                total[name] = (
                    total.get(name, 0) + coefficient * tensor.double() if torch.is_floating_point(tensor) else tensor
                )
    return total
