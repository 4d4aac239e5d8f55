"""Denoisers of the posterior p(y | m), each of which wraps a denoiser of the prior. Any solver samples them.

Each is called as (x [B, ...], sigma), where sigma is [B], or one number on the host.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.krylov import Linear, dot, ratio, scaled
from sigmaspace.maths.measurement import Innovation, Measurement
from sigmaspace.maths.stationary import Stationary
from sigmaspace.maths.tensors import batched_sigma, flat, per_example, rms

#: Backward passes stop early once they have reduced every example's residual by this factor.
TOLERANCE = 0.003
#: With so many backward passes in a step, the first is best spent on measuring the spectrum of V itself.
MIN_TO_FIT_A_SPECTRUM = 3
#: The root mean square of a finite difference, as a share of the noise level.
DIFFERENCE = 0.1
#: An estimate may move so many times as far as the closed form's move and the spread of p(y | x) together.
MAX_MOVE = 10
#: That spread is about the noise level, up to that of standardised data.
MAX_SPREAD = 0.5


class Estimates(NamedTuple):
    """E[y | x] and E[y | x, m], each [B, ...]. ln p(m | x) up to a constant, and the residual's size, each [B]."""

    prior: Tensor
    posterior: Tensor
    log_likelihood: Tensor
    residual: Tensor


@dataclass(frozen=True)
class MomentMatching:
    """The posterior's denoiser, if p(y | x) is the Gaussian that has its mean D and its covariance V.

        E[y | x, m] = D + V A' (s^2 I + A V A')^-1 (m - A D)        V = sigma^2 dD/dx

    It is exact for a Gaussian prior and a linear A. This is MMPS (Rozet et al. 2024, arXiv 2405.13712), with two
    additions. The system is preconditioned by its solution for a Gaussian prior with the data's `spectrum`, and that
    also takes up whatever residual is left after `iterations` products with V, each of which is a backward pass. So
    the estimate agrees with the measurement however few they are. With none it is a Wiener filter of the residual,
    like the pseudoinverse guidance of Song et al. 2023, and is exact if the prior has that spectrum.

    The iterations are those of GCR, a flexible form of GMRES, since a network's Jacobian is not symmetric. Nor
    need it be positive, and at high noise a small error in it can make the system singular. An example whose estimate
    then moves far beyond the closed form's keeps the closed form's for that step.
    """

    denoiser: Denoise
    measurement: Measurement
    spectrum: Stationary
    iterations: int

    def __call__(self, x: Tensor, sigma: Tensor) -> Tensor:
        return self.estimates(x, sigma).posterior

    def estimates(self, x: Tensor, sigma: Tensor) -> Estimates:
        prior, jacobian = self._linearised(x, sigma)
        spread = sigma.clamp(max=MAX_SPREAD)
        if sigma.ndim:
            sigma = per_example(batched_sigma(sigma, x), x)

        def covariance(v: Tensor) -> Tensor:
            return sigma**2 * jacobian(v)

        iterations = self.iterations
        closed_form = self.spectrum.after_noise(sigma)
        if iterations >= MIN_TO_FIT_A_SPECTRUM:
            closed_form = closed_form.fitted_to(covariance, x)
            iterations -= 1
        innovation = Innovation(self.measurement, prior, closed_form)
        solved = PartialSolution.start(innovation, prior)
        if iterations:
            improved = _gcr(innovation, covariance, solved, iterations)
            max_move = MAX_MOVE * (rms(innovation.gain(solved.rest)) + spread)
            solved = solved.where(rms(improved.posterior - prior) > max_move, improved)
        posterior = solved.posterior + innovation.gain(solved.rest)

        # This form of r' S^-1 r has an error of second order in what is left unsolved.
        distance = dot(innovation.residual + solved.residual, solved.u) + dot(solved.residual, solved.rest)
        log_likelihood = innovation.log_offset - (distance + innovation.log_determinant) / 2
        measured = flat(self.measurement.masked(torch.ones_like(solved.residual))).sum(1).clamp(min=1)
        size = (dot(innovation.residual, innovation.residual) / measured).sqrt()
        return Estimates(prior, posterior, log_likelihood, size)

    def _linearised(self, x: Tensor, sigma: Tensor) -> tuple[Tensor, Linear]:
        """D, and products with its Jacobian. For a denoiser that has no gradient, they are finite differences."""
        point = x.detach()
        tracked = _tracked(self.denoiser, point, sigma) if self.iterations else None
        denoised = self.denoiser(x.detach(), sigma) if tracked is None else tracked.detach()

        def difference(v: Tensor) -> Tensor:
            step = ratio(DIFFERENCE * batched_sigma(sigma, x), rms(v))
            return scaled(ratio(torch.ones_like(step), step), self.denoiser(x + scaled(step, v), sigma) - denoised)

        if tracked is None or not tracked.requires_grad:
            return denoised, difference
        return denoised, lambda v: torch.autograd.grad(tracked, point, v, retain_graph=True)[0]


def _tracked(denoiser: Denoise, x: Tensor, sigma: Tensor) -> Tensor | None:
    """None if gradients make it fail, as they do code that uses NumPy, and weights from inference mode."""
    try:
        with torch.enable_grad():
            return denoiser(x.requires_grad_(), sigma)
    except RuntimeError as error:
        if "memory" in str(error):
            raise
        return None


class Direction(NamedTuple):
    """A search direction u, with V A' u, S u, and the preconditioned S u."""

    u: Tensor
    gain: Tensor
    product: Tensor
    solved: Tensor

    def share_of(self, residual: Tensor) -> Tensor:
        """The multiple of S u that is nearest to a residual, in the preconditioner's norm."""
        return ratio(dot(residual, self.solved), dot(self.product, self.solved))

    def minus(self, factor: Tensor, other: "Direction") -> "Direction":
        return Direction(*(ours - scaled(factor, theirs) for ours, theirs in zip(self, other, strict=True)))


class PartialSolution(NamedTuple):
    """An approximate solution u of S u = m - A D, with S = s^2 I + A V A'.

    Attributes:
        posterior: D + V A' u.
        residual: what is left unsolved, m - A D - S u.
        rest: the preconditioner's solution for that residual.
    """

    u: Tensor
    posterior: Tensor
    residual: Tensor
    rest: Tensor

    @classmethod
    def start(cls, innovation: Innovation, prior: Tensor) -> "PartialSolution":
        """u = 0, which leaves everything to the closed form."""
        rest = innovation.solve(innovation.residual)
        return cls(torch.zeros_like(rest), prior, innovation.residual, rest)

    def where(self, keeps: Tensor, other: "PartialSolution") -> "PartialSolution":
        """This for the examples that `keeps` [B] marks, and the `other` for the rest."""
        pairs = zip(self, other, strict=True)
        return PartialSolution(*(ours.where(per_example(keeps, ours), theirs) for ours, theirs in pairs))


def _gcr(innovation: Innovation, covariance: Linear, start: PartialSolution, iterations: int) -> PartialSolution:
    """Preconditioned generalised conjugate residuals. Each iteration takes one product with the `covariance` V."""
    u, posterior, residual, rest = start
    enough = TOLERANCE**2 * dot(residual, rest)
    directions: list[Direction] = []
    for _ in range(iterations):
        unsolved = dot(residual, rest) > enough
        if not unsolved.any():
            break
        gain = covariance(innovation.adjoint(rest))
        product = innovation.product(rest, gain)
        new = Direction(rest, gain, product, innovation.solve(product))
        for old in directions:
            new = new.minus(old.share_of(new.product), old)
        directions.append(new)
        step = new.share_of(residual) * unsolved
        u = u + scaled(step, new.u)
        posterior = posterior + scaled(step, new.gain)
        residual = residual - scaled(step, new.product)
        rest = rest - scaled(step, new.solved)
    return PartialSolution(u, posterior, residual, rest)


@dataclass(frozen=True)
class DPS:
    """Diffusion posterior sampling (Chung et al. 2023, arXiv 2209.14687), as a denoiser.

    After each step of DDPM, the paper moves the scaled state x / sqrt(1 + sigma^2) by `step_size` times the gradient of
    -|m - A(D)|. DDPM's step weights D by 1 - q^2, with q = sigma_next / sigma, so that is the same as

        D' = D - step_size sqrt((1 + sigma^2) (1 + sigma_next^2)) / (1 - q^2) d|m - A(D)| / dx

    where sigma_next follows sigma among the grid's `sigmas`. It ignores the noise, and is not exact for any prior.
    """

    denoiser: Denoise
    measurement: Measurement
    sigmas: Tensor
    step_size: float

    def __call__(self, x: Tensor, sigma: Tensor) -> Tensor:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            denoised = self.denoiser(x, sigma)
            distances = flat(self.measurement.residual(denoised)).norm(dim=1)
            if not distances.requires_grad:
                raise InputError("DPS needs the denoiser's gradient. Remove any reward, or choose another --method.")
            (gradient,) = torch.autograd.grad(distances.sum(), x)
        sigmas = self.sigmas.to(x.dtype).to(x.device)
        sigma = batched_sigma(sigma, x)
        nearest = (sigmas[:-1] / sigma[:, None]).log().abs().argmin(1)
        q = sigmas[nearest + 1] / sigmas[nearest]
        scale = ((1 + sigma**2) * (1 + (q * sigma) ** 2)).sqrt() / (1 - q**2)
        return denoised.detach() - scaled(self.step_size * scale, gradient)
