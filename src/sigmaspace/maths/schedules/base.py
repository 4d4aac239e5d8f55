"""The base class of noise schedules, which derives a whole forward process from sigma(t) or g(t)."""

import math
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.calculus import derivative, integral, invert


class Schedule:
    """Base class for noise schedules, which define the forward process x = s(t) (y + sigma(t) noise).

    The process solves the SDE dx = f(t) x dt + g(t) dw, with time running from data to noise. A subclass defines either
    `sigma` (and `s`, unless it is 1) or `g` (and `f`, unless it is 0), elementwise on tensors. The other pair is
    derived (Karras et al. 2022, arXiv 2206.00364, appendix B):

        s = exp(integral of f)        sigma^2 = integral of g^2 / s^2
        f = s' / s                    g = s sqrt(2 sigma sigma')

    Attributes:
        t_min: The earliest time that training and sampling use.
        t_max: The latest time that training and sampling use.
    """

    kind: ClassVar[str] = "schedule"
    t_min: float = 1e-3
    t_max: float = 1.0
    #: Whether `time` has a closed form that holds for every sigma, even beyond `t_max`.
    unbounded: ClassVar[bool] = False

    def s(self, t: Tensor) -> Tensor:
        """Return the signal scale s(t), which is sqrt(alpha_bar) in DDPM's notation."""
        if not self._defines("f"):
            return torch.ones_like(t)
        return integral(self.f, t).exp()

    def sigma(self, t: Tensor) -> Tensor:
        """Return the noise level sigma(t) relative to the signal, so that SNR = 1 / sigma^2."""
        if not self._defines("g"):
            raise InputError(f"The schedule {type(self).__name__} must define sigma(t) or g(t).")
        return integral(lambda u: (self.g(u) / self.s(u)) ** 2, t).sqrt()

    def f(self, t: Tensor) -> Tensor:
        """Return the forward SDE's drift coefficient, f(t) = s' / s."""
        return derivative(self.s, t) / self.s(t)

    def g(self, t: Tensor) -> Tensor:
        """Return the forward SDE's diffusion coefficient, g(t) = s sqrt(2 sigma sigma')."""
        return self.s(t) * (2 * self.sigma(t) * self.sigma_slope(t)).sqrt()

    def sigma_slope(self, t: Tensor) -> Tensor:
        """Return the time derivative of the noise level, sigma'(t)."""
        return derivative(self.sigma, t)

    def time(self, sigma: Tensor) -> Tensor:
        """Return the time t of each noise level, which inverts `sigma`.

        Noise levels outside `sigma_limits` are clamped to it.
        """
        times, sigmas = self._table
        return invert(self.sigma, sigma.clamp(float(sigmas[0]), float(sigmas[-1])), times, sigmas)

    def timestep(self, sigma: Tensor) -> Tensor:
        """Return the timestep that a network trained on this schedule receives at each noise level."""
        return self.time(sigma)

    def scale(self, sigma: Tensor) -> Tensor:
        """Return the signal scale s as a function of the noise level."""
        return self.s(self.time(sigma)) * torch.ones_like(sigma)

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The pair (sigma_min, sigma_max), which are the noise levels at `t_min` and `t_max`."""
        low, high = self.sigma(torch.tensor([self.t_min, self.t_max], dtype=torch.float64)).tolist()
        return low, high

    @cached_property
    def reaches_zero(self) -> bool:
        """Whether sigma(0) = 0, so that the process starts from clean data."""
        return bool(self.sigma(torch.zeros((), dtype=torch.float64)) == 0)

    @property
    def sigma_limits(self) -> tuple[float, float]:
        """The lowest and highest noise levels that `time` can invert, which may lie outside `sigma_range`."""
        if self.reaches_zero and self.unbounded:
            return 0.0, math.inf
        low, high = self.sigma_range
        if self.reaches_zero:
            low = 0.0
        if self.unbounded:
            high = math.inf
        return low, high

    def check(self) -> None:
        """Raise `InputError`, naming the time, unless sigma is positive and increasing and s is positive."""
        _ = self._table

    @cached_property
    def _table(self) -> tuple[Tensor, Tensor]:
        return self._tabulate()

    def _tabulate(self) -> tuple[Tensor, Tensor]:
        """Validate the schedule, and tabulate closely spaced times and their noise levels for root finding."""
        name = type(self).__name__
        if not self.t_min < self.t_max:
            raise InputError(f"The schedule {name} needs t_min below t_max, not {self.t_min} and {self.t_max}.")
        with torch.inference_mode(False), torch.no_grad():
            times = self.t_min + (self.t_max - self.t_min) * torch.linspace(0, 1, 1025, dtype=torch.float64) ** 2
            sigmas = self.sigma(times) * torch.ones_like(times)
            self._require_valid(times, sigmas)
            if self.reaches_zero:
                earlier = self.t_min * torch.linspace(0, 1, 65, dtype=torch.float64)[:-1] ** 4
                times = torch.cat([earlier, times])
                sigmas = torch.cat([self.sigma(earlier), sigmas])
        return times, sigmas

    def _require_valid(self, times: Tensor, sigmas: Tensor) -> None:
        violations = {
            "sigma must be finite and positive": ~(sigmas.isfinite() & (sigmas > 0)),
            "sigma must increase with t": sigmas.diff() <= 0,
            "s must be positive": ~(self.s(times) * torch.ones_like(times) > 0),
        }
        for rule, is_violated in violations.items():
            if is_violated.any():
                first = int(is_violated.nonzero()[0])
                raise InputError(
                    f"In the schedule {type(self).__name__}, {rule}, and that fails from t = {times[first]:.4g} "
                    f"(sigma = {sigmas[first]:.4g}). Change the formula, or t_min and t_max."
                )

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Schedule, method)
