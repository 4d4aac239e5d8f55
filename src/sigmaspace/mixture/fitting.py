"""Fitting a closed-form density to a stream of examples, and sizing it by held-out likelihood."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.batch import Batch
from sigmaspace.mixture.clustering import (
    MIN_IN_A_CLUSTER,
    MIN_VARIANCE,
    clusters,
    fit_components,
    log_weights,
    posterior_draws,
)
from sigmaspace.mixture.components import Components
from sigmaspace.mixture.conditional import ClosedForm, ConditionalDensity, Regression
from sigmaspace.mixture.density import SPECTRUM_BINS, MixtureDensity
from sigmaspace.mixture.words import has_tokens

MAX_COORDINATES, FEW_COORDINATES = 1024, 128
MAX_COMPONENTS, MAX_RANK, MAX_ELEMENTS = 160, 64, 2**23
#: Components start with at least the first count of examples each. Where trials are slow, they end at the second.
EXAMPLES_IN_A_COMPONENT = 64, 400
HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 1024
MAX_FOR_A_GAUSSIAN = 20_000
#: The likelihood is taken with this much noise. In an image, finer detail is the network's work.
SCORING_SIGMA = {"grid": 0.3, "vector": 0.02}
#: An estimate from few examples is pulled towards its fallback, which counts as this many.
PRIOR_EXAMPLES = 16
#: A class borrows next to nothing from the others, since a sample that starts in another class's component stays there.
CLASS_SMOOTHING = 1e-3
#: A condition is used if its linear prediction explains this share of the held-out variance.
MIN_EXPLAINED = 0.02
#: Captions have many words to learn, so batches are joined until they hold this many examples, or this many values.
EXAMPLES_FOR_WORDS, VALUES_FOR_WORDS = 8192, 2**25


class Limits(NamedTuple):
    """The most operations in one evaluation, and the count and rank of the components where these are fixed."""

    flops: float
    components: int | None = None
    rank: int | None = None


@torch.no_grad()
def fit_closed_form(batches: Iterable[Batch], limits: Limits) -> ClosedForm:
    """Fit to encoded batches, which are in random order on the CPU.

    The first batch, which should be large, gives the basis and the regression. Of the others only the
    leading coordinates are kept, so that memory does not grow with the size of an example.

    With tokens there is one Gaussian by default. Several would stand for the captions that were seen, and a network
    would have to overrule their choice to draw any other.
    """
    first = next(stream := iter(batches))
    if len(first.y) < 2:
        raise InputError("A mixture needs at least two examples. Use --preconditioning edm.")
    if has_tokens(first.condition):
        first = _joined(first, stream)
        limits = limits._replace(components=limits.components or 1)
    if (regression := _useful_regression(first)) is None:
        return _fit_mixture(first, stream, limits)
    first_residuals = _residuals(first, regression)
    residual = _fit_mixture(first_residuals, (_residuals(one, regression) for one in stream), limits)
    if regression.words and limits.components == 1:
        marginal = _widened(residual, first, first_residuals.y)
    else:
        marginal = _fit_mixture(first, iter(()), Limits(limits.flops / 4, components=1))
    return ConditionalDensity(regression, residual, marginal)


def _joined(first: Batch, stream: Iterator[Batch]) -> Batch:
    """The first batch and enough of the next ones for a regression on words."""
    wanted = min(EXAMPLES_FOR_WORDS, VALUES_FOR_WORDS // first.y[0].numel())
    batches = [first, *itertools.islice(stream, max(wanted // len(first.y) - 1, 0))]
    condition = {name: torch.cat([batch.condition[name] for batch in batches]) for name in first.condition}
    return Batch(torch.cat([batch.y for batch in batches]), condition)


def _residuals(examples: Batch, regression: Regression) -> Batch:
    """What the regression leaves of the examples that have a condition."""
    residuals = examples._replace(y=examples.y - regression(examples.y, **examples.condition))
    return residuals.rows(regression.is_given(examples.y, **examples.condition))


def _held_out_count(count: int) -> int:
    return min(math.ceil(HELD_OUT_SHARE * count), MAX_HELD_OUT)


def _useful_regression(examples: Batch) -> Regression | None:
    count = _held_out_count(len(examples.y))
    seen = examples.rows(slice(-count))
    y, condition, *_ = examples.rows(slice(-count, None))
    if (regression := Regression.fit(seen)) is None:
        return None
    plain = y - seen.y.mean(0)
    remainder = plain - regression(y, **condition) + regression(seen.y, **seen.condition).mean(0)
    return regression if remainder.square().sum() < (1 - MIN_EXPLAINED) * plain.square().sum() else None


def _fit_mixture(first: Batch, others: Iterator[Batch], limits: Limits) -> MixtureDensity:
    bands = Bands.fit(first.y[: 2**20 // math.prod(first.y.shape[2:]) + 2])
    origin, spectrum = _moments(u := bands.analyse(first.y), bands.index)
    leading = spectrum.argsort(descending=True, stable=True)[:MAX_COORDINATES]
    sums, kept, labels = torch.zeros(2, len(origin)), [], []
    for batch in itertools.chain([first], others):
        u = (u if batch is first else bands.analyse(batch.y)) - origin
        kept.append(u.index_select(1, leading))
        labels.append(_labels(batch))
        sums += torch.stack([u.sum(0), u.square_().sum(0)])
    points, label = torch.cat(kept), torch.cat(labels)
    mean, square = sums / len(points)
    centre, spectrum = _shrunk(origin + mean, square - mean**2, len(points), bands.index)
    classes = int(label.max()) + 1 if label.any() else 0
    sigma = SCORING_SIGMA["grid" if first.y.ndim > 2 else "vector"]
    best = Search(points.add_((origin - centre)[leading]), label, classes, spectrum[leading], sigma).best(limits)

    count, rank, size = best.components.directions.shape
    density = MixtureDensity(bands.shape, size, count, rank, classes)
    density.components, density.log_weights, density.leading = best.components, best.log_weights, leading[:size].clone()
    density.centre, density.spectrum, density.histogram = centre, spectrum, _histogram(spectrum)
    density.shifts[:classes] = _shifts(points[:, :size], label, best.components, best.log_weights)[:classes]
    density.rotation = bands.rotation.reshape(density.rotation.shape).contiguous()
    return density


def _widened(gaussian: MixtureDensity, examples: Batch, residuals: Tensor) -> MixtureDensity:
    """The Gaussian of the residuals, plus the covariance that the examples have beyond theirs.

    Guidance by w has the precision w P_condition - (w - 1) P_null. Two Gaussians that were fitted apart can make that
    negative, and noise then grows into speckle. This one is in no direction the narrower, so guidance only sharpens.
    """
    bands = Bands(gaussian.shape, gaussian.rotation)
    whole, left = bands.analyse(examples.y), bands.analyse(residuals)
    spectrum = gaussian.spectrum + (whole.var(0) - left.var(0)).clamp(min=0)
    own, inner = gaussian.components, len(gaussian.leading)
    others = spectrum.index_fill(0, gaussian.leading, -1).argsort(descending=True, stable=True)
    size = max(min(len(whole) // 4, MAX_COORDINATES, len(spectrum)), inner)
    leading = torch.cat([gaussian.leading, others[: size - inner]])

    covariance = gaussian.spectrum[leading].diag().double()
    excess = own.variances[0] - own.floors[0]
    covariance[:inner, :inner] = (own.directions[0].T * excess) @ own.directions[0] + own.floors[0] * torch.eye(inner)
    covariance += _positive_part(whole[:, leading].T.cov() - left[:, leading].T.cov())
    variances, directions = torch.linalg.eigh(covariance)

    classes = gaussian.sizes["classes"]
    density = MixtureDensity(gaussian.shape, size, 1, size, classes)
    density.rotation, density.leading = gaussian.rotation.clone(), leading
    density.centre, density.spectrum, density.histogram = whole.mean(0), spectrum, _histogram(spectrum)
    density.components.directions[0] = directions.T
    density.components.variances[0] = variances.clamp(min=MIN_VARIANCE)
    density.components.floors[0] = density.components.variances.min()
    if classes:
        points = (whole - density.centre)[:, leading]
        labels = _labels(examples).clamp(max=classes)
        shifts = _shifts(points, labels, density.components, density.log_weights)[:classes]
        density.shifts[: len(shifts)] = shifts
    return density


def _positive_part(symmetric: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(torch.atleast_2d(symmetric).double())
    return (vectors * values.clamp(min=0)) @ vectors.T


def _shifts(points: Tensor, labels: Tensor, components: Components, log_weights: Tensor) -> Tensor:
    """What each class's mean differs by from its components', shrunk by the James-Stein factor."""
    sizes = labels.bincount()[:, None].clamp(min=1)
    means = points.new_zeros(len(sizes), points.shape[1]).index_add_(0, labels, points) / sizes
    shifts = means - log_weights[: len(sizes)].exp() @ components.means
    chance = points[:MAX_HELD_OUT].var(0).sum() / sizes
    return shifts * (1 - chance / shifts.square().sum(1, keepdim=True).clamp(min=1e-30)).clamp(min=0)


def _labels(batch: Batch) -> Tensor:
    """A `label` of a user's own conditioner need not be an index, and is then left to the network."""
    label = batch.condition.get("label")
    is_index = label is not None and label.ndim == 1 and label.dtype == torch.long
    return label if label is not None and is_index else torch.zeros(len(batch.y), dtype=torch.long)


def _moments(u: Tensor, band: Tensor) -> tuple[Tensor, Tensor]:
    mean = u.mean(0)
    return _shrunk(mean, (u - mean).square_().mean(0), len(u), band)


def _shrunk(mean: Tensor, variance: Tensor, count: int, band: Tensor) -> tuple[Tensor, Tensor]:
    """Each coordinate borrows from its band, so that the mean of a few pictures does not keep their detail.

    The mean is shrunk by the James-Stein factor of the band, and the variance towards the band's mean.
    """

    def in_band(values: Tensor) -> Tensor:
        return (band.bincount(values.double()) / band.bincount()).float()[band]

    variance = variance.clamp(min=0) * count / max(count - 1, 1)
    typical = in_band(variance)
    kept = (1 - typical / count / in_band(mean**2).clamp(min=1e-30)).clamp(min=0)
    return kept * mean, variance.lerp(typical, PRIOR_EXAMPLES / (PRIOR_EXAMPLES + count)).clamp(min=MIN_VARIANCE)


def _histogram(spectrum: Tensor) -> Tensor:
    edges = torch.linspace(*map(float, spectrum.log().aminmax()), SPECTRUM_BINS + 1)[1:-1]  # type: ignore[call-overload]
    bins = torch.bucketize(spectrum.log(), edges)
    counts = bins.bincount(minlength=SPECTRUM_BINS)
    means = bins.bincount(spectrum.double(), SPECTRUM_BINS) / counts.clamp(min=1)
    return torch.stack([means, counts / len(spectrum)]).float()


class Candidate(NamedTuple):
    """`gains` are the held-out examples' log likelihoods, over those under independent coordinates."""

    gains: Tensor
    components: Components
    log_weights: Tensor

    @property
    def gain(self) -> float:
        return float(self.gains.mean())

    def is_near(self, best: "Candidate") -> bool:
        """Whether it is within one standard error."""
        return best.gain - self.gain <= float((best.gains - self.gains).std(correction=0)) / len(self.gains) ** 0.5


@dataclass
class Search:
    """The points' coordinates are in order of falling variance, and the last points are held out."""

    points: Tensor
    labels: Tensor
    classes: int
    spectrum: Tensor
    sigma: float

    def __post_init__(self) -> None:
        self.generator, count = torch.Generator().manual_seed(0), _held_out_count(len(self.points))
        self.points, self.held_out = self.points[:-count], self.points[-count:]
        self.labels, self.held_labels = self.labels[:-count], self.labels[-count:]

    def best(self, limits: Limits) -> Candidate:
        """The likeliest, or else a single Gaussian that the held-out points cannot tell from it."""
        elements = min(limits.flops / 4, MAX_ELEMENTS)
        candidates = [*self._gaussians(elements, limits.rank)] if limits.components in (None, 1) else []
        candidates += self._mixtures(elements, limits) if limits.components != 1 else []
        candidates += self._by_class(elements, limits.rank) if not limits.components else []
        best = max(candidates, key=lambda candidate: candidate.gain)
        near = [candidate for candidate in candidates if candidate.is_near(best)]
        return min(near, key=lambda candidate: (len(candidate.components.means) > 1, -candidate.gain))

    def _gaussians(self, elements: float, rank: int | None) -> Iterator[Candidate]:
        """One Gaussian of full rank, on more and more coordinates for as long as that helps."""
        (count, size), gain = self.points.shape, -math.inf
        sizes = [size] if rank else {min(one, size, int(math.sqrt(elements)) + 1) for one in (1, 16, 64, 256, 1024)}
        for width in sorted(sizes):
            yield (
                found := self._fitted(
                    torch.zeros(min(count, MAX_FOR_A_GAUSSIAN), dtype=torch.long), width, rank or width
                )
            )
            if found.gain < gain - 1 or count < 4 * width:
                return
            gain = found.gain

    def _mixtures(self, elements: float, limits: Limits) -> Iterator[Candidate]:
        """The most components that the limits allow, and then fewer for as long as that helps."""
        (count, size), (fewest, enough), gain = self.points.shape, EXAMPLES_IN_A_COMPONENT, -math.inf
        affordable = elements / size / min(limits.rank or MAX_RANK, size)
        components = limits.components or int(min(affordable, count / fewest, MAX_COMPONENTS))
        while components > 1:
            assigned = clusters(self.points, self.labels, components, self.generator)
            yield (best := self._of_clusters(assigned, limits.rank or self._rank(components)))
            if limits.components or best.gain < gain or (count / components >= enough and size > FEW_COORDINATES):
                return
            gain, components = best.gain, components // 3

    def _by_class(self, elements: float, rank: int | None) -> Iterator[Candidate]:
        """A Gaussian for each class, which there may be too few examples for clustering to find. Rare ones share."""
        sizes = self.labels.bincount()
        groups, assigned = self.labels.where(sizes[self.labels] >= MIN_IN_A_CLUSTER, sizes.argmax()).unique(
            return_inverse=True
        )
        if 1 < len(groups) <= MAX_COMPONENTS:
            affordable = max(int(elements / self.points.shape[1] / len(groups)), 1)
            yield self._of_clusters(assigned, rank or min(self._rank(len(groups)), affordable))

    def _rank(self, components: int) -> int:
        return min(max(len(self.points) // components // 4, 8), MAX_RANK)

    def _of_clusters(self, assigned: Tensor, rank: int) -> Candidate:
        size = self.points.shape[1]
        found = [self._fitted(assigned, width, rank) for width in sorted({size, min(size, FEW_COORDINATES)})]
        return max(found, key=lambda candidate: candidate.gain)

    def _fitted(self, assigned: Tensor, width: int, rank: int) -> Candidate:
        """The fit to as many of the points as are `assigned`."""
        components = fit_components(self.points[: len(assigned), :width], assigned, rank, self.generator)
        weights = log_weights(assigned, self.labels[: len(assigned)], self.classes, CLASS_SMOOTHING)
        u = self.held_out[:, :width]
        draws = posterior_draws(components, u, self.sigma, weights[self.held_labels], self.generator)
        _correct_variances(components, u, draws.max(1).indices)
        noisy = u + self.sigma * self.noise[:, :width]
        mixed = components.log_densities(noisy, u.new_full((1,), self.sigma)) + weights[self.held_labels]
        variance = self.spectrum[:width] + self.sigma**2
        independent = -(noisy**2 / variance + (2 * math.pi * variance).log()).sum(1) / 2
        return Candidate(mixed.logsumexp(1) - independent, components, weights)

    @property
    def noise(self) -> Tensor:
        return torch.randn(self.held_out.shape, generator=torch.Generator().manual_seed(1))


def _correct_variances(components: Components, held_out: Tensor, assigned: Tensor) -> None:
    """PCA overstates its directions' variances and understates the floor, since it chose them on the same points.

    So the variances of each rank, and the floors, are scaled to the variance of held-out points.
    """
    _, rank, size = components.directions.shape
    along, lengths = torch.empty(len(held_out), rank), torch.empty(len(held_out))
    for index in assigned.unique():
        centred = held_out[assigned == index] - components.means[index]
        along[assigned == index] = (centred @ components.directions[index].T).square()
        lengths[assigned == index] = centred.square().sum(1)
    trust = len(held_out) / (len(held_out) + PRIOR_EXAMPLES)
    components.variances *= 1 + trust * (along.sum(0) / components.variances[assigned].sum(0) - 1)
    if rank < size:
        components.floors *= (lengths.sum() - along.sum()) / (size - rank) / components.floors[assigned].sum()
    components.floors.clamp_(min=MIN_VARIANCE)
    components.variances.clamp_(min=components.floors[:, None] if rank < size else MIN_VARIANCE)
