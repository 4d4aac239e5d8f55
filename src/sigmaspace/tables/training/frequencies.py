"""Correcting how often a table's model samples each value, in the last seconds of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import cast

import torch

from sigmaspace import cluster
from sigmaspace.mixture.calibration import FIRST_SAMPLE
from sigmaspace.model.base import BaseModel
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.model.preconditioning import ColumnPreconditioning, columns_of
from sigmaspace.training.hooks import Clock, Hook
from sigmaspace.training.trainer import Trainer

#: A smaller table's own frequencies are less certain than the model's.
MIN_ROWS = 2000
ROUNDS = 10
#: Each round has half as many samples as the table has rows, within these limits.
MIN_IN_A_ROUND = 4096
MAX_IN_A_ROUND = 12288
#: Until a round has been timed, training on a row is taken to last as long as so many evaluations of it.
EVALUATIONS_PER_ROW_TRAINED = 6
#: Columns that depend on each other would each be corrected for the same error, so the first step is cautious.
FIRST_STEP = 0.6


@dataclass(frozen=True)
class CorrectFrequencies(Hook):
    """Ends a run on a table of so many `rows`, within its budget in minutes."""

    trainer: Trainer
    rows: int

    def finish(self, clock: Clock) -> None:
        trainer = self.trainer
        plan = trainer.plan
        if not (plan.minutes and trainer.has_learnt and can_correct_frequencies(trainer.result, self.rows)):
            return
        started = clock.seconds
        rows_trained = trainer.steps * len(trainer.share)
        evaluations = _samples_in_a_round(self.rows) * trainer.result.sampler.steps
        first_round_seconds = started * evaluations / (EVALUATIONS_PER_ROW_TRAINED * rows_trained)

        def has_time(rounds_done: int) -> bool:
            now = clock.seconds
            round_seconds = (now - started) / rounds_done if rounds_done else first_round_seconds
            return now + round_seconds < plan.budget.nominal_seconds and not clock.stop.asked

        fit_frequencies(trainer.result, self.rows, plan.precision, has_time)


def can_correct_frequencies(model: BaseModel, rows: int) -> bool:
    return columns_of(model.denoiser) is not None and not model.conditioners and rows >= MIN_ROWS


def fit_frequencies(model: BaseModel, rows: int, precision: str, has_time: Callable[[int], bool]) -> None:
    """Sample and correct in rounds, with falling steps that average out the samples' noise.

    A network's small errors add up along a sample's path, and leave a common value off by up to a point in a hundred.
    `has_time(rounds)` says whether there is time for another round after so many.
    """
    if not can_correct_frequencies(model, rows):
        return
    columns = cast(ColumnPreconditioning, columns_of(model.denoiser))
    count = _samples_in_a_round(rows)

    def corrected_state() -> dict[str, object]:
        for done in takewhile(has_time, range(ROUNDS)):
            job = SamplingJob(model, count, first=FIRST_SAMPLE + done * count, precision=precision, tuned=False)
            y = torch.cat([job.final_states(batch) for batch in job.batches()])
            columns.correct_frequencies(y, FIRST_STEP / (1 + FIRST_STEP * done))
        return {name: tensor.tolist() for name, tensor in columns.state_dict().items()}

    state = cluster.on_rank_zero(corrected_state)
    columns.load_state_dict({name: torch.tensor(values) for name, values in state.items()})


def _samples_in_a_round(rows: int) -> int:
    return min(max(rows // 2, MIN_IN_A_ROUND), MAX_IN_A_ROUND)
