"""The codec of a table, which gives each column one coordinate, whatever its type."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import Examples
from sigmaspace.data.codec import LARGEST_VALUE, SIGMA_DATA, Codec, as_tensor
from sigmaspace.data.gaps import as_array, with_nan
from sigmaspace.data.statistics import moments
from sigmaspace.devices import send
from sigmaspace.errors import InputError
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.support import Support
from sigmaspace.registry import register
from sigmaspace.tables.columns.column import UNSEEN
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.model.marginals import Piece, fit_marginal
from sigmaspace.tables.model.preconditioning import Component
from sigmaspace.tables.privacy.protection import MAX_NEW_SHARE
from sigmaspace.tables.privacy.tallies import Tally

#: A table's columns share these counts of categories, of other point masses and of components for the other values,
#: each as (total, least for a column, most for a column).
CATEGORIES, POINT_MASSES, COMPONENTS = (16384, 32, 1024), (4096, 16, 256), (1024, 4, 32)
#: A point mass is a Gaussian, whose range is this many standard deviations wide.
STDS_IN_A_RANGE = 10
#: Gaussians add up to a smooth density if each is blurred by this share of its width, or of a narrower neighbour's.
OVERLAP = 0.43
#: A value that the model never makes costs this many nats, and more with its distance from one that it does make.
SURPRISE, SURPRISE_FOR_LOG_DISTANCE = 10.0, 3.0


class Pieces(NamedTuple):
    """The fields of each column's pieces, [C, P] with the last repeated, or those of each cell's own, [C, N]."""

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

    def at(self, cuts: Tensor, keys: Tensor) -> "Pieces":
        """The piece that each of `keys` [C, N] lies in, given the `cuts` [C, P - 1] between the pieces."""
        index = torch.searchsorted(cuts, keys.contiguous())
        return Pieces(*(one.gather(1, index) for one in self))

    def encode(self, values: Tensor) -> Tensor:
        """Where each value lies in its own piece's range, in float32."""
        inside = self.start + (values.clamp(self.low, self.high) - self.low) * self.slope
        middle = (self.start + self.end) / 2
        return torch.where(self.is_point | values.isnan(), middle, inside.clamp(self.start, self.end)).float()

    def hold(self, values: Tensor, steps: Tensor) -> Tensor:
        """Whether each value, or gap, lies in its own piece, for columns with these `steps` [C, 1]."""
        slack = steps / 4 + 1e-12 * values.abs()
        return ((self.low - slack <= values) & (values <= self.high + slack)) | (values.isnan() & self.low.isnan())


@register("table")
@dataclass(frozen=True)
class TableCodec(Codec):
    """Maps each column through its own quantiles, so that samples keep its bounds, tails and point masses.

        y = 0.5 ndtri(rank of the value)

    A category, a gap or any other value that repeats has a narrow range of its own. The examples are
    matrices of values [N, C], as `Schema` makes them. `mean` and `scale` only describe them.

    Attributes:
        table: the description of the schema.
        marginals: each column's `Piece`s.
        library: the kind of DataFrame that samples are returned as.
        numbers: the NumPy type in which the samples of a numeric table are returned.
        trimmed: for each column, the share of the training rows whose number was too rare to keep.
    """

    table: Mapping[str, Any] = field(default_factory=dict, hash=False)
    marginals: Sequence[Any] = ()
    library: str = "pandas"
    numbers: str = "float64"
    trimmed: Sequence[float] = ()

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        schema: Schema,
        library: str | None = None,
        numbers: str = "float64",
        holders: Sequence[np.ndarray] = (),
    ) -> Self:
        """The codec for a matrix of values [N, C]. In each column, rows that share one of its `holders` count once."""
        count = len(schema.columns)
        categories, points, components = (
            min(max(total // count, least), most) for total, least, most in (CATEGORIES, POINT_MASSES, COMPONENTS)
        )
        marginals, found, trimmed = [], [], []
        for place, (column, cells) in enumerate(zip(schema.columns, values.T, strict=True)):
            if np.abs(cells[~np.isnan(cells)]).max(initial=0) > LARGEST_VALUE:
                raise InputError(f"The column '{column.name}' passes the limit of {LARGEST_VALUE:g}. Rescale it.")
            if column.ordered and schema.min_count > 1:
                tally = Tally.of(cells, holders[place] if holders else None).without_rare(schema.min_count, points)
            else:
                tally = Tally.of(cells)
            most = points if column.ordered else categories
            marginals.append(fit_marginal(tally, column.step, column.ordered, most, components))
            trimmed.append(round(float(np.mean(~np.isnan(cells) & ~np.isin(cells, tally.values))), 3))
            known = tally.values.repeat(tally.rows)
            found.append(moments([known[None] if len(known) else np.zeros((1, 1))]))
        return cls(
            (count,),
            dtype="float64",
            mean=tuple(float(one.mean[0]) for one in found),
            scale=tuple(float(one.std[0]) / SIGMA_DATA for one in found),
            names=tuple(schema.names),
            table=schema.describe(),
            marginals=marginals,
            trimmed=tuple(trimmed),
            library=library or "pandas",
            numbers=numbers,
        )

    @cached_property
    def schema(self) -> Schema:
        """Each column's type and spelling."""
        return Schema.from_description(self.table)

    @property
    def is_protected(self) -> bool:
        """Before format version 3, a codec kept people's names and rare values."""
        return "min_count" in self.table

    @cached_property
    def pieces(self) -> list[list[Piece]]:
        return [[Piece(*row) for row in rows] for rows in self.marginals]

    @property
    def has_gaps(self) -> list[bool]:
        return [pieces[0].low is None for pieces in self.pieces]

    def components(self) -> list[list[Component]]:
        """Each column's distribution in the model's space, as a mixture of Gaussians."""
        columns = []
        for pieces in self.pieces:
            start, end, share, owner = np.array([piece[3:] for piece in pieces]).T
            owner, middle = owner.astype(int), (start + end) / 2
            firsts, totals = np.unique(owner, return_index=True)[1], np.bincount(owner, share)
            means = np.bincount(owner, share * middle) / totals
            variances = np.bincount(owner, share * ((middle - means[owner]) ** 2 + (end - start) ** 2 / 12)) / totals
            points = np.array([pieces[first].is_point for first in firsts])
            widths = np.bincount(owner, end - start)
            near = np.pad(np.where(points, np.inf, widths), 1, constant_values=np.inf)
            blurs = OVERLAP * np.minimum(widths, np.minimum(near[:-2], near[2:]))
            stds = np.where(points, widths / STDS_IN_A_RANGE, np.sqrt(variances + blurs**2))
            uppers = np.r_[(end[firsts[1:] - 1] + start[firsts[1:]]) / 2, end[-1]]
            rows = zip(*(one.round(8).tolist() for one in (means, stds, totals, uppers)), points.tolist(), strict=True)
            columns.append([Component(*row) for row in rows])
        return columns

    def encode(self, examples: Any) -> Tensor:
        """Turn values [N, C] into float32 [N, C]. One that the column never held goes to the nearest that it did."""
        values, piece = self._located(examples)
        return piece.encode(values).T.contiguous().to(examples.device if isinstance(examples, Tensor) else "cpu")

    def to_data(self, y: Tensor) -> Tensor:
        """Values [N, C], differentiably and on the same device. A gap counts as its column's least value."""
        knots, values = (one.to(y.dtype).to(y.device) for one in self._knots)
        after = torch.searchsorted(knots, y.detach().T.contiguous()).clamp(1, knots.shape[1] - 1)
        x0, x1, v0, v1 = (one.gather(1, index) for one in (knots, values) for index in (after - 1, after))
        return (v0 + (y.T - x0) * (v1 - v0) / (x1 - x0).clamp(min=1e-9)).T

    def round(self, values: Tensor, *, noisy: bool = False) -> Tensor:
        return self.decode(self.encode(values.detach()))

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn [N, C] into float64 values that each column can hold, on the CPU."""
        y = y.detach().cpu().double().T
        low, high, step, start, end = piece = self._table.at(self._cuts_in_y, y)
        # What strays past a range is mirrored back, so that it does not pile up on the end.
        y = (2 * y.clamp(start, end) - y).clamp(start, end)
        values = (low + (y - start) / piece.slope).clamp(low, high)
        multiples = (values / step).round().clamp((low / step).ceil(), (high / step).floor())
        rounded = torch.where(step < 1, multiples / (1 / step).round(), multiples * step) + 0.0  # never minus zero
        return torch.where(piece.is_point, low, torch.where(step > 0, rounded, values)).T.contiguous()

    def dequantise(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Spread each value over the part of the model's space that stands for it, so that it has a density."""
        (start, end, width, cuts), y = self._spreads(y.device), y.T.contiguous()
        index = torch.searchsorted(cuts, y)
        start, end, width = (one.gather(1, index) for one in (start, end, width))
        uniform = torch.rand(y.shape[::-1], generator=generator, device=y.device).T.clamp(1e-6, 1 - 1e-6)
        normal = y + (end - start) / STDS_IN_A_RANGE * math.sqrt(2) * (2 * uniform - 1).erfinv()
        even = torch.lerp((y - width / 2).maximum(start), (y + width / 2).minimum(end), uniform)
        return torch.where(width < 0, normal, even).T.contiguous()

    @cached_property
    def dequantises(self) -> bool:
        return any(piece.is_point or piece.step for pieces in self.pieces for piece in pieces)

    def log_det(self, examples: Any, y: Tensor) -> Tensor:
        """What turns ln p(y) into a bound on ln P(value), for each cell [N, C] that `dequantise` took to y.

        It is -ln q(y | value) for the density q that spread it, and ln(dy / d value) for a real number. A column of
        decimals has a density in its own units, which is the probability of a value over the column's step.
        """
        values, piece = self._located(examples)
        centre = piece.encode(values).double()
        std, width = (piece.end - piece.start) / STDS_IN_A_RANGE, piece.step * piece.slope
        point = (std * math.sqrt(2 * math.pi)).log() + ((y.cpu().double().T - centre) / std) ** 2 / 2
        cell = (centre + width / 2).minimum(piece.end) - (centre - width / 2).maximum(piece.start)
        interval = torch.where(width > 1e-5, cell, torch.where(width > 0, width, piece.slope)).log()
        units = torch.tensor([(scale or 1) * SIGMA_DATA / 10 for scale in self.scale], dtype=values.dtype)[:, None]
        units = torch.where(piece.is_point, units, piece.high - piece.low)
        distance = ((values - values.clamp(piece.low, piece.high)).abs() / units).nan_to_num(0)
        is_far = piece.is_point | values.isnan() | (distance > 1)
        surprise = SURPRISE * is_far + SURPRISE_FOR_LOG_DISTANCE * distance.log1p()
        steps = [
            one.step if one.type in ("decimal", "money", "amount") and one.step else 1.0 for one in self.schema.columns
        ]
        found = torch.where(piece.is_point, point, interval) - surprise * ~piece.hold(values, self._steps)
        return found.T - values.new_tensor(steps).log()

    def log_det_per_dimension(self, examples: Examples, y: Tensor) -> Tensor:
        return self.support.mean(self.log_det(examples, y))

    def encode_known(self, examples: np.ndarray, known: Tensor) -> tuple[Tensor, Tensor]:
        return self.encode(examples), known & self.is_informative(examples)

    def refusal(self, capability: Capability) -> str | None:
        if capability == "restoring":
            return (
                "is not for a table, whose cells are imputed with `edit`. "
                "To restore rows of numbers, train with --codec affine."
            )
        return None

    @property
    def is_affine(self) -> bool:
        return False

    def data_summary(self) -> str:
        return f"{len(self.names)} columns"

    def is_new(self, examples: Any) -> Tensor:
        """True for each cell [N, C] whose value, or whose gap, the model never makes."""
        values, piece = self._located(examples)
        return ~piece.hold(values, self._steps).T

    def is_informative(self, examples: np.ndarray) -> Tensor:
        """False for each cell [N, C] that says nothing of its row: an unseen category, or a gap where none was."""
        values = torch.tensor(examples)
        ordered = torch.tensor([column.ordered for column in self.schema.columns])
        is_unseen = ~ordered & (values == UNSEEN)
        return ~(self.is_new(values) & (values.isnan() | is_unseen))

    def admitting(self, examples: np.ndarray) -> Self:
        """This codec, if it has a place for nearly all of each column's values. A network knows no other."""
        shares = self.is_new(examples[:: max(len(examples) // 10**5, 1)]).double().mean(0)
        shares -= shares.new_tensor(self.trimmed or 0)
        if shares.max() > MAX_NEW_SHARE:
            raise InputError(
                f"{shares.max():.0%} of the column '{self.names[int(shares.argmax())]}' has values that the model's "
                "own table never held, and it could not learn to make them. Train a new model, without --init."
            )
        return self

    def resizing(self, resample: Any) -> Self:
        return replace(self, resample=None)

    @property
    def bounded(self) -> bool:
        return True

    def clamp(self, y: Tensor) -> Tensor:
        start, end, *_ = self._spreads(y.device)
        return y.clamp(start[:, 0], end[:, -1])

    def without_gaps(self, y: Tensor) -> Tensor:
        """y, with whatever strayed towards a column's gap moved to its least value."""
        start = self._spreads(y.device)[0]
        return y.maximum(start[:, 1].where(send(torch.tensor(self.has_gaps), y.device), -math.inf))

    @property
    def support(self) -> Support:
        return Support(tuple(float(len(pieces) > 1 or not pieces[0].is_point) for pieces in self.pieces))

    def _located(self, examples: Any) -> tuple[Tensor, Pieces]:
        """The values [C, N], each with its piece."""
        values = examples if isinstance(examples, Tensor) else as_tensor(with_nan(as_array(examples)))
        self.require_shape(values)
        values = values.cpu().double().T
        return values, self._table.at(self._cuts_in_values, values.nan_to_num(-math.inf))

    @cached_property
    def _table(self) -> Pieces:
        most = max(2, *map(len, self.pieces))
        rows = [[piece[:5] for piece in (*one, *one[-1:] * (most - len(one)))] for one in self.pieces]
        return Pieces(*torch.from_numpy(np.array(rows, np.float64)).permute(2, 0, 1).contiguous())

    @cached_property
    def _steps(self) -> Tensor:
        return torch.tensor([[column.step] for column in self.schema.columns], dtype=torch.float64)

    def _padded(self, cuts: Tensor) -> Tensor:
        return cuts.masked_fill(self._table.start.diff() == 0, math.inf).contiguous()

    @cached_property
    def _cuts_in_y(self) -> Tensor:
        return self._padded((self._table.end[:, :-1] + self._table.start[:, 1:]) / 2)

    @cached_property
    def _cuts_in_values(self) -> Tensor:
        """An interval takes all that lies between it and a point mass."""
        below, above, points = self._table.high[:, :-1], self._table.low[:, 1:], self._table.is_point
        cuts = below / 2 + above / 2
        cuts = torch.where(points[:, :-1] & ~points[:, 1:], below + self._steps / 2, cuts)
        just_below = (above - self._steps / 2).nextafter(above.new_tensor(-math.inf))
        cuts = torch.where(~points[:, :-1] & points[:, 1:], just_below, cuts)
        return self._padded(cuts.nan_to_num(torch.finfo(cuts.dtype).min))

    @cached_property
    def _knots(self) -> tuple[Tensor, Tensor]:
        """The graph of `to_data`, which passes through the middle of each point mass and the ends of each interval."""
        low, high, _, start, end = self._table
        start, end = (torch.where(self._table.is_point, (start + end) / 2, one) for one in (start, end))
        low, high = (torch.where(one.isnan(), low[:, 1:2], one).nan_to_num() for one in (low, high))
        knots, values = (torch.stack(pair, 2).flatten(1).cummax(1).values for pair in ((start, end), (low, high)))
        return knots, values

    @cached_property
    def _on_devices(self) -> dict[torch.device, list[Tensor]]:
        return {}

    def _spreads(self, device: torch.device) -> list[Tensor]:
        """Each piece's range, the width of one of its values or -1 for a point mass, and the cuts, in float32."""
        if device not in self._on_devices:
            table = self._table
            parts = table.start, table.end, torch.where(table.is_point, -1, table.step * table.slope), self._cuts_in_y
            self._on_devices[device] = [part.float().to(device) for part in parts]
        return self._on_devices[device]


def schema_of(format: Codec, names: Sequence[str] = ()) -> Schema:
    """The columns of any codec of rows, which takes these `names` if it has none."""
    if isinstance(format, TableCodec):
        return format.schema
    whole, count = {index for index, _, _ in format.whole}, format.data_shape[0]
    names = format.names or names or [f"x{index}" for index in range(count)]
    return Schema.of_numbers(names, [index in whole for index in range(count)], format.dtype)
