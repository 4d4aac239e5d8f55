"""The measures of a table that train boosted trees. They need scikit-learn.

Tables are value matrices [N, C], whose rows are in random order. NaN is a gap.
"""

import importlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sigmaspace.tables.metrics.distances import level_codes

FOLDS = 3
MAX_ROWS, MAX_CELLS = 25_000, 500_000
#: The trees split a category of at most 255 levels, and each class costs a tree in each round.
MAX_LEVELS, MAX_CLASSES = 250, 10


def available() -> bool:
    try:
        importlib.import_module("sklearn.ensemble")
    except ImportError:
        return False
    return True


@contextmanager
def _one_thread() -> Iterator[None]:
    """The trees' threads wait for each other so often that they crawl beside other work, such as a run."""
    available()  # the limit holds only for libraries that are loaded
    with importlib.import_module("threadpoolctl").threadpool_limits(1, "openmp"):
        yield


def auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """The area under the ROC curve, P(a positive scores above a negative) + P(they tie) / 2, by Mann and Whitney."""
    negatives = np.sort(scores[~positive])
    beaten = negatives.searchsorted(scores[positive], "left") + negatives.searchsorted(scores[positive], "right")
    return float(np.mean(beaten) / 2 / len(negatives))


def detector_rows(*tables: np.ndarray) -> int:
    """How many rows of each table the trees get."""
    return min(*map(len, tables), MAX_ROWS, max(MAX_CELLS // tables[0].shape[1], 100))


@_one_thread()
def detector_auc(ours: np.ndarray, real: np.ndarray, ordered: Sequence[bool]) -> float:
    """A classifier two-sample test: the cross-validated AUC of telling our rows from as many real ones."""
    count = detector_rows(ours, real)
    x = _features(np.concatenate([ours[:count], real[:count]]), ordered)
    is_ours, folds = np.arange(2 * count) < count, np.tile(np.arange(count) % FOLDS, 2)
    found = []
    for tested in (folds == fold for fold in range(FOLDS)):
        trees = _fitted("Classifier", x[~tested], is_ours[~tested], ordered)
        found.append(auc(is_ours[tested], trees.decision_function(x[tested])))
    return float(np.mean(found))


def detector_z(score: float, count: int) -> float:
    """By chance, an AUC over n rows of each kind has the variance (2n + 1) / 12n^2. Cross-validation may double it."""
    return (score - 0.5) / math.sqrt((2 * count + 1) / (6 * count**2))


def has_classes(real: np.ndarray, ordered: bool) -> bool:
    """Whether a target is predicted as a class, and not as a number."""
    return not ordered or len(np.unique(real[~np.isnan(real)])) == 2


@_one_thread()
def usefulness(ours: np.ndarray, real: np.ndarray, ordered: Sequence[bool], target: int) -> float:
    """Train on our rows to predict a column, and test on real rows. It is NaN if there is nothing to predict.

    For classes this is the mean AUC of each class against the rest. For numbers it is

        R^2 = 1 - sum (y - prediction)^2 / sum (y - mean y)^2
    """
    classes = has_classes(real[:, target], ordered[target])
    ours, real = (rows[~np.isnan(rows[:, target])] for rows in (ours, real))
    ours, real = (rows[: detector_rows(rows)] for rows in (ours, real))
    if len(np.unique(real[:, target])) < 2:
        return math.nan
    if len(ours) < 2:
        return 0.5 if classes else 0.0
    both, others = np.concatenate([ours, real]), [one for index, one in enumerate(ordered) if index != target]
    x, tested = np.split(_features(np.delete(both, target, 1), others), [len(ours)])
    if not classes:
        y, truth = np.split(both[:, target] / np.abs(both[:, target]).max(), [len(ours)])
        errors = _fitted("Regressor", x, y - y.mean(), others).predict(tested) + y.mean() - truth
        return float(1 - np.mean(errors**2) / max(truth.var(), 1e-300))
    y, truth = np.split(level_codes(both[:, target], real[:, target], MAX_CLASSES), [len(ours)])
    if len(learnt := np.unique(y)) < 2:
        return 0.5
    chances = dict(zip(learnt, _fitted("Classifier", x, y, others).predict_proba(tested).T, strict=True))
    return float(np.mean([auc(truth == one, chances[one]) if one in chances else 0.5 for one in np.unique(truth)]))


def _features(rows: np.ndarray, ordered: Sequence[bool]) -> np.ndarray:
    """Ranks for ordered columns, in which a gap comes last, and small codes for the others."""
    columns = [
        np.unique(column, return_inverse=True)[1] if is_ordered else level_codes(column, column, MAX_LEVELS)
        for column, is_ordered in zip(rows.T, ordered, strict=True)
    ]
    return np.column_stack(columns).astype(np.float64)


def _fitted(kind: str, x: np.ndarray, y: np.ndarray, ordered: Sequence[bool]) -> Any:
    """scikit-learn's defaults, but that a small table gets fewer trees with smaller leaves."""
    trees = getattr(importlib.import_module("sklearn.ensemble"), f"HistGradientBoosting{kind}")(
        max_iter=int(np.clip(len(x) // 20, 10, 100)),
        min_samples_leaf=int(np.clip(len(x) // 10, 2, 20)),
        l2_regularization=1.0,  # without it, a rare class's leaves diverge
        categorical_features=np.logical_not(ordered),
        early_stopping=False,
        random_state=0,
    )
    return trees.fit(x, y)
