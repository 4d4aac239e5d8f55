"""Sequential Monte Carlo round a stochastic solver, which gives each mode of a posterior its true share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sigmaspace.maths.posterior import Estimates
from sigmaspace.maths.scouting import FEW_RESOLVED, along
from sigmaspace.maths.solvers.base import Evaluations, Solver, Step
from sigmaspace.maths.solvers.exponential import ExactStep, PastEvaluation, exact_coefficients, mean_denoised, usable
from sigmaspace.maths.tensors import flat, per_example

Estimate: TypeAlias = Callable[[Tensor, Tensor], Estimates]

#: Particles close in on a measurement once its residual is this share of the noise level, if few values are resolved.
MIN_RESIDUAL = 0.5
#: Until then, they have noise of their own in every direction only while at most so many are.
MAX_RESOLVED_APART = 6
#: They are resampled when the effective number of their chances falls to this share.
MIN_EFFECTIVE = 0.9
#: Between modes, their noise is this much wider than the prior's, so that more of them reach a rare one.
WIDENING = 1.3
#: The fractional parts of its multiples spread evenly, however few they are.
GOLDEN = (5**0.5 - 1) / 2


class Swarm(NamedTuple):
    """The P particles of each of B samples.

    Attributes:
        x: their states, [B P, ...].
        log_masses: what each stands for, to make up for its chance of being kept in resampling, [B P].
        log_ratios: the density of each one's path under the prior, over that of its shifted steps, [B P].
        earlier: the evaluations that a multistep solver keeps.
    """

    x: Tensor
    log_masses: Tensor
    log_ratios: Tensor
    earlier: list[PastEvaluation]


@dataclass
class Particles(Solver):
    """The twisted diffusion sampler (Wu et al. 2023, arXiv 2306.17775), with `count` particles for each sample.

    The particles take the steps of `solver` on the prior, x_next = mean + std z, with z shifted to the measurement:

        z' = z + b        b = (1 - q^(1 + eta)) (E[y | x, m] - D) / std        q = sigma_next / sigma

    Each step multiplies a particle's weight by N(z') / N(z) = exp(-b'z - |b|^2 / 2), and by the change in an estimate
    of p(m | x). Only the last estimate stays in the weight, so the others' errors cancel as the count grows.

    With `directions`, two things change until the particles can close in on the measurement:

    - Each measured value that stands out from the noise adds an error to the weights, which has nothing to do with the
      modes. So a sample's particles share their noise in all other directions, and those errors cancel among them.
    - Between two modes, the Gaussian estimate of p(m | x) explains a measurement that neither does. So it does not
      decide the resampling, which instead favours the particles that stray from the rest, and so keeps a rare mode.

    A mode's share is a ratio of weights, so their scatter is a bias. To reduce it, the particles are sorted along the
    axis between the modes, and their noise along it is a shifted lattice (Gerber and Chopin 2015, arXiv 1402.4039).

    Attributes:
        estimate: gives D, E[y | x, m] and p(m | x) at each step.
        last_estimate: gives them at the last level. With it, the result is a state there, and not a clean example.
        directions: orthonormal rows that tell each sample's modes apart, and rows of zeros, [B, R, d].

    Its denoiser must be `denoise`, and its start is the particles' centre. One object serves one run.
    """

    solver: ExactStep
    count: int
    estimate: Estimate
    last_estimate: Estimate | None = None
    directions: Tensor | None = None
    latest: Estimates = field(init=False)
    is_last: bool = field(default=False, init=False)
    multistep = True
    clocked = False
    takes_noise_maps = False

    @property
    def stochastic(self) -> bool:
        return True

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        if self.is_last and self.last_estimate:
            self.latest = self.last_estimate(x, sigma)
        else:
            self.latest = self.estimate(x, sigma)
        return self.latest.prior

    def step(self, x: Tensor, step: Step) -> Evaluations:
        swarm = self._swarm(x, step)
        states, denoised = yield swarm.x, step.sigma
        pull = self._grouped(self.latest.posterior - self.latest.prior)
        if self.directions is None:
            z = _antithetic(pull, step)
            kept, correction = _resampled(self._log_shares(swarm), step)
        else:
            z, kept, correction = self._between_modes(swarm, pull, self.directions, step)

        earlier = [PastEvaluation(step.sigma, states, denoised), *swarm.earlier][: self.solver.order]
        earlier = [PastEvaluation(old.sigma, old.x[kept], old.denoised[kept]) for old in earlier]
        denoised = mean_denoised(usable(earlier, step), step.sigma, step.sigma_next, self.solver.eta)
        decay, std = exact_coefficients(step, self.solver.eta)
        shift = (1 - decay) / std * pull.flatten(0, 1)[kept].view_as(z)
        states = denoised + decay * (states[kept] - denoised) + std * (z + shift).view_as(states)
        log_ratios = swarm.log_ratios[kept] - (shift * (z + shift / 2)).sum(2).flatten()
        step.history[:] = [Swarm(states, swarm.log_masses[kept] + correction, log_ratios, earlier)]
        return x

    def last_step(self, x: Tensor, step: Step) -> Evaluations:
        swarm = self._swarm(x, step)
        self.is_last = True
        states, _ = yield swarm.x, step.sigma
        log_shares = self._log_shares(swarm)
        chosen = _chosen(log_shares, _uniform(log_shares, step)).flatten()
        if self.last_estimate:
            return states[chosen]
        return self.latest.posterior[chosen]

    def _swarm(self, centre: Tensor, step: Step) -> Swarm:
        if step.history:
            return step.history[0]
        states = centre.repeat_interleave(self.count, 0)
        states = states + step.sigma * _antithetic(self._grouped(states), step).view_as(states)
        zeros = states.new_zeros(len(states))
        return Swarm(states, zeros, zeros, [])

    def _grouped(self, x: Tensor) -> Tensor:
        """[B P, ...] -> [B, P, d]."""
        return flat(x).unflatten(0, (-1, self.count))

    def _log_shares(self, swarm: Swarm) -> Tensor:
        """The weights, which add up to 1 for each sample, [B, P]."""
        return (swarm.log_masses + swarm.log_ratios + self.latest.log_likelihood).view(-1, self.count).log_softmax(1)

    def _between_modes(
        self, swarm: Swarm, pull: Tensor, directions: Tensor, step: Step
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next noise [B, P, d], the indices that are kept [B P], and the change in their log masses [B P]."""
        resolved = _median(pull.square().sum(2)) / step.sigma**2
        residual = _median(self.latest.residual.view(-1, self.count)) / step.sigma
        closes_in = (resolved < FEW_RESOLVED) & (residual > MIN_RESIDUAL)
        log_chances = self._log_shares(swarm).where(closes_in[:, None], self._spreading(swarm, directions))

        axis = self._axis(directions)
        order = (self._grouped(swarm.x) * axis).sum(2).argsort(1)
        kept, correction = _resampled(log_chances.gather(1, order), step)
        kept = _among_all(order, self.count).flatten()[kept]

        z = _antithetic(pull, step)
        shared = z[:, :1] + along(directions, z - z[:, :1])
        z = z.where(per_example(closes_in | (resolved < MAX_RESOLVED_APART), z), shared)
        on_axis, log_masses = _lattice(log_chances, step)
        z = z - along(axis, z) + on_axis[..., None] * axis
        return z, kept, correction + log_masses.flatten()

    def _spreading(self, swarm: Swarm, directions: Tensor) -> Tensor:
        """Log chances that grow with D's distance from its mean, so that a rare mode gets a quarter of them."""
        masses = swarm.log_masses.view(-1, self.count).softmax(1)
        places = self._grouped(self.latest.prior) @ directions.mT
        distances = (places - masses[:, None] @ places).norm(dim=2)
        typical = (masses * distances).sum(1, keepdim=True).clamp(min=torch.finfo(distances.dtype).tiny ** 0.5)
        return (masses * (distances + typical)).log().log_softmax(1)

    def _axis(self, directions: Tensor) -> Tensor:
        """The unit vector from the mean of each sample's D to the one that strays furthest, [B, 1, d]."""
        denoised = self._grouped(self.latest.prior)
        offsets = along(directions, denoised - denoised.mean(1, keepdim=True))
        furthest = offsets.norm(dim=2, keepdim=True).argmax(1, keepdim=True)
        return normalize(offsets.take_along_dim(furthest, 1), dim=2)


def _resampled(log_chances: Tensor, step: Step) -> tuple[Tensor, Tensor]:
    """The indices that are kept, and the change in their log masses, each [B P]."""
    count = log_chances.shape[1]
    effective = (-(2 * log_chances).logsumexp(1, keepdim=True)).exp()
    is_due = effective < MIN_EFFECTIVE * count
    itself = torch.arange(log_chances.numel(), device=log_chances.device).view_as(log_chances)
    quantiles = (_uniform(log_chances, step) + itself[0]) / count
    kept = _chosen(log_chances, quantiles).where(is_due, itself)
    return kept.flatten(), (-log_chances.flatten()[kept]).where(is_due, 0).flatten()


def _lattice(like: Tensor, step: Step) -> tuple[Tensor, Tensor]:
    """Wide noise [B, P] whose quantiles are even in every run of neighbours, and the log masses that undo its width."""
    count = like.shape[1]
    quantiles = (_uniform(like, step) + GOLDEN * torch.arange(count, device=like.device)) % 1
    normal = torch.special.ndtri(quantiles.clamp(1e-6, 1 - 1e-6))
    wide = normal * WIDENING ** (1 - 1 / count)  # a lone particle has no others to be weighed against
    return wide, (normal**2 - wide**2) / 2


def _antithetic(like: Tensor, step: Step) -> Tensor:
    """Noise [B, P, d] in which neighbours are opposite. After resampling, they are often copies of one particle."""
    half = step.noise(like[:, ::2])
    return torch.stack([half, -half], 2).flatten(1, 2)[:, : like.shape[1]].contiguous()


def _median(values: Tensor) -> Tensor:
    return values.sort(1).values[:, values.shape[1] // 2]


def _uniform(like: Tensor, step: Step) -> Tensor:
    """A number from 0 to 1 for each sample, [B, 1]."""
    return torch.special.ndtr(step.noise(like[:, :1]))


def _chosen(log_shares: Tensor, quantiles: Tensor) -> Tensor:
    """The particles at these quantiles [B, k] of each sample's shares [B, P], as indices among all B P."""
    within = torch.searchsorted(log_shares.exp().cumsum(1), quantiles).clamp(max=log_shares.shape[1] - 1)
    return _among_all(within, log_shares.shape[1])


def _among_all(within: Tensor, count: int) -> Tensor:
    """Indices [B, k] among each sample's `count` particles, as indices among all B P."""
    return within + count * torch.arange(len(within), device=within.device)[:, None]
