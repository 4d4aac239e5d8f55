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
from sigmaspace.tables.metrics.distances import without_gaps
from sigmaspace.tables.privacy.groups import row_hashes

#: A category with more levels gives each a random corner of a cube with this many dimensions.
MAX_DIMENSIONS = 24
MAX_ROWS_FOR_QUANTILES = 10_000
ROWS_BETWEEN_KNOTS = 25
MAX_KNOTS = 64
MAX_HELD_OUT_ROWS = 25_000
#: The training rows that are searched have at most this many coordinates in all.
MAX_SEARCHED = 10**8
ROWS_AT_A_TIME = 4096
MIN_EXCESS_OF_COPIES = 0.01


class QuantileEmbedding:
    """An ordered column as two coordinates: its quantile, so that no tail outweighs other columns, and its gap.

    The quantile is linear between a few knots. With one for each real row, those would be evenly spaced, and so
    further from each other than new rows are from them.
    """

    def __init__(self, real: np.ndarray) -> None:
        stride = math.ceil(len(real) / MAX_ROWS_FOR_QUANTILES)
        values, counts = np.unique(without_gaps(real[::stride]), return_counts=True)
        knots = np.zeros(0, int)
        if len(values):
            ranks = np.linspace(1, counts.sum(), np.clip(counts.sum() // ROWS_BETWEEN_KNOTS, 1, MAX_KNOTS) + 1)
            knots = np.unique(counts.cumsum().searchsorted(ranks))
        self.values = values[knots]
        self.quantiles = ((counts.cumsum() - counts / 2) / max(counts.sum(), 1) - 0.5)[knots]

    def __call__(self, column: np.ndarray) -> np.ndarray:
        is_gap = np.isnan(column)
        quantiles = np.interp(column, self.values, self.quantiles) if len(self.values) else 0
        return np.column_stack([np.where(is_gap, 0, quantiles), is_gap])


class LevelEmbedding:
    """A category as points that are 1 apart, or about 1 if there are many. The first two are a gap and a new level."""

    def __init__(self, real: np.ndarray, random: np.random.Generator) -> None:
        self.levels = np.unique(without_gaps(real))
        count = len(self.levels) + 2
        if count <= MAX_DIMENSIONS:
            self.points = np.eye(count) / math.sqrt(2)
        else:
            self.points = random.choice([-1, 1], (count, MAX_DIMENSIONS)) / math.sqrt(2 * MAX_DIMENSIONS)

    def __call__(self, column: np.ndarray) -> np.ndarray:
        codes = np.where(np.isin(column, self.levels), 2 + np.searchsorted(self.levels, column), np.isnan(column))
        return self.points[codes]


class Space:
    """Rows as points, whose distance is the root mean square of the distances in each column."""

    def __init__(self, real: np.ndarray, ordered: Sequence[bool]) -> None:
        random = np.random.default_rng(0)
        self.embeddings: list[QuantileEmbedding | LevelEmbedding] = []
        for column, is_ordered in zip(real.T, ordered, strict=True):
            if is_ordered:
                self.embeddings.append(QuantileEmbedding(column))
            else:
                self.embeddings.append(LevelEmbedding(column, random))

    def points(self, rows: np.ndarray) -> np.ndarray:
        parts = [embed(column) for embed, column in zip(self.embeddings, rows.T, strict=True)]
        return (np.column_stack(parts) / math.sqrt(len(parts))).astype(np.float32)

    def nearest(
        self, rows: np.ndarray, among: np.ndarray, left_out: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's least distance, and the index of the row at it. `left_out` has an index that each row skips."""
        queries = self.points(rows)
        best = np.full(len(rows), np.inf)
        closest = np.zeros(len(rows), np.int64)
        for start in range(0, len(among), ROWS_AT_A_TIME):
            candidates = self.points(among[start : start + ROWS_AT_A_TIME])
            squares = (-2 * queries) @ candidates.T  # |q - c|^2, but for |q|^2, which is the same along a row
            squares += np.square(candidates).sum(1)
            if left_out is not None:
                in_chunk = (start <= left_out) & (left_out < start + len(candidates))
                squares[in_chunk, left_out[in_chunk] - start] = np.inf
            places = squares.argmin(1)
            # Measured again without the cancellation, so that equal distances tie.
            exact = np.linalg.norm(queries.astype(np.float64) - candidates[places], axis=1).round(7)
            is_better = (exact < best) & np.isfinite(squares[np.arange(len(rows)), places])
            best[is_better] = exact[is_better]
            closest[is_better] = start + places[is_better]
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

    def share_within(self, percent: float) -> tuple[float, float]:
        """The share of the samples, and of new rows, whose distance is under a percentile of the new rows'."""
        threshold = self.search.usual.quantile(percent / 100)
        of_samples, of_new = ((rows < threshold).double().mean() for rows in (self.search.distances, self.search.usual))
        return float(of_samples), float(of_new)

    def percentiles(self, percent: float) -> tuple[float, float]:
        """A percentile of the samples' distances, and the same of new rows'."""
        return float(self.search.distances.quantile(percent / 100)), float(self.search.usual.quantile(percent / 100))


def closest_records(
    samples: np.ndarray, training: np.ndarray, held_out: np.ndarray | None, ordered: Sequence[bool]
) -> ClosestRecords:
    """The samples are in random order. With no `held_out` rows, training rows stand in, each with itself left out."""
    space = Space(training, ordered)
    random = np.random.default_rng(0)
    dimensions = space.points(samples[:1]).size
    searched = random.permutation(len(training))[: max(MAX_SEARCHED // dimensions, 2)]
    among = training[searched]
    if held_out is not None:
        held_out = random.permutation(held_out)[:MAX_HELD_OUT_ROWS]

    distances, rows = space.nearest(samples[:MAX_QUERIES], among)
    usual = _usual_distances(space, among, held_out)
    search = Memorising(torch.from_numpy(distances), torch.from_numpy(searched[rows]), torch.from_numpy(usual))
    copies, too_many_copies = _exact_copies(samples, training, held_out)
    if held_out is None:
        return ClosestRecords(search, copies, None, len(among), too_many_copies, too_near=False)

    queries = samples[: 4 * MAX_QUERIES]
    count = min(len(among), len(held_out))
    nearer = nearer_share(space, queries, among[:count], held_out[:count])
    standard_error = math.sqrt(1 / len(queries) + 2 / count) / 2  # the real rows are a sample too
    too_near = nearer - 0.5 > critical() * standard_error
    return ClosestRecords(search, copies, nearer, len(among), too_many_copies, too_near)


def _usual_distances(space: Space, training: np.ndarray, held_out: np.ndarray | None) -> np.ndarray:
    """The distances from new rows to their closest training rows."""
    if held_out is not None:
        distances, _ = space.nearest(held_out[:MAX_QUERIES], training)
    else:
        queries = training[:MAX_QUERIES]
        distances, _ = space.nearest(queries, training, left_out=np.arange(len(queries)))
    return distances


def _exact_copies(
    samples: np.ndarray, training: np.ndarray, held_out: np.ndarray | None
) -> tuple[tuple[float, float], bool]:
    """The shares of the samples and of new rows that equal a training row, and whether the first is clearly higher."""
    hashes, counts = np.unique(row_hashes(training.T), return_counts=True)
    of_samples = np.isin(row_hashes(samples.T), hashes)
    of_new = np.repeat(counts > 1, counts)  # training rows that equal another
    if held_out is not None:
        of_new = np.isin(row_hashes(held_out.T), hashes)
    is_significant = share_z(of_samples.sum(), len(of_samples), of_new.sum(), len(of_new)) > critical()
    is_large = of_samples.mean() - of_new.mean() > MIN_EXCESS_OF_COPIES
    return (float(of_samples.mean()), float(of_new.mean())), bool(is_significant and is_large)


def nearer_share(space: Space, samples: np.ndarray, training: np.ndarray, held_out: np.ndarray) -> float:
    """P(d(x, training) < d(x, held_out)) + P(they tie) / 2, which is a half for new rows and sets of one size."""
    to_training, _ = space.nearest(samples, training)
    to_held_out, _ = space.nearest(samples, held_out)
    return float(np.mean(1 + np.sign(to_held_out - to_training)) / 2)
