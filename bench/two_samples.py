"""Classifier two-sample tests (C2ST; Lopez-Paz and Oquab 2017). An accuracy of 0.5 means that two sets look alike."""

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier


def classifier_accuracy(samples: np.ndarray, real: np.ndarray) -> float:
    """By a perceptron with two layers of ten units for each dimension, as in Lueckmann et al. 2021."""
    width = 10 * real.shape[1]
    return _accuracy(MLPClassifier([width, width], max_iter=1000, random_state=0), samples, real)


def neighbour_accuracy(samples: np.ndarray, real: np.ndarray) -> float:
    """By 25 nearest neighbours, which see finer faults in two dimensions."""
    return _accuracy(KNeighborsClassifier(25), samples, real)


def _accuracy(classifier: ClassifierMixin, samples: np.ndarray, real: np.ndarray) -> float:
    points = (np.vstack([real, samples]) - real.mean(0)) / real.std(0)
    is_sample = np.repeat([False, True], [len(real), len(samples)])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return float(cross_val_score(classifier, points, is_sample, cv=folds).mean())
