"""The exact posterior of a closed-form density, given a linear measurement with Gaussian noise."""

import torch
from torch import Tensor

from sigmaspace.maths.bands import Bands
from sigmaspace.mixture.density import MixtureDensity


class MixturePosterior:
    """p(y | m), for m = A y + s e. It is again a mixture, in which component k has the weight

        w_k N(m; A m_k, S_k)        S_k = s^2 I + A C_k A'

    A draw y_0 of a component becomes one of its posterior by Matheron's rule:

        y = y_0 + C_k A' S_k^-1 (m - A y_0 - s e)

    No S_k is formed. The noise and the independent coordinates are whitened together, and the singular vectors of
    A's leading columns then make each S_k a diagonal matrix plus one of the component's rank. So one factorisation
    serves all components, by Woodbury's identity. Everything is in float64, on the CPU.

    Args:
        density: the prior.
        matrix: A, [M, d], whose columns are in the order of an example's values.
        std: s, [M].
    """

    def __init__(self, density: MixtureDensity, matrix: Tensor, std: Tensor) -> None:
        self.density = density
        self.std = std
        self.bands = Bands(density.shape, density.rotation)
        #: A, acting on the coordinates of the bands.
        self.matrix = self.bands.analyse(matrix.view(-1, *density.shape))
        #: The variances of the independent coordinates, and zero for the leading ones.
        self.others = density.spectrum.index_fill(0, density.leading, 0)
        #: The Cholesky factor of what the noise and those coordinates add to every S_k, by which it is whitened.
        self.root = torch.linalg.cholesky((self.matrix * self.others) @ self.matrix.T + torch.diag(std**2))

        # A's leading columns, once whitened, are `left` times `seen`.
        leading_columns = self._whitened(self.matrix[:, density.leading].T).T
        self.left, singular, right = torch.linalg.svd(leading_columns, full_matrices=False)
        self.seen = singular[:, None] * right

        # C_k = floor I + factor' factor
        components = density.components
        _, rank, size = components.directions.shape
        self.floors = components.floors if rank < size else torch.zeros_like(components.floors)
        excess = (components.variances - self.floors[:, None]).clamp(min=0)
        self.factors = excess.sqrt()[..., None] * components.directions

        # In the singular vectors, S_k = diagonal + low_rank' low_rank.
        self.diagonals = 1 + self.floors[:, None] * singular**2
        low_rank = self.factors @ self.seen.T
        self.scaled = low_rank / self.diagonals[:, None]
        self.capacitances = torch.linalg.cholesky(torch.eye(rank) + self.scaled @ low_rank.mT)
        self.log_determinants = self.diagonals.log().sum(1) + 2 * self.capacitances.diagonal(0, 1, 2).log().sum(1)

    def log_shares(self, measured: Tensor, label: Tensor | None = None) -> Tensor:
        """ln p(k | m) for measurements [B, M], as [B, K]."""
        log_weights, shift = self.density.of_class(label)
        residual = self._whitened(measured - self.matrix @ self.density.centre) @ self.left - shift @ self.seen.T
        residuals = residual - (self.density.components.means @ self.seen.T)[:, None]
        distances = (residuals * self._solved(slice(None), residuals)).sum(2).T
        return (log_weights - (distances + self.log_determinants) / 2).log_softmax(1)

    def sample(self, measured: Tensor, noise: Tensor, error: Tensor, uniform: Tensor, label: Tensor | None) -> Tensor:
        """A draw of y from unit Gaussian `noise` [B, *shape] and `error` [B, M], and a `uniform` number [B]."""
        leading = self.density.leading
        chosen = (self.log_shares(measured, label).exp().cumsum(1)[:, :-1] < uniform[:, None]).sum(1)
        drawn = self.bands.analyse(self.density.sample_from(chosen, noise, 0.0, label))
        residual = self._whitened(measured - drawn @ self.matrix.T - self.std * error)
        for index in chosen.unique().tolist():
            rows = chosen == index
            inside = residual[rows] @ self.left
            solved = residual[rows] + (self._solved(index, inside) - inside) @ self.left.T
            pull = torch.linalg.solve_triangular(self.root, solved, upper=False, left=False) @ self.matrix
            factor = self.factors[index]
            change = self.others * pull
            change[:, leading] = self.floors[index] * pull[:, leading] + pull[:, leading] @ factor.T @ factor
            drawn[rows] += change
        return self.bands.synthesise(drawn)

    def _whitened(self, residual: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.root, residual.T, upper=False).T

    def _solved(self, components: int | slice, residual: Tensor) -> Tensor:
        """S_k^-1 r in the singular vectors, for rows r [B, ...] and one component, or [K, B, ...] and several."""
        scaled = self.scaled[components]
        relief = torch.cholesky_solve(scaled @ residual.mT, self.capacitances[components]).mT @ scaled
        return residual / self.diagonals[components].unsqueeze(-2) - relief
