"""Small moves of a row's coordinates, which make the candidates for mending it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.tables.model.marginals import Piece
from sigmaspace.tables.model.piece_map import PieceMap

#: Each candidate moves each suspect with this chance.
CHANCE_TO_MOVE = 0.6


class Moves(NamedTuple):
    """Numbers from 0 to 1 for each coordinate of each candidate, [K, N * candidates].

    Attributes:
        chances, directions: whether it moves, and where to.
        whims: spare ones, for the choices of a solver.
        sizes: the greatest share of its column's rows that it may pass, which rises among a row's candidates.
    """

    chances: Tensor
    directions: Tensor
    whims: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, seeds: Tensor, coordinates: int, candidates: int, smallest: float, round: int) -> "Moves":
        """They change smoothly with the `seeds` [N], so the rounding errors of another runtime change them little."""
        shape = (3, coordinates, 1, candidates)
        counters = (torch.arange(math.prod(shape), dtype=torch.float64).view(shape) + 1 + 997 * round) ** 2
        speeds = 4 + 8 * _fraction(counters * math.sqrt(2))
        uniform = _fraction(_fraction(counters * math.sqrt(3)) + speeds * seeds[:, None])
        chances, directions, whims = uniform.flatten(2).unbind()
        sizes = torch.logspace(math.log10(smallest), 0, candidates, dtype=torch.float64)
        return cls(chances, directions, whims, sizes.expand(seeds.shape[0], candidates).flatten())


def _fraction(x: Tensor) -> Tensor:
    return x - x.floor()


class Mover:
    """For coordinates that have these `pieces`, which `piece_map` holds too."""

    def __init__(self, piece_map: PieceMap, pieces: Sequence[Sequence[Piece]], ordered: Sequence[bool]) -> None:
        self.piece_map = piece_map
        gap_shares = [first.share if first.low is None else 0.0 for first, *_ in pieces]
        self.gap_shares = torch.tensor(gap_shares, dtype=torch.float64)[:, None]
        self.is_ordered = torch.tensor(ordered)[:, None]

    def __call__(
        self, y: Tensor, coordinates: Tensor, suspects: Tensor, may_toggle: Tensor, moves: Moves
    ) -> tuple[Tensor, Tensor]:
        """A number moves along its ranks, and a category is drawn afresh. Gaps change only where they `may_toggle`."""
        floor = self.gap_shares
        room = 1 - floor
        shifted = self.piece_map.ranks(y) - floor + moves.sizes * room * (2 * moves.directions - 1)
        reflected = room - (room - shifted.abs()).abs()
        is_gap = coordinates.isnan()
        ranks = floor + torch.where(self.is_ordered & ~is_gap, reflected, room * moves.directions).clamp(min=1e-6)
        is_emptied = may_toggle & ~is_gap & (floor > 0) & (moves.directions < 0.5)
        moved = self.piece_map.at_ranks(torch.where(is_emptied, floor / 2, ranks))

        is_moved = suspects & (moves.chances < CHANCE_TO_MOVE) & (may_toggle | ~is_gap)
        return torch.where(is_moved, moved, y), torch.where(is_moved, self.piece_map.decode(moved), coordinates)
