"""Columns that are sums, differences, products or ratios of others, to their rounding.

A sum is a linear relation between columns, and a product is one between their logarithms.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations
from operator import attrgetter, mul
from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.tables.rules.expressions import Arithmetic, Constant, Expression
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.evidence import MAX_CANDIDATES, MAX_DIRT, Evidence
from sigmaspace.tables.rules.search.profiles import Profile
from sigmaspace.tables.rules.search.regression import Features, Fit, Regression, rounder

FITTED_ROWS = 400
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

#: Gives a column as an expression, either exact or rounded.
Leaf = Callable[[Profile], Expression]
#: A feature, from its columns.
Term = Callable[[Leaf], Expression]
EXACT: Leaf = attrgetter("exact")
ROUNDED: Leaf = attrgetter("perhaps_rounded")
WITHIN_A_STEP: Leaf = attrgetter("rounded")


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
        return *fit, -self.fineness, _divides(self.right), -round(target.entropy, 1), -target.place


def _divides(expression: Expression) -> bool:
    """Whether a column is in a denominator."""
    if not isinstance(expression, Arithmetic):
        return False
    is_ratio = expression.operator == "/" and bool(expression.right.places)
    return is_ratio or _divides(expression.left) or _divides(expression.right)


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
    yield from Space(evidence, numbers, list(_rates(numbers)), is_logarithmic=True).formulas()
    if 3 < len(numbers) <= MAX_COLUMNS_FOR_PRODUCTS:
        products = [_product_of(first, second) for first, second in combinations(numbers, 2)]
        yield from Space(evidence, numbers, products, is_logarithmic=False).formulas()


def _product_of(first: Profile, second: Profile) -> Term:
    return lambda leaf: leaf(first) * leaf(second)


def _rates(numbers: Sequence[Profile]) -> Iterator[Term]:
    """1 - x and 1 + x, for each column that may be a discount or a tax, as a fraction or in percent."""

    def terms(profile: Profile, whole: float) -> list[Term]:
        def fraction(leaf: Leaf) -> Expression:
            return leaf(profile) if whole == 1 else leaf(profile) / whole

        return [lambda leaf: Constant(1.0) - fraction(leaf), lambda leaf: Constant(1.0) + fraction(leaf)]

    for profile in numbers:
        low, high = profile.screened.min(), profile.screened.max()
        if low >= 0 and high <= 100 and profile.variety > 1:
            yield from terms(profile, 1.0 if high <= 1 else 100.0)


class Space:
    """The features that relations are sought among: some columns, and then `further` terms."""

    def __init__(self, evidence: Evidence, columns: list[Profile], further: list[Term], is_logarithmic: bool) -> None:
        self.evidence = evidence
        self.columns = columns
        self.terms: list[Term] = [*map(_column_term, columns), *further]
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
            if target.variety < 3 or target.place in explained:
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
        rights = [self._expression(target, fit, leaf) for leaf in (EXACT, ROUNDED, WITHIN_A_STEP)]
        equations = [
            (leaf(target), right) for leaf, right in zip((EXACT, ROUNDED, WITHIN_A_STEP), rights, strict=True) if right
        ]
        for place in dict.fromkeys([target.place, *rights[0].places]) if rights[0] else ():
            profile = self.evidence.profile(place)
            solved = [right for equation in equations if (right := _solved(*equation, profile))]
            if len(solved) < len(rights) or profile.variety < 3:
                continue
            exact = self._tried(profile, solved[0], is_exact=True)
            loose = self._tried(profile, solved[1], is_exact=False)
            best = exact if exact.share_broken <= 1.5 * loose.share_broken else loose
            if best.share_broken <= 2 * MAX_DIRT:
                yield best._replace(fineness=self._fineness(profile, solved[2]))

    def _fineness(self, target: Profile, right: Expression) -> int:
        if target.column.step < FINEST_STEP:
            return MAX_FINENESS
        steps = float(right.error(self.fitted_rows).nanmedian()) * target.per_unit / target.rounded.absolute
        return round(2 * math.log2(steps)) if 0 < steps < math.inf else 0

    def _expression(self, target: Profile, fit: Fit, leaf: Leaf) -> Expression | None:
        terms = [(self.terms[index](leaf), weight) for index, weight in sorted(fit.coefficients.items())]
        if self.is_logarithmic:
            return self._product(target, terms, fit.intercept)
        return _sum(terms, fit.intercept)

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
        candidates = [_scaled(product, number) for number in rounder(factor)]
        breaches = [
            int(Rule("", target.rounded, "==", right).is_broken(self.fitted_rows).sum()) for right in candidates
        ]
        fewest = min(breaches)
        return next(right for right, count in zip(candidates, breaches, strict=True) if count <= 1.1 * fewest)


def _solved(left: Expression, right: Expression, column: Profile) -> Expression | None:
    """What a column equals, by an equation that has one column alone on its left."""
    if column.place in left.places:
        return right
    in_own_units = right.solved_for(column.place, left)
    if in_own_units is None or column.per_unit == 1:
        return in_own_units
    assert isinstance(in_own_units, Arithmetic)
    return in_own_units.left  # without the last step, from days to seconds


def _column_term(profile: Profile) -> Term:
    return lambda leaf: leaf(profile)


def _scaled(expression: Expression, factor: float) -> Expression:
    """With whichever of the factor and its inverse is the shorter to write."""
    if factor == 1:
        return expression
    if len(f"{1 / factor:.12g}".strip("0.")) < len(f"{factor:.12g}".strip("0.")):
        return expression / float(f"{1 / factor:.12g}")
    if isinstance(expression, Arithmetic):
        return expression * factor
    return Constant(factor) * expression


def _sum(terms: list[tuple[Expression, float]], intercept: float) -> Expression | None:
    """What is added comes first."""
    signed = [(_scaled(term, abs(weight)), weight > 0) for term, weight in terms if weight]
    if not signed:
        return None
    if intercept:
        signed.append((Constant(abs(intercept)), intercept > 0))
    (result, is_added), *others = sorted(signed, key=lambda entry: not entry[1])
    if not is_added:
        result = Constant(0.0) - result
    for term, is_added in others:
        result = result + term if is_added else result - term
    return result
