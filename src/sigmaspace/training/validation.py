"""The loss of the EMA model on a fixed set of examples, with fixed noise."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.source import Source
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.ema import constants
from sigmaspace.maths.objectives import Objective
from sigmaspace.model.base import BaseModel
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.training.batches import encoded
from sigmaspace.training.losses import loss_terms, paired
from sigmaspace.training.trainer import Trainer

#: Validation takes about this many values, in a count of examples within these limits.
VALIDATION_ELEMENTS = 2**17
MIN_VALIDATED = 8
MAX_VALIDATED = 2048
#: Choosing between weights takes this many times the draws that plotting their loss does.
DRAWS_TO_CHOOSE_BY = 4


def validated_count(model: BaseModel) -> int:
    return min(max(VALIDATION_ELEMENTS // math.prod(model.codec.shape), MIN_VALIDATED), MAX_VALIDATED)


@torch.no_grad()
def validation_losses(trainer: Trainer, source: Source, progress: float, count: int | None = None) -> Tensor:
    """The loss of each of the source's first examples, [N]. Every rank must call this, and computes a share."""
    model = trainer.ema.average
    copy_buffers_from_rank_zero(model)
    count = count or validated_count(model)
    repeats = 1
    if trainer.plan.keeps_best and source.example_count is not None:
        draws = DRAWS_TO_CHOOSE_BY * count
        count = min(source.example_count, count)
        repeats = draws // count

    examples = source.head(count)
    if repeats > 1:
        examples = examples.rows(np.tile(np.arange(count), repeats))
    losses = cluster.in_shares(len(examples.y), lambda share: _losses(trainer, examples, share, progress))
    return losses.view(repeats, -1).mean(0)


def _losses(trainer: Trainer, examples: Batch, share: range, progress: float) -> Tensor:
    model = trainer.ema.average
    own_rows = slice(share.start, share.stop)
    batch = encoded(examples.rows(own_rows), model.codec, model.conditioners, trainer.device)

    # Everything is drawn for all of the examples, so that none's draws depend on how they are shared.
    generator = torch.Generator(trainer.device).manual_seed(0)
    whole = batch.y.new_zeros(len(examples.y), *batch.y.shape[1:])
    whole[own_rows] = batch.y
    batch = batch._replace(y=model.codec.dequantise(whole, generator)[own_rows])
    draws = paired(model, batch, cast(Objective, model.objective).draw(whole, generator).rows(own_rows))
    state = trainer.training_state(progress)

    def losses(rows: slice) -> Tensor:
        terms = loss_terms(model, model.denoiser, batch.rows(rows), draws.rows(rows), state)
        return terms.get("plain_loss", terms["loss"])

    return Evaluator.of(model, trainer.plan.precision).map(losses, len(share))


def copy_buffers_from_rank_zero(model: BaseModel) -> None:
    """Each rank has its own statistics of a batch norm, say, and rank zero's are those that are saved."""
    fixed = constants(model)
    for name, buffer in model.named_buffers():
        if name not in fixed:
            cluster.copy_from_rank_zero(buffer)
