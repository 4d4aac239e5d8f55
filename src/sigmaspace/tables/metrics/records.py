"""The distance to the closest record (DCR): whether samples lie nearer to the training rows than new rows do.

Tables are value matrices [N, C]. NaN is a gap.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from sigmaspace.scoring.memorising import MAX_QUERIES, Memorising
from sigmaspace.tables.metrics.chance import critical, share_z
from sigmaspace.tables.privacy.groups import row_hashes

#: A category with more levels gives each a random corner of a cube with so many dimensions.
MAX_DIMENSIONS = 24
MAX_FOR_QUANTILES, MAX_COMPARED = 10_000, 25_000
#: The training rows that are searched have at most so many coordinates in all.
MAX_SEARCHED, ROWS_AT_A_TIME = 10**8, 4096
MIN_EXCESS_OF_COPIES = 0.01


class Space:
    """Rows as points, whose distance is the root mean square of each column's.

    That is the difference of two quantiles for an ordered column, so that no tail outweighs the other columns.
    Two different levels are 1 apart, or about 1 if there are many, and a gap is about 1 from any value.
    """

    def __init__(self, real: np.ndarray, ordered: Sequence[bool]) -> None:
        self.ordered, self.columns = ordered, list[tuple[np.ndarray, np.ndarray]]()
        random, stride = np.random.default_rng(0), math.ceil(len(real) / MAX_FOR_QUANTILES)
        for column, is_ordered in zip(real.T, ordered, strict=True):
            column = column[::stride] if is_ordered else column
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if is_ordered:
                places = (counts.cumsum() - counts / 2) / counts.sum() - 0.5
            elif len(values) + 2 <= MAX_DIMENSIONS:  # with a gap, and any other level
                places = np.eye(len(values) + 2) / math.sqrt(2)
            else:
                places = random.choice([-1, 1], (len(values) + 2, MAX_DIMENSIONS)) / math.sqrt(2 * MAX_DIMENSIONS)
            self.columns.append((values, places))

    def points(self, rows: np.ndarray) -> np.ndarray:
        parts = []
        for column, is_ordered, (values, places) in zip(rows.T, self.ordered, self.columns, strict=True):
            gaps = np.isnan(column)
            if is_ordered:
                parts += [np.where(gaps, 0, np.interp(column, values, places) if len(values) else 0), gaps]
            else:
                parts.append(places[np.where(np.isin(column, values), 2 + np.searchsorted(values, column), gaps)])
        return (np.column_stack(parts) / math.sqrt(len(self.ordered))).astype(np.float32)

    def nearest(
        self, rows: np.ndarray, among: np.ndarray, own: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's least distance, and the index of the row at it. `own` has an index for each that is left out."""
        queries, each = self.points(rows), np.arange(len(rows))
        best, closest = np.full(len(rows), np.inf), np.zeros(len(rows), np.int64)
        for start in range(0, len(among), ROWS_AT_A_TIME):
            candidates = self.points(among[start : start + ROWS_AT_A_TIME])
            squares = (-2 * queries) @ candidates.T  # |q - c|^2, but for |q|^2, which is the same along a row
            squares += np.square(candidates).sum(1)
            if own is not None:
                inside = (start <= own) & (own < start + len(candidates))
                squares[inside, own[inside] - start] = np.inf
            places = squares.argmin(1)
            # Measured again without the cancellation, so that equal distances tie.
            exact = np.linalg.norm(queries.astype(np.float64) - candidates[places], axis=1).round(7)
            better = (exact < best) & np.isfinite(squares[each, places])
            best[better], closest[better] = exact[better], start + places[better]
        return best, closest


@dataclass(frozen=True)
class ClosestRecords:
    """How near samples come to the training rows, beside new real rows.

    Attributes:
        search: the distances of the first samples, and of new rows, to their closest training rows.
        copies: the share of the samples, and of new rows, that equal a training row.
        nearer: the share of the samples that are nearer to the training rows than to as many held-out rows.
            A tie counts half. It is None with no held-out rows, and then training rows stand in for new ones.
        searched: how many training rows were searched.
        too_many_copies, too_near: whether `copies` and `nearer` are too high to be chance.
    """

    search: Memorising
    copies: tuple[float, float]
    nearer: float | None
    searched: int
    too_many_copies: bool
    too_near: bool

    def percentiles(self, percent: float) -> tuple[float, float]:
        """Of the samples' distances, and of new rows'."""
        ours, real = (float(x.quantile(percent / 100)) for x in (self.search.distances, self.search.usual))
        return ours, real


def closest_records(
    ours: np.ndarray, training: np.ndarray, held_out: np.ndarray | None, ordered: Sequence[bool]
) -> ClosestRecords:
    """Our rows are in random order. With no `held_out` rows, training rows stand in, each with itself left out."""
    space, random = Space(training, ordered), np.random.default_rng(0)
    searched = random.permutation(len(training))[: max(MAX_SEARCHED // space.points(ours[:1]).size, 2)]
    among, unseen = training[searched], None if held_out is None else random.permutation(held_out)[:MAX_COMPARED]
    distances, rows = space.nearest(ours[:MAX_QUERIES], among)
    if unseen is None:
        usual, _ = space.nearest(among[:MAX_QUERIES], among, np.arange(min(len(among), MAX_QUERIES)))
    else:
        usual, _ = space.nearest(unseen[:MAX_QUERIES], among)
    search = Memorising(*map(torch.from_numpy, (distances, searched[rows], usual)))

    known, counts = np.unique(row_hashes(training.T), return_counts=True)
    made = np.isin(row_hashes(ours.T), known)
    new = np.repeat(counts > 1, counts) if unseen is None else np.isin(row_hashes(unseen.T), known)
    copies = float(made.mean()), float(new.mean())
    surely = share_z(made.sum(), len(made), new.sum(), len(new)) > critical()
    too_many = bool(surely and copies[0] - copies[1] > MIN_EXCESS_OF_COPIES)
    if unseen is None:
        return ClosestRecords(search, copies, None, len(among), too_many, False)

    queries, count = ours[: 4 * MAX_QUERIES], min(len(among), len(unseen))
    nearer = nearer_share(space, queries, among[:count], unseen[:count])
    error = math.sqrt(1 / len(queries) + 2 / count) / 2  # the real rows are a sample too
    return ClosestRecords(search, copies, nearer, len(among), too_many, nearer - 0.5 > critical() * error)


def nearer_share(space: Space, ours: np.ndarray, training: np.ndarray, held_out: np.ndarray) -> float:
    """P(d(x, training) < d(x, held_out)) + P(they tie) / 2, which is a half for new rows and sets of one size."""
    seen, unseen = (space.nearest(ours, among)[0] for among in (training, held_out))
    return float(np.mean(1 + np.sign(unseen - seen)) / 2)
