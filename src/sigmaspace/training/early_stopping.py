"""Early stopping: keeping the weights with the lowest held-out loss, so that small data is not learnt by heart."""

import copy
import math

import torch
from torch import Tensor

from sigmaspace.data.source import Source
from sigmaspace.maths.ema import EMA
from sigmaspace.store import tensorfile
from sigmaspace.training.hooks import Clock, Hook, State
from sigmaspace.training.trainer import Trainer
from sigmaspace.training.validation import validation_losses

#: The weights are compared each time that the steps have grown by this share, and by at least so many.
GROWTH = 0.08
MIN_STEPS_APART = 10
#: Training has nothing more to give once it has taken this many times the steps of its best weights, and so many more.
PATIENCE = 1.3
MIN_STEPS_BEHIND = 400
#: Before so many epochs, a loss that rises does so by chance.
MIN_EPOCHS = 8

#: Weights are better if their loss is lower by so many standard errors.
ERRORS_TO_BE_BETTER = 1.0
#: They are worse if it is higher by so many standard errors, and by this share of itself.
ERRORS_TO_BE_WORSE = 3.0
SHARE_TO_BE_WORSE = 0.01

#: The gap to the training loss counts in full for so few examples, and less in proportion for more, down to a least.
EXAMPLES_FOR_A_FULL_PENALTY = 600
MIN_PENALTY = 0.03

#: Annealing takes as many steps as the best weights did, or else so many, and starts from this share of the full rate.
MIN_ANNEALING_STEPS = 30
ANNEALING_RATE = 0.5
ANNEALING_EMA = 0.2

COUNTERS = ("step", "compared", "has_risen", "annealing_from", "annealing_steps")


class EarlyStopping(Hook):
    """Weights from before the learning rate has decayed give worse samples. So a run that has overfitted goes back to
    its best weights, and ends by annealing them. A budget in steps is always spent, so its annealing waits for the end.

    Attributes:
        best, step, losses: the best model so far, the step that it is from, and its loss for each held-out example.
        compared: the step of the last comparison.
        has_risen: whether the loss was then above the best.
        annealing_from, annealing_steps: the step at which the run went back, or 0, and how long it then goes on.
        annealed: the average of the weights since then.
    """

    def __init__(self, trainer: Trainer, training: Source, held_out: Source, example_count: int) -> None:
        self.trainer = trainer
        self.training = training
        self.held_out = held_out
        self.example_count = example_count
        self.annealed = EMA(trainer.model, ANNEALING_EMA)
        self.best = copy.deepcopy(self.annealed.average)
        self.losses = torch.empty(0)
        self.step = 0
        self.compared = 0
        self.has_risen = False
        self.annealing_from = 0
        self.annealing_steps = 0

    def after_step(self, progress: float) -> None:
        trainer = self.trainer
        if self.annealing_from:
            trainer.has_stopped_early = self._is_annealed()
            return
        if progress >= 1:
            return
        if trainer.steps - self.compared >= max(GROWTH * self.compared, MIN_STEPS_APART):
            self._compare(progress, is_last=False)
        if self.has_risen and trainer.steps * trainer.plan.batch >= MIN_EPOCHS * self.example_count:
            self._go_back_if_due(steps_left=round(trainer.steps / progress) - trainer.steps)

    def finish(self, clock: Clock) -> None:
        if self.annealed.steps:
            self.trainer.ema.average.load_state_dict(self.annealed.average.state_dict())
        self._compare(progress=1.0, is_last=True)

    def outcome(self) -> str | None:
        if not 0 < self.step < self.trainer.steps:
            return None
        return (
            f"The held-out loss was lowest at step {self.step:,}, and later steps overfitted, so the model comes from "
            "the weights of that step."
        )

    def _compare(self, progress: float, is_last: bool) -> None:
        """Keep the EMA's weights if they are clearly better. The last are annealed, so unless clearly worse."""
        losses = self._penalised_losses(progress).float()
        rise, error = self._rise(losses)
        self.compared = self.trainer.steps
        self.has_risen = rise > 0
        if is_last:
            max_rise = max(ERRORS_TO_BE_WORSE * error, SHARE_TO_BE_WORSE * float(losses.mean().abs()))
        else:
            max_rise = -ERRORS_TO_BE_BETTER * error
        if rise < max_rise:
            self.best.load_state_dict(self.trainer.ema.average.state_dict())
            self.trainer.result = self.best
            if not self.annealing_from:
                self.losses = losses
                self.step = self.trainer.steps

    def _rise(self, losses: Tensor) -> tuple[float, float]:
        """How far the mean loss is above the best one, and the standard error of that. The first is a sure gain."""
        if not self.step:
            return -1.0, 0.0
        rises = losses - self.losses
        return float(rises.mean()), float(rises.std(correction=0)) / math.sqrt(max(len(rises) - 1, 1))

    def _penalised_losses(self, progress: float) -> Tensor:
        """With few examples, the held-out loss is still falling when samples begin to resemble the training ones."""
        losses = validation_losses(self.trainer, self.held_out, progress)
        penalty = min(EXAMPLES_FOR_A_FULL_PENALTY / self.example_count, 1)
        if penalty < MIN_PENALTY or not self.training.holds_out_typical_examples:
            return losses
        training_loss = validation_losses(self.trainer, self.training, progress).mean()
        return losses + penalty * (losses - training_loss)

    def _go_back_if_due(self, steps_left: int) -> None:
        """Begin annealing, if the loss has risen for long or the steps that are left are just enough."""
        wanted = max(self.step, MIN_ANNEALING_STEPS)
        if steps_left < wanted / 2:  # the run's own decay is then the better end
            return
        is_far_behind = self.compared >= PATIENCE * self.step + MIN_STEPS_BEHIND
        may_end_early = self.trainer.plan.minutes is not None
        if steps_left <= wanted or (is_far_behind and may_end_early):
            self.annealing_from = self.trainer.steps
            self.annealing_steps = min(wanted, steps_left)
            self.trainer.model.load_state_dict(self.best.state_dict())
            self._anneal()

    def _anneal(self) -> None:
        self.trainer.lr_schedule = self._annealing_factor
        self.trainer.extra_averages.append(self.annealed)

    def _annealing_factor(self, step: int, progress: float) -> float:
        return ANNEALING_RATE * max(1 - (step - self.annealing_from) / self.annealing_steps, 0)

    def _is_annealed(self) -> bool:
        return self.trainer.steps >= self.annealing_from + self.annealing_steps

    def state_dict(self) -> State:
        counters = {name: getattr(self, name) for name in COUNTERS} | {"updates": self.annealed.steps}
        tensors = self.best.state_dict(prefix="best:model:") | self.annealed.average.state_dict(prefix="best:annealed:")
        return State({"best": counters}, tensors | {"best:losses": self.losses})

    def load_state_dict(self, state: State) -> None:
        counters = state.values["best"]
        for name in COUNTERS:
            setattr(self, name, counters[name])
        tensors = tensorfile.part(state.tensors, "best")
        self.losses = tensors["losses"]
        self.best.load_state_dict(tensorfile.part(tensors, "model"))
        self.annealed.average.load_state_dict(tensorfile.part(tensors, "annealed"))
        self.annealed.steps = counters["updates"]
        if self.step:
            self.trainer.result = self.best
        if self.annealing_from:
            self._anneal()
            self.trainer.has_stopped_early = self._is_annealed()
