"""The likelihood of the probability-flow ODE (Song et al. 2021, arXiv 2011.13456, appendix D.2)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sigmaspace.devices import require_memory, send
from sigmaspace.errors import InputError
from sigmaspace.maths.integration import solve
from sigmaspace.maths.solvers import Adaptive
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.scoring.scored_data import ScoredData

MAX_EXACT_DIMENSIONS = 16
MAX_HUTCHINSON_VECTORS = 10**5
MIN_TOLERANCE = 1e-11


@dataclass(frozen=True)
class ODELikelihood:
    """-ln p(y) for each element, by carrying y from `low` to `high` along dx / d(ln sigma) = x - D.

        ln p(y) = ln prior(x_end) + integral of (d - trace of dD/dx) d(ln sigma)

    The trace is exact in few dimensions. Otherwise it is e' (dD/dx) e, for Hutchinson vectors e of random
    signs held fixed along the path. Quantised data is spread evenly over its bins, which bounds its
    code length from above.
    """

    examples: ScoredData
    low: float
    high: float
    hutchinson_vectors: int | None = None
    tolerance: float = 1e-4
    terms = ("total",)
    cost = 1

    def __post_init__(self) -> None:
        if self.tolerance < MIN_TOLERANCE:
            raise InputError(f"float32 cannot meet a tolerance under {MIN_TOLERANCE:g}. Raise --tolerance.")
        if self.hutchinson_vectors and self.hutchinson_vectors > MAX_HUTCHINSON_VECTORS:
            raise InputError(
                f"The trace takes at most {MAX_HUTCHINSON_VECTORS:,} Hutchinson vectors. Lower --hutchinson-vectors."
            )

    @property
    def exact_trace(self) -> bool:
        return self.hutchinson_vectors is None and math.prod(self.examples.model.codec.shape) <= MAX_EXACT_DIMENSIONS

    @property
    def exact(self) -> bool:
        """Whether nothing in it is random."""
        codec = self.examples.model.codec.format
        return self.exact_trace and codec.bounds is None and not codec.dequantises

    @property
    def details(self) -> dict[str, Any]:
        trace = "exact" if self.exact_trace else "stochastic"
        return {"trace": trace, "sigma_min": self.low, "sigma_max": self.high, "tolerance": self.tolerance}

    def __call__(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """One draw for each of these examples: [rows, 1]."""
        (y, condition), model = self.examples.batch(rows, generator), self.examples.model
        support = model.codec.support
        varying, units = support.varying(y), torch.tensor(support.log_scale)
        if support.width is not None:
            width = support.lattice(y)[0]
            y, units = (
                y + varying * width * send(torch.rand(y.shape, generator=generator) - 0.5, y.device),
                -width.log(),
            )
        if self.exact_trace:
            vectors = torch.eye(y[0].numel(), device=y.device).reshape(-1, 1, *y.shape[1:]).expand(-1, *y.shape)
        else:
            size = 16 * (self.hutchinson_vectors or 1) * y.numel()
            require_memory(size, y.device, "The Hutchinson vectors", "Lower --hutchinson-vectors.")
            signs = torch.randint(2, (self.hutchinson_vectors or 1, *y.shape), generator=generator) * 2 - 1
            vectors = send(signs / math.sqrt(len(signs)), y.device)
        vectors, evaluator = vectors * varying, Evaluator.of(model, self.examples.precision, gradients=True)

        def joint(state: Tensor, sigma: Tensor) -> Tensor:
            """x and its running divergence, as a denoiser of both, so that the solver controls the error of both."""
            x, divergence = state.unbind(1)
            denoised, diagonal = evaluator.with_diagonal(x, sigma, condition, vectors)
            return torch.stack([denoised.where(varying, x), divergence - (1 - diagonal) * varying], dim=1)

        start = torch.stack([y, torch.zeros_like(y)], dim=1)
        x, divergence = solve(joint, start, [self.low, self.high], Adaptive(self.tolerance)).double().unbind(1)
        prior = support.per_dimension(model.prior.log_prob(x, torch.tensor(self.high, dtype=x.dtype), **condition), x)
        return (support.mean(units - divergence) - prior - self.examples.log_det(rows, y))[:, None]
