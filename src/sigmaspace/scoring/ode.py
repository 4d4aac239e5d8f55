"""The likelihood of the probability-flow ODE (Song et al. 2021, arXiv 2011.13456, appendix D.2)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.devices import require_memory, send
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Condition
from sigmaspace.maths.integration import solve
from sigmaspace.maths.solvers import Adaptive
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.scoring.monte_carlo import Details
from sigmaspace.scoring.scored_data import ScoredData

MAX_HUTCHINSON_VECTORS = 10**5
MIN_TOLERANCE = 1e-11


@dataclass(frozen=True)
class ODELikelihood:
    """An estimator of -ln p(y) per dimension, which carries y up the noise levels along dx / d(ln sigma) = x - D.

        ln p(y) = ln prior(x_end) + integral of (d - trace of dD/dx) d(ln sigma)

    The trace is exact in few dimensions. Otherwise it is e' (dD/dx) e, for Hutchinson vectors e of random
    signs held fixed along the path. Quantised data is spread evenly over its bins, which bounds its
    code length from above.
    """

    examples: ScoredData
    sigma_min: float
    sigma_max: float
    hutchinson_vectors: int | None = None
    tolerance: float = 1e-4

    terms = ("total",)
    max_exact_dimensions = 16

    def __post_init__(self) -> None:
        if self.tolerance < MIN_TOLERANCE:
            raise InputError(f"float32 cannot meet a tolerance under {MIN_TOLERANCE:g}. Raise --tolerance.")
        if self.hutchinson_vectors and self.hutchinson_vectors > MAX_HUTCHINSON_VECTORS:
            raise InputError(
                f"The trace takes at most {MAX_HUTCHINSON_VECTORS:,} Hutchinson vectors. Lower --hutchinson-vectors."
            )

    @property
    def has_exact_trace(self) -> bool:
        return (
            self.hutchinson_vectors is None and math.prod(self.examples.model.codec.shape) <= self.max_exact_dimensions
        )

    @property
    def is_exact(self) -> bool:
        codec = self.examples.model.codec
        return self.has_exact_trace and codec.format.bounds is None and not codec.dequantises

    @property
    def details(self) -> Details:
        trace = "exact" if self.has_exact_trace else "stochastic"
        return {"trace": trace, "sigma_min": self.sigma_min, "sigma_max": self.sigma_max, "tolerance": self.tolerance}

    def __call__(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """One draw for each of these examples: [rows, 1]."""
        model = self.examples.model
        support = model.codec.support
        y, condition = self.examples.batch(rows, generator)
        varying = support.varying(y)
        log_units = torch.tensor(support.log_scale)
        if support.width is not None:
            bin_width = support.lattice(y)[0]
            offsets = send(torch.rand(y.shape, generator=generator) - 0.5, y.device)
            y = y + varying * bin_width * offsets
            log_units = -bin_width.log()

        vectors = self._trace_vectors(y, generator) * varying
        evaluator = Evaluator.of(model, self.examples.precision, gradients=True)

        def joint(state: Tensor, sigma: Tensor) -> Tensor:
            """x and its running divergence, as a denoiser of both, so that the solver controls the error of both."""
            x, divergence = state.unbind(1)
            denoised, diagonal = evaluator.with_diagonal(x, sigma, condition, vectors)
            return torch.stack([denoised.where(varying, x), divergence - (1 - diagonal) * varying], dim=1)

        start = torch.stack([y, torch.zeros_like(y)], dim=1)
        end = solve(joint, start, [self.sigma_min, self.sigma_max], Adaptive(self.tolerance))
        x, divergence = end.double().unbind(1)
        log_prior = self._log_prior(x, condition, vectors)
        nats = support.mean(log_units - divergence) - support.per_dimension(log_prior, x)
        return (nats - self.examples.log_det(rows, y))[:, None]

    def _log_prior(self, x: Tensor, condition: Condition, vectors: Tensor) -> Tensor:
        """ln p(x; sigma_max), for each example or for each element."""
        return self.examples.model.prior.log_prob(x, torch.tensor(self.sigma_max, dtype=x.dtype), **condition)

    def _trace_vectors(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Vectors e [P, *y.shape] for which the sum of e' J e is the trace of J, exactly or in expectation."""
        if self.has_exact_trace:
            basis = torch.eye(y[0].numel(), device=y.device)
            return basis.reshape(-1, 1, *y.shape[1:]).expand(-1, *y.shape)
        count = self.hutchinson_vectors or 1
        require_memory(16 * count * y.numel(), y.device, "The Hutchinson vectors", "Lower --hutchinson-vectors.")
        signs = torch.randint(2, (count, *y.shape), generator=generator) * 2 - 1
        return send(signs / math.sqrt(count), y.device)
