"""A density of whole examples, whose noisy form can be denoised, sampled and scored exactly."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from sigmaspace.maths.bands import MAX_CHANNELS, Bands
from sigmaspace.maths.shared_levels import as_number, shared
from sigmaspace.mixture.components import Components, FullRankComponents

#: The variances of all coordinates are summarised by this many, which sets the cost of `gaussian_error`.
SPECTRUM_BINS = 48
#: A module remembers this many results, and a density's noise levels only if its examples have at most so many values.
MAX_REMEMBERED = 128
MAX_VALUES_REMEMBERED = 4096

Result = TypeVar("Result")


class ConstantModule(nn.Module):
    """A module whose buffers are fitted once, and stay in float32 or better."""

    #: Training never changes it, so the EMA and its snapshots leave it out.
    constant = True

    def __init__(self) -> None:
        super().__init__()
        self._remembered: dict[Hashable, Any] = {}

    def remembered(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """What `make` derives from the buffers. It is made again once those are moved or loaded."""
        if key not in self._remembered:
            if len(self._remembered) >= MAX_REMEMBERED:
                self._remembered.clear()
            with torch.inference_mode(False):
                self._remembered[key] = make()
        return self._remembered[key]

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        self._remembered.clear()
        super()._load_from_state_dict(*arguments, **keywords)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_remembered": {}}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def never_narrower(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            is_half_precision = result.is_floating_point() and result.itemsize < 4
            if is_half_precision:
                return tensor.to(result.device)
            return result

        self._remembered.clear()
        return super()._apply(never_narrower, recurse)


class NoisyDensity:
    """All that the score of a `MixtureDensity` needs at a noise level, which is [B], or [1] for any batch."""

    def __init__(self, density: "MixtureDensity", sigma: Tensor) -> None:
        self.bands = density.bands
        self.centre = density.centre
        self.leading = density.leading
        self.components = density.components.noisy(sigma)
        self.slopes = -1 / (density.spectrum + sigma[:, None] ** 2)
        self.log_weights, _ = density.of_class(None)
        # Components that span a rotated vector take the rotation into their own directions.
        self.basis = None
        spans_a_vector = len(density.shape) == 1 and len(density.rotation) == len(self.leading)
        if spans_a_vector and isinstance(self.components, FullRankComponents):
            self.basis = density.rotation[self.leading]
            self.components.change_coordinates(self.basis, self.centre[self.leading])

    def score(self, x: Tensor, log_weights: Tensor, shift: Tensor | None = None) -> Tensor:
        if self.basis is not None:
            return self.components.score(x if shift is None else x - shift @ self.basis, log_weights)
        u = self.bands.analyse(x) - self.centre
        leading = u.index_select(1, self.leading)
        mixed = self.components.score(leading if shift is None else leading - shift, log_weights)
        return self.bands.synthesise((self.slopes * u).scatter(1, self.leading.expand_as(mixed), mixed))


class MixtureDensity(ConstantModule):
    """A Gaussian mixture on the coordinates that vary most, and independent Gaussians on all the others.

    The coordinates are those of `Bands`, which is orthonormal, so noise stays white in them. An image
    of any size thus costs two transforms, and a mixture in a bounded number of dimensions. A class
    has its own weights of the shared components, and a shift that gives it its own mean.
    x is [B, *shape] and sigma is [B].

    Attributes:
        centre, spectrum: the mean and the variance of every coordinate, [d].
        leading: the indices of the coordinates that the mixture is on, [coordinates].
        log_weights: the components' weights for each class, and last for none, [classes + 1, components].
        shifts: what each class adds to the components' means, and last zero, [classes + 1, coordinates].
        histogram: the spectrum in bins, as their mean variances and their shares of the coordinates, [2, bins].
    """

    rotation: Tensor
    centre: Tensor
    spectrum: Tensor
    leading: Tensor
    log_weights: Tensor
    shifts: Tensor
    histogram: Tensor

    def __init__(self, shape: Sequence[int], coordinates: int, components: int, rank: int, classes: int) -> None:
        super().__init__()
        self.shape = tuple(shape)
        size = math.prod(shape)
        rotated_channels = shape[0] if 1 < shape[0] <= MAX_CHANNELS else 0
        self.components = Components(components, rank, coordinates)
        self.register_buffer("rotation", torch.eye(rotated_channels))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("spectrum", torch.ones(size))
        self.register_buffer("leading", torch.arange(coordinates))
        self.register_buffer("log_weights", torch.zeros(classes + 1, components))
        self.register_buffer("shifts", torch.zeros(classes + 1, coordinates))
        self.register_buffer("histogram", torch.ones(2, SPECTRUM_BINS))

    @property
    def sizes(self) -> dict[str, Any]:
        """The constructor's arguments."""
        components, rank, coordinates = self.components.directions.shape
        counts = {"coordinates": coordinates, "components": components, "rank": rank}
        return {"shape": list(self.shape), **counts, "classes": len(self.log_weights) - 1}

    def score(self, x: Tensor, sigma: Tensor, label: Tensor | None = None, **others: Tensor) -> Tensor:
        """The gradient of ln p(x; sigma). By Tweedie's formula, the exact denoiser is x + sigma^2 times this."""
        noisy = self._once_per_level(self._noisy, sigma)
        if label is None:
            return noisy.score(x, noisy.log_weights)
        return noisy.score(x, *self.of_class(label))

    def _noisy(self, sigma: Tensor) -> NoisyDensity:
        return NoisyDensity(self, sigma)

    def _once_per_level(self, function: Callable[[Tensor], Result], sigma: Tensor) -> Result:
        """A function of sigma [B], which is given [1] if the examples share their noise level."""
        sigma = shared(sigma)
        number = as_number(sigma) if sigma.ndim == 1 else None
        if number is None or math.prod(self.shape) > MAX_VALUES_REMEMBERED:
            return function(sigma)
        return self.remembered((function.__name__, number, sigma.dtype), lambda: function(sigma))

    def log_prob(self, x: Tensor, sigma: Tensor, label: Tensor | None = None, **others: Tensor) -> Tensor:
        """ln p(x; sigma), [B]."""
        u = self.bands.analyse(x) - self.centre
        variance = self.spectrum + sigma[:, None] ** 2
        independent = -(u**2 / variance + (2 * math.pi * variance).log()) / 2
        log_weights, shift = self.of_class(label)
        mixed = self.components.noisy(sigma).log_densities(u.index_select(1, self.leading) - shift) + log_weights
        independent = self._with_leading(independent, torch.zeros_like(u[:, : len(self.leading)]))
        return independent.sum(1) + mixed.logsumexp(1)

    def sample(
        self, noise: Tensor, sigma: float, uniform: Tensor, label: Tensor | None = None, **others: Tensor
    ) -> Tensor:
        """A draw of x from unit Gaussian `noise`, and a number from 0 to 1 that picks each one's component."""
        log_weights, _ = self.of_class(label)
        chosen = (log_weights.exp().cumsum(-1)[..., :-1] < uniform[:, None]).sum(1)
        return self.sample_from(chosen, noise, sigma, label)

    def sample_from(self, chosen: Tensor, noise: Tensor, sigma: float, label: Tensor | None = None) -> Tensor:
        """A draw of x from the component that is `chosen` [B] for each."""
        white = self.bands.analyse(noise)
        _, shift = self.of_class(label)
        mixed = self.components.sample(white[:, self.leading], sigma, chosen) + shift
        u = self._with_leading(white * (self.spectrum + sigma**2).sqrt(), mixed)
        return self.bands.synthesise(u + self.centre)

    def gaussian_error(self, sigma: Tensor) -> Tensor:
        """The root mean square error of denoising each coordinate alone: sqrt(mean l sigma^2 / (l + sigma^2))."""
        return self._once_per_level(self._gaussian_error, sigma).expand_as(sigma)

    def _gaussian_error(self, sigma: Tensor) -> Tensor:
        variances, shares = self.histogram
        noise = sigma[..., None] ** 2
        return (shares * variances * noise / (variances + noise)).sum(-1).sqrt()

    @property
    def like(self) -> Tensor:
        """A tensor of the type that it computes in, on its device."""
        return self.spectrum

    @property
    def bands(self) -> Bands:
        return Bands(self.shape, self.rotation)

    def _with_leading(self, u: Tensor, values: Tensor) -> Tensor:
        """All coordinates u [B, d], with `values` in place of the leading ones."""
        return u.scatter(1, self.leading.expand_as(values), values)

    def of_class(self, label: Tensor | None) -> tuple[Tensor, Tensor]:
        """The log weights and the shift. A class that the fit never saw counts as none."""
        classes = self.log_weights.shape[0] - 1
        if not classes or label is None:
            return self.log_weights[classes], self.shifts[classes]
        row = label.clamp(max=classes)
        return self.log_weights[row], self.shifts[row]
