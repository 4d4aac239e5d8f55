"""Columns of categories, booleans and codes."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError, suggestion
from sigmaspace.tables.columns.column import UNSEEN, Column
from sigmaspace.tables.columns.respellings import folded, without_respellings
from sigmaspace.tables.io.arrow import Array, matches, only, pa, strings
from sigmaspace.tables.io.cells import Cells
from sigmaspace.tables.io.column_names import listed
from sigmaspace.tables.io.gap_marks import GAPS
from sigmaspace.tables.io.parsing.numerals import PLAIN
from sigmaspace.tables.io.storage import StoredType, as_text, from_text, integer_type

MAX_LEVELS = 50_000
#: The level that stands for all that were too rare to keep, where they are many.
OTHER = "(other)"


class BooleanWords(NamedTuple):
    false: str
    true: str


ZERO_AND_ONE = BooleanWords("0", "1")
BOOLEAN_WORDS = (
    BooleanWords("false", "true"),
    BooleanWords("no", "yes"),
    BooleanWords("n", "y"),
    BooleanWords("f", "t"),
    BooleanWords("falsch", "wahr"),
    BooleanWords("faux", "vrai"),
    ZERO_AND_ONE,
)
TRUTH = {word: word == words.true for words in BOOLEAN_WORDS for word in words}


def boolean_words(cells: Cells) -> BooleanWords | None:
    """The words for false and true, if the column holds no others. A column of only F or N may mean anything."""
    seen = {text.lower() for text in cells.texts.filter(cells.present)[:100].to_pylist()}
    for words in BOOLEAN_WORDS:
        if seen <= set(words) and (len(seen) == 2 or len(words.false) > 1):
            all_match = matches(cells.texts, f"(?i:{words.false}|{words.true})")[cells.present].all()
            return words if all_match else None
    return None


@dataclass(frozen=True)
class Category(Column):
    """Values index `levels`.

    Attributes:
        rare: the share of the training rows whose categories were too rare to keep.
        has_other: whether the last level stands for those.
    """

    rare: float = 0.0
    has_other: bool = False

    @classmethod
    def of(cls, cells: Cells, type: str) -> Self:
        present = cells.present if type == "boolean" else cells.present_words
        texts, counts = cells.tally(present)
        if type == "category" and cells.storage.categories is None:
            texts, counts = without_respellings(texts, counts)
        if len(texts) > MAX_LEVELS:
            raise InputError(
                f"The column '{cells.name}' has {len(texts):,} categories, past the limit of {MAX_LEVELS:,}. "
                f"Pass --type '{cells.name}=identifier' to replace them, or --type '{cells.name}=text' to leave it out."
            )
        count_of = dict(zip(texts.to_pylist(), counts.tolist(), strict=True))
        # Ties go by name, since the order of appearance would give away the first rows.
        levels = sorted(count_of, key=lambda text: (-count_of[text], text))
        if type == "boolean":
            levels = _boolean_levels(levels, count_of)
        if cells.storage.declared:
            storage = cells.storage
        else:
            storage = _natural_storage(levels, type)
        return cls(cells.name, type, cells.usual_gap(present), storage, tuple(levels))

    def with_levels(self, is_kept: np.ndarray, rare: float, has_other: bool) -> Self:
        """The column with only some of its levels, in a categorical dtype too, and perhaps with one for the others."""
        levels = [level for level, keep in zip(self.levels, is_kept, strict=True) if keep]
        added = [OTHER] if has_other else []
        storage = self.storage
        if storage.categories is not None:
            kept = set(levels)
            categories = [category for category in storage.categories if tidy(category) in kept]
            storage = replace(storage, categories=(*categories, *added))
        return replace(self, levels=(*levels, *added), storage=storage, rare=float(f"{rare:.2g}"), has_other=has_other)

    def __str__(self) -> str:
        if self.type == "boolean":
            text = f"boolean, as {' and '.join(self.levels)}"
        elif len(self.levels) == 1:
            text = f"{self.type}, 1 level"
        else:
            text = f"{self.type}, {len(self.levels):,} levels"
        if not self.rare:
            return text
        fate = f"become {OTHER}" if self.has_other else "are left out"
        return f"{text}; rare ones, in {100 * self.rare:.2g}% of rows, {fate} (--min-count)"

    @cached_property
    def is_numeric(self) -> bool:
        return all(re.fullmatch(PLAIN, level) for level in self.levels)

    @cached_property
    def _index_by_text(self) -> dict[str, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def _index_by_meaning(self) -> dict[object, int]:
        """Each level whose meaning no other level shares."""
        sharing = defaultdict(list)
        for index, level in enumerate(self.levels):
            sharing[_meaning(level, self.type)].append(index)
        return {meaning: indices[0] for meaning, indices in sharing.items() if len(indices) == 1}

    def _index(self, text: str, is_present: bool) -> float:
        if text in self._index_by_text:
            return self._index_by_text[text]
        # A mark such as "-" may be a category, unless the column's own gaps are spelt so.
        is_gap = text in GAPS or (not is_present and (self.type != "category" or text == self.gap))
        if is_gap:
            return np.nan
        return self._index_by_meaning.get(_meaning(text, self.type), UNSEEN)

    def _indices(self, cells: Cells) -> np.ndarray:
        """The value of each of `cells.texts`."""
        return np.array(list(map(self._index, cells.texts.to_pylist(), cells.present)), np.float64)

    def read(self, cells: Cells) -> np.ndarray:
        indices = self._indices(cells)
        if self.has_other:
            indices[indices == UNSEEN] = len(self.levels) - 1
        return cells.spread(indices)

    def parse(self, value: object) -> float:
        (index,) = self._indices(Cells.of_value(self.name, value))
        if index == UNSEEN:
            cause = ", or too few rows held it (--min-count)" if self.rare else ""
            hint = suggestion(str(value), self.levels)
            raise InputError(
                f"The column '{self.name}' has no value '{value}'{cause}.{hint} Choose from: {listed(self.levels)}."
            )
        return float(index)

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        return strings(self.levels).take(values.round().clip(0, len(self.levels) - 1).astype(np.int64))

    def _typed(self, cells: Cells) -> Array:
        texts = only(cells.texts, ~np.isnan(self._indices(cells)))
        if self.storage.arrow == "bool":
            truths = [None if text is None else _is_true(text) for text in texts.to_pylist()]
            return pa.array(truths, pa.bool_())
        return from_text(texts, self.storage.type)

    def _respelt(self, cells: Cells) -> Self:
        indices = self._indices(cells)
        texts = cells.texts.to_pylist()
        levels = self._levels_in_words_of(cells)
        spelt_alike = set(texts) & set(self.levels)
        for place in np.argsort(cells.counts, kind="stable"):  # the commonest spelling comes last, and stays
            if indices[place] >= 0 and self.levels[int(indices[place])] not in spelt_alike:
                levels[int(indices[place])] = texts[place]

        present = ~np.isnan(indices)
        if cells.storage.declared:
            storage = _widened(cells.storage, levels)
        else:
            storage = _natural_storage([*levels, *cells.texts.filter(present).to_pylist()], self.type)
        return replace(self, storage=storage, levels=tuple(levels))._with_gap_of(cells, present)

    def _levels_in_words_of(self, cells: Cells) -> list[str]:
        """The levels. A boolean's are in the words and the letter case of these cells, which may hold only one."""
        words = boolean_words(cells) if self.type == "boolean" else None
        if words is None:
            return list(self.levels)
        example = cells.texts[int(cells.present.argmax())].as_py()
        return [_in_case_of(example, words[_is_true(level)]) for level in self.levels]

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        if self.type != "boolean":
            return super().to_numbers(values)
        numbers = np.array([*map(_is_true, self.levels), np.nan])  # UNSEEN indexes the last
        return numbers[np.nan_to_num(values, nan=UNSEEN).astype(int)]

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        indices: dict[float, int] = {}
        for index, level in enumerate(self.levels):
            indices.setdefault(float(level), index)
        values = np.array([indices.get(number, UNSEEN) for number in numbers.tolist()], np.float64)
        return np.where(np.isnan(numbers), np.nan, values)


def _meaning(text: str, type: str) -> object:
    """What a text means, whichever program spelt it: 2139 is 02139, 1.0 is 1, and TRUE is true."""
    if type == "boolean" and text.lower() in TRUTH:
        return TRUTH[text.lower()]
    number = text.replace(",", ".")
    if len(text) < 100 and re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*", number):
        return Decimal(number)
    return folded(text)


def _is_true(text: str) -> bool:
    return bool(_meaning(text, "boolean"))


def _in_case_of(example: str, word: str) -> str:
    if example.isupper():
        return word.upper()
    if example.islower():
        return word.lower()
    return word.title()


def _boolean_levels(commonest_first: list[str], count_of: dict[str, int]) -> list[str]:
    """One level for false and one for true, each in its commonest spelling. The commoner of the two comes first."""
    spellings = [[text for text in commonest_first if _meaning(text, "boolean") == truth] for truth in (False, True)]
    spellings.sort(key=lambda texts: -sum(count_of[text] for text in texts))
    return [texts[0] for texts in spellings if texts]


def _natural_storage(levels: list[str], type: str) -> StoredType:
    if type == "boolean" and all(_meaning(level, type) in (False, True) for level in levels):
        return StoredType("bool")
    if all(re.fullmatch("0|-?[1-9][0-9]{0,36}", level) for level in levels):
        return StoredType(integer_type(min(map(int, levels)), max(map(int, levels))))
    return StoredType("string")


def _widened(storage: StoredType, levels: list[str]) -> StoredType:
    """A storage that can hold these levels too."""
    try:
        stored = as_text(from_text(strings(levels), storage.type)).to_pylist()
    except pa.ArrowInvalid:
        return storage.changed_to("string")
    if storage.categories is None:
        return storage
    categories = tuple(dict.fromkeys([*storage.categories, *stored]))
    if categories == storage.categories:
        return storage
    return replace(storage, categories=categories, indices="int32")
