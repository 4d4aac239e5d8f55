"""What a table of typed columns is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sigmaspace.data.format import Format
from sigmaspace.errors import InputError
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.rules.description import rules_from
from sigmaspace.tables.rules.rulebook import Rulebook


@dataclass(frozen=True, kw_only=True)
class TableFormat(Format):
    """Rows whose columns have types. The examples are matrices of values [N, C], as `Schema` makes them.

    Attributes:
        table: the description of the schema.
        library: the kind of DataFrame that samples are returned as.
        numbers: the NumPy type in which the samples of a numeric table are returned.
        mean, scale: for each column, the units in which distances between values are measured. A scale of zero marks
            a constant.
        rules: the descriptions of the rules that its rows keep.
        richness: for each column, a count that grows with the number of its different values.
    """

    holds_gaps = True

    table: Mapping[str, Any] = field(hash=False)
    library: str
    numbers: str
    mean: Sequence[float]
    scale: Sequence[float]
    richness: Sequence[int]
    rules: Sequence[Any] = field(default=(), hash=False)

    @cached_property
    def schema(self) -> Schema:
        """Each column's type and spelling."""
        return Schema.from_description(self.table)

    @cached_property
    def rulebook(self) -> Rulebook:
        try:
            return Rulebook(rules_from(self.rules), self.schema.columns)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The table's rules cannot be read ({error!r}). They are damaged, or come from a later release."
            ) from error

    @property
    def is_protected(self) -> bool:
        """False if it may hold people's names and rare values, as one from an old file does."""
        return not self.table.get("may_hold_names", False)

    def data_summary(self) -> str:
        return f"{len(self.names)} columns"


def typed(format: Format) -> TableFormat:
    """The format of a model of `Tables`."""
    assert isinstance(format, TableFormat)
    return format


def schema_of(format: Format, names: Sequence[str] = ()) -> Schema:
    """The columns of any format of rows, which takes these `names` if it has none."""
    if isinstance(format, TableFormat):
        return format.schema
    count = format.data_shape[0]
    whole = {index for index, _, _ in format.whole}
    names = format.names or names or [f"x{index}" for index in range(count)]
    return Schema.of_numbers(names, [index in whole for index in range(count)], format.dtype)
