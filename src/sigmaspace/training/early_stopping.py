"""When a run compares its weights with its best ones, and when it goes back to those."""

from torch import Tensor

from sigmaspace.data.source import ArraySource, Source
from sigmaspace.training.monitor import validation_losses
from sigmaspace.training.step import Trainer

#: Before so many epochs, a loss that rises does so by chance.
MIN_EPOCHS = 8
#: The gap to the training rows' loss counts in full for a table of so few rows, and less in proportion for more.
ROWS_FOR_A_FULL_PENALTY, MIN_PENALTY = 600, 0.03


def stop_early(trainer: Trainer, training: Source, held_out: Source | None, done: float) -> float:
    """Do what is due after a step, with a share `done` of the budget spent. Returns 1 if the run is to end now.

    A budget in steps is always spent, so its annealing waits for the end.
    """
    best, steps, settings = trainer.best, trainer.steps, trainer.settings
    if not best or held_out is None or not isinstance(training, ArraySource):
        return done
    done = 1.0 if best.is_annealed(steps) else done
    if done >= 1 and best.annealed.steps:
        trainer.ema.average.load_state_dict(best.annealed.average.state_dict())
    if done >= 1 or best.is_due(steps):
        losses = _penalised_losses(trainer, training, held_out, done).float()
        best.consider(trainer.ema.average, steps, losses, is_last=done >= 1)
    if done < 1 and steps * settings["batch"] >= MIN_EPOCHS * len(training.rows):
        best.go_back_if_due(trainer.model, steps, round(steps / done) - steps, may_end_early="minutes" in settings)
    return done


def _penalised_losses(trainer: Trainer, training: ArraySource, held_out: Source, done: float) -> Tensor:
    """In a small table, the held-out loss is still falling when samples begin to resemble the training rows."""
    losses = validation_losses(trainer, held_out, done)
    penalty = min(ROWS_FOR_A_FULL_PENALTY / len(training.rows), 1)
    if penalty < MIN_PENALTY or not training.holds_out_typical_rows:
        return losses
    return losses + penalty * (losses - validation_losses(trainer, training, done).mean())
