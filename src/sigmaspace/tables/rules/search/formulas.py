"""Columns that are sums, differences, products or ratios of others, to their rounding.

A sum is a linear relation between columns, and a product is one between their logarithms.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations
from operator import attrgetter, mul
from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.tables.rules.expressions import Constant, Expression
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.evidence import MAX_CANDIDATES, MAX_DIRT, Evidence
from sigmaspace.tables.rules.search.profiles import Profile
from sigmaspace.tables.rules.search.regression import Features, Fit, Regression, rounder
from sigmaspace.tables.rules.search.terms import (
    EXACT,
    ROUNDED,
    WITHIN_A_STEP,
    Leaf,
    Term,
    column_term,
    divides,
    product_of,
    rates,
    scaled,
    solved,
    weighted_sum,
)

FITTED_ROWS = 400
#: A column of fewer values is left to the search for lookups.
MIN_VARIETY = 3
#: A formula is exact if that breaks it at most this many times as often.
MAX_EXCESS_IF_EXACT = 1.5
#: A column whose step is finer than this is at full precision, and as fine as any.
FINEST_STEP = 1e-6
MAX_FINENESS = 1000
#: A sum may have products among its terms if the table has at most so many columns of numbers.
MAX_COLUMNS_FOR_PRODUCTS = 16
#: The members of a relation of more columns than this are not tried again as its target.
MAX_REARRANGED = 4
#: What a term adds to the logarithm of the number of formulas, beside the choice of its column.
COMPLEXITY_OF_A_COEFFICIENT = 4.0
#: An equation that is only checked must hold this often by chance, or no candidate would be found to keep it.
MAX_CHANCE_IF_CHECKED = 0.9
#: A wide table's search for formulas tries about this many pairs of a target and a feature, in each space.
MAX_PAIRS = 2**13
#: The targets that are hardest to learn, as totals are, get several starts.
MAX_RESTARTED = 8
MAX_STARTS = 3


class Formula(NamedTuple):
    """A column's equation. It `is_exact` if only its result was rounded, and not the other columns afterwards.

    Its `fineness` grows with how many steps of the target one step of the other columns makes.
    """

    target: Profile
    right: Expression
    is_exact: bool
    share_broken: float
    fineness: int = 0

    def rule(self, names: Sequence[str]) -> Rule:
        left = self.target.rounded
        return Rule(f"{left.spelt(names)} == {self.right.spelt(names)}", left, "==", self.right)

    @property
    def places(self) -> frozenset[int]:
        return frozenset([self.target.place, *self.right.places])

    @property
    def rank(self) -> tuple[float, ...]:
        """The best comes first: the one that loses least to rounding, and then has the hardest target to learn."""
        target = self.target
        fit = (round(self.share_broken, 2), not self.is_exact)
        return *fit, -self.fineness, divides(self.right), -round(target.entropy, 1), -target.place


def find_formulas(evidence: Evidence) -> None:
    """Each relation computes one of its columns. The exact and short ones choose first, and those with least choice."""
    relations = defaultdict(list)
    for formula in _candidates(evidence):
        relations[formula.places].append(formula)

    def priority(formulas: list[Formula]) -> tuple[bool, float, int, int]:
        exact = {formula.target.place for formula in formulas if formula.is_exact}
        share_broken = min(formula.share_broken for formula in formulas if formula.is_exact or not exact)
        return not exact, share_broken, len(formulas[0].places), len(exact)

    for formulas in sorted(relations.values(), key=priority)[:MAX_CANDIDATES]:
        _accept_one(sorted(formulas, key=attrgetter("rank")), evidence)


def _accept_one(formulas: list[Formula], evidence: Evidence) -> None:
    """If each of the relation's columns is already computed, or is needed for that, it is only checked."""
    free = [formula for formula in formulas if evidence.can_make([formula.target.place], formula.right.places)]
    formula = (free or formulas)[0]
    terms = len(formula.right.places)
    complexity = (terms + 1) * (math.log(len(evidence.profiles)) + COMPLEXITY_OF_A_COEFFICIENT)
    rule = evidence.supported(formula.rule(evidence.names), complexity, fitted=terms + 1)
    if rule is None:
        return
    if not free:
        if evidence.chance_of_breaking(rule) <= MAX_CHANCE_IF_CHECKED:
            evidence.accept(rule)
        return
    target = formula.target
    in_own_units = target.exact.solved_for(target.place, formula.right)
    evidence.accept(rule, evidence.derived(rule, target.place, in_own_units, formula.is_exact))


def _candidates(evidence: Evidence) -> Iterator[Formula]:
    measured = [profile for profile in evidence.profiles if profile.is_measured]
    numbers = [profile for profile in measured if profile.scale == "number"]
    yield from Space(evidence, measured, [], is_logarithmic=False).formulas()
    yield from Space(evidence, numbers, list(rates(numbers)), is_logarithmic=True).formulas()
    if 3 < len(numbers) <= MAX_COLUMNS_FOR_PRODUCTS:
        products = [product_of(first, second) for first, second in combinations(numbers, 2)]
        yield from Space(evidence, numbers, products, is_logarithmic=False).formulas()


class Space:
    """The features that relations are sought among: some columns, and then `further` terms."""

    def __init__(self, evidence: Evidence, columns: list[Profile], further: list[Term], is_logarithmic: bool) -> None:
        self.evidence = evidence
        self.columns = columns
        self.terms: list[Term] = [*map(column_term, columns), *further]
        self.is_logarithmic = is_logarithmic
        self.fitted_rows = torch.from_numpy(evidence.screened[:, :FITTED_ROWS])
        self.screened = torch.from_numpy(evidence.screened)

    def formulas(self) -> Iterator[Formula]:
        if len(self.columns) < 2:
            return
        values, errors = zip(*(self._measured(term(ROUNDED)) for term in self.terms), strict=True)
        features = Features(np.array(values), np.array(errors))
        places = [term(EXACT).places for term in self.terms]
        targets = sorted(range(len(self.columns)), key=lambda index: -self.columns[index].entropy)
        explained: set[int] = set()
        for order, index in enumerate(targets[: max(MAX_PAIRS // len(self.terms), 1)]):
            target = self.columns[index]
            if target.variety < MIN_VARIETY or target.place in explained:
                continue
            allowed = np.array([target.place not in own for own in places])
            regression = Regression(features, index, self._measured(target.rounded)[1], allowed)
            for fit in regression.fits(MAX_STARTS if order < MAX_RESTARTED else 1):
                for formula in self._formulas(target, fit):
                    yield formula
                    if len(formula.places) > MAX_REARRANGED:
                        explained |= formula.places

    @np.errstate(divide="ignore", invalid="ignore")
    def _measured(self, expression: Expression) -> tuple[np.ndarray, np.ndarray]:
        """A feature's values and its errors."""
        values = expression(self.fitted_rows).numpy()
        errors = expression.error(self.fitted_rows).numpy()
        if self.is_logarithmic:
            return np.log(np.abs(values)), errors / np.abs(values)
        return values, errors

    def _formulas(self, target: Profile, fit: Fit) -> Iterator[Formula]:
        """The fit, solved for each of its columns. One is exact if it then holds as often as with rounded columns."""
        equations = []
        for leaf in (EXACT, ROUNDED, WITHIN_A_STEP):
            right = self._expression(target, fit, leaf)
            if right is None:
                return
            equations.append((leaf(target), right))
        for place in dict.fromkeys([target.place, *equations[0][1].places]):
            profile = self.evidence.profile(place)
            exact, loose, within_a_step = (solved(*equation, profile) for equation in equations)
            if not (exact and loose and within_a_step) or profile.variety < MIN_VARIETY:
                continue
            best = self._tried(profile, exact, is_exact=True)
            other = self._tried(profile, loose, is_exact=False)
            if best.share_broken > MAX_EXCESS_IF_EXACT * other.share_broken:
                best = other
            if best.share_broken <= 2 * MAX_DIRT:
                yield best._replace(fineness=self._fineness(profile, within_a_step))

    def _fineness(self, target: Profile, right: Expression) -> int:
        if target.column.step < FINEST_STEP:
            return MAX_FINENESS
        steps = float(right.error(self.fitted_rows).nanmedian()) * target.per_unit / target.rounded.absolute
        return round(2 * math.log2(steps)) if 0 < steps < math.inf else 0

    def _expression(self, target: Profile, fit: Fit, leaf: Leaf) -> Expression | None:
        terms = [(self.terms[index](leaf), weight) for index, weight in sorted(fit.coefficients.items())]
        if self.is_logarithmic:
            return self._product(target, terms, fit.intercept)
        return weighted_sum(terms, fit.intercept)

    def _tried(self, target: Profile, right: Expression, is_exact: bool) -> Formula:
        rule = Rule("", target.rounded, "==", right)
        applies = int((~rule.excess(self.screened).isnan()).sum())
        return Formula(target, right, is_exact, int(rule.is_broken(self.screened).sum()) / max(applies, 1))

    def _product(self, target: Profile, terms: list[tuple[Expression, float]], log_factor: float) -> Expression | None:
        """None unless each power is a small whole number."""
        if any(power not in (-2, -1, 1, 2, 3) for _, power in terms) or abs(log_factor) > 100:
            return None
        above = [term for term, power in terms for _ in range(int(power))]
        below = [term for term, power in terms for _ in range(-int(power))]
        product = reduce(mul, above or [Constant(1.0)])
        if below:
            product = product / reduce(mul, below)
        return self._with_best_factor(target, product)

    def _with_best_factor(self, target: Profile, product: Expression) -> Expression | None:
        values = np.array([expression(self.fitted_rows).numpy() for expression in (target.exact, product)])
        ratios = values[0][values[1] != 0] / values[1][values[1] != 0]
        ratios = ratios[np.isfinite(ratios) & (ratios != 0)]
        if not len(ratios):
            return None
        factor = float(np.median(ratios))
        candidates = [scaled(product, number) for number in rounder(factor)]
        breaches = [
            int(Rule("", target.rounded, "==", right).is_broken(self.fitted_rows).sum()) for right in candidates
        ]
        fewest = min(breaches)
        return next(right for right, count in zip(candidates, breaches, strict=True) if count <= 1.1 * fewest)
