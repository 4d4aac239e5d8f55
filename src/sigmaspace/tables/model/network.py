"""The network of a table, which says what each column's value is likely to be, given the others."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sigmaspace.errors import require_positive
from sigmaspace.networks import sizing
from sigmaspace.networks.embedding import EDM_NOISE_SPAN, Embedding, concatenated
from sigmaspace.networks.layers import zeroed
from sigmaspace.registry import CONTEXT, register

#: The width of the embedding of the noise level and the conditions.
EMBEDDING = 32


@register("table", context=CONTEXT["network"])
class TableNetwork(nn.Module):
    """A residual perceptron with gated blocks (SwiGLU), for the `columns` preconditioning.

    Args:
        shape: The shape (C,) of one row.
        classes: The number of class labels, or 0 for no class conditioning.
        noise_span: The values of c_noise at sigma_min and sigma_max.
        maps: The number of further inputs.
        values: The length of the vector for conditioning by embedding.
        outputs: The number of outputs, if it is not C.
        width: The number of hidden units.
        blocks: The number of residual blocks.
        dropout: The probability of dropping a block's hidden unit in training.
    """

    broadcasts_noise_level = True

    def __init__(
        self,
        shape: Sequence[int],
        classes: int = 0,
        noise_span: Sequence[float] = EDM_NOISE_SPAN,
        *,
        maps: int = 0,
        values: int = 0,
        outputs: int | None = None,
        width: int = 128,
        blocks: int = 3,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(width=width, blocks=blocks, outputs=outputs)
        self.embedding = Embedding(EMBEDDING, classes, noise_span, values)
        self.maps = maps
        self.lift = nn.Linear(shape[0] + maps, width)
        # Each column's inputs have about unit length, however many they are.
        nn.init.normal_(self.lift.weight, std=0.5 / shape[0] ** 0.5)
        self.modulation = nn.ModuleList(zeroed(nn.Linear(EMBEDDING, 2 * width)) for _ in range(blocks + 1))
        self.blocks = nn.ModuleList(GatedBlock(width, dropout) for _ in range(blocks))
        self.project = zeroed(nn.Linear(width, outputs or shape[0]))

    def forward(
        self,
        x: Tensor,
        c_noise: Tensor,
        label: Tensor | None = None,
        maps: Tensor | None = None,
        values: Tensor | None = None,
        cells: Tensor | None = None,
    ) -> Tensor:
        """Map x [B, C] and c_noise [B] to [B, outputs]. `cells` is for the preconditioning, which puts it in `maps`."""
        embedding = self.embedding(c_noise, label, values)
        is_shared = not torch.compiler.is_compiling() and len(embedding) == 1 and embedding.dtype == x.dtype

        def normalised(h: Tensor, modulation: nn.Module) -> Tensor:
            scale, shift = modulation(embedding).chunk(2, dim=1)
            if is_shared:  # which takes one pass over h, and not two
                return functional.layer_norm(h, h.shape[1:], 1 + scale[0], shift[0])
            return torch.addcmul(shift, functional.layer_norm(h, h.shape[1:]), 1 + scale)

        # The preconditioning holds the batch along its last axis, and copying to and from that layout is slow.
        if maps is not None and maps.shape[1] == self.maps:
            on_x, on_maps = self.lift.weight.tensor_split([x.shape[1]], dim=1)
            h = torch.addmm(functional.linear(x, on_x, self.lift.bias), maps.to(x), on_maps.T)
        else:
            h = self.lift(concatenated(x, maps, self.maps))
        for modulation, block in zip(self.modulation, self.blocks, strict=False):
            h = h + block(normalised(h, modulation))
        h = normalised(h, self.modulation[-1])
        return torch.addmm(self.project.bias[:, None], self.project.weight, h.T).T


@sizing.rule_for("table")
def suggest_table_network(workload: sizing.Workload) -> sizing.NetworkOptions:
    width = max(2 * workload.shape[0], math.sqrt(workload.flops / 8000))
    return {"width": sizing.round_width(width, multiple=32, least=128, most=1024)}


class GatedBlock(nn.Module):
    """SwiGLU (Shazeer 2020, arXiv 2002.05202), whose output starts at zero."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * width)
        self.dropout = nn.Dropout(dropout)
        self.contract = zeroed(nn.Linear(width, width))

    def forward(self, h: Tensor) -> Tensor:
        gate, value = self.expand(h).chunk(2, dim=1)
        return self.contract(self.dropout(functional.silu(gate) * value))
