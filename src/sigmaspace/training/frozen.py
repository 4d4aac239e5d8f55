"""Which weights a run trains. Those that require no gradient are frozen, and stay as they are to the last bit."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel


def require_trainable(model: BaseModel) -> None:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(
            "No weight of this network requires a gradient, so there is nothing to train. "
            "Call requires_grad_(True) on the network, or on the parts of it that should learn."
        )


def freeze_as_recorded(model: BaseModel, frozen: Sequence[str], folder: Path, given: nn.Module | None) -> None:
    """Freeze what the run's first launch froze. A network that is `given` again must not ask for anything else."""
    asked = [] if given is None else _trained_names(given)
    model._freeze_only(frozen)
    if asked and asked != _trained_names(model.denoiser.get_submodule("network")):
        raise InputError(
            f"{folder} was started with other weights frozen. Freeze the same ones, choose another place, "
            "or pass overwrite=True to start afresh."
        )


def hold_statistics(model: nn.Module) -> None:
    """Within a frozen part, layers that have buffers go into eval mode. A batch norm would otherwise still learn."""
    for part in filter(_is_frozen, model.modules()):
        for layer in part.modules():
            if list(layer.buffers(recurse=False)):
                layer.training = False


def _is_frozen(module: nn.Module) -> bool:
    parameters = list(module.parameters())
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


def _trained_names(module: nn.Module) -> list[str]:
    return [name for name, parameter in module.named_parameters() if parameter.requires_grad]
