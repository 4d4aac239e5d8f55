"""The codec of a table, which gives each column one coordinate, and its rules some more."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec, Examples
from sigmaspace.data.codec import SIGMA_DATA, as_tensor
from sigmaspace.data.format import with_tuples
from sigmaspace.data.gaps import as_array, with_nan
from sigmaspace.devices import send
from sigmaspace.errors import InputError
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.support import Support
from sigmaspace.registry import register
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.comparisons import Range
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.format import TableFormat
from sigmaspace.tables.model.components import Component, components_of
from sigmaspace.tables.model.fitting import fit_table
from sigmaspace.tables.model.marginals import Piece
from sigmaspace.tables.model.piece_map import PieceMap, Pieces
from sigmaspace.tables.model.row_decoder import RowDecoder
from sigmaspace.tables.privacy.protection import MAX_NEW_SHARE
from sigmaspace.tables.rules.description import describe_rules
from sigmaspace.tables.rules.rule import MAX_BROKEN, Rule
from sigmaspace.tables.rules.rulebook import Given, Rulebook, breaches

#: A value that the model never makes costs this many nats, and more with its distance from one that it does make.
SURPRISE = 10.0
SURPRISE_FOR_LOG_DISTANCE = 3.0
SURPRISE_FOR_A_BREACH = 20.0
#: About this many rows of a new table are checked before fine-tuning.
ROWS_TO_CHECK = 10**5
#: A saved file has these keys of the affine codec too, which mean nothing for a table.
NULL_OPTIONS = {"limits": None, "discrete": None}


@register("table")
@dataclass(frozen=True, init=False)
class TableCodec(BaseCodec):
    """Maps each column through its own quantiles, so that samples keep its bounds, tails and point masses.

        y = 0.5 ndtri(rank of the value)

    A category, a gap or any other value that repeats has a narrow range of its own. The table's rules change its C
    columns into K coordinates first, of which the first C are the columns' own.

    Attributes:
        format: what the table is. The other arguments are its fields.
        marginals: each coordinate's `Piece`s.
        extremes: the place, the least and the greatest value of each column of numbers or times that a rule makes.
        hidden: the columns that are computed from others, and whose own coordinates the network sees only if given.
        trimmed: for each column, the share of the training rows whose number was too rare to keep.
    """

    format: TableFormat
    marginals: Sequence[Any]
    trimmed: Sequence[float]
    extremes: Sequence[Any]
    hidden: Sequence[int]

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
        rules: Sequence[Any] = (),
        extremes: Sequence[Any] = (),
        hidden: Sequence[int] = (),
        **format_options: Any,
    ) -> None:
        format = TableFormat(
            shape,
            table=table,
            library=library,
            numbers=numbers,
            mean=mean,
            scale=scale,
            richness=[len(pieces) for pieces in marginals[: shape[0]]],
            rules=rules,
            **{name: value for name, value in format_options.items() if name not in NULL_OPTIONS},
        )
        own = {"marginals": marginals, "trimmed": trimmed, "extremes": extremes, "hidden": hidden}
        vars(self).update({name: with_tuples(value) for name, value in own.items()}, format=format)

    @property
    def _arguments(self) -> dict[str, Any]:
        """The constructor's, which are what the registry saves."""
        format = self.format
        of_rules = {"rules": format.rules, "extremes": self.extremes, "hidden": self.hidden}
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
            **(of_rules if format.rules else {}),
        }

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        schema: Schema,
        library: str | None = None,
        numbers: str = "float64",
        holders: Sequence[np.ndarray] = (),
        rules: Sequence[Rule] = (),
        hides: bool = True,
    ) -> Self:
        """The codec for a matrix of values [N, C]. In each column, rows that share one of its `holders` count once.

        It `hides` computed columns only from a network that knows of that.
        """
        book = Rulebook(rules, schema.columns)
        columns, coordinates = fit_table(values, book, holders, schema.min_count)
        trimmed = [fit.trimmed for fit in columns]
        for owner, fit in zip(book.owners, coordinates, strict=True):
            trimmed[owner] = max(trimmed[owner], fit.trimmed)
        bounded = [place for place in sorted(book.makers) if schema.columns[place].ordered and columns[place].extremes]
        return cls(
            (len(columns),),
            dtype="float64",
            mean=tuple(fit.mean for fit in columns),
            scale=tuple(fit.std / SIGMA_DATA for fit in columns),
            names=tuple(schema.names),
            table=schema.describe(),
            marginals=[fit.pieces for fit in coordinates],
            trimmed=trimmed,
            library=library or "pandas",
            numbers=numbers,
            rules=describe_rules(rules),
            extremes=[(place, *columns[place].extremes) for place in bounded],
            hidden=book.hidden if hides else (),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.marginals),)

    @property
    def book(self) -> Rulebook:
        return self.format.rulebook

    @cached_property
    def pieces(self) -> list[list[Piece]]:
        return [[Piece(*row) for row in rows] for rows in self.marginals]

    @cached_property
    def _resolutions(self) -> list[float]:
        return [axis.resolution or axis.step for axis in self.book.axes]

    @cached_property
    def piece_map(self) -> PieceMap:
        return PieceMap(self.pieces, self._resolutions)

    @cached_property
    def bounds(self) -> dict[int, Range]:
        """The `extremes`, with room for rounding errors."""
        margins = [column.step / 4 for column in self.book.columns]
        return {place: Range(low - margins[place], high + margins[place]) for place, low, high in self.extremes}

    @cached_property
    def row_decoder(self) -> RowDecoder:
        return RowDecoder(self.book, self.pieces, self._resolutions, self.bounds)

    @property
    def has_gaps(self) -> list[bool]:
        """For each coordinate."""
        return [pieces[0].low is None for pieces in self.pieces]

    @cached_property
    def carries_gaps(self) -> Tensor:
        """The coordinates [K] that are sometimes gaps, and only where a cell is."""
        carries = torch.tensor(self.has_gaps)
        for step in self.book.steps:
            carries[list(step.added)] &= step.construction.shares_gaps
        return carries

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
        """Turn values [N, C] into float32 [N, K]. One that the column never held goes to the nearest that it did."""
        y = self.encode_coordinates(self.book.encode(self._by_column(examples)))
        if isinstance(examples, Tensor):
            return y.to(examples.device)
        return y

    def encode_coordinates(self, coordinates: Tensor) -> Tensor:
        """[K, N] -> [N, K]."""
        return self.piece_map.of_values(coordinates).encode(coordinates).T.contiguous()

    def encode_known(self, examples: np.ndarray, known: Tensor) -> tuple[Tensor, Tensor]:
        known = known & self.is_informative(examples)
        added = self.book.known_coordinates(Given(dict(enumerate(self._by_column(examples))), dict(enumerate(known.T))))
        return self.encode(examples), torch.column_stack([known, *(added[index] for index in sorted(added))])

    def standardise(self, examples: Examples) -> Tensor:
        return self.encode(examples)[:, : self.format.shape[0]]

    def to_data(self, y: Tensor) -> Tensor:
        """Values [N, C], differentiably and on the same device. A gap counts as its column's least value."""
        coordinates = self.piece_map.interpolate(y.T)
        if not self.book.steps:
            return coordinates.T
        values = self.book.decode(dict(enumerate(coordinates)))
        computed = torch.stack([values[place].to(y) for place in range(len(values))])
        return torch.where(computed.isnan(), coordinates[: len(values)], computed).T

    def decode(self, y: Tensor, *, noisy: bool = False) -> Tensor:
        """Turn [N, K] into float64 values [N, C] that each column can hold and that keep the rules, on the CPU."""
        y = y.detach().cpu().double().T
        coordinates = self.piece_map.decode(y)
        if not self.book.rules:
            return coordinates.T.contiguous()
        if noisy:
            values = self.book.decode(dict(enumerate(coordinates)))
            return torch.stack([values[place] for place in range(len(values))], dim=1)
        return self.row_decoder(y, coordinates).values.T.contiguous()

    def round(self, values: Tensor, *, noisy: bool = False) -> Tensor:
        return self.decode(self.encode(values.detach()))

    def _by_column(self, examples: Examples) -> Tensor:
        """The values as float64 [C, N], on the CPU."""
        if not isinstance(examples, Tensor):
            examples = as_tensor(with_nan(as_array(examples)))
        self.format.require_shape(examples)
        return examples.cpu().double().T

    # The values that the model's space can hold

    @property
    def bounded(self) -> bool:
        return True

    def clamp(self, y: Tensor) -> Tensor:
        ranges = self.piece_map.ranges(y.device)
        return y.clamp(ranges.start[:, 0], ranges.end[:, -1])

    def without_gaps(self, y: Tensor) -> Tensor:
        """y, with whatever strayed towards a column's gap moved to its least value."""
        second_start = self.piece_map.ranges(y.device).start[:, 1]
        has_gaps = send(self.carries_gaps, y.device)
        return y.maximum(second_start.where(has_gaps, -math.inf))

    @property
    def support(self) -> Support:
        """A likelihood is that of the coordinates that are sampled, and is shared among the columns that vary."""
        varies = [len(pieces) > 1 or not pieces[0].is_point for pieces in self.pieces]
        if not self.book.steps:
            return Support(tuple(map(float, varies)))
        scale = tuple(float(vary and index not in self.hidden) for index, vary in enumerate(varies))
        return Support(scale, dimensions=max(sum(map(bool, self.format.scale)), 1))

    def is_new(self, examples: Examples) -> Tensor:
        """True for each cell [N, C] whose value, or whose gap, the model never makes."""
        values = self._by_column(examples)
        is_new = ~self._are_held(self.book.encode(values))[: len(values)]
        for place, (low, high) in self.bounds.items():
            is_new[place] |= (values[place] < low) | (values[place] > high)
        return is_new.T

    def _are_held(self, coordinates: Tensor) -> Tensor:
        """[K, N]. A number that is computed may lie anywhere within its bounds."""
        are_held = self.piece_map.holds(coordinates)
        for place in self.bounds.keys() & self.book.hidden:
            low, high = self.bounds[place]
            are_held[place] |= (low <= coordinates[place]) & (coordinates[place] <= high)
        return are_held

    def is_informative(self, examples: np.ndarray) -> Tensor:
        """False for each cell [N, C] that says nothing of its row: an unseen category, or a gap where none was."""
        is_blank = np.isnan(examples) | self.format.schema.is_unseen(examples)
        return ~(self.is_new(torch.tensor(examples)) & torch.tensor(is_blank))

    def broken_rules(self, examples: Examples) -> list[tuple[Rule, Tensor]]:
        """Each rule that no sample breaks, with a mask [N] of the rows that do."""
        values = self._by_column(examples)
        return [(rule, breaches(rule, values, self.book.columns)) for rule in self.book.rules if not rule.dirt]

    # Likelihoods

    def dequantise(self, y: Tensor, generator: torch.Generator) -> Tensor:
        """Spread each value over the part of the model's space that stands for it, so that it has a density."""
        uniform = torch.rand(y.shape, generator=generator, device=y.device).T.clamp(1e-6, 1 - 1e-6)
        return self.piece_map.dequantise(y.T.contiguous(), uniform).T.contiguous()

    @cached_property
    def dequantises(self) -> bool:
        return any(piece.is_point or piece.step for pieces in self.pieces for piece in pieces)

    def log_det(self, examples: Examples, y: Tensor) -> Tensor:
        """What turns ln p(y) into a bound on ln P(value), for the cells [N, C] of rows that `dequantise` took to y.

        It is -ln q(y | value) for the density q that spread it, and ln(dy / d value) for a real number. A column of
        decimals has a density in its own units, which is the probability of a value over the column's step.
        """
        coordinates = self.book.encode(self._by_column(examples))
        volumes = self.piece_map.of_values(coordinates).log_volume(coordinates, y.cpu().double().T)
        volumes = volumes.where(torch.tensor(self.support.scale)[:, None] != 0, 0)
        units = volumes.new_tensor([_unit_of_density(column) for column in self.book.columns])
        return self._sum_by_column(volumes).T - self.surprise(examples) - units.log()

    def log_det_per_dimension(self, examples: Examples, y: Tensor) -> Tensor:
        support = self.support
        log_dets = self.log_det(examples, y)
        if support.dimensions is None:
            return support.mean(log_dets)
        return log_dets.where(torch.tensor(self.format.scale) != 0, 0).sum(1) / support.dimensions

    def surprise(self, examples: Examples) -> Tensor:
        """The penalty in nats for each cell [N, C] that the model never makes or that breaks a rule. Others have 0."""
        coordinates = self.book.encode(self._by_column(examples))
        pieces = self.piece_map.of_values(coordinates)
        surprise = self._sum_by_column(self._surprise(coordinates, pieces))
        for rule, rows in self.broken_rules(examples):
            surprise[rule.subject] += SURPRISE_FOR_A_BREACH * rows
        return surprise.T

    def _surprise(self, coordinates: Tensor, pieces: Pieces) -> Tensor:
        scales = [self.format.scale[owner] or 1 for owner in self.book.owners]
        tenth_of_std = coordinates.new_tensor(scales)[:, None] * SIGMA_DATA / 10
        units = torch.where(pieces.is_point, tenth_of_std, pieces.high - pieces.low)
        distance = ((coordinates - coordinates.clamp(pieces.low, pieces.high)).abs() / units).nan_to_num(0)
        is_far = pieces.is_point | coordinates.isnan() | (distance > 1)
        surprise = SURPRISE * is_far + SURPRISE_FOR_LOG_DISTANCE * distance.log1p()
        return surprise * ~self._are_held(coordinates)

    def _sum_by_column(self, nats: Tensor) -> Tensor:
        """[K, N] -> [C, N]."""
        sums = nats.new_zeros(len(self.book.columns), nats.shape[1])
        return sums.index_add(0, torch.tensor(self.book.owners), nats)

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
        for rule, rows in self.broken_rules(examples[::stride]):
            if rows.double().mean() > MAX_NEW_SHARE + MAX_BROKEN * rule.is_declared:
                raise InputError(
                    f"{rows.double().mean():.0%} of the rows break the model's rule '{rule}', which its samples "
                    "always keep. Train a new model, without --init."
                )


def _unit_of_density(column: Column) -> float:
    """What a value's probability is divided by: the step of a column of decimals, and otherwise 1."""
    if column.type in ("decimal", "money", "amount") and column.step:
        return column.step
    return 1.0


def table_codec_of(codec: BaseCodec) -> TableCodec:
    """The codec of a model of `Tables`."""
    assert isinstance(codec, TableCodec)
    return codec
