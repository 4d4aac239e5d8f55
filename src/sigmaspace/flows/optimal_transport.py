"""Minibatch optimal transport (Pooladian et al. 2023, arXiv 2304.14772; Tong et al. 2024, arXiv 2302.00482)."""

from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch import Tensor

from sigmaspace.errors import InputError, require_extra
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.coupling import Coupling
from sigmaspace.maths.objectives import Draws
from sigmaspace.maths.tensors import flat
from sigmaspace.registry import register


@register("optimal-transport")
@dataclass(frozen=True)
class OptimalTransport(Coupling):
    """Deals a batch's noises out to its examples by the permutation p that minimises

        sum_i |noise_p(i) - y_i|^2

    Paths then cross less, so the flow is straighter and takes fewer steps. Only examples with the same conditions
    exchange their noise. Otherwise each condition would get noise of its own, which sampling does not start from
    (Cheng and Schwing 2025, arXiv 2503.10636).

    Attributes:
        max_examples: the most examples in one assignment, whose time grows as their cube.
    """

    max_examples: int = 512

    sampling = MappingProxyType({"solver": "euler", "schedule": "flow", "grid": "trailing", "steps": 16})

    def pair(self, batch: Batch, draws: Draws) -> Tensor:
        assign = require_extra("scipy.optimize", "transport").linear_sum_assignment
        groups = _groups(batch).cpu()
        order = torch.arange(len(groups))
        for group in groups.unique():
            for rows in (groups == group).nonzero()[:, 0].split(self.max_examples):
                # The squared lengths add the same to every permutation, which leaves the products.
                products = flat(batch.y[rows]).float() @ flat(draws.noise[rows]).float().T
                _, partners = assign(products.nan_to_num().numpy(force=True), maximize=True)
                order[rows] = rows[partners]
        return draws.noise[order]

    def require_suitable(self, examples: Batch) -> None:
        require_extra("scipy.optimize", "transport")
        if examples.mask is not None:
            raise InputError(
                "Optimal transport needs every value of an example, and these have gaps. Remove --coupling."
            )
        if 2 * len(_groups(examples).unique()) > len(examples.y):
            raise InputError(
                "Optimal transport pairs only examples that have the same conditions, and most of these have their "
                "own. Remove --coupling."
            )


def _groups(batch: Batch) -> Tensor:
    """A number for each example [B], which those with the same conditions share."""
    columns = [flat(values).float() for values in batch.condition.values()]
    if not columns:
        return torch.zeros(len(batch.y), dtype=torch.long)
    return torch.cat(columns, dim=1).cpu().unique(dim=0, return_inverse=True)[1]
