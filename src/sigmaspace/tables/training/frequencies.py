"""Correcting how often a table's model samples each value, with the time that early stopping leaves over."""

from collections.abc import Callable
from itertools import takewhile

import torch

from sigmaspace import cluster
from sigmaspace.mixture.calibration import FIRST_SEED
from sigmaspace.model.base import BaseModel
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.model.preconditioning import columns_of

#: A smaller table's own frequencies are less certain than the model's.
MIN_ROWS = 2000
#: Each round has half as many samples as the table has rows, within these limits.
ROUNDS, MIN_IN_A_ROUND, MAX_IN_A_ROUND = 10, 4096, 12288
#: Columns that depend on each other would each be corrected for the same error, so the first step is cautious.
FIRST_STEP = 0.6


def fit_frequencies(model: BaseModel, rows: int, precision: str, has_time: Callable[[int], bool]) -> None:
    """Sample and correct in rounds, with falling steps that average out the samples' noise.

    A network's small errors add up along a sample's path, and leave a common value off by up to a point in a hundred.
    `has_time(rounds)` says whether there is time for another round after so many.
    """
    columns, count = columns_of(model.denoiser), min(max(rows // 2, MIN_IN_A_ROUND), MAX_IN_A_ROUND)
    if columns is None or model.conditioners or rows < MIN_ROWS:
        return

    def fitted() -> dict[str, object]:
        for done in takewhile(has_time, range(ROUNDS)):
            job = SamplingJob(model, count, first=FIRST_SEED + done * count, precision=precision, tuned=False)
            y = torch.cat([job.integrate(part) for part in job.batches()])
            columns.correct_frequencies(y, FIRST_STEP / (1 + FIRST_STEP * done))
        return {name: bias.tolist() for name, bias in columns.state_dict().items()}

    columns.load_state_dict({name: torch.tensor(bias) for name, bias in cluster.on_rank_zero(fitted).items()})
