"""The likelihood of the probability-flow ODE (Song et al. 2021, arXiv 2011.13456, appendix D.2)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sigmaspace.devices import require_memory
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.integration import solve
from sigmaspace.maths.solvers import Adaptive
from sigmaspace.models.scored_data import Examples

MOST_EXACT_DIMENSIONS = 16
MOST_PROBES = 10**5
LEAST_TOLERANCE = 1e-11


@dataclass(frozen=True)
class ODELikelihood:
    """-ln p(y) for each element, by carrying y from `low` to `high` along dx / d(ln sigma) = x - D.

        ln p(y) = ln N(x_end; 0, high^2 + sigma_data^2) + integral of (d - trace of dD/dx) d(ln sigma)

    The trace is exact in few dimensions. Otherwise it is e' (dD/dx) e, for `probes` vectors of random
    signs held fixed along the path. Quantised data is spread evenly over its bins, which bounds its
    code length from above.
    """

    examples: Examples
    low: float
    high: float
    probes: int | None = None
    tolerance: float = 1e-4
    terms = ("total",)
    cost = 1

    def __post_init__(self) -> None:
        require_positive(probes=self.probes, tolerance=self.tolerance)
        if self.tolerance < LEAST_TOLERANCE:
            raise InputError(f"float32 cannot meet a tolerance under {LEAST_TOLERANCE:g}. Raise --tolerance.")
        if self.probes and self.probes > MOST_PROBES:
            raise InputError(f"The trace takes at most {MOST_PROBES:,} Hutchinson vectors. Lower --probes.")

    @property
    def exact_trace(self) -> bool:
        return self.probes is None and math.prod(self.examples.model.codec.shape) <= MOST_EXACT_DIMENSIONS

    @property
    def exact(self) -> bool:
        """Whether nothing in it is random."""
        codec = self.examples.model.codec
        return self.exact_trace and codec.bounds is None and not codec.whole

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
            y, units = y + varying * width * (torch.rand(y.shape, generator=generator) - 0.5), -width.log()
        if self.exact_trace:
            probes = torch.eye(y[0].numel()).reshape(-1, 1, *y.shape[1:]).expand(-1, *y.shape)
        else:
            size = 16 * (self.probes or 1) * y.numel()
            require_memory(size, y.device, "The Hutchinson vectors", "Lower --probes.")
            signs = torch.randint(2, (self.probes or 1, *y.shape), generator=generator) * 2 - 1
            probes = signs / math.sqrt(len(signs))
        probes = probes * varying

        def joint(state: Tensor, sigma: Tensor) -> Tensor:
            """x and its running divergence, as a denoiser of both, so that the solver controls the error of both."""
            x, divergence = state.unbind(1)
            denoised, diagonal = self.examples.denoise_with_diagonal(x, sigma, condition, probes)
            return torch.stack([denoised.where(varying, x), divergence - (1 - diagonal) * varying], dim=1)

        start = torch.stack([y, torch.zeros_like(y)], dim=1)
        x, divergence = solve(joint, start, [self.low, self.high], Adaptive(self.tolerance)).double().unbind(1)
        variance = self.high**2 + model.sigma_data**2
        return support.mean(x**2 / (2 * variance) + math.log(2 * math.pi * variance) / 2 - divergence + units)[:, None]
