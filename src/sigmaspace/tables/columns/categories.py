"""Columns of categories, booleans and codes."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Self

import numpy as np

from sigmaspace.errors import InputError, suggestion
from sigmaspace.tables.columns.column import UNSEEN, Column
from sigmaspace.tables.columns.numerals import PLAIN
from sigmaspace.tables.columns.respellings import folded, without_respellings
from sigmaspace.tables.io.arrow import Array, matches, only, pa, strings
from sigmaspace.tables.io.cells import Cells, named, typed_in
from sigmaspace.tables.io.gap_marks import GAPS
from sigmaspace.tables.io.sources import listed, tidy
from sigmaspace.tables.io.storage import Storage, as_text, from_text, integer_type

MAX_LEVELS = 50_000
#: The level that stands for all that were too rare to keep, where they are many.
OTHER = "(other)"
PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("falsch", "wahr"), ("faux", "vrai"), ("0", "1"))
TRUTH = {word: bool(truth) for pair in PAIRS for truth, word in enumerate(pair)}


def boolean_pair(cells: Cells) -> tuple[str, str] | None:
    """The words for false and true, if the column holds no others. A column of only F or N may mean anything."""
    words = {text.lower() for text in cells.texts.filter(cells.present)[:100].to_pylist()}
    pair = next((pair for pair in PAIRS if words <= set(pair) and (len(words) == 2 or len(pair[0]) > 1)), None)
    return pair if pair and matches(cells.texts, f"(?i:{'|'.join(pair)})")[cells.present].all() else None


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
        present = cells.present if type == "boolean" else named(cells)
        texts, counts = cells.tally(present)
        if type == "category" and cells.storage.categories is None:
            texts, counts = without_respellings(texts, counts)
        if len(texts) > MAX_LEVELS:
            raise InputError(
                f"The column '{cells.name}' has {len(texts):,} categories, past the limit of {MAX_LEVELS:,}. "
                f"Pass --type '{cells.name}=identifier' to replace them, or --type '{cells.name}=text' to leave it out."
            )
        # Ties go by name, since the order of appearance would give away the first rows.
        tally = sorted(zip((-counts).tolist(), texts.to_pylist(), strict=True))
        levels = [text for _, text in tally]
        if type == "boolean":  # true and TRUE are one level
            totals = {
                truth: sum(count for count, text in tally if _key(text, type) == truth) for truth in (False, True)
            }
            words = {_key(text, type): text for text in reversed(levels)}
            levels = [words[truth] for truth in sorted(totals, key=totals.__getitem__) if truth in words]
        storage = cells.storage if cells.storage.declared else Storage(_natural(levels, type))
        return cls(cells.name, type, cells.gap(present), storage, tuple(levels))

    def with_levels(self, is_kept: np.ndarray, rare: float, other: bool) -> Self:
        """With only some levels, in a categorical dtype too, and then with one for the `other`s if that is asked."""
        levels = [level for level, kept in zip(self.levels, is_kept, strict=True) if kept]
        extra = [OTHER] if other else []
        storage = self.storage
        if storage.categories is not None:
            used = set(levels)
            storage = replace(storage, categories=(*(one for one in storage.categories if tidy(one) in used), *extra))
        return replace(self, levels=(*levels, *extra), storage=storage, rare=float(f"{rare:.2g}"), has_other=other)

    def __str__(self) -> str:
        if self.type == "boolean":
            text = f"boolean, as {' and '.join(self.levels)}"
        else:
            text = f"{self.type}, {len(self.levels):,} level{'s' * (len(self.levels) > 1)}"
        fate = f"become {OTHER}" if self.has_other else "are left out"
        return f"{text}; rare ones, in {100 * self.rare:.2g}% of rows, {fate} (--min-count)" if self.rare else text

    @cached_property
    def is_numeric(self) -> bool:
        return all(re.fullmatch(PLAIN, level) for level in self.levels)

    @cached_property
    def _indices(self) -> dict[object, int]:
        """Each level under its own text, and under its meaning where that is no other's."""
        keys: dict[object, list[int]] = {}
        for index, level in enumerate(self.levels):
            keys.setdefault((_key(level, self.type),), []).append(index)
        loose = {key: indices[0] for key, indices in keys.items() if len(indices) == 1}
        return loose | {level: index for index, level in enumerate(self.levels)}

    def _index(self, text: str, present: bool) -> float:
        if text in self._indices:
            return self._indices[text]
        if text in GAPS or (not present and (self.type != "category" or text == self.gap)):
            return np.nan
        return self._indices.get((_key(text, self.type),), UNSEEN)

    def _each(self, cells: Cells) -> np.ndarray:
        return np.array(list(map(self._index, cells.texts.to_pylist(), cells.present)), np.float64)

    def read(self, cells: Cells) -> np.ndarray:
        indices = self._each(cells)
        if self.has_other:
            indices[indices == UNSEEN] = len(self.levels) - 1
        return cells.spread(indices)

    def parse(self, value: object) -> float:
        (index,) = self._each(typed_in(self.name, value))
        if index == UNSEEN:
            cause = ", or too few rows held it (--min-count)" if self.rare else ""
            hint = suggestion(str(value), self.levels)
            raise InputError(
                f"The column '{self.name}' has no value '{value}'{cause}.{hint} Choose from: {listed(self.levels)}."
            )
        return float(index)

    def to_numbers(self, values: np.ndarray, first_serial: int = 0) -> np.ndarray:
        if self.type != "boolean":
            return super().to_numbers(values)
        truths = np.array([*(float(bool(_key(level, "boolean"))) for level in self.levels), np.nan])
        return truths[np.nan_to_num(values, nan=UNSEEN).astype(int)]

    def _texts(self, values: np.ndarray, serials: np.ndarray) -> Array:
        return strings(self.levels).take(values.round().clip(0, len(self.levels) - 1).astype(np.int64))

    def _typed(self, cells: Cells) -> Array:
        texts = only(cells.texts, ~np.isnan(self._each(cells)))
        if self.storage.arrow == "bool":
            return pa.array([text and bool(_key(text, "boolean")) for text in texts.to_pylist()], pa.bool_())
        return from_text(texts, self.storage.type)

    def _respelt(self, cells: Cells) -> Self:
        indices, texts, levels = self._each(cells), cells.texts.to_pylist(), list(self.levels)
        pair = boolean_pair(cells) if self.type == "boolean" else None
        if pair:  # a level that the cells lack is spelt like the one that they have
            seen = texts[int(cells.present.argmax())]
            case = str.upper if seen.isupper() else str.lower if seen.islower() else str.title
            levels = [case(pair[bool(_key(level, "boolean"))]) for level in levels]
        exact = set(texts) & set(self.levels)
        for place in np.argsort(cells.counts, kind="stable"):
            if indices[place] >= 0 and self.levels[int(indices[place])] not in exact:
                levels[int(indices[place])] = texts[place]
        gaps = np.isnan(indices)
        everything = [*levels, *cells.texts.filter(~gaps).to_pylist()]
        storage = (
            _widened(cells.storage, levels) if cells.storage.declared else Storage(_natural(everything, self.type))
        )
        return replace(self, gap=cells.gap(~gaps) if gaps.any() else self.gap, storage=storage, levels=tuple(levels))

    def from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        indices = {float(level): float(index) for index, level in reversed(list(enumerate(self.levels)))}
        return np.array([number if np.isnan(number) else indices.get(number, UNSEEN) for number in numbers.tolist()])


def _key(text: str, type: str) -> object:
    """What a text means, whichever program spelt it: 2139 is 02139, 1.0 is 1, and TRUE is true."""
    number = text.replace(",", ".")
    meaning = Decimal(number) if len(text) < 100 and re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*", number) else folded(text)
    return TRUTH.get(text.lower(), meaning) if type == "boolean" else meaning


def _natural(levels: list[str], type: str) -> str:
    if type == "boolean" and all(_key(level, type) in (False, True) for level in levels):
        return "bool"
    if all(re.fullmatch("0|-?[1-9][0-9]{0,36}", level) for level in levels):
        return integer_type(min(map(int, levels)), max(map(int, levels)))
    return "string"


def _widened(storage: Storage, levels: list[str]) -> Storage:
    """A storage that can hold these levels too."""
    try:
        stored = as_text(from_text(strings(levels), storage.type)).to_pylist()
    except pa.ArrowInvalid:
        return Storage("string", True, label=storage.label)
    if storage.categories is None:
        return storage
    categories = tuple(dict.fromkeys([*storage.categories, *stored]))
    return storage if categories == storage.categories else replace(storage, categories=categories, indices="int32")
