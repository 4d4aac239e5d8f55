"""Counting the classes of a stream as it is trained on, so that samples get each class at its share."""

from collections.abc import Sequence
from dataclasses import replace

from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import Source
from sigmaspace.training.hooks import Hook, State
from sigmaspace.training.trainer import Trainer


class ClassCounts(Hook):
    """Adds to the model's counts the examples that were too many to count before training."""

    def __init__(self, trainer: Trainer, training: Source) -> None:
        self.trainer = trainer
        self.training = training

    def after_step(self, progress: float) -> None:
        new = self.training.new_labels(self.trainer.steps - 1)
        if new:
            classes = self.trainer.result.classes
            self._set([count + new[name] for name, count in zip(classes.names, classes.counts, strict=True)])

    def state_dict(self) -> State:
        classes = self.trainer.result.classes
        if not classes.has_counts:
            return State({}, {})
        return State({"class_counts": list(classes.counts)}, {})

    def load_state_dict(self, state: State) -> None:
        if "class_counts" in state.values:
            self._set(state.values["class_counts"])

    def _set(self, counts: Sequence[int]) -> None:
        model = self.trainer.result
        model.conditioners[LABEL] = replace(model.classes, counts=counts)
