"""The model that a launch starts from: another one to fine-tune, or that of the run that it resumes."""

import copy
from dataclasses import replace
from typing import Any

from torch import nn

from sigmaspace.api.loading import load
from sigmaspace.api.model import Model
from sigmaspace.data.conditioners import Augmentation
from sigmaspace.data.conditioners.arrays import Standardised
from sigmaspace.data.conditioners.base import AUGMENTATION
from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError
from sigmaspace.model.description import build_model
from sigmaspace.model.encoders import find_encoders
from sigmaspace.options.training import TrainOptions
from sigmaspace.store import tensorfile
from sigmaspace.training import frozen
from sigmaspace.training.run_folder import Run


def initial_model(source: Any, asked: dict[str, Any], options: TrainOptions) -> Model:
    if source is None:
        raise InputError("This run was given its first model from Python, and has no checkpoint. Pass that again.")
    model = (
        copy.deepcopy(source).cpu()
        if isinstance(source, Model)
        else load(source, network=_own_network(options), device="cpu")
    )
    model.require("denoising", "Further training")
    model._thaw()
    for name, conditioner in model.conditioners.items():
        if isinstance(conditioner, Standardised) and "resample" in asked:
            model.conditioners[name] = replace(conditioner, codec=conditioner.codec.resizing(asked["resample"]))
    return model


def rebuilt_model(run: Run, stored: dict[str, Any], options: TrainOptions) -> Model:
    given = _own_network(options)
    if isinstance(start := options.get("init"), Model):
        given = copy.deepcopy(start.denoiser.get_submodule("network")).cpu()
    # A network from Python may have been changed in ways that no description holds. Adapters are described.
    is_described = "adapters" in stored["model"] and "class" not in stored["model"]["network"]
    network = None if is_described and "net" not in options else given
    with tensorfile.interpreting(run.record), seeded(stored["settings"]["seed"], CPU):
        model = build_model(Model, stored["model"], network)
    find_encoders(model, stored)
    frozen.freeze_as_recorded(model, stored, run.folder, given)
    if stored["settings"].get("augment"):
        model.conditioners.setdefault(AUGMENTATION, Augmentation())  # which format version 1 did not record
    return model


def _own_network(options: TrainOptions) -> nn.Module | None:
    return network if isinstance(network := options.get("net"), nn.Module) else None
