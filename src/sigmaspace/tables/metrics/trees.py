"""The measures of a table that train boosted trees. They need scikit-learn, which is optional and slow to import.

Tables are value matrices [N, C], whose rows are in random order. NaN is a gap.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sigmaspace.tables.metrics.chance import shares_beaten
from sigmaspace.tables.metrics.distances import level_codes, without_gaps
from sigmaspace.tables.metrics.features import Features
from sigmaspace.tables.metrics.impossible import with_gaps_for_false_dates

FOLDS = 3
MAX_ROWS = 25_000
MAX_CELLS = 500_000
#: The trees split a category of at most 255 levels.
MAX_LEVELS = 250
#: Each class costs a tree in each round.
MAX_CLASSES = 10


def available() -> bool:
    try:
        import sklearn.ensemble  # noqa: F401
    except ImportError:
        return False
    return True


@contextmanager
def _one_thread() -> Iterator[None]:
    """The trees' threads wait for each other so often that they crawl beside other work, such as a run."""
    import sklearn.ensemble  # noqa: F401 (the limit holds only for libraries that are loaded)
    from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

    with threadpool_limits(1, "openmp"):
        yield


def auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """The area under the ROC curve, P(a positive scores above a negative) + P(they tie) / 2, by Mann and Whitney."""
    return float(shares_beaten(scores[is_positive], scores[~is_positive]).mean())


def max_rows(*tables: np.ndarray) -> int:
    """How many rows of each table the trees get."""
    return min(*map(len, tables), MAX_ROWS, max(MAX_CELLS // tables[0].shape[1], 100))


@_one_thread()
def detector_auc(
    samples: np.ndarray, real: np.ndarray, ordered: Sequence[bool], shown: Sequence[int], derived: Features
) -> float:
    """A classifier two-sample test: the cross-validated AUC of telling samples from as many real rows.

    The trees get the columns that are `shown`, and the `derived` features.
    """
    count = max_rows(samples[:, shown], real[:, shown])
    rows = np.concatenate([samples[:count], real[:count]])
    further = derived(with_gaps_for_false_dates(rows))
    ordered = [*(ordered[index] for index in shown), *[True] * further.shape[1]]
    x = _features(np.column_stack([rows[:, shown], further]), ordered)
    is_sample = np.arange(2 * count) < count
    folds = np.tile(np.arange(count) % FOLDS, 2)
    aucs = []
    for fold in range(FOLDS):
        is_tested = folds == fold
        classifier = _classifier(x[~is_tested], is_sample[~is_tested], ordered)
        aucs.append(auc(is_sample[is_tested], classifier.decision_function(x[is_tested])))
    return float(np.mean(aucs))


def detector_z(score: float, count: int) -> float:
    """By chance, an AUC over n rows of each kind has the variance (2n + 1) / 12n^2. Cross-validation may double it."""
    return (score - 0.5) / math.sqrt((2 * count + 1) / (6 * count**2))


def has_classes(real: np.ndarray, ordered: bool) -> bool:
    """Whether a target is predicted as a class, and not as a number."""
    return not ordered or len(np.unique(without_gaps(real))) == 2


@_one_thread()
def usefulness(samples: np.ndarray, real: np.ndarray, ordered: Sequence[bool], target: int) -> float:
    """Train on samples to predict a column, and test on real rows. It is NaN if there is nothing to predict.

    For classes this is the mean AUC of each class against the rest. For numbers it is

        R^2 = 1 - sum (y - prediction)^2 / sum (y - mean y)^2
    """
    is_classification = has_classes(real[:, target], ordered[target])
    samples = _with_target(samples, target)
    real = _with_target(real, target)
    if len(np.unique(real[:, target])) < 2:
        return math.nan
    if len(samples) < 2:
        return 0.5 if is_classification else 0.0

    rows = np.concatenate([samples, real])
    is_test = np.arange(len(rows)) >= len(samples)
    inputs_ordered = [*ordered[:target], *ordered[target + 1 :]]
    x = _features(np.delete(rows, target, axis=1), inputs_ordered)
    if is_classification:
        classes = level_codes(rows[:, target], real[:, target], MAX_CLASSES)
        return _mean_auc(x, classes, is_test, inputs_ordered)
    return _r_squared(x, rows[:, target], is_test, inputs_ordered)


def _with_target(rows: np.ndarray, target: int) -> np.ndarray:
    rows = rows[~np.isnan(rows[:, target])]
    return rows[: max_rows(rows)]


def _mean_auc(x: np.ndarray, y: np.ndarray, is_test: np.ndarray, ordered: Sequence[bool]) -> float:
    """A class that training lacks scores 0.5, which is chance."""
    learnt = np.unique(y[~is_test])
    if len(learnt) < 2:
        return 0.5
    truth = y[is_test]
    probabilities = _classifier(x[~is_test], y[~is_test], ordered).predict_proba(x[is_test])
    aucs = dict.fromkeys(np.unique(truth), 0.5)
    for level, probability in zip(learnt, probabilities.T, strict=True):
        if level in aucs:
            aucs[level] = auc(truth == level, probability)
    return float(np.mean(list(aucs.values())))


def _r_squared(x: np.ndarray, y: np.ndarray, is_test: np.ndarray, ordered: Sequence[bool]) -> float:
    y = y / np.abs(y).max()  # so that no square overflows
    mean = y[~is_test].mean()
    truth = y[is_test]
    errors = _regressor(x[~is_test], y[~is_test] - mean, ordered).predict(x[is_test]) + mean - truth
    return float(1 - np.mean(errors**2) / max(truth.var(), 1e-300))


def _features(rows: np.ndarray, ordered: Sequence[bool]) -> np.ndarray:
    """Ranks for ordered columns, in which a gap comes last, and small codes for the others."""
    features = []
    for column, is_ordered in zip(rows.T, ordered, strict=True):
        if is_ordered:
            features.append(np.unique(column, return_inverse=True)[1])
        else:
            features.append(level_codes(column, column, MAX_LEVELS))
    return np.column_stack(features).astype(np.float64)


def _classifier(x: np.ndarray, y: np.ndarray, ordered: Sequence[bool]) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(**_settings(len(x), ordered)).fit(x, y)


def _regressor(x: np.ndarray, y: np.ndarray, ordered: Sequence[bool]) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(**_settings(len(x), ordered)).fit(x, y)


def _settings(rows: int, ordered: Sequence[bool]) -> dict[str, object]:
    """scikit-learn's defaults, but that a small table gets fewer trees with smaller leaves."""
    return {
        "max_iter": int(np.clip(rows // 20, 10, 100)),
        "min_samples_leaf": int(np.clip(rows // 10, 2, 20)),
        "l2_regularization": 1.0,  # without it, a rare class's leaves diverge
        "categorical_features": np.logical_not(ordered),
        "early_stopping": False,
        "random_state": 0,
    }
