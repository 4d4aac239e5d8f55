"""One column's distribution, as a table of quantiles that says where a network sees each value."""

from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.tables.privacy.tallies import Tally

#: A value that holds this share of a column, in this many rows, is a point mass.
POINT_MASS_SHARE, MIN_IN_A_POINT_MASS = 0.005, 5
#: A column has no values but those that were seen if at most this share of its rows hold one that is seen once.
MAX_SEEN_ONCE = 0.02
#: Other values are pooled in about this many intervals, each of at least so many rows.
INTERVALS, MIN_IN_AN_INTERVAL, MIN_IN_A_COMPONENT = 96, 5, 20
#: A space between two values is empty if it is this many times as wide as the five values beside it.
REACH = 4
#: What lies beyond an empty space is a mode of its own if it holds this share of the values.
MIN_MODE = 0.05
#: Room in the model's space goes by the square root of a share, which is at least this.
MIN_ROOM = 0.02
#: The values of an interval may all be this much rounder than their column's.
ROUNDER = (10**6, 10**5, 10**4, 5000, 1000, 500, 100, 50, 10, 5)


class Piece(NamedTuple):
    """A gap, a point mass or an interval of a column, which is mapped linearly to a range of the model's space.

    Attributes:
        low, high: its ends, which are equal for a point mass, and None for the gap.
        step: what an interval's values are multiples of, or 0.
        start, end: its range in the model's space.
        share: the share of the rows that it holds.
        component: its component of the column's mixture. Neighbouring intervals share one.
    """

    low: float | None
    high: float | None
    step: float
    start: float
    end: float
    share: float
    component: int

    @property
    def is_point(self) -> bool:
        return self.low == self.high


def fit_marginal(column: Tally, step: float, ordered: bool, most_points: int, components: int) -> list[Piece]:
    """The pieces of a column of multiples of `step`, in rising order with the gap first.

    At most `most_points` values are point masses. The rest are pooled in about so many `components`.
    """
    seen, counts = column.values, column.rows
    is_point = _point_masses(column, ordered, most_points)
    pooled = np.where(is_point, 0, column.holders + column.absorbed)
    starts = _interval_starts(seen, pooled)
    starts = np.flatnonzero(starts | is_point | np.r_[True, is_point[:-1]][: len(seen)])
    lasts, points = np.r_[starts[1:], len(seen)][: len(starts)] - 1, is_point[starts]
    lows, highs = _ends(seen, is_point, starts, lasts, step)
    steps = [
        _roundness(seen[first : last + 1], step) if ordered else step for first, last in zip(starts, lasts, strict=True)
    ]

    total = max(pooled.sum(), 1)
    bins = (np.cumsum(pooled) - pooled)[starts] * max(min(components, total // MIN_IN_A_COMPONENT), 1) // total
    # Two modes with nothing between them are kept apart, as point masses are.
    apart = np.r_[False, ~points[1:] & ~points[:-1] & (lows[1:] - highs[:-1] > highs[:-1] - lows[:-1])][: len(starts)]
    below = (np.cumsum(counts) - counts)[starts] / max(counts.sum(), 1)
    apart &= np.minimum(below, 1 - below) >= MIN_MODE
    opens = points | apart | np.r_[True, points[:-1] | (np.diff(bins) > 0)][: len(starts)]
    sizes = np.add.reduceat(counts, starts) if len(seen) else counts
    rows: list[tuple[float | None, float | None, float]] = list(zip(lows.tolist(), highs.tolist(), steps, strict=True))
    if gaps := column.gaps:
        rows, sizes, opens = [(None, None, 0.0), *rows], np.r_[gaps, sizes], np.r_[True, opens]
        points, apart = np.r_[True, points], np.r_[False, apart]
    shares, owners = sizes / sizes.sum(), np.cumsum(opens) - 1
    ranges = _ranges(shares, owners, points, apart)
    return [
        Piece(*row, round(start, 7), round(end, 7), float(f"{share:.5g}"), owner)
        for row, (start, end), share, owner in zip(rows, ranges.tolist(), shares, owners.tolist(), strict=True)
    ]


def _point_masses(column: Tally, ordered: bool, most: int) -> np.ndarray:
    """The categories, or the values that repeat. A rare number is not among them, unless nearly all repeat."""
    counts, holders = column.rows, column.holders
    nearly_all_repeat = (holders == 1).sum() <= MAX_SEEN_ONCE * holders.sum()
    closed = len(counts) <= most and column.may_be_listed and nearly_all_repeat
    least = max(POINT_MASS_SHARE * holders.sum(), MIN_IN_A_POINT_MASS, column.min_count)
    is_point = holders >= (0 if closed or not ordered or len(counts) == 1 else least)
    is_point[np.argsort(-counts, kind="stable")[most:]] = False
    return is_point


def _interval_starts(seen: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Intervals hold equal counts, but fewer in the tails. Each ends near its quantile, at a jump if there is one."""
    places, total, starts = np.flatnonzero(pooled), int(pooled.sum()), np.zeros(len(seen), bool)
    usual = max(total / INTERVALS, MIN_IN_AN_INTERVAL)
    tail = np.cumsum(MIN_IN_AN_INTERVAL * 1.5 ** np.arange(np.log(usual / MIN_IN_AN_INTERVAL) // np.log(1.5)))
    edge = tail[-1] if len(tail) else 0
    middle = np.linspace(edge, total - edge, int((total - 2 * edge) / usual) + 1)[1:-1]
    ranks = np.r_[0, tail, middle, total - tail[::-1], total]
    below, jumps = np.cumsum(pooled[places])[:-1], np.diff(seen[places])
    downwards, upwards = _spans(seen[places])
    stands_out = jumps / np.minimum(downwards[:-1], upwards[1:])
    for before, rank, after in zip(ranks, ranks[1:], ranks[2:], strict=False):
        first, last = np.searchsorted(below, [(before + rank) / 2, (rank + after) / 2])
        if first < last:
            near = stands_out[first:last]
            chosen = near.argmax() if near.max() > REACH else len(near) // 2
            starts[places[first + chosen + 1]] = True
    return starts


def _spans(rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each value is from the fifth below it, and from the fifth above. The ends have no such measure."""
    places = np.arange(len(rising))
    below, above = (rising[(places + way * MIN_IN_AN_INTERVAL).clip(0, len(rising) - 1)] for way in (-1, 1))
    return np.where(rising > below, rising - below, np.inf), np.where(above > rising, above - rising, np.inf)


def _ends(
    seen: np.ndarray, is_point: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Intervals meet between their values, so that none is stored, unless the space is far wider than they are."""
    if is_point.all():
        return seen, seen
    (downwards, upwards), rank = _spans(seen[~is_point]), (np.cumsum(~is_point) - 1).clip(0)
    points, room = is_point[firsts], (seen[firsts[1:]] - seen[lasts[:-1]] - step).clip(0)

    def whole(length: np.ndarray) -> np.ndarray:
        return np.floor(length / step + 1e-6) * step if step else length

    def reached(length: np.ndarray, span: np.ndarray) -> np.ndarray:
        return whole(np.where(room <= REACH * span, length, np.minimum(span / 2, length)))

    half = whole(room / 2)
    up = np.r_[reached(np.where(points[1:], room, half), downwards[rank[lasts[:-1]]]), 0]
    down = np.r_[0, reached(np.where(points[:-1], room, room - half), upwards[rank[firsts[1:]]])]
    lows, highs = seen[firsts] - down - step / 2, seen[lasts] + up + step / 2
    return np.where(points, seen[firsts], lows), np.where(points, seen[firsts], highs)


def _roundness(values: np.ndarray, step: float) -> float:
    """Ages may be whole years, but for infants'. Samples of an interval are as round as its values were."""
    if not step:
        return step
    multiples = np.round(values / step)
    return next((float(f"{step * factor:.12g}") for factor in ROUNDER if not (multiples % factor).any()), step)


def _ranges(shares: np.ndarray, owners: np.ndarray, points: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """The range [pieces, 2] of each piece under y = 0.5 ndtri(u), with a mean of zero.

    u is the rank, but that rare components get more room than their share, and a point mass takes only the
    middle of its room. It is then a mode of its own, which a sampler's small errors do not leave. So is what
    follows a piece that is set `apart`.
    """
    totals = np.bincount(owners, shares)
    rooms = np.maximum(np.sqrt(totals), MIN_ROOM)[owners] * shares / totals[owners]
    edges = np.r_[0, np.cumsum(rooms)] / rooms.sum()
    middles = (edges[:-1] + edges[1:]) / 2
    edges[0], edges[-1] = middles[0] / 4, 1 - (1 - middles[-1]) / 4
    edges, middles = (0.5 * torch.special.ndtri(torch.from_numpy(u)).numpy() for u in (edges, middles))
    radii = np.minimum(middles - edges[:-1], edges[1:] - middles) / 2
    ranges = np.where(points, [middles - radii, middles + radii], [edges[:-1], edges[1:]]).T
    below = np.cumsum(shares) - shares
    spaces = apart * np.sqrt(below * (1 - below).clip(0))
    ranges += np.cumsum(spaces / max(spaces.sum(), 1))[:, None]
    return ranges - shares @ ranges.mean(1)
