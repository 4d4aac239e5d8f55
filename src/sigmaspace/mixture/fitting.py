"""Fitting a closed-form density to a stream of examples."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.batch import Batch
from sigmaspace.mixture.clustering import MIN_VARIANCE
from sigmaspace.mixture.components import Components
from sigmaspace.mixture.conditional import ClosedForm, ConditionalDensity, Regression
from sigmaspace.mixture.density import SPECTRUM_BINS, MixtureDensity
from sigmaspace.mixture.search import MAX_HELD_OUT, PRIOR_EXAMPLES, MixtureLimits, MixtureSearch, held_out_count
from sigmaspace.mixture.words import has_tokens

#: The mixture is on at most this many coordinates. The others are independent.
MAX_COORDINATES = 1024
#: The principal components of the channels are found from about this many values of each.
VALUES_FOR_THE_BASIS = 2**20
#: Held-out likelihoods are taken with this much noise. In an image, finer detail is the network's work.
GRID_SCORING_SIGMA = 0.3
VECTOR_SCORING_SIGMA = 0.02
#: A condition is used if its linear prediction explains this share of the held-out variance.
MIN_EXPLAINED = 0.02
#: Captions have many words to learn, so batches are joined until they hold this many examples, or this many values.
EXAMPLES_FOR_WORDS = 8192
VALUES_FOR_WORDS = 2**25


@torch.no_grad()
def fit_closed_form(batches: Iterable[Batch], limits: MixtureLimits) -> ClosedForm:
    """Fit to encoded batches, which are in random order on the CPU.

    The first batch, which should be large, gives the basis and the regression. Of the others only the
    leading coordinates are kept, so that memory does not grow with the size of an example.

    With tokens there is one Gaussian by default. Several would stand for the captions that were seen, and a network
    would have to overrule their choice to draw any other.
    """
    stream = iter(batches)
    first = next(stream)
    if len(first.y) < 2:
        raise InputError("A mixture needs at least two examples. Use --preconditioning edm.")
    if has_tokens(first.condition):
        first = _enough_for_words(first, stream)
        limits = limits._replace(components=limits.components or 1)
    regression = _useful_regression(first)
    if regression is None:
        return _fit_mixture(first, stream, limits)

    first_residuals = _residuals(first, regression)
    residual = _fit_mixture(first_residuals, (_residuals(batch, regression) for batch in stream), limits)
    if regression.words and limits.components == 1:
        marginal = _widened(residual, first, first_residuals.y)
    else:
        marginal = _fit_mixture(first, (), MixtureLimits(limits.flops / 4, components=1))
    return ConditionalDensity(regression, residual, marginal)


def _enough_for_words(first: Batch, stream: Iterator[Batch]) -> Batch:
    """The first batch and enough of the next ones for a regression on words."""
    wanted = min(EXAMPLES_FOR_WORDS, VALUES_FOR_WORDS // first.y[0].numel())
    batches = [first, *itertools.islice(stream, max(wanted // len(first.y) - 1, 0))]
    condition = {name: torch.cat([batch.condition[name] for batch in batches]) for name in first.condition}
    return Batch(torch.cat([batch.y for batch in batches]), condition)


def _useful_regression(examples: Batch) -> Regression | None:
    """The regression on the conditions, unless it explains next to nothing of held-out examples."""
    count = held_out_count(len(examples.y))
    seen = examples.rows(slice(-count))
    held_out = examples.rows(slice(-count, None))
    regression = Regression.fit(seen)
    if regression is None:
        return None
    centred = held_out.y - seen.y.mean(0)
    mean_prediction = regression(seen.y, **seen.condition).mean(0)
    remainder = centred - regression(held_out.y, **held_out.condition) + mean_prediction
    is_useful = remainder.square().sum() < (1 - MIN_EXPLAINED) * centred.square().sum()
    return regression if is_useful else None


def _residuals(examples: Batch, regression: Regression) -> Batch:
    """What the regression leaves of the examples that have a condition."""
    residuals = examples._replace(y=examples.y - regression(examples.y, **examples.condition))
    return residuals.rows(regression.is_given(examples.y, **examples.condition))


class Coordinates(NamedTuple):
    """What one pass over the examples keeps of them, in the basis of their `Bands`.

    Attributes:
        centre, spectrum: the mean and the variance of every coordinate, [d].
        leading: the indices of the coordinates that vary most, [m].
        points: those coordinates of each example, centred, [N, m].
        labels: each example's class, [N].
    """

    centre: Tensor
    spectrum: Tensor
    leading: Tensor
    points: Tensor
    labels: Tensor


def _fit_mixture(first: Batch, others: Iterable[Batch], limits: MixtureLimits) -> MixtureDensity:
    bands = Bands.fit(first.y[: VALUES_FOR_THE_BASIS // math.prod(first.y.shape[2:]) + 2])
    centre, spectrum, leading, points, labels = _read_coordinates(bands, first, others)
    classes = int(labels.max()) + 1 if labels.any() else 0
    sigma = GRID_SCORING_SIGMA if first.y.ndim > 2 else VECTOR_SCORING_SIGMA
    best = MixtureSearch(points, labels, classes, spectrum[leading], sigma).best(limits)

    count, rank, size = best.components.directions.shape
    density = MixtureDensity(bands.shape, size, count, rank, classes)
    density.rotation = bands.rotation.reshape(density.rotation.shape).contiguous()
    density.leading = leading[:size].clone()
    _set_moments(density, centre, spectrum)
    density.components = best.components
    density.log_weights = best.log_weights
    density.shifts[:classes] = _class_shifts(points[:, :size], labels, best.components, best.log_weights)[:classes]
    return density


def _read_coordinates(bands: Bands, first: Batch, others: Iterable[Batch]) -> Coordinates:
    """The first batch chooses the leading coordinates, and an origin from which sums of squares keep their digits."""
    u = bands.analyse(first.y)
    mean = u.mean(0)
    origin, spectrum = _shrunk_moments(mean, (u - mean).square_().mean(0), len(u), bands.index)
    leading = spectrum.argsort(descending=True, stable=True)[:MAX_COORDINATES]

    sums = torch.zeros(2, len(origin))
    kept = []
    labels = []
    for batch in itertools.chain([first], others):
        if batch is not first:
            u = bands.analyse(batch.y)
        u = u - origin
        kept.append(u.index_select(1, leading))
        labels.append(_labels(batch))
        sums += torch.stack([u.sum(0), u.square_().sum(0)])

    points = torch.cat(kept)
    mean, mean_square = sums / len(points)
    centre, spectrum = _shrunk_moments(origin + mean, mean_square - mean**2, len(points), bands.index)
    points.add_((origin - centre)[leading])
    return Coordinates(centre, spectrum, leading, points, torch.cat(labels))


def _widened(gaussian: MixtureDensity, examples: Batch, residuals: Tensor) -> MixtureDensity:
    """The Gaussian of the residuals, plus the covariance that the examples have beyond theirs.

    Guidance by w has the precision w P_condition - (w - 1) P_null. Two Gaussians that were fitted apart can make that
    negative, and noise then grows into speckle. This one is in no direction the narrower, so guidance only sharpens.
    """
    bands = Bands(gaussian.shape, gaussian.rotation)
    u = bands.analyse(examples.y)
    u_residual = bands.analyse(residuals)
    spectrum = gaussian.spectrum + (u.var(0) - u_residual.var(0)).clamp(min=0)

    # It keeps the Gaussian's own coordinates, and adds as many more as the examples can support.
    inherited = len(gaussian.leading)
    size = max(min(len(u) // 4, MAX_COORDINATES, len(spectrum)), inherited)
    others = spectrum.index_fill(0, gaussian.leading, -1).argsort(descending=True, stable=True)
    leading = torch.cat([gaussian.leading, others[: size - inherited]])

    covariance = gaussian.spectrum[leading].diag().double()
    covariance[:inherited, :inherited] = gaussian.components.covariance(0)
    covariance += _positive_part(u[:, leading].T.cov() - u_residual[:, leading].T.cov())
    variances, directions = torch.linalg.eigh(covariance)

    classes = gaussian.sizes["classes"]
    density = MixtureDensity(gaussian.shape, size, 1, size, classes)
    density.rotation = gaussian.rotation.clone()
    density.leading = leading
    _set_moments(density, u.mean(0), spectrum)
    density.components.directions[0] = directions.T
    density.components.variances[0] = variances.clamp(min=MIN_VARIANCE)
    density.components.floors[0] = density.components.variances.min()
    if classes:
        points = (u - density.centre)[:, leading]
        labels = _labels(examples).clamp(max=classes)
        shifts = _class_shifts(points, labels, density.components, density.log_weights)[:classes]
        density.shifts[: len(shifts)] = shifts
    return density


def _positive_part(symmetric: Tensor) -> Tensor:
    """The matrix with its negative eigenvalues set to zero."""
    values, vectors = torch.linalg.eigh(torch.atleast_2d(symmetric).double())
    return (vectors * values.clamp(min=0)) @ vectors.T


def _class_shifts(points: Tensor, labels: Tensor, components: Components, log_weights: Tensor) -> Tensor:
    """What each class's mean differs by from its components', shrunk by the James-Stein factor."""
    sizes = labels.bincount()[:, None].clamp(min=1)
    means = points.new_zeros(len(sizes), points.shape[1]).index_add_(0, labels, points) / sizes
    shifts = means - log_weights[: len(sizes)].exp() @ components.means
    by_chance = points[:MAX_HELD_OUT].var(0).sum() / sizes
    factor = 1 - by_chance / shifts.square().sum(1, keepdim=True).clamp(min=1e-30)
    return shifts * factor.clamp(min=0)


def _labels(batch: Batch) -> Tensor:
    """A `label` of a user's own conditioner need not be an index, and is then left to the network."""
    label = batch.condition.get("label")
    if label is not None and label.ndim == 1 and label.dtype == torch.long:
        return label
    return torch.zeros(len(batch.y), dtype=torch.long)


def _shrunk_moments(mean: Tensor, variance: Tensor, count: int, band: Tensor) -> tuple[Tensor, Tensor]:
    """Each coordinate borrows from its band, so that the mean of a few pictures does not keep their detail.

    The mean is shrunk by the James-Stein factor of the band, and the variance towards the band's mean.
    """

    def mean_in_band(values: Tensor) -> Tensor:
        return (band.bincount(values.double()) / band.bincount()).float()[band]

    variance = variance.clamp(min=0) * count / max(count - 1, 1)
    typical = mean_in_band(variance)
    factor = (1 - typical / count / mean_in_band(mean**2).clamp(min=1e-30)).clamp(min=0)
    variance = variance.lerp(typical, PRIOR_EXAMPLES / (PRIOR_EXAMPLES + count))
    return factor * mean, variance.clamp(min=MIN_VARIANCE)


def _set_moments(density: MixtureDensity, centre: Tensor, spectrum: Tensor) -> None:
    """Give a density the mean and the variance of every coordinate, with the histogram of those variances."""
    logs = spectrum.log()
    edges = torch.linspace(float(logs.min()), float(logs.max()), SPECTRUM_BINS + 1)[1:-1]
    bins = torch.bucketize(logs, edges)
    counts = bins.bincount(minlength=SPECTRUM_BINS)
    means = bins.bincount(spectrum.double(), SPECTRUM_BINS) / counts.clamp(min=1)
    density.centre = centre
    density.spectrum = spectrum
    density.histogram = torch.stack([means, counts / len(spectrum)]).float()
