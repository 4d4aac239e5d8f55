"""What a given value says of the rest of its row, by Bayes' rule, however rare the value is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

#: A term is added only if it lowers the deviance by this much, which chance does about once in a hundred tries.
MIN_DEVIANCE = 6.0
#: Further rows of a value would only confirm what these say.
MAX_ROWS_OF_A_VALUE = 512
#: The table is represented by about this many rows, within these limits, as far as the products in a round allow.
MIN_BASE_ROWS = 1024
MAX_BASE_ROWS = 8192
MAX_PRODUCTS = 2**26
#: A component costs about as much in a round as this many of those products.
PRODUCTS_FOR_A_COMPONENT = 40
MIN_PROBABILITY = 1e-5


class ComponentLayout(NamedTuple):
    """The components of all of a table's columns in one sequence. Each field is [K].

    Attributes:
        column: the column of each, which never falls.
        is_point: whether it is a single value.
        is_ordered: whether its column's components have an order.
    """

    column: Tensor
    is_point: Tensor
    is_ordered: Tensor

    @property
    def first(self) -> Tensor:
        """The first component of each one's column."""
        return torch.searchsorted(self.column, self.column)


class Tilts(nn.Module):
    """For each value v, a few terms of ln p(v | the rest of the row), up to a constant.

        p(rest | v) ∝ p(rest) exp(t_v(rest)),    t_v = sum_m weight_m [start_m <= the component of a cell < stop_m]

    So a value is evidence about each other cell, just as that cell's own noisy x is. A network learns from common
    values how to combine such evidence, and need never have seen a rare one.

    Args:
        components: K, of all the columns together.
        terms: the most that one value has.
    """

    constant = True

    def __init__(self, components: int, terms: int) -> None:
        super().__init__()
        self.starts = nn.Buffer(torch.zeros(components, terms, dtype=torch.int32))
        self.stops = nn.Buffer(torch.zeros(components, terms, dtype=torch.int32))
        self.weights = nn.Buffer(torch.zeros(components, terms))

    def forward(self, components: Tensor, is_given: Tensor) -> Tensor:
        """What the given cells add to each component's logit, [K, B]. Both arguments are [B, C]."""
        weights = (self.weights[components] * is_given[..., None]).flatten(1)
        changes = weights.new_zeros(len(weights), len(self.weights) + 1)
        changes.scatter_add_(1, self.starts[components].flatten(1).long(), weights)
        changes.scatter_add_(1, self.stops[components].flatten(1).long(), -weights)
        return changes.cumsum(1)[:, :-1].T

    def fit(self, rows: Tensor, layout: ComponentLayout, min_count: int) -> None:
        """Fit to the components [N, C] of shuffled rows, with each column in its place in the layout.

        This is greedy iterative scaling (Della Pietra, Della Pietra and Lafferty 1997). The table's rows are weighted
        by exp(t_v). Each round finds the run of components whose weighted share is furthest from its share of v's own
        rows, and adds the term that makes them equal. No term favours what fewer than `min_count` of v's rows hold.
        """
        for buffer in self.buffers():
            buffer.zero_()
        counts = torch.bincount(rows.flatten(), minlength=len(layout.column))
        values, base_rows = _affordable(counts, layout, rows.shape, min_count)
        if not len(values):
            return
        base, importance = _base(rows, counts, base_rows)
        own = _counts_beside(values, rows, counts, layout)
        weights = importance[:, None].repeat(1, len(values))
        for term in range(self.weights.shape[1]):
            weights /= weights.sum(0)
            best = _best_terms(own, _shares(base, weights, len(counts)), weights, values, layout, min_count)
            goes_on = best.deviance > MIN_DEVIANCE
            if not goes_on.any():
                return
            values = values[goes_on]
            own = own[:, goes_on]
            weights = weights[:, goes_on]
            start, stop, weight, _ = (field[goes_on] for field in best)
            self.starts[values, term] = start.int()
            self.stops[values, term] = stop.int()
            self.weights[values, term] = weight
            cells = base[:, layout.column[start]]
            weights *= torch.where((start <= cells) & (cells < stop), weight.exp(), 1)


class TiltTerms(NamedTuple):
    """One for each of V values, with what it would take off the deviance."""

    start: Tensor
    stop: Tensor
    weight: Tensor
    deviance: Tensor


def _affordable(counts: Tensor, layout: ComponentLayout, shape: torch.Size, min_count: int) -> tuple[Tensor, int]:
    """The values to fit, and how many rows are to stand for the table. Categories come first, and then the rarest."""
    rows, columns = shape
    values = torch.nonzero(layout.is_point & (counts >= min_count) & (counts < rows))[:, 0]
    values = values[(counts[values] + rows * layout.is_ordered[values]).argsort(stable=True)]
    for_a_value = MIN_BASE_ROWS * columns + PRODUCTS_FOR_A_COMPONENT * len(counts)
    values = values[: max(MAX_PRODUCTS // for_a_value, 1)]
    base_rows = MAX_PRODUCTS // (max(len(values), 1) * columns)
    return values, min(max(base_rows, MIN_BASE_ROWS), MAX_BASE_ROWS)


def _base(rows: Tensor, counts: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """About `size` rows with their importance weights. Half are chosen so that every component is among them."""
    if len(rows) <= size:
        return rows, torch.ones(len(rows))
    rarity = counts.float().reciprocal()[rows].sum(1)
    chance = (size / 2 * (1 / len(rows) + rarity / rarity.sum())).clamp(max=1)
    is_chosen = torch.rand(len(rows), generator=torch.Generator().manual_seed(0)) < chance
    return rows[is_chosen], 1 / chance[is_chosen]


def _counts_beside(values: Tensor, rows: Tensor, counts: Tensor, layout: ComponentLayout) -> Tensor:
    """How many of each value's rows hold each component, [K, V]."""
    beside = torch.zeros(len(counts), len(values))
    for column in layout.column[values].unique().tolist():
        cells, order = rows[:, column].sort(stable=True)
        for place in torch.nonzero(layout.column[values] == column)[:, 0].tolist():
            first = int(torch.searchsorted(cells, values[place]))
            count = min(int(counts[values[place]]), MAX_ROWS_OF_A_VALUE)
            beside[:, place] = torch.bincount(rows[order[first : first + count]].flatten(), minlength=len(counts))
    return beside


def _shares(base: Tensor, weights: Tensor, components: int) -> Tensor:
    """Each component's share [K, V] of the rows `base` [N, C], under each of the `weights` [N, V]."""
    cells, order = base.flatten().sort(stable=True)
    offsets = torch.searchsorted(cells, torch.arange(components))
    return functional.embedding_bag(order // base.shape[1], weights, offsets, mode="sum")


def _best_terms(
    own: Tensor, shares: Tensor, weights: Tensor, values: Tensor, layout: ComponentLayout, min_count: int
) -> TiltTerms:
    """A term is for one component, or for all of an ordered column's up to one. `own` and `shares` are [K, V]."""
    last = torch.arange(len(own))
    ordered = last[layout.is_ordered]
    starts = torch.cat([last, layout.first[ordered]])
    stops = torch.cat([last, ordered]) + 1

    def within(each: Tensor) -> Tensor:
        below = functional.pad(each.double().cumsum(0), (0, 0, 1, 0))
        return (below[stops] - below[starts]).float()

    count = own[values, torch.arange(len(values))]
    inside = within(own)
    fitted = within(shares).clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    wanted = (inside + fitted) / (count + 1)  # as if one more row agreed with the fit
    divergence = wanted * (wanted / fitted).log() + (1 - wanted) * ((1 - wanted) / (1 - fitted)).log()
    # The weighted rows are a sample too, of an effective size 1 / sum(weights^2).
    deviance = 2 * divergence / (1 / count + weights.square().sum(0))

    favoured = torch.where(wanted > fitted, inside, count - inside)
    is_other_column = layout.column[starts, None] != layout.column[values]
    deviance, best = deviance.nan_to_num(0).where(is_other_column & (favoured >= min_count), 0).max(0)
    weight = (wanted.logit() - fitted.logit()).gather(0, best[None])[0]
    return TiltTerms(starts[best], stops[best], weight, deviance)
