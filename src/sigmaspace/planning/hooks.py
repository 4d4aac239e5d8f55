"""The hooks that a plan calls for."""

from sigmaspace.arrays.augmentation import Augment
from sigmaspace.planning.data import Split
from sigmaspace.training.class_counts import ClassCounts
from sigmaspace.training.defaults import Defaults
from sigmaspace.training.early_stopping import EarlyStopping
from sigmaspace.training.hooks import Hook
from sigmaspace.training.trainer import Trainer


def hooks_for(trainer: Trainer, split: Split, defaults: Defaults) -> list[Hook]:
    """Early stopping decides which model is the result, so it comes before the hooks that change that model."""
    plan = trainer.plan
    training, held_out = split
    hooks: list[Hook] = []
    if plan.augment:
        hooks.append(Augment(plan.augment, trainer.model.conditioners))
    if plan.keeps_best and held_out is not None and training.example_count is not None:
        hooks.append(EarlyStopping(trainer, training, held_out, training.example_count))
    if trainer.model.classes:
        hooks.append(ClassCounts(trainer, training))
    return hooks + defaults.hooks(trainer, training, held_out)
