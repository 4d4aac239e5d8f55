"""Each column as a mixture of Gaussians in the model's space, and the groups of columns that are computed together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sigmaspace.tables.model.marginals import Piece
from sigmaspace.tables.model.piece_map import STDS_IN_A_RANGE

#: Gaussians add up to a smooth density if each is blurred by this share of its width, or of a narrower neighbour's.
OVERLAP = 0.43
#: The most that the network, or the given cells, may add to a component's log-weight or take from it.
LARGEST_LOGIT = 15.0
#: An ordered column's components are smoothed over this distance in the model's space.
BANDWIDTH = 0.12
#: A point mass with this many rows shares nothing with its neighbours. Any component has at least this weight.
ROWS_TO_LEARN_ALONE = 75
MIN_OWN_WEIGHT = 0.1


class Component(NamedTuple):
    """One Gaussian of a column's mixture. It stands for the clean values up to `upper`, or for one `is_point`."""

    mean: float
    std: float
    share: float
    upper: float
    is_point: bool


def components_of(pieces: Sequence[Piece]) -> list[Component]:
    """The Gaussians of one column, each with the mean and about the variance of its pieces."""
    start = np.array([piece.start for piece in pieces])
    end = np.array([piece.end for piece in pieces])
    share = np.array([piece.share for piece in pieces])
    owner = np.array([piece.component for piece in pieces])
    _, firsts = np.unique(owner, return_index=True)
    is_point = np.array([pieces[first].is_point for first in firsts])

    middle = (start + end) / 2
    shares = np.bincount(owner, share)
    means = np.bincount(owner, share * middle) / shares
    variances = np.bincount(owner, share * ((middle - means[owner]) ** 2 + (end - start) ** 2 / 12)) / shares

    widths = np.bincount(owner, end - start)
    padded = np.pad(np.where(is_point, np.inf, widths), 1, constant_values=np.inf)
    narrower_neighbour = np.minimum(padded[:-2], padded[2:])
    blurs = OVERLAP * np.minimum(widths, narrower_neighbour)
    stds = np.where(is_point, widths / STDS_IN_A_RANGE, np.sqrt(variances + blurs**2))

    uppers = np.r_[(end[firsts[1:] - 1] + start[firsts[1:]]) / 2, end[-1]]
    rows = np.stack([means, stds, shares, uppers], axis=1).round(8).tolist()
    return [Component._make([*row, point]) for row, point in zip(rows, is_point.tolist(), strict=True)]


def unsaved_buffer(tensor: Tensor) -> Tensor:
    """It moves with its module, and is not saved, since the module's options make it again."""
    return nn.Buffer(tensor.clone(memory_format=torch.contiguous_format), persistent=False)


class ColumnGroup(nn.Module):
    """Columns with one number K of components, which are computed together. Their fields are [columns, K, 1].

    Only `bias` is saved. It joins the network's F, and corrects how often each component is sampled.
    """

    def __init__(
        self, components: Sequence[Sequence[Component]], has_gaps: Sequence[bool], smooth: bool, rows: float
    ) -> None:
        super().__init__()
        mean, std, share, upper, is_point = torch.tensor(components, dtype=torch.float32).permute(2, 0, 1)[..., None]
        is_first = torch.arange(mean.shape[1])[:, None] == 0
        is_gap = torch.tensor(has_gaps)[:, None, None] & is_first
        self.mean = unsaved_buffer(mean)
        self.variance = unsaved_buffer(std**2)
        self.share = unsaved_buffer(share)
        self.upper = unsaved_buffer(upper[:, :-1])
        self.is_gap = unsaved_buffer(is_gap)
        self.is_interval = unsaved_buffer(1 - is_point)
        self.bias = nn.Buffer(torch.zeros_like(self.share))
        self.smoother = unsaved_buffer(_smoother(mean, rows * share * is_point, is_gap)) if smooth else None

    def log_joint_and_score(self, x: Tensor, noise_variance: Tensor | float) -> tuple[Tensor, Tensor]:
        """ln p_k N(x; m_k, v), less a constant, and (x - m_k) / v, for v = s_k^2 + sigma^2 and x [columns, 1, B]."""
        variance = self.variance + noise_variance
        offset = x - self.mean
        score = offset / variance
        log_peak = torch.add(self.share.log(), variance.log(), alpha=-0.5)
        return torch.addcmul(log_peak, offset, score, value=-0.5), score

    def log_ratio(self, message: Tensor) -> Tensor:
        """What the network's part of F [columns * K, B] adds to each component's log-weight."""
        message = self.smoothed(message.view(*self.share.shape[:2], -1))
        return message.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)

    def index(self, y: Tensor) -> Tensor:
        """The component that stands for each clean value [columns, 1, B]."""
        return (y > self.upper).sum(1, keepdim=True)

    def smoothed(self, values: Tensor, transposed: bool = False) -> Tensor:
        """Values [columns, K, B], shared between neighbouring components."""
        if self.smoother is None:
            return values
        matrix = self.smoother.mT if transposed else self.smoother
        return torch.bmm(matrix.to(values), values).to(values)


def _smoother(mean: Tensor, point_rows: Tensor, is_gap: Tensor) -> Tensor:
    """A matrix [columns, K, K] between an ordered column's components and the network's weights for them.

    It can be inverted, so it rules nothing out. Neighbours just share most of what they learn, which delays
    overfitting. A gap, and a point mass that is common enough, learn alone.
    """
    closeness = (-(((mean - mean.mT) / BANDWIDTH) ** 2) / 2).exp()
    kernel = nn.functional.normalize(closeness * ~is_gap.mT, dim=2)
    own = torch.where(is_gap, 1, (point_rows / ROWS_TO_LEARN_ALONE).sqrt().clamp(MIN_OWN_WEIGHT, 1))
    return (1 - own) * kernel.where(kernel > 1e-6, 0) / 2 + torch.diag_embed(own[..., 0])
