"""One column's distribution, as a table of quantiles that says where a network sees each value.

The column's rising values are cut into pieces: the gap, point masses, and intervals that pool the other values.
Neighbouring intervals are grouped into the components of a mixture, and each piece gets a range of the model's space.
"""

from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.tables.privacy.tallies import Tally

#: A value that holds this share of a column, in this many rows, is a point mass.
POINT_MASS_SHARE = 0.005
MIN_IN_A_POINT_MASS = 5
#: A column has no values but those that were seen if at most this share of its rows hold one that is seen once.
MAX_SEEN_ONCE = 0.02
#: Other values are pooled in about this many intervals.
INTERVALS = 96
#: The fewest rows in an interval, and in a component of several intervals.
MIN_IN_AN_INTERVAL = 5
MIN_IN_A_COMPONENT = 20
#: From each end inwards, an interval holds this many times the rows of the one before, until that is the usual count.
TAIL_GROWTH = 1.5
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


class Partition(NamedTuple):
    """A column's pieces in rising order, before they have ranges. Each field is [P].

    Attributes:
        lows, highs, steps: as in `Piece`.
        sizes: how many rows each holds.
        is_point: whether it is a point mass or the gap.
        is_apart: whether an empty space sets it apart from the interval before it.
        opens_component: whether it is the first piece of a component.
    """

    lows: list[float | None]
    highs: list[float | None]
    steps: list[float]
    sizes: np.ndarray
    is_point: np.ndarray
    is_apart: np.ndarray
    opens_component: np.ndarray

    def with_gap(self, rows: int) -> "Partition":
        """With a first piece for the rows that have no value."""
        return Partition(
            lows=[None, *self.lows],
            highs=[None, *self.highs],
            steps=[0.0, *self.steps],
            sizes=np.r_[rows, self.sizes],
            is_point=np.r_[True, self.is_point],
            is_apart=np.r_[False, self.is_apart],
            opens_component=np.r_[True, self.opens_component],
        )


def fit_marginal(column: Tally, step: float, ordered: bool, max_points: int, components: int) -> list[Piece]:
    """The pieces of a column of multiples of `step`, in rising order with the gap first.

    At most `max_points` values are point masses. The rest are pooled in about so many `components`.
    """
    partition = _partition(column, step, ordered, max_points, components)
    if column.gaps:
        partition = partition.with_gap(column.gaps)
    shares = partition.sizes / partition.sizes.sum()
    owners = np.cumsum(partition.opens_component) - 1
    ranges = _ranges(shares, owners, partition.is_point, partition.is_apart)
    return [
        Piece(
            partition.lows[index],
            partition.highs[index],
            partition.steps[index],
            start=round(start, 7),
            end=round(end, 7),
            share=float(f"{shares[index]:.5g}"),
            component=int(owners[index]),
        )
        for index, (start, end) in enumerate(ranges.tolist())
    ]


def _partition(column: Tally, step: float, ordered: bool, max_points: int, components: int) -> Partition:
    """Cut the column's values into point masses and intervals, and group the intervals into components."""
    seen = column.values
    if not len(seen):
        none = np.zeros(0, bool)
        return Partition([], [], [], column.rows, none, none, none)
    is_mass = _point_masses(column, ordered, max_points)
    pooled = np.where(is_mass, 0, column.holders + column.absorbed)
    follows_mass = np.r_[True, is_mass[:-1]]
    firsts = np.flatnonzero(_interval_starts(seen, pooled) | is_mass | follows_mass)
    lasts = np.r_[firsts[1:], len(seen)] - 1
    is_point = is_mass[firsts]
    lows, highs = _ends(seen, is_mass, firsts, lasts, step)
    steps = [step] * len(firsts)
    if ordered:
        steps = [_roundness(seen[first : last + 1], step) for first, last in zip(firsts, lasts, strict=True)]

    # Two modes with nothing between them are kept apart, as point masses are.
    share_below = _sum_before(column.rows)[firsts] / max(column.rows.sum(), 1)
    is_apart = _follows_empty_space(lows, highs, is_point) & (np.minimum(share_below, 1 - share_below) >= MIN_MODE)

    # Components hold about equal counts of the pooled rows.
    total = max(pooled.sum(), 1)
    count = max(min(components, total // MIN_IN_A_COMPONENT), 1)
    bins = _sum_before(pooled)[firsts] * count // total
    opens_component = is_point | is_apart | np.r_[True, is_point[:-1] | (np.diff(bins) > 0)]
    sizes = np.add.reduceat(column.rows, firsts)
    return Partition(lows.tolist(), highs.tolist(), steps, sizes, is_point, is_apart, opens_component)


def _sum_before(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def _follows_empty_space(lows: np.ndarray, highs: np.ndarray, is_point: np.ndarray) -> np.ndarray:
    """Whether each piece is an interval that follows another, at a distance of more than that one's width."""
    are_intervals = ~is_point[1:] & ~is_point[:-1]
    is_far = lows[1:] - highs[:-1] > highs[:-1] - lows[:-1]
    return np.r_[False, are_intervals & is_far]


def _point_masses(column: Tally, ordered: bool, max_points: int) -> np.ndarray:
    """The categories, or the values that repeat. A rare number is not among them, unless nearly all repeat."""
    count = len(column.rows)
    holders = column.holders
    nearly_all_repeat = (holders == 1).sum() <= MAX_SEEN_ONCE * holders.sum()
    has_no_other_values = count <= max_points and column.may_be_listed and nearly_all_repeat
    if has_no_other_values or not ordered or count == 1:
        is_point = np.ones(count, bool)
    else:
        is_point = holders >= max(POINT_MASS_SHARE * holders.sum(), MIN_IN_A_POINT_MASS, column.min_count)
    commonest_first = np.argsort(-column.rows, kind="stable")
    is_point[commonest_first[max_points:]] = False
    return is_point


def _interval_starts(seen: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Whether each value starts an interval. Each ends near its quantile, at a jump if there is one."""
    places = np.flatnonzero(pooled)
    rows_below = np.cumsum(pooled[places])[:-1]
    downwards, upwards = _spans(seen[places])
    jumps = np.diff(seen[places]) / np.minimum(downwards[:-1], upwards[1:])
    ranks = _boundary_ranks(int(pooled.sum()))
    starts = np.zeros(len(seen), bool)
    for before, rank, after in zip(ranks, ranks[1:], ranks[2:], strict=False):
        first, last = np.searchsorted(rows_below, [(before + rank) / 2, (rank + after) / 2])
        if first < last:
            near = jumps[first:last]
            chosen = near.argmax() if near.max() > REACH else len(near) // 2
            starts[places[first + chosen + 1]] = True
    return starts


def _boundary_ranks(total: int) -> np.ndarray:
    """The ranks from 0 to `total` at which intervals would meet. They hold equal counts, but fewer in the tails."""
    usual = max(total / INTERVALS, MIN_IN_AN_INTERVAL)
    tail_count = np.log(usual / MIN_IN_AN_INTERVAL) // np.log(TAIL_GROWTH)
    tail = np.cumsum(MIN_IN_AN_INTERVAL * TAIL_GROWTH ** np.arange(tail_count))
    edge = tail.max(initial=0)
    middle = np.linspace(edge, total - edge, int((total - 2 * edge) / usual) + 1)[1:-1]
    return np.r_[0, tail, middle, total - tail[::-1], total]


def _spans(rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each value is from the fifth below it, and from the fifth above. The ends have no such measure."""
    places = np.arange(len(rising))
    below = rising[(places - MIN_IN_AN_INTERVAL).clip(min=0)]
    above = rising[(places + MIN_IN_AN_INTERVAL).clip(max=len(rising) - 1)]
    return np.where(rising > below, rising - below, np.inf), np.where(above > rising, above - rising, np.inf)


def _ends(
    seen: np.ndarray, is_mass: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's low and high end, for pieces that run from the values at `firsts` to those at `lasts`.

    Intervals meet between their values, so that none is stored, unless the space is far wider than they are.
    """
    if is_mass.all():
        return seen, seen
    downwards, upwards = _spans(seen[~is_mass])
    pooled_index = (np.cumsum(~is_mass) - 1).clip(0)
    is_point = is_mass[firsts]
    room = (seen[firsts[1:]] - seen[lasts[:-1]] - step).clip(0)

    def in_whole_steps(length: np.ndarray) -> np.ndarray:
        if step:
            return np.floor(length / step + 1e-6) * step
        return length

    def extension(length: np.ndarray, span: np.ndarray) -> np.ndarray:
        """How much of this `length` of the room an interval takes, if its nearest five values have this `span`."""
        return in_whole_steps(np.where(room <= REACH * span, length, np.minimum(span / 2, length)))

    # Two intervals share the room between them. Beside a point mass, an interval may have all of it.
    half = in_whole_steps(room / 2)
    up = extension(np.where(is_point[1:], room, half), downwards[pooled_index[lasts[:-1]]])
    down = extension(np.where(is_point[:-1], room, room - half), upwards[pooled_index[firsts[1:]]])
    lows = seen[firsts] - np.r_[0, down] - step / 2
    highs = seen[lasts] + np.r_[up, 0] + step / 2
    # Beside a far larger value, rounding could carry an end past its neighbour.
    lows = np.maximum(lows, np.r_[-np.inf, seen[lasts[:-1]]])
    highs = np.minimum(highs, np.r_[seen[firsts[1:]], np.inf])
    return np.where(is_point, seen[firsts], lows), np.where(is_point, seen[firsts], highs)


def _roundness(values: np.ndarray, step: float) -> float:
    """Ages may be whole years, but for infants'. Samples of an interval are as round as its values were."""
    if not step:
        return step
    multiples = np.round(values / step)
    for factor in ROUNDER:
        if not (multiples % factor).any():
            return float(f"{step * factor:.12g}")
    return step


def _ranges(shares: np.ndarray, owners: np.ndarray, is_point: np.ndarray, is_apart: np.ndarray) -> np.ndarray:
    """The range [pieces, 2] of each piece under y = 0.5 ndtri(u), with a mean of zero.

    u is the rank, but that rare components get more room than their share, and a point mass takes only the
    middle of its room. It is then a mode of its own, which a sampler's small errors do not leave. So is what
    follows a piece that is set apart.
    """
    totals = np.bincount(owners, shares)
    rooms = np.maximum(np.sqrt(totals), MIN_ROOM)[owners] * shares / totals[owners]
    edges = np.r_[0, np.cumsum(rooms)] / rooms.sum()
    middles = (edges[:-1] + edges[1:]) / 2
    # The ranks 0 and 1 would lie at infinity.
    edges[0] = middles[0] / 4
    edges[-1] = 1 - (1 - middles[-1]) / 4
    edges = _normal_quantiles(edges)
    middles = _normal_quantiles(middles)

    radii = np.minimum(middles - edges[:-1], edges[1:] - middles) / 2
    ranges = np.where(is_point, [middles - radii, middles + radii], [edges[:-1], edges[1:]]).T
    below = _sum_before(shares)
    spaces = is_apart * np.sqrt(below * (1 - below).clip(0))
    ranges += np.cumsum(spaces / max(spaces.sum(), 1))[:, None]
    return ranges - shares @ ranges.mean(1)


def _normal_quantiles(u: np.ndarray) -> np.ndarray:
    return 0.5 * torch.special.ndtri(torch.from_numpy(u)).numpy()
