"""Fitting a tuned solver's coefficients to teacher trajectories by least squares, one step at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sigmaspace.maths.solvers import Step
from sigmaspace.maths.solvers.banded import Tuned
from sigmaspace.tuning.teachers import Teachers

FOLDS = 8
RIDGES = (1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e6)


@dataclass(frozen=True, eq=False)
class Fitting(Tuned):
    """A tuned solver that fits each step's coefficients as it takes the step, from the teachers' initial noise.

    A fit thus costs one sampling pass, and each step learns to correct the errors of the steps before it.
    """

    teachers: Teachers

    @classmethod
    def to(cls, teachers: Teachers, opening: bool) -> "Fitting":
        return cls(teachers.bands, teachers.bands.analyse(teachers.mean)[0], [], opening, teachers)

    @property
    def fitted(self) -> Tuned:
        return Tuned(self.bands, self.mean, self.coefficients, self.opening)

    def weights(self, terms: Tensor, step: Step) -> Tensor:
        target = self.bands.analyse(self.teachers.at(float(step.sigma_next)))
        if terms.shape[1] != len(target):
            return torch.zeros(
                len(terms), int(self.bands.index.max()) + 1
            )  # a dry run, which only lists the noise levels
        self.coefficients.append(regress(terms.cpu(), target, self.bands.index))
        return self.coefficients[-1]


def regress(terms: Tensor, target: Tensor, band: Tensor) -> Tensor:
    """Fit the weights [terms, bands] that best combine terms [terms, N, d] into target [N, d].

    `band` [d] gives each coordinate's band. A band with few coordinates would overfit, so ridge regression shrinks each
    towards the weights shared by all bands, with a strength chosen by cross-validation over the examples.
    """
    columns = torch.cat([terms, target[None]]).transpose(0, 1)
    blocks = (columns[:, :, band == index].double() for index in range(int(band.max()) + 1))
    grams = torch.stack([block @ block.mT for block in blocks], dim=1).nan_to_num(0)  # [N, bands, terms + 1, terms + 1]
    common = _ridge(grams.sum((0, 1)), grams.new_zeros(len(terms)), 1e-12)
    # Reweighting by each example's error minimises the mean unsquared error, which is robust to outliers.
    errors = _squared_error(grams.sum(1), common).clamp(min=0).sqrt()
    grams = grams / (errors + 0.1 * errors.mean() + 1e-30)[:, None, None, None]
    common = _ridge(grams.sum((0, 1)), common, 1e-12)
    folds = torch.stack([grams[fold::FOLDS].sum(0) for fold in range(min(FOLDS, len(grams)))])
    whole = folds.sum(0)
    scores = torch.stack([_squared_error(folds, _ridge(whole - folds, common, ridge)).sum(0) for ridge in RIDGES])
    return _ridge(whole, common, grams.new_tensor(RIDGES)[scores.argmin(0), None]).T.float()


def _ridge(gram: Tensor, prior: Tensor, strength: Tensor | float) -> Tensor:
    """Solve ridge regression towards `prior`, given the Gram matrix of [terms, target]."""
    inner, right = gram[..., :-1, :-1], gram[..., :-1, -1]
    scale = inner.diagonal(dim1=-2, dim2=-1)
    penalty = strength * scale + 1e-15 * scale.amax(-1, keepdim=True) + 1e-100
    return prior + torch.linalg.solve(inner + penalty.diag_embed(), (right - inner @ prior)[..., None])[..., 0]


def _squared_error(gram: Tensor, weights: Tensor) -> Tensor:
    extended = torch.cat([weights, -torch.ones_like(weights[..., :1])], dim=-1)
    return (extended[..., None, :] @ gram @ extended[..., None])[..., 0, 0]
