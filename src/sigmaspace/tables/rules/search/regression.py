"""Finding a few features whose weighted sum is a target, exactly but for rounding and for some dirty rows.

This is orthogonal least squares (Chen, Billings and Luo 1989), with weights that discount the dirty rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

MAX_TERMS = 24
#: So many terms are added even if they seem to explain little, as each of a sum's does in a small table.
MIN_TERMS_TRIED = 4
#: A fit needs this many more rows than it has terms.
SPARE_ROWS = 12
REWEIGHTINGS = 6
#: The search may start again if its first term explained this share of the target.
MIN_SHARE_OF_A_PROXY = 0.7
#: A fit is worth simplifying if this share of the rows are within this many times their rounding of it.
MIN_INLIERS = 0.88
SLACK = 1.5
#: Its rounding must also be small beside the target's own deviation, or anything would fit.
MAX_UNEXPLAINED = 0.15
#: A simpler fit is as good if its misfit is at most this many times as large, and this much more.
MISFIT_RATIO = 1.15
MISFIT_MARGIN = 0.005
#: A row that the target's own rounding does not explain adds this much to it.
OUTSIDE_WEIGHT = 10
MAX_DIGITS = 10
DAYS_IN_A_YEAR = 365.25


class Fit(NamedTuple):
    """target = intercept + the sum of each coefficient times its feature, which is given by its index."""

    coefficients: dict[int, float]
    intercept: float


class Features:
    """`values` [F, n] with NaN where they are not defined, and the `errors` that rounding may have put in them.

    Attributes:
        standard: the values, less their `centres` and over their `scales`, with zero where they are not defined.
        weights: zero where a feature is not defined, and small where it is so far out that it would decide a fit.
    """

    def __init__(self, values: np.ndarray, errors: np.ndarray) -> None:
        is_defined = np.isfinite(values) & np.isfinite(errors)
        masked = np.ma.array(np.where(is_defined, values, 0), mask=~is_defined)
        self.values = masked.filled(np.nan)
        self.errors = errors
        self.centres = np.ma.median(masked, axis=1).filled(0)
        deviations = masked - self.centres[:, None]
        scales = abs(deviations).mean(1).filled(0)
        self.scales = np.where(scales > 0, scales, 1)
        self.standard = deviations.filled(0) / self.scales[:, None]
        self.weights = is_defined / (1 + (self.standard / 4) ** 2)


@dataclass(frozen=True)
class Regression:
    """Of one feature, the `target`, which rounding may have moved by `errors`, on those that are `allowed`."""

    features: Features
    target: int
    errors: np.ndarray
    allowed: np.ndarray

    def fits(self, max_starts: int) -> Iterator[Fit]:
        """Each simplest fit that holds to its rounding.

        A feature that nearly equals the target is chosen first, and may hide its true terms. So it is then left out.
        """
        yield from self._fit_of_all()
        allowed = self.allowed.copy()
        for _ in range(max_starts):
            shares = self._shares_explained([], self._weights([])) * allowed
            fits = list(replace(self, allowed=allowed)._greedy_fits())
            yield from fits
            if shares.max() < MIN_SHARE_OF_A_PROXY:
                return
            allowed[shares.argmax()] = False

    def _fit_of_all(self) -> Iterator[Fit]:
        """In a small table, no one of a sum's many terms stands out."""
        terms = np.flatnonzero(self.allowed).tolist()
        if MIN_TERMS_TRIED < len(terms) <= min(MAX_TERMS, int(np.count_nonzero(self._weights(terms))) - SPARE_ROWS):
            fit, trust = self._robust(terms)
            if self._holds(fit):
                yield self._simplified(fit, trust)

    def _greedy_fits(self) -> Iterator[Fit]:
        """Terms are added one by one. A later fit holds more closely."""
        chosen: list[int] = []
        trust = np.ones(len(self.errors))
        least_misfit = math.inf
        while len(chosen) < MAX_TERMS:
            term, is_clear = self._next_term(chosen, trust)
            if term is None or (len(chosen) >= MIN_TERMS_TRIED and not is_clear):
                return
            chosen.append(term)
            fit, trust = self._robust(chosen)
            if not self._holds(fit) or self._misfit(fit) > least_misfit / 2:
                continue
            least_misfit = self._misfit(fit)
            yield self._simplified(fit, trust)
            if least_misfit < 1e-4:
                return

    def _weights(self, terms: list[int]) -> np.ndarray:
        return self.features.weights[[self.target, *terms]].min(0)

    def _design(self, terms: list[int]) -> np.ndarray:
        """[terms + 1, n], with a last row of ones."""
        return np.vstack([self.features.standard[terms], np.ones(len(self.errors))])

    def _next_term(self, chosen: list[int], trust: np.ndarray) -> tuple[int | None, bool]:
        """The feature that explains most of what is left, and whether that is more than chance would.

        The rows that the fit distrusts may be dirty, or may be those in which a missing term is not zero.
        """
        options = [
            self._shares_explained(chosen, self._weights(chosen) * rows) for rows in (1, trust)[: 1 + bool(chosen)]
        ]
        counts = ((self.features.weights > 0) & (self._weights(chosen) > 0)).sum(1)
        scores = -counts * np.log1p(-np.max(options, axis=0).clip(0, 1 - 1e-15))
        scores[~self.allowed | (counts < len(chosen) + SPARE_ROWS)] = 0
        scores[chosen] = 0
        best = int(scores.argmax())
        if scores[best] <= 0:
            return None, False
        return best, bool(scores[best] > 2 * math.log(len(scores)) + 10)

    def _shares_explained(self, chosen: list[int], row_weights: np.ndarray) -> np.ndarray:
        """Each feature's squared partial correlation with the target, in the rows where it is defined: [F]."""
        x = self.features.standard
        y = x[self.target]
        design = self._design(chosen)
        size = len(design)
        weights = np.minimum(self.features.weights, row_weights)
        products = (design[:, None] * design).reshape(size**2, -1)
        grams = (weights @ products.T).reshape(-1, size, size) + 1e-12 * np.eye(size)
        moments = np.stack([(weights * x) @ design.T, weights @ (design * y).T], axis=2)
        try:
            slopes = np.linalg.solve(grams, moments)
        except np.linalg.LinAlgError:
            return np.zeros(len(x))
        x_left = x - slopes[..., 0] @ design
        y_left = y - slopes[..., 1] @ design
        weighted = weights * x_left
        x_variance = np.einsum("fn,fn->f", weighted, x_left)
        y_variance = np.einsum("fn,fn->f", weights * y_left, y_left)
        return np.einsum("fn,fn->f", weighted, y_left) ** 2 / ((x_variance + 1e-18) * (y_variance + 1e-24))

    def _robust(self, terms: list[int]) -> tuple[Fit, np.ndarray]:
        """Iteratively reweighted least squares. With the fit comes how far it trusts each row."""
        trust = np.ones(len(self.errors))
        scale = self.features.scales[self.target]
        before = math.inf
        for _ in range(REWEIGHTINGS):
            fit = self._least_squares(terms, trust)
            distances = np.abs(self._residuals(fit))
            usual = np.median(distances[~np.isnan(distances)])
            reach = np.fmax(3 * usual + 1e-13 * scale, SLACK * self._tolerances(fit))
            trust = 1 / (1 + (np.nan_to_num(distances) / reach) ** 4)
            if abs(usual - before) <= 0.05 * usual:
                break
            before = usual
        return fit, trust

    def _least_squares(self, terms: list[int], trust: np.ndarray, fixed: dict[int, float] | None = None) -> Fit:
        """The coefficients of the terms that are not `fixed`."""
        features = self.features
        fixed = fixed or {}
        free = [term for term in terms if term not in fixed]
        scale = features.scales[self.target]
        y = features.standard[self.target].copy()
        for term, coefficient in fixed.items():
            y -= coefficient * features.scales[term] / scale * features.standard[term]
        roots = np.sqrt(self._weights(terms) * trust)
        *slopes, offset = np.linalg.lstsq((self._design(free) * roots).T, y * roots, rcond=None)[0]
        found = fixed | dict(zip(free, (slopes * (scale / features.scales[free])).tolist(), strict=True))
        at_centres = sum(coefficient * features.centres[term] for term, coefficient in found.items())
        return Fit(
            {term: found[term] for term in terms}, float(features.centres[self.target] + offset * scale - at_centres)
        )

    def _residuals(self, fit: Fit) -> np.ndarray:
        values = self.features.values
        return (
            values[self.target] - fit.intercept - np.array([*fit.coefficients.values()]) @ values[[*fit.coefficients]]
        )

    def _tolerances(self, fit: Fit) -> np.ndarray:
        spread = np.abs([*fit.coefficients.values()]) @ self.features.errors[[*fit.coefficients]]
        return self.errors + spread + 1e-11 * self.features.scales[self.target]

    def _relative_distances(self, fit: Fit) -> np.ndarray:
        distances = np.abs(self._residuals(fit)) / self._tolerances(fit)
        return distances[~np.isnan(distances)]

    def _holds(self, fit: Fit) -> bool:
        distances = np.abs(self._residuals(fit))
        is_inlier = distances <= SLACK * self._tolerances(fit)
        if is_inlier.sum() < max(MIN_INLIERS * (~np.isnan(distances)).sum(), 1):
            return False
        deviations = np.abs(self.features.values[self.target] - self.features.centres[self.target])
        return bool(distances[is_inlier].sum() < MAX_UNEXPLAINED * deviations[is_inlier].sum())

    def _misfit(self, fit: Fit) -> float:
        return float(self._relative_distances(fit).clip(max=2).mean())

    def _simplified(self, fit: Fit, trust: np.ndarray) -> Fit:
        """Without the terms that it does not need, and with the roundest numbers that fit as well."""
        is_trusted = trust > 0.5
        trust = trust * is_trusted

        def misfit(candidate: Fit) -> float:
            distances = np.abs(self._residuals(candidate)) / tolerances
            is_outside = np.abs(self._residuals(candidate)) > exact_tolerances
            return float(np.nanmean(distances[is_trusted].clip(max=2)) + OUTSIDE_WEIGHT * is_outside[is_trusted].mean())

        tolerances = self._tolerances(fit)
        exact_tolerances = 1.001 * self.errors + 1e-3 * tolerances
        limit = MISFIT_RATIO * misfit(fit) + MISFIT_MARGIN
        by_weight = sorted(fit.coefficients, key=lambda term: abs(fit.coefficients[term]) * self.features.scales[term])
        for term in by_weight:
            others = [other for other in fit.coefficients if other != term]
            if others and misfit(candidate := self._least_squares(others, trust)) <= limit:
                fit = candidate

        terms = [term for term in reversed(by_weight) if term in fit.coefficients]
        fixed: dict[int, float] = {}
        for term in terms:
            coefficient = fit.coefficients[term]
            likely = [math.copysign(size, coefficient) for size in (1, *fixed.values(), 1 / DAYS_IN_A_YEAR)]
            for number in (*likely, *rounder(coefficient)):
                candidate = self._least_squares(terms, trust, fixed | {term: number})
                if misfit(candidate) <= limit:
                    fit = candidate
                    fixed[term] = number
                    break
        # Rounding errors are even, so their middle is a far better guide than their mean.
        residuals = self._residuals(fit)[is_trusted]
        centred = fit._replace(intercept=fit.intercept + float(np.nanmax(residuals) + np.nanmin(residuals)) / 2)
        if misfit(centred) < misfit(fit):
            fit = centred
            limit = misfit(fit) + MISFIT_MARGIN
        intercepts = (fit._replace(intercept=number) for number in (0.0, -0.5, *rounder(fit.intercept)))
        return next((candidate for candidate in intercepts if misfit(candidate) <= limit), fit)


def rounder(number: float) -> Iterator[float]:
    """Numbers ever nearer to this one, which have few digits or whose inverses do."""
    for digits in range(1, MAX_DIGITS + 1) if number else ():
        yield float(f"{number:.{digits}g}")
        yield 1 / float(f"{1 / number:.{digits}g}")
