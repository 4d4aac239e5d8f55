"""Teaching a table's model to be given cells, and the rare values as well as the common ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.source import ArraySource
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.objectives import Draws
from sigmaspace.model.base import BaseModel
from sigmaspace.tables.model.preconditioning import GIVEN, PRESENT, ColumnPreconditioning, columns_of
from sigmaspace.training.randomising import StepRandomness

#: The share of training rows that are given some of their cells, at the lowest noise level and at the highest.
#: Under little noise, every cell is as good as given.
MIN_CONDITIONED_SHARE = 0.15
MAX_CONDITIONED_SHARE = 0.85
#: One row in so many of a batch is oversampled, and this share of those is given nothing but its rare cell.
OVERSAMPLED_EVERY = 8
ALONE_SHARE = 0.5
#: A value is oversampled by its count to this power. Counts start at so many rows, since fewer would be memorised.
RARITY_POWER = -0.7
MIN_ROWS = 30
#: Every interval of a measurement is rare, but learns from its neighbours. At full weight they crowd out a rare class.
INTERVAL_WEIGHT = 0.1
CELLS_AT_A_TIME = 2**18


class CellDraws(NamedTuple):
    """The uniform numbers that decide what each row is given. `each` is [B, C], and the others are [B, 1].

    Attributes:
        kind: whether it is told anything, and whether it is told its gaps.
        share, each: what share of its cells it is given, and which.
        alone, pick: for an oversampled row, whether its rare cell is all that it is given, and which cell that is.
    """

    kind: Tensor
    share: Tensor
    each: Tensor
    alone: Tensor
    pick: Tensor

    @classmethod
    def like(cls, y: Tensor, generator: torch.Generator) -> "CellDraws":
        for_any = torch.rand(len(y), 2 + y.shape[1], generator=generator, device=y.device)
        for_oversampled = torch.rand(len(y), 2, generator=generator, device=y.device)
        return cls(*for_any.tensor_split([1, 2], dim=1), *for_oversampled.split(1, dim=1))

    def rows(self, index: slice) -> "CellDraws":
        return CellDraws(*(numbers[index] for numbers in self))


def rarities(columns: ColumnPreconditioning, y: Tensor) -> Tensor:
    """The weight r_j of each cell of y [B, C], which depends only on that cell."""
    counts, is_point = columns.counts_and_kinds(y)
    return counts.clamp(min=MIN_ROWS) ** RARITY_POWER * torch.where(is_point, 1.0, INTERVAL_WEIGHT)


def is_oversampled(places: Tensor) -> Tensor:
    """For places in a whole batch."""
    return places % OVERSAMPLED_EVERY == OVERSAMPLED_EVERY - 1


@dataclass(frozen=True, eq=False)
class Oversampled(ArraySource):
    """Some places of each batch hold a row that is drawn with the weight sum_j r_j.

    Such a row is given its cell j with a probability in proportion to r_j. So the pair is drawn with the weight r_j,
    which depends only on what is given, and the distribution of the other cells is the true conditional one.
    """

    cumulative: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, source: ArraySource, model: BaseModel) -> "Oversampled":
        columns = cast(ColumnPreconditioning, columns_of(model.denoiser))
        examples = source.data.examples
        weights = []
        for rows in np.array_split(source.rows, examples.size // CELLS_AT_A_TIME + 1):
            y = model.codec.encode(examples[rows]).to(model.device)
            weights.append(rarities(columns, y).sum(1).cpu().double().numpy())
        cumulative = np.concatenate(weights).cumsum()
        return cls(source.data, source.rows, source.fetching, source.ignores_layout, cumulative=cumulative)

    def indices(self, size: int, seed: int, share: slice) -> Callable[[int], np.ndarray]:
        in_turn = super().indices(size, seed, share)
        is_drawn = is_oversampled(torch.arange(size)[share]).numpy()

        def of_step(step: int) -> np.ndarray:
            uniform = np.random.default_rng([seed, 3, step]).random(size)[share]
            drawn = self.rows[np.searchsorted(self.cumulative, uniform * self.cumulative[-1])]
            return np.where(is_drawn, drawn, in_turn(step))

        return of_step


@dataclass(frozen=True)
class GiveCells:
    """Adds the condition `cells` to each batch. If the run `oversamples`, its batches come from `Oversampled`."""

    columns: ColumnPreconditioning
    oversamples: bool

    def __call__(self, batch: Batch, draws: Draws, randomness: StepRandomness) -> tuple[Batch, Draws]:
        uniform = CellDraws.like(randomness.whole(batch.y), randomness.generator).rows(randomness.share)
        places = torch.arange(randomness.batch_size, device=batch.y.device)[randomness.share]
        cells, draws = with_cells(self.columns, batch.y, draws, uniform, is_oversampled(places) & self.oversamples)
        return batch._replace(condition={**batch.condition, "cells": cells}), draws


def with_cells(
    columns: ColumnPreconditioning, y: Tensor, draws: Draws, uniform: CellDraws, oversampled: Tensor
) -> tuple[Tensor, Draws]:
    """The condition `cells` for training rows y [B, C], and their draws.

    Some rows are told nothing. The rest are given a random share of their cells, and half of those are told which
    cells are gaps, as they are in imputation. The rows that are `oversampled` [B] are given a rare cell too, and have
    more noise, under which it says more.
    """
    quantile = torch.where(oversampled, draws.uniform.sqrt().clamp(max=1 - 1e-6), draws.uniform)
    chance = MIN_CONDITIONED_SHARE + (MAX_CONDITIONED_SHARE - MIN_CONDITIONED_SHARE) * quantile[:, None] ** 2
    chance = torch.where(oversampled[:, None], uniform.alone >= ALONE_SHARE, chance)
    is_conditioned = uniform.kind < chance
    knows_gaps = uniform.kind < chance / 2

    cumulative = rarities(columns, y).cumsum(1)
    rare_column = (cumulative[:, :-1] <= uniform.pick * cumulative[:, -1:]).sum(1, keepdim=True)
    is_given = oversampled[:, None] & (torch.arange(y.shape[1], device=y.device) == rare_column)
    is_given |= is_conditioned & (uniform.each < uniform.share)
    is_given |= knows_gaps & (y < columns.gap_ends)

    is_present = knows_gaps & columns.gap_ends.isfinite()
    states = torch.where(is_given, GIVEN, PRESENT * is_present).to(y)
    return torch.stack([states, y * is_given], dim=1), draws._replace(uniform=quantile)
