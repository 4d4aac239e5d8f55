"""Guided denoisers, each of which is made of other denoisers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise, sigma_range_of
from sigmaspace.maths.tensors import batched_sigma, flat, per_example


def _shared_range(*denoisers: Denoise) -> tuple[float, float]:
    lows, highs = zip(*map(sigma_range_of, denoisers), strict=True)
    return max(lows), min(highs)


@dataclass(frozen=True)
class ClassifierFree:
    """A denoiser with classifier-free guidance, or CFG (Ho and Salimans 2022, arXiv 2207.12598).

        D = D_null + weight (D_condition - D_null)

    `null` maps each condition to be dropped to the value that stands for none. Both halves run as
    one batch. A weight of 1 is no guidance. With `max_push`, each example's |D - D_condition| is
    held to that multiple of |x - D_condition|.
    """

    denoiser: Denoise
    weight: float
    null: Mapping[str, Tensor | int]
    max_push: float | None = None

    @property
    def sigma_range(self) -> tuple[float, float]:
        return sigma_range_of(self.denoiser)

    def __call__(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        conditional, unconditional = self.predictions(x, sigma, **condition)
        return self.combine(conditional, unconditional, x)

    def predictions(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        """D_condition and D_null, as [2, B, ...]."""
        missing = self.null.keys() - condition.keys()
        if missing:
            raise InputError(f"Classifier-free guidance needs a condition to guide towards: {', '.join(missing)}.")
        dropped = {name: torch.zeros_like(condition[name]) + null for name, null in self.null.items()}
        both = {name: torch.cat([value, dropped.get(name, value)]) for name, value in condition.items()}
        sigma = batched_sigma(sigma, x)
        denoised = self.denoiser(torch.cat([x, x]), torch.cat([sigma, sigma]), **both)
        return denoised.unflatten(0, (2, -1))  # ONNX's optimizer fails on a `chunk` of a dynamic batch

    def combine(self, conditional: Tensor, unconditional: Tensor, x: Tensor) -> Tensor:
        """The guided estimate at x. A variant of CFG overrides this."""
        if self.max_push is None:
            return torch.lerp(unconditional, conditional, self.weight)
        push = (self.weight - 1) * (conditional - unconditional)
        allowed = self.max_push * _length(x - conditional)
        return conditional + push * per_example(allowed / _length(push).maximum(allowed), x)


def _length(x: Tensor) -> Tensor:
    """Each example's norm [B], which has a gradient at zero too."""
    return (flat(x).square().sum(1) + 1e-20).sqrt()


@dataclass(frozen=True)
class Autoguidance:
    """A denoiser that is guided away from a weaker model of the same data (Karras et al. 2024, arXiv 2406.02507).

        D = D_guide + weight (D_main - D_guide)

    It needs no labels.
    """

    denoiser: Denoise
    weight: float
    guide: Denoise

    @property
    def sigma_range(self) -> tuple[float, float]:
        return _shared_range(self.denoiser, self.guide)

    def __call__(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        return torch.lerp(self.guide(x, sigma, **condition), self.denoiser(x, sigma, **condition), self.weight)


@dataclass(frozen=True)
class Tilted:
    """A denoiser of p(y) exp(r(y)), given one of p(y) and the gradient g of the reward r.

        D' = D + t V g(D)        V = sigma^2 dD/dx = Cov[y | x]

    With t = 1 this is classifier guidance on the denoised estimate, which is exact for Gaussian
    data and a linear reward, and overshoots where the reward curves. So t is the best step along
    d = V g under a secant estimate of that curvature: t = g'd / (g'd + (g(D) - g(D + d))'d). That
    is also exact for a Gaussian measurement of one direction. It costs one backward pass.
    """

    denoiser: Denoise
    gradient: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        sigma = batched_sigma(sigma, x)
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            tracked = self.denoiser(x, sigma, **condition)
        denoised = tracked.detach()
        g = self.gradient(denoised)
        step = per_example(sigma**2, x) * torch.autograd.grad(tracked, x, g)[0]
        # A network's Jacobian need not be positive definite, and a reward may be undefined at the trial point.
        gain = flat(g * step).sum(1).abs()
        curvature = flat((g - self.gradient(denoised + step)) * step).sum(1).nan_to_num(torch.inf).clamp(min=0)
        return denoised + per_example(gain / (gain + curvature).clamp(min=1e-30), x) * step


@dataclass(frozen=True)
class Interval:
    """A denoiser that is guided only in an interval of noise levels (Kynkaanniemi et al. 2024, arXiv 2404.07724).

    It is `guided` where low < sigma <= high, and `plain` elsewhere. It decides at each
    evaluation, and outside the interval the guide is not run.
    """

    guided: Denoise
    plain: Denoise
    low: float
    high: float

    def __post_init__(self) -> None:
        if not 0 <= self.low < self.high:
            raise InputError(f"A guidance interval needs 0 <= low < high, not {self.low} and {self.high}.")

    @property
    def sigma_range(self) -> tuple[float, float]:
        return _shared_range(self.guided, self.plain)

    def guides_at(self, sigma: Tensor | float) -> Tensor:
        """Whether each noise level is in the interval, which may be that of an example or of a value."""
        return torch.as_tensor((self.low < sigma) & (sigma <= self.high))

    def __call__(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        inside = self.guides_at(sigma)
        sigma = batched_sigma(sigma, x)
        if not inside.any():
            return self.plain(x, sigma, **condition)
        guided = self.guided(x, sigma, **condition)
        if inside.all():
            return guided
        return guided.where(per_example(inside.to(x.device), x), self.plain(x, sigma, **condition))
