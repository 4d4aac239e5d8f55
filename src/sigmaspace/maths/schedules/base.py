"""The forward process, and all that follows from half of its definition."""

import math
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.calculus import derivative, integral, invert


class Schedule:
    """The process x = s(t) (y + sigma(t) noise), which solves dx = f(t) x dt + g(t) dw.

    Time runs from data to noise. A subclass defines `sigma` (and `s`, unless it is 1), or else `g`
    (and `f`, unless it is 0), elementwise on tensors. The rest follows (Karras et al. 2022,
    arXiv 2206.00364, appendix B):

        s = exp(integral of f)        sigma^2 = integral of g^2 / s^2
        f = s' / s                    g = s sqrt(2 sigma sigma')

    Training and sampling use the times from `t_min` to `t_max`.
    """

    kind: ClassVar[str] = "schedule"
    t_min: float = 1e-3
    t_max: float = 1.0
    #: Whether `time` is a formula that holds for every sigma, past `t_max` too.
    unbounded: ClassVar[bool] = False

    def s(self, t: Tensor) -> Tensor:
        """The scale of the signal."""
        return integral(self.f, t).exp() if self._defines("f") else torch.ones_like(t)

    def sigma(self, t: Tensor) -> Tensor:
        """The noise level, relative to the signal."""
        if not self._defines("g"):
            raise InputError(f"The schedule {type(self).__name__} must define sigma(t) or g(t).")
        return integral(lambda u: (self.g(u) / self.s(u)) ** 2, t).sqrt()

    def f(self, t: Tensor) -> Tensor:
        """The drift coefficient, s' / s."""
        return derivative(self.s, t) / self.s(t)

    def g(self, t: Tensor) -> Tensor:
        """The diffusion coefficient, s sqrt(2 sigma sigma')."""
        return self.s(t) * (2 * self.sigma(t) * self.sigma_slope(t)).sqrt()

    def sigma_slope(self, t: Tensor) -> Tensor:
        """sigma'(t)."""
        return derivative(self.sigma, t)

    def time(self, sigma: Tensor) -> Tensor:
        """The inverse of `sigma`. Levels beyond `sigma_limits` give the nearest time within it."""
        times, sigmas = self._table
        return invert(self.sigma, sigma.clamp(float(sigmas[0]), float(sigmas[-1])), times, sigmas)

    def timestep(self, sigma: Tensor) -> Tensor:
        """The time that a network trained on this process is told."""
        return self.time(sigma)

    def scale(self, sigma: Tensor) -> Tensor:
        """s as a function of sigma."""
        return self.s(self.time(sigma)) * torch.ones_like(sigma)

    @property
    def sigma_range(self) -> tuple[float, float]:
        """sigma(t_min) and sigma(t_max)."""
        low, high = self.sigma(torch.tensor([self.t_min, self.t_max], dtype=torch.float64)).tolist()
        return low, high

    @property
    def reaches_zero(self) -> bool:
        """Whether the process starts from clean data at t = 0."""
        return bool(self.sigma(torch.zeros((), dtype=torch.float64)) == 0)

    @property
    def sigma_limits(self) -> tuple[float, float]:
        """The least and greatest levels that have a time."""
        low, high = self.sigma_range
        return 0.0 if self.reaches_zero else low, math.inf if self.unbounded else high

    #: The earlier name of `sigma_limits`.
    reach = sigma_limits

    def check(self) -> None:
        """Refuse a schedule whose sigma does not rise, or whose s is not positive, saying where."""
        _ = self._table

    @cached_property
    def _table(self) -> tuple[Tensor, Tensor]:
        return self._tabulate()

    def _tabulate(self) -> tuple[Tensor, Tensor]:
        """Closely spaced times and their levels: the start for root finding, and the test of validity."""
        name = type(self).__name__
        if not self.t_min < self.t_max:
            raise InputError(f"The schedule {name} needs t_min below t_max, not {self.t_min} and {self.t_max}.")
        with torch.inference_mode(False), torch.no_grad():
            times = self.t_min + (self.t_max - self.t_min) * torch.linspace(0, 1, 1025, dtype=torch.float64) ** 2
            sigmas = self.sigma(times) * torch.ones_like(times)
            faults = {
                "sigma must be finite and positive": ~(sigmas.isfinite() & (sigmas > 0)),
                "sigma must rise with t": sigmas.diff() <= 0,
                "s must be positive": ~(self.s(times) * torch.ones_like(times) > 0),
            }
            for rule, broken in faults.items():
                if broken.any():
                    at = int(broken.nonzero()[0])
                    raise InputError(
                        f"In the schedule {name}, {rule}, and that fails from t = {times[at]:.4g} "
                        f"(sigma = {sigmas[at]:.4g}). Change the formula, or t_min and t_max."
                    )
            if self.reaches_zero:
                below = self.t_min * torch.linspace(0, 1, 65, dtype=torch.float64)[:-1] ** 4
                times, sigmas = torch.cat([below, times]), torch.cat([self.sigma(below), sigmas])
        return times, sigmas

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Schedule, method)
