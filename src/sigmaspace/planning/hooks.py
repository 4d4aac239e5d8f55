"""The transforms and the hooks that a plan calls for."""

import torch

from sigmaspace.arrays.augmentation import Augment
from sigmaspace.modality import modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.planning.data import Split
from sigmaspace.training.class_counts import ClassCounts
from sigmaspace.training.defaults import Defaults
from sigmaspace.training.early_stopping import EarlyStopping
from sigmaspace.training.hooks import Hook
from sigmaspace.training.plan import Plan
from sigmaspace.training.randomising import Transform
from sigmaspace.training.trainer import Trainer


def trainer_for(model: BaseModel, plan: Plan, split: Split, device: torch.device) -> Trainer:
    trainer = Trainer(model, plan, device, transforms_for(model, plan))
    trainer.hooks = _hooks_for(trainer, split, modality_of(model).defaults())
    return trainer


def transforms_for(model: BaseModel, plan: Plan) -> list[Transform]:
    transforms: list[Transform] = []
    if plan.augment:
        transforms.append(Augment(plan.augment, model.conditioners))
    return transforms + modality_of(model).defaults().transforms(model, plan)


def _hooks_for(trainer: Trainer, split: Split, defaults: Defaults) -> list[Hook]:
    """Early stopping decides which model is the result, so it comes before the hooks that change that model."""
    plan = trainer.plan
    training, held_out = split
    hooks: list[Hook] = []
    if plan.keeps_best and held_out is not None and training.example_count is not None:
        hooks.append(EarlyStopping(trainer, training, held_out, training.example_count))
    if trainer.model.classes:
        hooks.append(ClassCounts(trainer, training))
    return hooks + defaults.hooks(trainer, training, held_out)
