"""Who holds each value of a table, so that one person's rows count once."""

from collections.abc import Iterable

import numpy as np

from sigmaspace.tables.columns.identifiers import Identifier, codes_of
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.identifiers.keys import GAP, Key
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.privacy.groups import different_rows, joined_by_keys

#: A number that a key determines is each member's own, as a salary is and a grade is not, if it has so many values.
MIN_OWN_NUMBERS = 10


class Holders:
    """The different rows of the matrix `values` [N, C], and the `keys` that say whose each row is.

    Attributes:
        keys: those that some rows share.
        rows: a number for each row, which its copies share.
    """

    def __init__(self, values: np.ndarray, keys: Iterable[Key]) -> None:
        self.values = values
        self.keys = [key for key in keys if key.repeats]
        self.rows = different_rows([*values.T, *(key.codes for key in self.keys)])

    def groups(self) -> np.ndarray:
        """A number for each row, which those that must be held out together share."""
        return joined_by_keys(self.rows, self.keys)

    def of_numbers(self, column: np.ndarray) -> np.ndarray:
        """A number for each row, which rows share if they hold a column's number only once, as one person's do."""
        determining = [key for key in self.keys if key.determines(column)]
        if not determining:
            return self.rows
        key = min(determining, key=lambda key: key.members)
        are_own = len(np.unique(column)) > min(key.members / 2, MIN_OWN_NUMBERS)
        if are_own:
            return key.owners()
        return self.rows

    def by_column(self, schema: Schema) -> list[np.ndarray]:
        """For each column, a number for each row. Rows that share one count as one holder of its value."""
        columns = zip(schema.columns, self.values.T, strict=True)
        return [self.of_numbers(values) if column.ordered else self.rows for column, values in columns]


class SheetHolders(Holders):
    """Those of a sheet, whose identifiers are its keys.

    Attributes:
        identifiers: each column of them, as a key.
        full_name: the given and the family name together, if the table has both.
    """

    def __init__(self, schema: Schema, sheet: Sheet, values: np.ndarray) -> None:
        columns = [column for column in schema.columns if isinstance(column, Identifier)]
        self.identifiers = {column.name: Key(codes_of(sheet.cells(column.name))) for column in columns}
        by_kind = {column.kind: self.identifiers[column.name] for column in columns}
        self.full_name = _paired(by_kind.get("given name"), by_kind.get("family name"))
        keys = [self.identifiers[column.name] for column in columns if column.is_key]
        super().__init__(values, [*keys, self.full_name] if self.full_name else keys)


def _paired(first: Key | None, second: Key | None) -> Key | None:
    """The key that two columns make together. It has a gap wherever either does."""
    if not (first and second):
        return None
    _, pairs = np.unique(first.codes * (second.codes.max() + 1) + second.codes, return_inverse=True)
    return Key(np.where((first.codes == GAP) | (second.codes == GAP), GAP, pairs))
