"""Choosing the number of a mixture's components, their rank and their coordinates, by held-out likelihood."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.mixture.clustering import (
    MIN_IN_A_CLUSTER,
    MIN_VARIANCE,
    clusters,
    fit_components,
    log_weights,
    posterior_draws,
)
from sigmaspace.mixture.components import Components

MAX_COMPONENTS = 160
MIN_RANK = 8
MAX_RANK = 64
#: The most numbers in all the components' directions.
MAX_ELEMENTS = 2**23
#: Clusters are also tried on only this many coordinates, and with so few, trials are quick.
FEW_COORDINATES = 128
#: The numbers of coordinates on which one Gaussian is tried, and the most examples that it is fitted to.
GAUSSIAN_WIDTHS = (1, 16, 64, 256, 1024)
MAX_FOR_A_GAUSSIAN = 20_000
#: Components start with at least this many examples each.
MIN_IN_A_COMPONENT = 64
#: Where trials are slow, the search ends once they have this many.
ENOUGH_IN_A_COMPONENT = 400
HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 1024
#: An estimate from few examples is pulled towards its fallback, which counts as this many.
PRIOR_EXAMPLES = 16
#: A class borrows next to nothing from the others, since a sample that starts in another class's component stays there.
CLASS_SMOOTHING = 1e-3


class MixtureLimits(NamedTuple):
    """The most operations in one evaluation, and the count and rank of the components where these are fixed."""

    flops: float
    components: int | None = None
    rank: int | None = None


class FittedMixture(NamedTuple):
    """One trial. `gains` are the held-out examples' log likelihoods, over those under independent coordinates."""

    gains: Tensor
    components: Components
    log_weights: Tensor

    @property
    def gain(self) -> float:
        return float(self.gains.mean())

    @property
    def is_gaussian(self) -> bool:
        return len(self.components.means) == 1

    def is_near(self, best: "FittedMixture") -> bool:
        """Whether it is within one standard error."""
        standard_error = float((best.gains - self.gains).std(correction=0)) / len(self.gains) ** 0.5
        return best.gain - self.gain <= standard_error


def held_out_count(count: int) -> int:
    """How many of so many examples are kept from fitting, to judge it."""
    return min(math.ceil(HELD_OUT_SHARE * count), MAX_HELD_OUT)


class MixtureSearch:
    """Trials of several mixtures on the same points, of which the last are held out.

    Args:
        points: [N, m], centred, with their coordinates in order of falling variance.
        labels: each point's class [N], which is zero if there are no `classes`.
        spectrum: the variance of each coordinate, [m].
        sigma: the noise that is added to the held-out points before they are scored.
    """

    def __init__(self, points: Tensor, labels: Tensor, classes: int, spectrum: Tensor, sigma: float) -> None:
        count = held_out_count(len(points))
        self.points = points[:-count]
        self.labels = labels[:-count]
        self.held_out = points[-count:]
        self.held_out_labels = labels[-count:]
        self.classes = classes
        self.spectrum = spectrum
        self.sigma = sigma
        self.noise = torch.randn(self.held_out.shape, generator=torch.Generator().manual_seed(1))
        self.generator = torch.Generator().manual_seed(0)

    def best(self, limits: MixtureLimits) -> FittedMixture:
        """The likeliest, or else a single Gaussian that the held-out points cannot tell from it."""
        elements = min(limits.flops / 4, MAX_ELEMENTS)
        trials: list[FittedMixture] = []
        if limits.components in (None, 1):
            trials += self._gaussians(elements, limits.rank)
        if limits.components != 1:
            trials += self._mixtures(elements, limits)
        if limits.components is None:
            trials += self._by_class(elements, limits.rank)
        best = max(trials, key=lambda trial: trial.gain)
        near = [trial for trial in trials if trial.is_near(best)]
        return max(near, key=lambda trial: (trial.is_gaussian, trial.gain))

    def _gaussians(self, elements: float, rank: int | None) -> Iterator[FittedMixture]:
        """One Gaussian of full rank, on more and more coordinates for as long as that helps."""
        count, size = self.points.shape
        widest = min(size, int(math.sqrt(elements)) + 1)
        widths = [size] if rank else sorted({min(width, widest) for width in GAUSSIAN_WIDTHS})
        one_cluster = torch.zeros(min(count, MAX_FOR_A_GAUSSIAN), dtype=torch.long)
        previous_gain = -math.inf
        for width in widths:
            trial = self._fit(one_cluster, width, rank or width)
            yield trial
            if trial.gain < previous_gain - 1 or count < 4 * width:
                return
            previous_gain = trial.gain

    def _mixtures(self, elements: float, limits: MixtureLimits) -> Iterator[FittedMixture]:
        """The most components that the limits allow, and then fewer for as long as that helps."""
        count, size = self.points.shape
        affordable = elements / size / min(limits.rank or MAX_RANK, size)
        components = limits.components or int(min(affordable, count / MIN_IN_A_COMPONENT, MAX_COMPONENTS))
        previous_gain = -math.inf
        while components > 1:
            assigned = clusters(self.points, self.labels, components, self.generator)
            trial = self._fit_best_width(assigned, limits.rank or self._rank(components))
            yield trial
            is_enough = count / components >= ENOUGH_IN_A_COMPONENT and size > FEW_COORDINATES
            if limits.components or trial.gain < previous_gain or is_enough:
                return
            previous_gain = trial.gain
            components //= 3

    def _by_class(self, elements: float, rank: int | None) -> Iterator[FittedMixture]:
        """A Gaussian for each class, which there may be too few examples for clustering to find."""
        sizes = self.labels.bincount()
        # A rare class shares the Gaussian of the commonest.
        merged = self.labels.where(sizes[self.labels] >= MIN_IN_A_CLUSTER, sizes.argmax())
        groups, assigned = merged.unique(return_inverse=True)
        if 1 < len(groups) <= MAX_COMPONENTS:
            affordable = max(int(elements / self.points.shape[1] / len(groups)), 1)
            yield self._fit_best_width(assigned, rank or min(self._rank(len(groups)), affordable))

    def _rank(self, components: int) -> int:
        """A direction for every four points of a component."""
        return min(max(len(self.points) // components // 4, MIN_RANK), MAX_RANK)

    def _fit_best_width(self, assigned: Tensor, rank: int) -> FittedMixture:
        """The better of the fits on a few coordinates and on all."""
        size = self.points.shape[1]
        trials = [self._fit(assigned, width, rank) for width in sorted({size, min(size, FEW_COORDINATES)})]
        return max(trials, key=lambda trial: trial.gain)

    def _fit(self, assigned: Tensor, width: int, rank: int) -> FittedMixture:
        """The fit to the first `width` coordinates of as many of the points as are `assigned`."""
        components = fit_components(self.points[: len(assigned), :width], assigned, rank, self.generator)
        weights = log_weights(assigned, self.labels[: len(assigned)], self.classes, CLASS_SMOOTHING)

        u = self.held_out[:, :width]
        held_out_weights = weights[self.held_out_labels]
        draws = posterior_draws(components, u, self.sigma, held_out_weights, self.generator)
        _correct_variances(components, u, draws.max(1).indices)

        noisy = u + self.sigma * self.noise[:, :width]
        mixed = components.noisy(u.new_full((1,), self.sigma)).log_densities(noisy) + held_out_weights
        variance = self.spectrum[:width] + self.sigma**2
        independent = -(noisy**2 / variance + (2 * math.pi * variance).log()).sum(1) / 2
        return FittedMixture(mixed.logsumexp(1) - independent, components, weights)


def _correct_variances(components: Components, held_out: Tensor, assigned: Tensor) -> None:
    """PCA overstates its directions' variances and understates the floor, since it chose them on the same points.

    So the variances of each rank, and the floors, are scaled to the variance of held-out points.
    """
    _, rank, size = components.directions.shape
    along = torch.empty(len(held_out), rank)  # the squared projections on each point's own directions
    total = torch.empty(len(held_out))  # its squared distance from its own mean
    for index in assigned.unique():
        is_member = assigned == index
        centred = held_out[is_member] - components.means[index]
        along[is_member] = (centred @ components.directions[index].T).square()
        total[is_member] = centred.square().sum(1)
    trust = len(held_out) / (len(held_out) + PRIOR_EXAMPLES)
    components.variances *= 1 + trust * (along.sum(0) / components.variances[assigned].sum(0) - 1)
    if rank < size:
        components.floors *= (total.sum() - along.sum()) / (size - rank) / components.floors[assigned].sum()
        components.floors.clamp_(min=MIN_VARIANCE)
        components.variances.clamp_(min=components.floors[:, None])
    else:
        components.floors.clamp_(min=MIN_VARIANCE)
        components.variances.clamp_(min=MIN_VARIANCE)
