"""The rows that a search weighs rules against, and the rules that it has accepted."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.rules.constructions import Derived, Flag
from sigmaspace.tables.rules.expressions import Expression
from sigmaspace.tables.rules.rule import Axis, Construction, Rule
from sigmaspace.tables.rules.rulebook import Rulebook
from sigmaspace.tables.rules.search.profiles import Profile, common_step

#: The chance that one kind of search finds a rule among independent columns is at most this.
FALSE_DISCOVERY_RATE = 1e-3
#: A rule may be broken by this share of the rows, and by this share of those that would break it by chance.
MAX_DIRT = 0.05
MAX_DIRT_FOR_CHANCE = 0.15
#: Candidates are screened on so many rows, and only the best are checked on all.
SCREENED_ROWS = 4096
SHUFFLED_ROWS = 16_384
#: These bound the search of a wide table.
MAX_SEARCHED_COLUMNS = 256
MAX_RULES = 128
MAX_CANDIDATES = 256


class Tested(NamedTuple):
    """How many different rows a rule applies to, the share that break it, and whether enough do to keep that."""

    rows: int
    share_broken: float
    is_dirty: bool

    @property
    def dirt(self) -> float:
        return float(f"{self.share_broken:.2g}") if self.is_dirty else 0.0


class Evidence:
    """A rule is weighed against a *shuffled* table, whose coordinates are independent under the rules so far.

    So a rule that the others imply is no surprise, and is not accepted.

    Args:
        values: the matrix [N, C].
        is_doubtful: the cells [N, C] that are not the table's own, and so say nothing of a rule.
        holders: for each column, a number for each row. Rows that share one count once.

    Attributes:
        table, shuffled: the values, as [C, N] and [C, M].
        screened: a random part of the table, with NaN in its doubtful cells.
        profiles: those of the columns that are searched.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        values: np.ndarray,
        is_doubtful: np.ndarray,
        holders: Sequence[np.ndarray],
        min_count: int,
    ) -> None:
        self.columns = columns
        self.names = [column.name for column in columns]
        self.min_count = min_count
        self.table = torch.from_numpy(np.ascontiguousarray(values.T))
        self.is_doubtful = np.ascontiguousarray(is_doubtful.T)
        self.holders = holders or [np.arange(len(values))] * len(columns)
        self.random = np.random.default_rng(0)

        self.screened_rows = self.random.permutation(len(values))[:SCREENED_ROWS]
        self.screened = np.where(is_doubtful[self.screened_rows], np.nan, values[self.screened_rows]).T.copy()
        self._profiles: dict[int, Profile] = {}
        self.profiles = [self.profile(place) for place in range(min(len(columns), MAX_SEARCHED_COLUMNS))]

        self.book = Rulebook([], columns)
        self.shuffled = torch.stack([self._resampled(column) for column in self.table])
        self._shuffled_coordinates = dict(enumerate(self.shuffled.clone()))

    @property
    def rules(self) -> Sequence[Rule]:
        return self.book.rules

    def profile(self, place: int) -> Profile:
        if place not in self._profiles:
            self._profiles[place] = Profile(place, self.columns[place], self.table[place].numpy(), self.screened[place])
        return self._profiles[place]

    def _resampled(self, values: Tensor) -> Tensor:
        return values[self.random.integers(len(values), size=SHUFFLED_ROWS)]

    def trusted(self, places: Iterable[int]) -> np.ndarray:
        """The rows that have no doubtful cell in these columns."""
        return np.logical_not(self.is_doubtful[list(places)].any(0))

    def count(self, rows: np.ndarray, places: Iterable[int]) -> int:
        """How many different rows a mask holds. Those of one person count once, if a column is their own."""
        return min(int(np.count_nonzero(np.bincount(holders[rows]))) for holders in self._holders_of(places))

    def counts_in_groups(self, rows: np.ndarray, groups: np.ndarray, places: Iterable[int]) -> np.ndarray:
        """`count` for each group of the rows at some indices. `groups` numbers them from zero."""
        counts = []
        for holders in self._holders_of(places):
            size = holders.max() + 1
            counts.append(np.bincount(np.unique(groups * size + holders[rows]) // size))
        return np.min(counts, axis=0)

    def _holders_of(self, places: Iterable[int]) -> Iterable[np.ndarray]:
        """Most columns share one array."""
        return {id(self.holders[place]): self.holders[place] for place in places}.values()

    def exceptions(self, place: int) -> tuple[float, ...]:
        return self.profile(place).exceptions(lambda rows: self.count(rows, [place]) >= self.min_count)

    def test(self, rule: Rule) -> Tested:
        applies = ~rule.excess(self.table).isnan().numpy() & self.trusted(rule.places)
        is_broken = rule.is_broken(self.table).numpy() & applies
        # Who may break a rule is as private as any rare value.
        is_dirty = self.count(is_broken, rule.places) >= self.min_count
        return Tested(self.count(applies, rule.places), is_broken.sum() / max(applies.sum(), 1), is_dirty)

    def chance_of_breaking(self, rule: Rule) -> float:
        applies = ~rule.excess(self.shuffled).isnan()
        return float(rule.is_broken(self.shuffled).sum() / applies.sum().clamp(min=1))

    def supported(self, rule: Rule, complexity: float, fitted: int = 0) -> Rule | None:
        """The rule with its dirt, if the rows keep it far better than the shuffled ones do.

        Args:
            complexity: the logarithm of how many such rules could have been tried.
            fitted: how many rows its parameters could have been fitted to, whatever they held.
        """
        chance = self.chance_of_breaking(rule)
        if not chance:
            return None
        tested = self.test(rule)
        if not is_kept(tested.share_broken, chance):
            return None
        if not is_significant(tested.rows - fitted, tested.share_broken, chance, complexity):
            return None
        return replace(rule, dirt=tested.dirt)

    def can_make(self, places: Iterable[int], needs: Iterable[int] = ()) -> bool:
        """Whether these columns are still free, and none of the others is computed from one of them."""
        inputs = {*needs, *(place for need in needs for place in self.book.inputs_of(need))}
        return all(place not in self.book.makers and place not in inputs for place in places)

    def accept(self, rule: Rule, construction: Construction | None = None) -> None:
        if len(self.rules) >= MAX_RULES and not rule.is_declared:
            return
        if construction is None and rule.dirt:
            construction = Flag()
        self.book = Rulebook([*self.rules, replace(rule, construction=construction)], self.columns)
        if construction is None:
            return
        changed = {place: own for place, (own, _) in construction.own_coordinates(self.table).items()}
        changed |= enumerate(construction.encode(self.table, rule), len(self._shuffled_coordinates))
        self._shuffled_coordinates |= {index: self._resampled(values) for index, values in changed.items()}
        self._decode_shuffled(changed=set(construction.makes))

    def _decode_shuffled(self, changed: set[int]) -> None:
        for step in self.book.steps:
            construction = step.construction
            if changed.isdisjoint([*construction.makes, *construction.needs]):
                continue
            values = {place: self.shuffled[place] for place in construction.needs}
            values |= {place: self._shuffled_coordinates[place] for place in construction.makes}
            for place, value in construction.decode(values, step.coordinates(self._shuffled_coordinates)).items():
                self.shuffled[place] = value
                changed.add(place)

    def derived(self, rule: Rule, place: int, formula: Expression, is_exact: bool = True) -> Derived:
        """The construction that computes a column by a formula in its own units, with all that these rows need."""
        column = self.columns[place]
        exceptions = () if is_exact or rule.operator == "==" else self.exceptions(place)
        step = column.step
        derived = Derived(place, formula, step, Axis(step), is_exact, levels=len(column.levels), exceptions=exceptions)

        trusted = self.trusted(rule.places)
        has_inputs = ~self.table[list(derived.needs)].isnan().any(0)
        has_no_result = derived.expected(self.table).isnan()
        is_undefined = has_no_result & (has_inputs | ~self.table[place].isnan())
        uses_own = self.count(is_undefined.numpy() & trusted, [place]) >= self.min_count
        derived = replace(derived, uses_own=uses_own)

        is_empty = self.table[place].isnan() & ~has_no_result
        derived = replace(derived, has_gaps=bool(is_empty.any()))

        (residuals,) = derived.encode(self.table, rule)
        learnt = residuals.numpy()[trusted]
        if is_exact:
            return derived if (learnt != 0).any() else replace(derived, residual=None)
        return replace(derived, residual=Axis(common_step(learnt[~np.isnan(learnt)], step)))


def is_kept(share_broken: float, chance: float) -> bool:
    return share_broken <= min(MAX_DIRT, MAX_DIRT_FOR_CHANCE * chance)


def is_significant(trials: int, share: float, chance: float, complexity: float) -> bool:
    """Whether so many trials would hardly ever give this share, in any of exp(complexity) attempts.

    By Chernoff's bound, their probability is at most exp(-trials KL(share || chance)).
    """
    chance = min(max(chance, 1 / SHUFFLED_ROWS), 1 - 1 / SHUFFLED_ROWS)
    divergence = sum(p * math.log(p / q) for p, q in ((share, chance), (1 - share, 1 - chance)) if p > 0)
    return trials * divergence > complexity - math.log(FALSE_DISCOVERY_RATE)
