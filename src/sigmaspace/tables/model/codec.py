"""The codec of a table, which gives each column one coordinate, whatever its type."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec, Examples
from sigmaspace.data.codec import SIGMA_DATA, as_tensor
from sigmaspace.data.format import LARGEST_VALUE, with_tuples
from sigmaspace.data.gaps import as_array, with_nan
from sigmaspace.data.statistics import moments
from sigmaspace.devices import send
from sigmaspace.errors import InputError
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.support import Support
from sigmaspace.registry import register
from sigmaspace.tables.columns.column import UNSEEN, Column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.format import TableFormat
from sigmaspace.tables.model.components import Component, components_of
from sigmaspace.tables.model.marginals import Piece, fit_marginal
from sigmaspace.tables.model.piece_map import PieceMap, Pieces
from sigmaspace.tables.privacy.protection import MAX_NEW_SHARE
from sigmaspace.tables.privacy.tallies import Tally


class Quota(NamedTuple):
    """A `total` that a table's columns share equally, within limits for each."""

    total: int
    min_each: int
    max_each: int

    def each(self, columns: int) -> int:
        return min(max(self.total // columns, self.min_each), self.max_each)


CATEGORIES = Quota(16384, min_each=32, max_each=1024)
#: The point masses of ordered columns, and the components for their other values.
POINT_MASSES = Quota(4096, min_each=16, max_each=256)
COMPONENTS = Quota(1024, min_each=4, max_each=32)
#: A value that the model never makes costs this many nats, and more with its distance from one that it does make.
SURPRISE = 10.0
SURPRISE_FOR_LOG_DISTANCE = 3.0
#: About this many rows of a new table are checked before fine-tuning.
ROWS_TO_CHECK = 10**5
#: A saved file has these keys of the affine codec too, which mean nothing for a table.
NULL_OPTIONS = {"limits": None, "discrete": None}


@register("table")
@dataclass(frozen=True, init=False)
class TableCodec(BaseCodec):
    """Maps each column through its own quantiles, so that samples keep its bounds, tails and point masses.

        y = 0.5 ndtri(rank of the value)

    A category, a gap or any other value that repeats has a narrow range of its own.

    Attributes:
        format: what the table is. The other arguments are its fields.
        marginals: each column's `Piece`s.
        trimmed: for each column, the share of the training rows whose number was too rare to keep.
    """

    format: TableFormat
    marginals: Sequence[Any]
    trimmed: Sequence[float]

    elementwise = True

    def __init__(
        self,
        shape: tuple[int, ...],
        *,
        table: Mapping[str, Any],
        marginals: Sequence[Any],
        mean: Sequence[float],
        scale: Sequence[float],
        library: str = "pandas",
        numbers: str = "float64",
        trimmed: Sequence[float] = (),
        **format_options: Any,
    ) -> None:
        format = TableFormat(
            shape,
            table=table,
            library=library,
            numbers=numbers,
            mean=mean,
            scale=scale,
            richness=[len(pieces) for pieces in marginals],
            **{name: value for name, value in format_options.items() if name not in NULL_OPTIONS},
        )
        vars(self).update(format=format, marginals=with_tuples(marginals), trimmed=with_tuples(trimmed))

    @property
    def _arguments(self) -> dict[str, Any]:
        """The constructor's, which are what the registry saves."""
        format = self.format
        return {
            **format.as_options(),
            "mean": format.mean,
            "scale": format.scale,
            **NULL_OPTIONS,
            "table": format.table,
            "marginals": self.marginals,
            "library": format.library,
            "numbers": format.numbers,
            "trimmed": self.trimmed,
        }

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
        fits = []
        for index, (column, cells) in enumerate(zip(schema.columns, values.T, strict=True)):
            own_holders = holders[index] if holders else None
            fits.append(_fit_column(column, cells, own_holders, schema))
        return cls(
            (len(fits),),
            dtype="float64",
            mean=tuple(fit.mean for fit in fits),
            scale=tuple(fit.std / SIGMA_DATA for fit in fits),
            names=tuple(schema.names),
            table=schema.describe(),
            marginals=[fit.pieces for fit in fits],
            trimmed=tuple(fit.trimmed for fit in fits),
            library=library or "pandas",
            numbers=numbers,
        )

    @cached_property
    def pieces(self) -> list[list[Piece]]:
        return [[Piece(*row) for row in rows] for rows in self.marginals]

    @cached_property
    def _map(self) -> PieceMap:
        return PieceMap(self.pieces, [column.step for column in self.format.schema.columns])

    @property
    def has_gaps(self) -> list[bool]:
        return [pieces[0].low is None for pieces in self.pieces]

    def refusal(self, capability: Capability) -> str | None:
        if capability == "restoring":
            return (
                "is not for a table, whose cells are imputed with `edit`. "
                "To restore rows of numbers, train with --codec affine."
            )
        return None

    def components(self) -> list[list[Component]]:
        """Each column's distribution in the model's space, as a mixture of Gaussians."""
        return [components_of(pieces) for pieces in self.pieces]

    # Encoding and decoding

    def encode(self, examples: Examples) -> Tensor:
        """Turn values [N, C] into float32 [N, C]. One that the column never held goes to the nearest that it did."""
        values, pieces = self._located(examples)
        y = pieces.encode(values).T.contiguous()
        if isinstance(examples, Tensor):
            return y.to(examples.device)
        return y

    def encode_known(self, examples: np.ndarray, known: Tensor) -> tuple[Tensor, Tensor]:
        return self.encode(examples), known & self.is_informative(examples)

    def to_data(self, y: Tensor) -> Tensor:
        """Values [N, C], differentiably and on the same device. A gap counts as its column's least value."""
        return self._map.interpolate(y.T).T

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn [N, C] into float64 values that each column can hold, on the CPU."""
        return self._map.decode(y.detach().cpu().double().T).T.contiguous()

    def round(self, values: Tensor, *, noisy: bool = False) -> Tensor:
        return self.decode(self.encode(values.detach()))

    def _located(self, examples: Examples) -> tuple[Tensor, Pieces]:
        """The values [C, N], each with its piece."""
        if not isinstance(examples, Tensor):
            examples = as_tensor(with_nan(as_array(examples)))
        self.format.require_shape(examples)
        values = examples.cpu().double().T
        return values, self._map.of_values(values)

    # The values that the model's space can hold

    @property
    def bounded(self) -> bool:
        return True

    def clamp(self, y: Tensor) -> Tensor:
        ranges = self._map.ranges(y.device)
        return y.clamp(ranges.start[:, 0], ranges.end[:, -1])

    def without_gaps(self, y: Tensor) -> Tensor:
        """y, with whatever strayed towards a column's gap moved to its least value."""
        second_start = self._map.ranges(y.device).start[:, 1]
        has_gaps = send(torch.tensor(self.has_gaps), y.device)
        return y.maximum(second_start.where(has_gaps, -math.inf))

    @property
    def support(self) -> Support:
        is_constant = [len(pieces) == 1 and pieces[0].is_point for pieces in self.pieces]
        return Support(tuple(float(not constant) for constant in is_constant))

    def is_new(self, examples: Examples) -> Tensor:
        """True for each cell [N, C] whose value, or whose gap, the model never makes."""
        values, pieces = self._located(examples)
        return ~pieces.hold(values, self._map.steps).T

    def is_informative(self, examples: np.ndarray) -> Tensor:
        """False for each cell [N, C] that says nothing of its row: an unseen category, or a gap where none was."""
        values = torch.tensor(examples)
        ordered = torch.tensor([column.ordered for column in self.format.schema.columns])
        is_unseen = ~ordered & (values == UNSEEN)
        return ~(self.is_new(values) & (values.isnan() | is_unseen))

    # Likelihoods

    def dequantise(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Spread each value over the part of the model's space that stands for it, so that it has a density."""
        uniform = torch.rand(y.shape, generator=generator, device=y.device).T.clamp(1e-6, 1 - 1e-6)
        return self._map.dequantise(y.T.contiguous(), uniform).T.contiguous()

    @cached_property
    def dequantises(self) -> bool:
        return any(piece.is_point or piece.step for pieces in self.pieces for piece in pieces)

    def log_det(self, examples: Examples, y: Tensor) -> Tensor:
        """What turns ln p(y) into a bound on ln P(value), for each cell [N, C] that `dequantise` took to y.

        It is -ln q(y | value) for the density q that spread it, and ln(dy / d value) for a real number. A column of
        decimals has a density in its own units, which is the probability of a value over the column's step.
        """
        values, pieces = self._located(examples)
        log_dets = pieces.log_volume(values, y.cpu().double().T) - self._surprise(values, pieces)
        units = [_unit_of_density(column) for column in self.format.schema.columns]
        return log_dets.T - values.new_tensor(units).log()

    def log_det_per_dimension(self, examples: Examples, y: Tensor) -> Tensor:
        return self.support.mean(self.log_det(examples, y))

    def _surprise(self, values: Tensor, pieces: Pieces) -> Tensor:
        """The penalty in nats for each value [C, N] that the model never makes, and zero for any other."""
        tenth_of_std = torch.tensor([(scale or 1) * SIGMA_DATA / 10 for scale in self.format.scale], dtype=values.dtype)
        units = torch.where(pieces.is_point, tenth_of_std[:, None], pieces.high - pieces.low)
        distance = ((values - values.clamp(pieces.low, pieces.high)).abs() / units).nan_to_num(0)
        is_far = pieces.is_point | values.isnan() | (distance > 1)
        surprise = SURPRISE * is_far + SURPRISE_FOR_LOG_DISTANCE * distance.log1p()
        return surprise * ~pieces.hold(values, self._map.steps)

    # Fine-tuning

    def require_place_for(self, examples: np.ndarray) -> None:
        """Refuse rows unless it has a place for nearly all of each column's values. A network knows no other."""
        stride = max(len(examples) // ROWS_TO_CHECK, 1)
        shares = self.is_new(examples[::stride]).double().mean(0)
        shares -= shares.new_tensor(self.trimmed or 0)
        if shares.max() > MAX_NEW_SHARE:
            name = self.format.names[int(shares.argmax())]
            raise InputError(
                f"{shares.max():.0%} of the column '{name}' has values that the model's "
                "own table never held, and it could not learn to make them. Train a new model, without --init."
            )


class FittedColumn(NamedTuple):
    """A column's pieces, the moments of the values that they keep, and the share of rows that were too rare to keep."""

    pieces: list[Piece]
    mean: float
    std: float
    trimmed: float


def _fit_column(column: Column, cells: np.ndarray, holders: np.ndarray | None, schema: Schema) -> FittedColumn:
    is_present = ~np.isnan(cells)
    if np.abs(cells[is_present]).max(initial=0) > LARGEST_VALUE:
        raise InputError(f"The column '{column.name}' passes the limit of {LARGEST_VALUE:g}. Rescale it.")
    count = len(schema.columns)
    quota = POINT_MASSES if column.ordered else CATEGORIES
    max_points = quota.each(count)
    if column.ordered and schema.min_count > 1:
        tally = Tally.of(cells, holders).without_rare(schema.min_count, max_points)
    else:
        tally = Tally.of(cells)
    pieces = fit_marginal(tally, column.step, column.ordered, max_points, COMPONENTS.each(count))
    trimmed = round(float(np.mean(is_present & ~np.isin(cells, tally.values))), 3)
    kept = tally.values.repeat(tally.rows)
    if not len(kept):
        return FittedColumn(pieces, 0.0, 0.0, trimmed)
    measured = moments([kept[None]])
    return FittedColumn(pieces, float(measured.mean[0]), float(measured.std[0]), trimmed)


def _unit_of_density(column: Column) -> float:
    """What a value's probability is divided by: the step of a column of decimals, and otherwise 1."""
    if column.type in ("decimal", "money", "amount") and column.step:
        return column.step
    return 1.0


def table_codec_of(codec: BaseCodec) -> TableCodec:
    """The codec of a model of `Tables`."""
    assert isinstance(codec, TableCodec)
    return codec
