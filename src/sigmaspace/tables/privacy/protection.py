"""What a model may keep of a table, and the rows that it is trained on."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.amounts import Amount
from sigmaspace.tables.columns.categories import OTHER, Category
from sigmaspace.tables.columns.column import UNSEEN, Column
from sigmaspace.tables.columns.identifiers import Identifier, codes_of
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.identifiers import headings
from sigmaspace.tables.identifiers.headings import says
from sigmaspace.tables.identifiers.keys import GAP, Key, count_distinct
from sigmaspace.tables.identifiers.pools import Pool, find_pools
from sigmaspace.tables.identifiers.recognising import Kind
from sigmaspace.tables.identifiers.stand_ins import StandIns
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.privacy.borrowing import borrow
from sigmaspace.tables.privacy.groups import indispensable
from sigmaspace.tables.privacy.holders import Holders, SheetHolders
from sigmaspace.tables.privacy.tallies import Tally

MIN_COUNT = 5
#: A table needs this many times the minimum count of different rows. With fewer, samples are its rows again.
ROWS_FOR_EACH_COUNT = 4
#: Why a column is left out.
TOO_RARE = "too rare to keep"
#: Data to fine-tune on may have this much more of a column in categories that the model lacks.
MAX_NEW_SHARE = 0.1
#: Rare categories in more of the rows than this become one level, since borrowing would swell the common ones.
MAX_BORROWED = 0.1
#: A column is an alias of a key if it has so many values, and this many for each of the key's members.
MIN_ALIASES = 10
MIN_ALIASES_PER_MEMBER = 0.9
MIN_POSTCODES_PER_MEMBER = 0.5


class TrainingRows(NamedTuple):
    """A table as it is trained on.

    Attributes:
        values: the matrix [N, C].
        groups: a number for each row. Those that share one are held out together, or never if it is negative.
        holders: for each column, a number for each row. Those that share one hold a value only once.
        is_borrowed: the cells [N, C] whose category was too rare to keep.
    """

    values: np.ndarray
    groups: np.ndarray
    holders: list[np.ndarray]
    is_borrowed: np.ndarray


class Tallied(NamedTuple):
    """A column of categories, and how many rows hold a gap and then each level."""

    codes: np.ndarray
    counts: np.ndarray


def protected(schema: Schema, sheet: Sheet, min_count: int, chosen: Collection[str] = ()) -> Schema:
    """The schema with stand-ins for what identifies, and without what fewer than `min_count` different rows hold.

    The columns whose types were `chosen` by the user keep them.
    """
    values = schema.values(sheet)
    holders = SheetHolders(schema, sheet, values)
    _require_enough(sheet, holders, min_count)

    categories = [Tallied(codes, np.bincount(codes - GAP)) for codes in _categories(schema, values).values()]
    columns = []
    left_out = dict(schema.left_out)
    for column, column_values in zip(schema.columns, values.T, strict=True):
        kept = _without_rare(column, column_values, holders, min_count, categories)
        if isinstance(column, Category) and column.type != "boolean" and column.name not in chosen:
            alias = _kind_of_alias(column.name, _codes(column_values), holders.keys)
            if alias or not kept:
                kept = Identifier.of(sheet.cells(column.name), alias or "category")
        if kept:
            columns.append(kept)
        else:
            left_out[column.name] = TOO_RARE
    if not columns:
        raise InputError(
            f"{sheet.origin.subject} has no value that {min_count} different rows hold, so nothing can be learnt "
            "without giving rows away. If the data is not private, pass --min-count 1."
        )
    schema = replace(schema, columns=_believable(columns, sheet), left_out=left_out, min_count=min_count)
    return replace(schema, pools=_pools(schema, sheet, holders))


def training_rows(schema: Schema, sheet: Sheet, min_count: int) -> TrainingRows:
    """A sheet's rows, in which a category that was too rare to keep gives way to that of a similar row."""
    values = schema.values(sheet)
    holders = SheetHolders(schema, sheet, values)
    _require_enough(sheet, holders, min_count)
    is_borrowed = schema.is_unseen(values)
    _borrow_for_rare(schema, values)
    groups = holders.groups()
    if groups.max() < holders.rows.max():  # keys have joined different rows
        is_needed = indispensable(groups, list(_categories(schema, values).values()))
        groups = np.where(is_needed, -1 - groups, groups)
    return TrainingRows(values, groups, holders.by_column(schema), is_borrowed)


def _require_enough(sheet: Sheet, holders: Holders, min_count: int) -> None:
    count = holders.rows.max() + 1
    needed = ROWS_FOR_EACH_COUNT * min_count
    if min_count > 1 and count < needed:
        rows = "row" if count == 1 else "rows"
        raise InputError(
            f"{sheet.origin.subject} has {count:,} different {rows}, and samples of so few would "
            f"give them away. Give at least {needed:,}; or, if the data is not private, pass --min-count 1."
        )


def _kind_of_alias(heading: str, codes: np.ndarray, keys: list[Key]) -> Kind | None:
    """A column of categories names the members of a key if nearly each has its own, as a trading name does."""
    count = count_distinct(codes)
    if says(heading, headings.THING) or count < MIN_ALIASES:
        return None
    is_postcode = says(heading, headings.POSTCODE)
    if is_postcode:
        share = MIN_POSTCODES_PER_MEMBER
    else:
        share = MIN_ALIASES_PER_MEMBER
    if not any(count >= share * key.members and key.determines(codes) for key in keys):
        return None
    if is_postcode:
        return "postcode"
    return "organisation"


def _believable(columns: list[Column], sheet: Sheet) -> tuple[Column, ...]:
    """The columns, in which identifiers get stand-ins that look real, and are none of the sheet's."""
    private = [column for column in columns if isinstance(column, Identifier) and column.needs_parts]
    cells = {column.name: sheet.cells(column.name) for column in private}
    stand_ins = StandIns(text for column in cells.values() for text in column.texts.to_pylist())
    believable = {column.name: column.believable(cells[column.name], stand_ins) for column in private}
    return tuple(believable.get(column.name, column) for column in columns)


def _pools(schema: Schema, sheet: Sheet, holders: SheetHolders) -> tuple[Pool, ...]:
    identifiers = {
        column.name: holders.identifiers.get(column.name) or Key(codes_of(sheet.cells(column.name)))
        for column in schema.columns
        if isinstance(column, Identifier)
    }
    if not any(key.repeats for key in identifiers.values()):
        return ()
    values = schema.values(sheet)
    before_borrowing = _categories(schema, values)
    _borrow_for_rare(schema, values)
    return find_pools(identifiers, holders.full_name, before_borrowing, _categories(schema, values))


def _categories(schema: Schema, values: np.ndarray) -> dict[str, np.ndarray]:
    """The codes of each column of categories."""
    columns = zip(schema.columns, values.T, strict=True)
    return {column.name: _codes(column_values) for column, column_values in columns if isinstance(column, Category)}


def _codes(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, nan=GAP).astype(np.int64)


def _without_rare(
    column: Column, values: np.ndarray, holders: Holders, min_count: int, categories: list[Tallied]
) -> Column | None:
    """The column with only the categories that may be kept. It is None if nothing of it may."""
    if min_count == 1 or isinstance(column, Identifier):
        return column
    if isinstance(column, Category):
        return _without_rare_levels(column, values, holders, min_count, categories)
    tally = Tally.of(values, holders.of_numbers(values))
    if tally.holders.sum() < 2 * min_count:  # a range runs from the fifth lowest value to the fifth highest
        return None
    if isinstance(column, Amount):
        common = set(tally.values[tally.holders >= min_count].tolist())
        return replace(column, exceptions=tuple((value, text) for value, text in column.exceptions if value in common))
    return column


def _without_rare_levels(
    column: Category, values: np.ndarray, holders: Holders, min_count: int, categories: list[Tallied]
) -> Category | None:
    tally = Tally.of(values, holders.rows)
    is_common = tally.holders >= min_count
    is_kept = np.isin(np.arange(len(column.levels)), tally.values[is_common])
    if not is_kept.any():
        return None
    rare_share = float(tally.rows[~is_common].sum() / len(values))
    is_rare = np.isin(values, tally.values[~is_common])
    needs_other = rare_share > MAX_BORROWED or _has_only_rare_levels(
        categories, Key(_codes(values)), is_rare, min_count
    )
    has_other = needs_other and column.storage.holds_text and OTHER not in column.levels
    return column.with_levels(is_kept, rare_share, has_other)


def _has_only_rare_levels(categories: list[Tallied], key: Key, is_rare: np.ndarray, min_count: int) -> bool:
    """Whether a common category that a key determines has only its rare rows, as a country of small towns does."""
    rows = np.flatnonzero(is_rare)
    for codes, counts in categories if len(rows) >= min_count else ():
        among_rare = np.bincount(codes[rows] - GAP, minlength=len(counts))
        if ((among_rare == counts) & (counts >= min_count))[1:].any() and key.determines(codes):
            return True
    return False


def _borrow_for_rare(schema: Schema, values: np.ndarray) -> None:
    """Replace the categories that the schema lacks, in place.

    If there are far more of them than the model's own table had, they are new ones, and are left to be refused.
    """
    categories = {place: column for place, column in enumerate(schema.columns) if isinstance(column, Category)}
    for place, column in categories.items():
        share = (values[:, place] == UNSEEN).mean()
        if column.rare and 0 < share <= column.rare + MAX_NEW_SHARE:
            borrow(values, place, list(categories))
