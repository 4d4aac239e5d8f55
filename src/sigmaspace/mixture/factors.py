"""One Gaussian whose exact denoiser is quick with a noise level for each value, and which is fitted to data with gaps.

    y = m + W z + sqrt(psi) e        z [rank] and e [d] are unit Gaussian

That is factor analysis. Given x = y + sigma noise, with p = 1 / (psi + sigma^2) for each value,

    Cov[z | x] = (I + W' diag(p) W)^-1        E[z | x] = Cov[z | x] W' diag(p) (x - m)

A value that is missing has p = 0, so the same two lines are the E step of the fit (Rubin and Thayer 1982).
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sigmaspace.devices import in_full_precision
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.preconditioning import Operator
from sigmaspace.maths.tensors import batched_sigma, flat, is_per_value, per_example, to_like
from sigmaspace.mixture.density import ConstantModule
from sigmaspace.networks.embedding import split_noise_map
from sigmaspace.registry import register

#: The default rank keeps d rank^2 within this, which sets the cost of an evaluation, and has so many examples for each.
MAX_COST = 2**20
MIN_RANK = 8
MAX_RANK = 48
EXAMPLES_PER_RANK = 8
#: The fit takes so many rounds, on examples whose count times that cost is within this.
ROUNDS = 20
MAX_COST_OF_A_ROUND = 2**31
MIN_EXAMPLES_TO_FIT = 256
#: No value's own variance is lower, so that float32 can still factorise the precision of z.
MIN_OWN_VARIANCE = 1e-4
#: The loadings of each value are shrunk as if it had been seen so many more times, with nothing to explain.
PSEUDOCOUNT = 1.0


class GaussianEstimate(NamedTuple):
    """The mean and the standard deviation of each clean value given x, both shaped like x."""

    mean: Tensor
    std: Tensor


class Factors(ConstantModule):
    """The `mean` m [d], the `loadings` W [d, rank] and the `own_variances` psi [d]."""

    mean: Tensor
    loadings: Tensor
    own_variances: Tensor

    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("loadings", torch.zeros(size, rank))
        self.register_buffer("own_variances", torch.ones(size))

    def estimate(self, x: Tensor, noise_variances: Tensor) -> GaussianEstimate:
        """For x [B, d], and the variance of the noise in each value."""
        precisions = 1 / (self.own_variances + noise_variances)
        z, covariance = self._posterior_of_z(x, precisions)
        shared = self.mean + z @ self.loadings.T
        shared_variances = (self.loadings @ covariance * self.loadings).sum(2)
        on_shared = noise_variances * precisions
        variances = on_shared**2 * shared_variances + on_shared * self.own_variances
        return GaussianEstimate(torch.lerp(x, shared, on_shared), variances.sqrt())

    def _posterior_of_z(self, x: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
        """Its mean [B, rank] and its covariance [B, rank, rank]."""
        weighted = precisions[:, None] * self.loadings.T
        identity = torch.eye(self.loadings.shape[1], dtype=x.dtype, device=x.device)
        covariance = torch.linalg.inv_ex(identity + weighted @ self.loadings).inverse
        evidence = (precisions * (x - self.mean)) @ self.loadings
        return (covariance @ evidence[..., None])[..., 0], covariance

    @classmethod
    def fit(cls, y: Tensor, is_present: Tensor, rank: int) -> "Factors":
        """By expectation-maximisation, from the principal components of examples [N, d] that are zero in their gaps."""
        factors = cls(y.shape[1], rank).double()
        y = y.double()
        present = is_present.double()
        _, spreads, directions = torch.linalg.svd(y, full_matrices=False)
        count = min(rank, len(spreads))
        factors.loadings[:, :count] = directions[:count].T * spreads[:count] / math.sqrt(len(y))
        factors.own_variances.fill_(max(float(y.var()) / 10, MIN_OWN_VARIANCE))
        for _ in range(ROUNDS):
            factors._improve(y, present)
        return factors.float()

    def _improve(self, y: Tensor, present: Tensor) -> None:
        """Regress each value on z over the examples that have it. Whitening z then speeds EM (Liu et al. 1998)."""
        z, covariance = self._posterior_of_z(y, present / self.own_variances)
        inputs = torch.cat([z, torch.ones_like(z[:, :1])], dim=1)
        squares = inputs[:, :, None] * inputs[:, None]
        squares[:, :-1, :-1] += covariance
        grams = (present.T @ squares.flatten(1)).unflatten(1, squares.shape[1:])
        products = (present * y).T @ inputs
        slopes = torch.linalg.solve(grams + PSEUDOCOUNT * torch.eye(inputs.shape[1]), products)
        unexplained = (present * y**2).sum(0) - (slopes * products).sum(1)
        self.own_variances = (unexplained / present.sum(0).clamp(min=1)).clamp(min=MIN_OWN_VARIANCE)

        centre = z.mean(0)
        spread = torch.linalg.cholesky(squares[:, :-1, :-1].mean(0) - centre[:, None] * centre)
        self.mean = slopes[:, -1] + slopes[:, :-1] @ centre
        self.loadings = slopes[:, :-1] @ spread


@register("factors", context=["sigma_min", "sigma_max"])
class FactorPreconditioning(Operator, torch.nn.Module):
    """The network corrects the exact denoiser M of one Gaussian, with a noise level for each value if need be.

        D(x; sigma) = M + S F((x - M) / sigma, M / sigma_data; c_noise)

    S is each value's posterior standard deviation under that Gaussian. Its covariance is of low rank plus a diagonal
    (factor analysis), and is fitted to examples with gaps as well as to whole ones.

    Args:
        rank: the number of factors. By default up to 48, and fewer for large examples or few.
        sigma_min, sigma_max: the noise level of known values, and the lowest of missing ones.
        plain_input: whether the network sees c_in x alone, as under EDM's preconditioning.
        one_level: whether it sees only that, at one noise level for each example, with M and such noise in any gaps.
        size: the number of values in an example, which fitting sets.
    """

    takes_noise_maps = True

    def __init__(
        self,
        rank: int | None = None,
        sigma_min: float = 0.002,
        sigma_max: float = 80.0,
        plain_input: bool = False,
        one_level: bool = False,
        size: int | None = None,
    ) -> None:
        torch.nn.Module.__init__(self)
        require_positive(rank=rank, sigma_min=sigma_min, sigma_max=sigma_max, size=size)
        self.rank = rank
        self.sigma_range = sigma_min, sigma_max
        self.plain_input = plain_input
        self.one_level = one_level
        self.factors = Factors(size, rank) if size and rank else None

    def fit(self, examples: Batch) -> Self:
        y = flat(examples.y).cpu()
        is_present = torch.ones_like(y, dtype=torch.bool) if examples.mask is None else flat(examples.mask).cpu()
        if examples.weight is not None:
            is_present = is_present & (flat(examples.weight.expand_as(examples.y)).cpu() > 0)
        count, size = y.shape
        rank = self.rank or _default_rank(count, size)
        rows = slice(max(MAX_COST_OF_A_ROUND // (size * rank**2), MIN_EXAMPLES_TO_FIT))
        fitted = type(self)(rank, *self.sigma_range, self.plain_input, self.one_level, size)
        fitted.factors = Factors.fit(y.where(is_present, 0)[rows], is_present[rows], rank)
        return fitted

    def summary(self) -> str:
        return f"factors (one Gaussian of rank {self.rank})" if self.factors else "factors"

    def refusal(self, capability: Capability) -> str | None:
        """It allows a boost, which scales what the network adds to M."""
        return None

    def working_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Each example has a matrix [rank, rank] of its own."""
        return shape if len(shape) > 1 else (shape[0] + (self.rank or 0),)

    def skip(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> GaussianEstimate:  # type: ignore[override]
        if self.factors is None:
            raise InputError("This FactorPreconditioning is not fitted yet. Use the result of its `fit`.")
        like = self.factors.mean
        variances = (per_example(sigma, x) ** 2).expand_as(x)
        with in_full_precision(like.device):
            estimate = self.factors.estimate(to_like(flat(x), like), to_like(flat(variances), like))
        return GaussianEstimate(*(to_like(part, x).reshape(x.shape) for part in estimate))

    def network_input(self, x: Tensor, skip: GaussianEstimate, sigma: Tensor) -> Tensor:  # type: ignore[override]
        residual = (x - skip.mean) / per_example(sigma, x)
        if self.one_level:
            level = per_example((4 * self.c_noise(sigma)).exp(), x)
            return self.c_in(level) * (skip.mean + level * residual)
        if self.plain_input:
            return per_example(self.c_in(sigma), x) * x
        return torch.cat([residual, skip.mean / self.sigma_data], dim=1)

    def c_noise(self, sigma: Tensor) -> Tensor:
        c_noise = super().c_noise(sigma)
        if not (self.one_level and is_per_value(sigma)):
            return c_noise
        return split_noise_map(c_noise, [math.log(end) / 4 for end in self.sigma_range])[0]

    def output(self, prediction: Tensor, skip: GaussianEstimate, sigma: Tensor) -> Tensor:  # type: ignore[override]
        return skip.mean + skip.std * prediction

    def from_denoised(self, denoised: Tensor, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        skip = self.skip(x, batched_sigma(sigma, x))
        return (denoised - skip.mean) / skip.std


def _default_rank(count: int, size: int) -> int:
    affordable = min(max(math.isqrt(MAX_COST // size), MIN_RANK), MAX_RANK)
    return max(min(affordable, size, count // EXAMPLES_PER_RANK), 1)
