"""Who holds each value of a table, so that one person's rows count once."""

import numpy as np

from sigmaspace.tables.columns.identifiers import Identifier, codes_of
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.identifiers.keys import GAP, Key
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.privacy.groups import different_rows, joined_by_keys

#: A number that a key determines is each member's own, as a salary is and a grade is not, if it has so many values.
MIN_OWN_NUMBERS = 10


class Holders:
    """The keys and the different rows of a sheet, which has the matrix `values`.

    Attributes:
        identifiers: each column of them, as a key.
        full_name: the given and the family name together, if the table has both.
        keys: those of all these that say whose a row is, and that some rows share.
        rows: a number for each row, which its copies share.
    """

    def __init__(self, schema: Schema, sheet: Sheet, values: np.ndarray) -> None:
        columns = [column for column in schema.columns if isinstance(column, Identifier)]
        self.identifiers = {column.name: Key(codes_of(sheet.cells(column.name))) for column in columns}
        by_kind = {column.kind: self.identifiers[column.name] for column in columns}
        self.full_name = _paired(by_kind.get("given name"), by_kind.get("family name"))
        keys = [self.identifiers[column.name] for column in columns if column.is_key]
        self.keys = [key for key in (*keys, self.full_name) if key and key.repeats]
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


def _paired(first: Key | None, second: Key | None) -> Key | None:
    """The key that two columns make together. It has a gap wherever either does."""
    if not (first and second):
        return None
    _, pairs = np.unique(first.codes * (second.codes.max() + 1) + second.codes, return_inverse=True)
    return Key(np.where((first.codes == GAP) | (second.codes == GAP), GAP, pairs))
