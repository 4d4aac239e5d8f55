"""The likelihood of a small block of a measurement, for each level of noise and each kind of signal.

A block is taken to be Gaussian. Its signal has the covariance that the model's spectrum gives after the operator,
A C A', with a contrast g and a slope p of the block's own. So its coefficient k has the variance g l_k^p + s^2. The
signal falls with the frequency and the noise does not, and that tells them apart.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sigmaspace.maths.tensors import per_example
from sigmaspace.maths.truncation import mass_below

#: The powers p to which a block may raise the spectrum: those of ordinary detail, and the flatter ones of fine texture.
USUAL_SLOPES = (1.35, 1.0, 0.75)
TEXTURE_SLOPES = (0.55, 0.4, 0.25)
#: The ratio between neighbouring contrasts g.
CONTRAST_RATIO = 1.7
#: The ratio between the bins that the variances l are gathered in.
BIN_RATIO = 1.4
MIN_VARIANCE = 1e-12
#: The sizes of JPEG coefficients are told apart at these numbers of steps.
STEP_EDGES = (0.5, 1.5, 2.5, 5.5, 13.5)
#: No range of sizes is less likely than this.
MIN_MASS = 1e-4


class Evidence(NamedTuple):
    """What n blocks say about the noise. Each is in one component of the C channels.

    Attributes:
        log_likelihoods: for each of the noise's levels, and each kind of signal, [n, levels, slopes, contrasts].
        shares: what each channel's noise variance adds to the component's, [n, C].
        brightness: each channel's mean in each part of the block, [n, C, parts].
    """

    log_likelihoods: Tensor
    shares: Tensor
    brightness: Tensor

    def without_texture(self) -> Self:
        return self._replace(log_likelihoods=self.log_likelihoods[:, :, : len(USUAL_SLOPES)])


def gaussian_log_likelihoods(squares: Tensor, variances: Tensor, levels: Tensor) -> Tensor:
    """For blocks with these squared coefficients [n, k], whose `variances` l are NaN for those that they lack.

    It is -(c^2 / v + ln v) / 2 summed over the coefficients. Those of about one variance are summed first.
    """
    is_present = variances.isfinite()
    bins, bin_of = (variances.nan_to_num(1).log() / math.log(BIN_RATIO)).round().unique(return_inverse=True)
    zeros = squares.new_zeros(len(squares), len(bins))
    sums = zeros.scatter_add(1, bin_of, squares * is_present)
    counts = zeros.scatter_add(1, bin_of, is_present.double())
    # In units of the lowest level, so that float32 holds data of any scale.
    totals = _total_variances(BIN_RATIO**bins, levels / levels[0])
    return _sum_of_products([sums / levels[0] ** 2, counts], [-0.5 / totals, -totals.log() / 2])


def quantised_log_likelihoods(coefficients: Tensor, steps: Tensor, variances: Tensor, levels: Tensor) -> Tensor:
    """For blocks whose coefficients [n, k], with the `variances` l [k], were rounded to multiples of `steps` [k]."""
    stds = _total_variances(variances.clamp(min=MIN_VARIANCE), levels).sqrt()
    edges = [edge * steps.float() for edge in (0, *STEP_EDGES, math.inf)]
    mass_beyond = [2 * mass_below(-per_example(edge, stds) / stds) for edge in edges]
    log_masses = [(inner - outer).clamp(min=MIN_MASS).log() for inner, outer in pairwise(mass_beyond)]
    sizes = coefficients.abs()
    is_between = [(sizes >= inner) & (sizes < outer) for inner, outer in pairwise(edges)]
    return _sum_of_products(is_between, log_masses)


def _total_variances(variances: Tensor, levels: Tensor) -> Tensor:
    """g l^p + s^2, as [variances l, levels s, slopes p, contrasts g]."""
    log_smallest = 2 * math.log(levels[0])
    log_largest = 2 * math.log(8 * levels[-1])
    contrasts = torch.arange(log_smallest, log_largest, math.log(CONTRAST_RATIO)).exp()
    slopes = torch.tensor(USUAL_SLOPES + TEXTURE_SLOPES)
    signals = variances.float()[:, None, None] ** slopes[:, None] * contrasts
    return signals[:, None] + levels.float()[:, None, None] ** 2


def _sum_of_products(statistics: Sequence[Tensor], terms: Sequence[Tensor]) -> Tensor:
    """Each of the statistics [n, k] times its terms [k, ...], summed over k and over the pairs."""
    return torch.tensordot(torch.cat(list(statistics), 1).float(), torch.cat(list(terms)).float(), 1)
