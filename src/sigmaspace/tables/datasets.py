"""What is known about rows: whether they were read from a table, and whether their columns have types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sigmaspace.data.dataset import Dataset
from sigmaspace.tables.columns.schema import Schema


class TableDataset(Dataset):
    """Rows that were read from a table."""

    def find_related_examples(self) -> None:
        """Equal rows are ordinary in a table. Any groups come from its keys, as it is read."""


@dataclass(kw_only=True)
class TypedRows(Dataset):
    """Rows whose numbers stand for the values of typed columns.

    Attributes:
        library: the library of the DataFrame that they came from, if any.
        numbers: the NumPy type that such a DataFrame has as an array.
        holders: for each column, a number for each row. Rows that share one count as one holder of a value.
        is_borrowed: the cells whose category was too rare to keep, and is that of a similar row.
        keys: for each key that repeats, each row's fingerprint, which is the same in any table, or 0 for a gap.
    """

    schema: Schema
    library: str | None = None
    numbers: str = "float64"
    holders: Sequence[np.ndarray] = ()
    is_borrowed: np.ndarray | None = None
    keys: Mapping[str, np.ndarray] = field(default_factory=dict)


class TypedTable(TypedRows, TableDataset):
    """Typed rows that were read from a table, and not converted from an array."""
