"""Fitting a tuned solver's coefficients to teacher trajectories by least squares, one step at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.maths.solvers import Step
from sigmaspace.maths.solvers.banded import Tuned
from sigmaspace.tuning.teachers import Teachers

FOLDS = 8
#: The strengths of ridge regression that cross-validation chooses from.
RIDGES = (1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e6)
#: Just enough to make a singular system solvable.
MIN_RIDGE = 1e-12


@dataclass(frozen=True, eq=False)
class FittingSolver(Tuned):
    """A tuned solver that fits each step's coefficients as it takes the step, from the teachers' initial noise.

    A fit thus costs one sampling pass, and each step learns to correct the errors of the steps before it.
    """

    teachers: Teachers

    @classmethod
    def of(cls, teachers: Teachers, opening: bool) -> "FittingSolver":
        """Return one that has no coefficients yet."""
        mean = teachers.bands.analyse(teachers.mean)[0]
        return cls(teachers.bands, mean, [], opening, teachers)

    @property
    def fitted(self) -> Tuned:
        return Tuned(self.bands, self.mean, self.coefficients, self.opening)

    def weights(self, terms: Tensor, step: Step) -> Tensor:
        target = self.bands.analyse(self.teachers.at(float(step.sigma_next)))
        is_dry_run = terms.shape[1] != len(target)  # which only lists the noise levels
        if is_dry_run:
            return torch.zeros(len(terms), int(self.bands.index.max()) + 1)
        self.coefficients.append(regress(terms.cpu(), target, self.bands.index))
        return self.coefficients[-1]


def regress(terms: Tensor, target: Tensor, band: Tensor) -> Tensor:
    """Fit the weights [terms, bands] that best combine terms [terms, N, d] into target [N, d].

    `band` [d] gives each coordinate's band. A band with few coordinates would overfit, so ridge regression shrinks each
    towards the weights shared by all bands, with a strength chosen by cross-validation over the examples.
    """
    grams = _gram_matrices(terms, target, band)
    shared = _ridge(grams.sum((0, 1)), grams.new_zeros(len(terms)), MIN_RIDGE)

    # Reweighting by each example's error minimises the mean unsquared error, which is robust to outliers.
    errors = _squared_error(grams.sum(1), shared).clamp(min=0).sqrt()
    grams = grams / (errors + 0.1 * errors.mean() + 1e-30)[:, None, None, None]
    shared = _ridge(grams.sum((0, 1)), shared, MIN_RIDGE)

    folds = torch.stack([grams[fold::FOLDS].sum(0) for fold in range(min(FOLDS, len(grams)))])
    whole = folds.sum(0)
    held_out_errors = [_squared_error(folds, _ridge(whole - folds, shared, ridge)).sum(0) for ridge in RIDGES]
    best_ridges = grams.new_tensor(RIDGES)[torch.stack(held_out_errors).argmin(0), None]  # [bands, 1]
    return _ridge(whole, shared, best_ridges).T.float()


def _gram_matrices(terms: Tensor, target: Tensor, band: Tensor) -> Tensor:
    """Return the inner products of [terms, target] in each example and band: [N, bands, terms + 1, terms + 1]."""
    vectors = torch.cat([terms, target[None]]).transpose(0, 1)
    grams = []
    for index in range(int(band.max()) + 1):
        in_band = vectors[:, :, band == index].double()
        grams.append(in_band @ in_band.mT)
    return torch.stack(grams, dim=1).nan_to_num(0)


def _ridge(gram: Tensor, prior: Tensor, strength: Tensor | float) -> Tensor:
    """Return prior + (A + strength diag(A))^-1 (b - A prior), where the Gram matrix is [[A, b], [b', c]]."""
    a = gram[..., :-1, :-1]
    b = gram[..., :-1, -1]
    diagonal = a.diagonal(dim1=-2, dim2=-1)
    penalty = strength * diagonal + 1e-15 * diagonal.amax(-1, keepdim=True) + 1e-100  # a term may be all zeros
    return prior + torch.linalg.solve(a + penalty.diag_embed(), (b - a @ prior)[..., None])[..., 0]


def _squared_error(gram: Tensor, weights: Tensor) -> Tensor:
    """Return |weights . terms - target|^2, from the Gram matrix of [terms, target]."""
    extended = torch.cat([weights, -torch.ones_like(weights[..., :1])], dim=-1)
    return (extended[..., None, :] @ gram @ extended[..., None])[..., 0, 0]
