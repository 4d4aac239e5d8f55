"""The terms that formulas are made of, and how a fit is written as one."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from sigmaspace.tables.rules.expressions import Arithmetic, Constant, Expression
from sigmaspace.tables.rules.search.profiles import Profile

#: Gives a column as an expression, either exact or rounded.
Leaf = Callable[[Profile], Expression]
#: A feature, from its columns.
Term = Callable[[Leaf], Expression]
EXACT: Leaf = attrgetter("exact")
ROUNDED: Leaf = attrgetter("perhaps_rounded")
WITHIN_A_STEP: Leaf = attrgetter("rounded")


def divides(expression: Expression) -> bool:
    """Whether a column is in a denominator."""
    if not isinstance(expression, Arithmetic):
        return False
    is_ratio = expression.operator == "/" and bool(expression.right.places)
    return is_ratio or divides(expression.left) or divides(expression.right)


def product_of(first: Profile, second: Profile) -> Term:
    return lambda leaf: leaf(first) * leaf(second)


def rates(numbers: Sequence[Profile]) -> Iterator[Term]:
    """1 - x and 1 + x, for each column that may be a discount or a tax, as a fraction or in percent."""

    def terms(profile: Profile, whole: float) -> list[Term]:
        def fraction(leaf: Leaf) -> Expression:
            return leaf(profile) if whole == 1 else leaf(profile) / whole

        return [lambda leaf: Constant(1.0) - fraction(leaf), lambda leaf: Constant(1.0) + fraction(leaf)]

    for profile in numbers:
        low, high = profile.screened.min(), profile.screened.max()
        if low >= 0 and high <= 100 and profile.variety > 1:
            yield from terms(profile, 1.0 if high <= 1 else 100.0)


def solved(left: Expression, right: Expression, column: Profile) -> Expression | None:
    """What a column equals, by an equation that has one column alone on its left."""
    if column.place in left.places:
        return right
    in_own_units = right.solved_for(column.place, left)
    if in_own_units is None or column.per_unit == 1:
        return in_own_units
    assert isinstance(in_own_units, Arithmetic)
    return in_own_units.left  # without the last step, from days to seconds


def column_term(profile: Profile) -> Term:
    return lambda leaf: leaf(profile)


def scaled(expression: Expression, factor: float) -> Expression:
    """With whichever of the factor and its inverse is the shorter to write."""
    if factor == 1:
        return expression
    if len(f"{1 / factor:.12g}".strip("0.")) < len(f"{factor:.12g}".strip("0.")):
        return expression / float(f"{1 / factor:.12g}")
    if isinstance(expression, Arithmetic):
        return expression * factor
    return Constant(factor) * expression


def weighted_sum(terms: list[tuple[Expression, float]], intercept: float) -> Expression | None:
    """What is added comes first."""
    signed = [(scaled(term, abs(weight)), weight > 0) for term, weight in terms if weight]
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
