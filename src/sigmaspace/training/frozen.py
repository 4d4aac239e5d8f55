"""Which weights a run trains. Those that require no gradient are frozen, and stay as they are to the last bit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from sigmaspace.api.model import Model
from sigmaspace.errors import InputError


def require_trainable(model: Model) -> None:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(
            "No weight of this network requires a gradient, so there is nothing to train. "
            "Call requires_grad_(True) on the network, or on the parts of it that should learn."
        )


def freeze_as_recorded(model: Model, stored: Mapping[str, Any], folder: Path, given: nn.Module | None) -> None:
    """Freeze what the run's first launch froze. A network that is `given` again must not ask for anything else."""
    if "frozen" not in stored["model"]:  # before format version 3, fine-tuning trained every weight
        if "init" in stored["asked"]:
            model._freeze_only([])
        return
    asked = _trained(given) if given is not None else []
    model._freeze_only(stored["model"]["frozen"])
    if asked and asked != _trained(model.denoiser.get_submodule("network")):
        raise InputError(
            f"{folder} was started with other weights frozen. Freeze the same ones, choose another place, "
            "or pass overwrite=True to start afresh."
        )


def _trained(module: nn.Module) -> list[str]:
    return [name for name, parameter in module.named_parameters() if parameter.requires_grad]


def hold_statistics(model: nn.Module) -> None:
    """Within a frozen part, layers that have buffers go into eval mode. A batch norm would otherwise still learn."""
    for part in model.modules():
        if any(True for _ in part.parameters()) and not _trained(part):
            for layer in part.modules():
                if any(True for _ in layer.buffers(recurse=False)):
                    layer.training = False
