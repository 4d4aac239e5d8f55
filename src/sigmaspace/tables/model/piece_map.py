"""The map between a table's values and the model's space, computed for all of its columns at once.

Tensors here hold a column in each row: values and y are [C, N].
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.tables.model.marginals import Piece

#: A point mass is a Gaussian, whose range is this many standard deviations wide.
STDS_IN_A_RANGE = 10


class Pieces(NamedTuple):
    """The fields of each column's pieces, [C, P] with the last repeated, or those of each cell's own, [C, N].

    A gap's `low` and `high` are NaN.
    """

    low: Tensor
    high: Tensor
    step: Tensor
    start: Tensor
    end: Tensor

    @property
    def is_point(self) -> Tensor:
        return ~(self.low < self.high)

    @property
    def slope(self) -> Tensor:
        """dy / d(value) in an interval."""
        return (self.end - self.start) / (self.high - self.low)

    @property
    def middle(self) -> Tensor:
        return (self.start + self.end) / 2

    def at(self, cuts: Tensor, keys: Tensor) -> "Pieces":
        """The piece that each of `keys` [C, N] lies in, given the `cuts` [C, P - 1] between the pieces."""
        index = torch.searchsorted(cuts, keys.contiguous())
        return Pieces(*(field.gather(1, index) for field in self))

    def encode(self, values: Tensor) -> Tensor:
        """Where each value lies in its own piece's range, in float32."""
        inside = self.start + (values.clamp(self.low, self.high) - self.low) * self.slope
        return torch.where(self.is_point | values.isnan(), self.middle, inside.clamp(self.start, self.end)).float()

    def decode(self, y: Tensor) -> Tensor:
        """The value of its own piece that each y stands for."""
        low, high, step, start, end = self
        # What strays past a range is mirrored back, so that it does not pile up on the end.
        y = (2 * y.clamp(start, end) - y).clamp(start, end)
        values = (low + (y - start) / self.slope).clamp(low, high)
        multiples = (values / step).round().clamp((low / step).ceil(), (high / step).floor())
        # Dividing by 100 gives the float that is nearest to a decimal, and multiplying by 0.01 may not.
        rounded = torch.where(step < 1, multiples / (1 / step).round(), multiples * step) + 0.0  # never minus zero
        return torch.where(self.is_point, low, torch.where(step > 0, rounded, values))

    def log_volume(self, values: Tensor, y: Tensor) -> Tensor:
        """-ln q(y | value) for the density q that dequantised each value, or ln(dy / d value) for a real number."""
        centre = self.encode(values).double()
        std = (self.end - self.start) / STDS_IN_A_RANGE
        of_point = (std * math.sqrt(2 * math.pi)).log() + ((y - centre) / std) ** 2 / 2
        width = self.step * self.slope
        clipped_width = (centre + width / 2).minimum(self.end) - (centre - width / 2).maximum(self.start)
        # The centre is in float32, whose rounding would spoil a very narrow width that is measured from it.
        of_interval = torch.where(width > 1e-5, clipped_width, torch.where(width > 0, width, self.slope)).log()
        return torch.where(self.is_point, of_point, of_interval)

    def hold(self, values: Tensor, steps: Tensor) -> Tensor:
        """Whether each value, or gap, lies in its own piece, for columns with these `steps` [C, 1]."""
        slack = steps / 4 + 1e-12 * values.abs()
        is_inside = (self.low - slack <= values) & (values <= self.high + slack)
        return is_inside | (values.isnan() & self.low.isnan())


class PieceRanges(NamedTuple):
    """What a training step needs of the pieces, in float32 on its own device.

    Attributes:
        start, end: each piece's range in the model's space, [C, P].
        width: that of one of its values, or -1 for a point mass, [C, P].
        cuts: where the pieces meet, [C, P - 1].
    """

    start: Tensor
    end: Tensor
    width: Tensor
    cuts: Tensor


class PieceMap:
    """The pieces of every column, and the cuts between them. `steps` are the columns' own."""

    def __init__(self, columns: Sequence[Sequence[Piece]], steps: Sequence[float]) -> None:
        count = max(2, *map(len, columns))
        padded = [[*pieces, *[pieces[-1]] * (count - len(pieces))] for pieces in columns]
        fields = np.array(padded, np.float64)[..., : len(Pieces._fields)]
        self.pieces = Pieces(*torch.from_numpy(fields).permute(2, 0, 1).contiguous())
        shares = [[*(piece.share for piece in pieces), *[0.0] * (count - len(pieces))] for pieces in columns]
        self.shares = torch.tensor(shares, dtype=torch.float64)
        self.steps = torch.tensor(steps, dtype=torch.float64)[:, None]
        self._ranges: dict[torch.device, PieceRanges] = {}

    def of_values(self, values: Tensor) -> Pieces:
        """Each value's own piece, or the nearest."""
        return self.pieces.at(self._cuts_in_values, values.nan_to_num(-math.inf))

    def decode(self, y: Tensor) -> Tensor:
        """The values that float64 y stands for, on the CPU."""
        return self.pieces.at(self._cuts_in_y, y).decode(y)

    def ranks(self, y: Tensor) -> Tensor:
        """The share of each column's rows that lie below float64 y, with the gaps first."""
        index = torch.searchsorted(self._cuts_in_y, y.contiguous())
        start = self.pieces.start.gather(1, index)
        within = ((y - start) / (self.pieces.end.gather(1, index) - start)).clamp(0, 1)
        return self._ranks_at_ends.gather(1, index) - (1 - within) * self.shares.gather(1, index)

    def at_ranks(self, ranks: Tensor) -> Tensor:
        """The inverse of `ranks`."""
        index = torch.searchsorted(self._without_padding(self._ranks_at_ends[:, :-1]), ranks.contiguous())
        within = 1 - (self._ranks_at_ends.gather(1, index) - ranks) / self.shares.gather(1, index)
        start = self.pieces.start.gather(1, index)
        return start + within.clamp(0, 1) * (self.pieces.end.gather(1, index) - start)

    @cached_property
    def _ranks_at_ends(self) -> Tensor:
        return self.shares.cumsum(1)

    def holds(self, values: Tensor) -> Tensor:
        """Whether the model makes each value, or gap."""
        return self.of_values(values).hold(values, self.steps)

    def interpolate(self, y: Tensor) -> Tensor:
        """A continuous form of `decode`, on any device. A gap counts as its column's least value."""
        knots, values = (tensor.to(y.dtype).to(y.device) for tensor in self._knots)
        after = torch.searchsorted(knots, y.detach().contiguous()).clamp(1, knots.shape[1] - 1)
        y0 = knots.gather(1, after - 1)
        y1 = knots.gather(1, after)
        value0 = values.gather(1, after - 1)
        value1 = values.gather(1, after)
        return value0 + (y - y0) * (value1 - value0) / (y1 - y0).clamp(min=1e-9)

    def dequantise(self, y: Tensor, uniform: Tensor) -> Tensor:
        """Spread a point mass as a Gaussian, and a multiple of a step evenly, by numbers from 0 to 1."""
        ranges = self.ranges(y.device)
        index = torch.searchsorted(ranges.cuts, y)
        start = ranges.start.gather(1, index)
        end = ranges.end.gather(1, index)
        width = ranges.width.gather(1, index)
        normal = y + (end - start) / STDS_IN_A_RANGE * math.sqrt(2) * (2 * uniform - 1).erfinv()
        even = torch.lerp((y - width / 2).maximum(start), (y + width / 2).minimum(end), uniform)
        return torch.where(width < 0, normal, even)

    def ranges(self, device: torch.device) -> PieceRanges:
        if device not in self._ranges:
            pieces = self.pieces
            width = torch.where(pieces.is_point, -1, pieces.step * pieces.slope)
            fields = (pieces.start, pieces.end, width, self._cuts_in_y)
            self._ranges[device] = PieceRanges(*(field.float().to(device) for field in fields))
        return self._ranges[device]

    @cached_property
    def _cuts_in_y(self) -> Tensor:
        return self._without_padding((self.pieces.end[:, :-1] + self.pieces.start[:, 1:]) / 2)

    @cached_property
    def _cuts_in_values(self) -> Tensor:
        """They lie halfway, but that an interval takes all that is between it and a point mass."""
        below = self.pieces.high[:, :-1]
        above = self.pieces.low[:, 1:]
        is_point_below = self.pieces.is_point[:, :-1]
        is_point_above = self.pieces.is_point[:, 1:]
        just_over_below = below + self.steps / 2
        just_under_above = (above - self.steps / 2).nextafter(above.new_tensor(-math.inf))
        cuts = below / 2 + above / 2
        cuts = torch.where(is_point_below & ~is_point_above, just_over_below, cuts)
        cuts = torch.where(~is_point_below & is_point_above, just_under_above, cuts)
        return self._without_padding(cuts.nan_to_num(torch.finfo(cuts.dtype).min))

    def _without_padding(self, cuts: Tensor) -> Tensor:
        """With an infinite cut before each repeat of a column's last piece, so that nothing falls in one."""
        return cuts.masked_fill(self.pieces.start.diff() == 0, math.inf).contiguous()

    @cached_property
    def _knots(self) -> tuple[Tensor, Tensor]:
        """The y and the values of `interpolate` at the middle of each point mass and the ends of each interval."""
        pieces = self.pieces
        y = torch.stack([pieces.start, pieces.end], 2)
        y = torch.where(pieces.is_point[..., None], pieces.middle[..., None], y)
        values = torch.stack([pieces.low, pieces.high], 2)
        least = pieces.low[:, 1:2, None]  # of a column whose first piece is its gap
        values = torch.where(values.isnan(), least, values).nan_to_num()
        return y.flatten(1).cummax(1).values, values.flatten(1).cummax(1).values
