"""A noisy measurement m = A(y) + s e, and what it says about a Gaussian estimate of y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from sigmaspace.maths.krylov import Linear, conjugate_gradients, ratio, scaled
from sigmaspace.maths.stationary import Stationary, random_signs
from sigmaspace.maths.tensors import flat, per_example

#: The largest change in any value, for a finite difference of an operator that need not be linear.
DIFFERENCE = 0.05
#: The diagonal of a covariance is estimated from so many random vectors, unless one gives it exactly.
PROBES = 8
#: Conjugate gradients stop at this relative residual, or after so many iterations.
TOLERANCE = 0.01
MAX_ITERATIONS = 50


class Expected(NamedTuple):
    """The residual r = E[z | m] - p of a prediction p, where z = A(y) + s e is what m was before any loss.

    Attributes:
        residual: r, [B, ...].
        log_offset: ln p(m), less the log density of r under white noise, [B].
    """

    residual: Tensor
    log_offset: Tensor


class NoiseModel(Protocol):
    """How the noise of a batch of measurements departs from white Gaussian noise of about the size `std`."""

    def variance(self, std: Tensor, predicted: Tensor) -> Tensor:
        """s^2 for each value, if A(y) is `predicted`."""

    def expected(self, values: Tensor, known: Tensor, std: Tensor, predicted: Tensor, error: Tensor) -> Expected:
        """What the `known` values say about a prediction, of whose `error` this is one draw."""

    def rows(self, index: Tensor) -> Self:
        """That of the measurements at these indices."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """A measurement m = A(y) + s e of each example y [B, ...], where e is unit Gaussian noise.

    Attributes:
        values: m, [B, ...].
        std: s, which is above zero and broadcasts against m. It has as many axes as m if each example has its own.
        operator: A, which is differentiable.
        linear: the Jacobian of A as a function, if that is the same everywhere.
        known: where m was measured, shaped like it. None means everywhere.
        on_grid: whether m has the channels of y, and as many other axes.
        symmetric: whether A turns each cosine into a cosine, as a symmetric blur and downscaling do.
        noise: how the noise departs from white Gaussian noise of about the size s, if it does.
    """

    values: Tensor
    std: Tensor
    operator: Callable[[Tensor], Tensor]
    linear: Linear | None = None
    known: Tensor | None = None
    on_grid: bool = False
    symmetric: bool = False
    noise: NoiseModel | None = None

    def masked(self, values: Tensor) -> Tensor:
        return values if self.known is None else values.where(self.known, 0)

    def residual(self, y: Tensor) -> Tensor:
        return self.masked(self.values - self.operator(y))

    def misfit(self, y: Tensor) -> Tensor:
        """The root mean square of (m - A(y)) / s over what was measured, [B]. It is near 1 for a posterior sample."""
        count = flat(self.masked(torch.ones_like(self.values))).sum(1)
        predicted = self.operator(y)
        squares = self.expected(predicted, torch.zeros_like(predicted)).residual.square() / self.variance(predicted)
        return (flat(squares).sum(1) / count.clamp(min=1)).sqrt()

    def variance(self, predicted: Tensor) -> Tensor:
        """s^2, if A(y) is `predicted`."""
        if self.noise is None:
            return self.std**2
        return self.noise.variance(self.std, predicted)

    def expected(self, predicted: Tensor, error: Tensor) -> Expected:
        """The residual that a Gaussian update takes, given a prediction of A(y) and one draw of its error."""
        if not self.noise:
            return Expected(self.masked(self.values - predicted), predicted.new_zeros(len(predicted)))
        known = torch.ones_like(predicted, dtype=torch.bool) if self.known is None else self.known
        residual, log_offset = self.noise.expected(self.values, known, self.std, predicted, error)
        return Expected(self.masked(residual), log_offset)

    def rows(self, index: Tensor) -> Self:
        """The measurements at these indices, which may repeat."""
        subset = replace(self, values=self.values[index])
        if self.std.ndim == self.values.ndim and len(self.std) > 1:
            subset = replace(subset, std=self.std[index])
        if self.known is not None:
            subset = replace(subset, known=self.known[index])
        if self.noise is not None:
            subset = replace(subset, noise=self.noise.rows(index))
        return subset


class Innovation:
    """The residual r = m - A(D) of an estimate D, and its covariance S = s^2 I + A V A' if D's error has covariance V.

    A is linearised at D. Nothing here calls a network.

    Attributes:
        variance: s^2, which for photon noise is taken at D.
        log_offset: what noise that is not white adds to the log likelihood -(r' S^-1 r + ln det S) / 2, [B].
    """

    def __init__(self, measurement: Measurement, denoised: Tensor, covariance: Stationary) -> None:
        self.measurement = measurement
        self.denoised = denoised
        self.covariance = covariance
        predicted = measurement.operator(denoised)
        self.variance = measurement.variance(predicted)
        error = self._drawn_error() if measurement.noise else predicted.new_zeros(())
        self.residual, self.log_offset = measurement.expected(predicted, error)
        with torch.enable_grad():
            self._point = denoised.detach().requires_grad_()
            self._linearised = (measurement.linear or measurement.operator)(self._point)

    def _drawn_error(self) -> Tensor:
        """A vector whose covariance is A V A'."""
        signs = random_signs(self.denoised, torch.Generator().manual_seed(0))
        return self.forward(self.covariance.synthesise(signs * self.covariance.variances.sqrt()))

    def forward(self, v: Tensor) -> Tensor:
        """A v. A central difference needs no second derivative of a user's operator, and is exact for a linear one."""
        if self.measurement.linear:
            return self.measurement.linear(v)
        operator = self.measurement.operator
        step = flat(v).abs().amax(1) / DIFFERENCE
        change = ratio(v, per_example(step, v))
        return scaled(step / 2, operator(self.denoised + change) - operator(self.denoised - change))

    def adjoint(self, u: Tensor) -> Tensor:
        """A' u."""
        return torch.autograd.grad(self._linearised, self._point, u, retain_graph=True)[0]

    def gain(self, u: Tensor) -> Tensor:
        """V A' u."""
        return self.covariance(self.adjoint(u))

    def product(self, u: Tensor, gain: Tensor) -> Tensor:
        """S u, given V A' u for any covariance V."""
        return self.measurement.masked(self.variance * u + self.forward(gain))

    def solve(self, r: Tensor) -> Tensor:
        """S^-1 r."""
        return conjugate_gradients(
            lambda u: self.product(u, self.gain(u)), r, self._preconditioned, TOLERANCE, MAX_ITERATIONS
        )

    @property
    def log_determinant(self) -> Tensor:
        """About ln det S for white noise, [B]. With a mask, it is the measured share of that for the whole grid."""
        measured = flat(self.measurement.masked(torch.ones_like(self.residual))).mean(1)
        return measured * flat(self._diagonal.log()).sum(1)

    def _preconditioned(self, r: Tensor) -> Tensor:
        return self.measurement.masked(self._synthesise(self._analyse(r) / self._diagonal))

    @cached_property
    def _diagonal(self) -> Tensor:
        """The norms of S's rows before any mask, in cosines if m is on a grid. A symmetric A makes S diagonal."""
        generator = torch.Generator().manual_seed(0)
        noise = self.measurement.std**2
        count = 1 if self.measurement.symmetric else PROBES
        total = torch.zeros(())
        for _ in range(count):
            u = self._synthesise(random_signs(self.residual, generator))
            total = total + self._analyse(noise * u + self.forward(self.gain(u))).square()
        least = flat(noise.expand_as(total)).amin(1)
        return (total / count).sqrt().maximum(per_example(least, total))

    def _analyse(self, r: Tensor) -> Tensor:
        return self.covariance.analyse(r) if self.measurement.on_grid else r

    def _synthesise(self, u: Tensor) -> Tensor:
        return self.covariance.synthesise(u) if self.measurement.on_grid else u
