"""One column of a sheet, as the text from which its type and its values are found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sigmaspace.data.names import tidy
from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, commonest, joined, matches, pa, pc, strings, to_numpy
from sigmaspace.tables.io.formulas import unguarded
from sigmaspace.tables.io.gap_marks import GAPS, are_gaps, na_is_a_code, pattern_of_gaps
from sigmaspace.tables.io.storage import StoredType, as_text

#: What messages call a table that is not a file.
UNNAMED_TABLE = "the table"
#: So many of a column's first cells show whether it repeats itself.
PROBE_ROWS = 1000


def counted_from_one(index: int) -> int:
    return index + 1


@dataclass(frozen=True)
class Origin:
    """Where cells came from.

    Attributes:
        name: what messages call it.
        separator, ending, newline: those of a text file.
        line: gives the number by which the user knows the row at an index.
        decimal_mark: gives the decimal mark that the table's columns show, if any does.
        gaps: the texts that the user named as gaps.
        encoding: that in which the cells are written back to a text file.
    """

    name: str = UNNAMED_TABLE
    separator: str | None = None
    ending: str = ""
    newline: str = "\r\n"
    line: Callable[[int], int] = counted_from_one
    decimal_mark: Callable[[], str | None] = lambda: None
    gaps: tuple[str, ...] = ()
    encoding: str = "utf-8"

    @property
    def subject(self) -> str:
        """The name, at the start of a sentence."""
        if self.name == UNNAMED_TABLE:
            return "The table"
        return self.name


class _EncodedTexts(NamedTuple):
    """Row i holds `texts[indices[i]]`."""

    texts: Array
    indices: np.ndarray


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one column.

    Most columns repeat themselves, so work is done once for each of `texts`, and then `spread` over the rows.
    The masks here, such as `present`, have one entry for each text.

    Attributes:
        raw: the cells as the source held them.
        extract: takes from each text the part that is to be read, such as an amount's number.
    """

    name: str
    raw: Array
    storage: StoredType = field(default_factory=StoredType)
    origin: Origin = field(default_factory=Origin)
    extract: Callable[[Array], Array] | None = None

    @classmethod
    def of_value(cls, name: str, value: object) -> Self:
        """One value that the user gave."""
        if isinstance(value, timedelta):
            value = value.total_seconds()
        return cls(name, pa.array([str(value)]))

    @cached_property
    def _encoded(self) -> _EncodedTexts:
        texts = joined(as_text(self.raw)).fill_null("")
        seldom_repeats = len(pc.unique(texts[:PROBE_ROWS])) > 0.9 * PROBE_ROWS
        if seldom_repeats:
            return _EncodedTexts(texts, np.arange(len(texts), dtype=np.int32))
        encoded = texts.dictionary_encode()
        return _EncodedTexts(encoded.dictionary, to_numpy(encoded.indices))

    @cached_property
    def written(self) -> Array:
        """The tidied texts in order of appearance, with no nulls. They need not be distinct."""
        texts = pc.utf8_trim_whitespace(self._encoded.texts)
        beyond_ascii = ~to_numpy(pc.string_is_ascii(texts))
        if beyond_ascii.any():
            tidied = strings(map(tidy, texts.filter(beyond_ascii).to_pylist()))
            texts = pc.replace_with_mask(texts, beyond_ascii, tidied)
        if self.origin.separator:
            return unguarded(texts)
        return texts

    @cached_property
    def named_gaps(self) -> np.ndarray:
        """Which texts the user named as gaps."""
        if not self.origin.gaps:
            return np.zeros(len(self.written), bool)
        return matches(self.written, pattern_of_gaps(self.origin.gaps))

    @cached_property
    def texts(self) -> Array:
        """What is read of the `written` texts. A named gap is empty."""
        texts = self.written
        if self.origin.gaps:
            texts = pc.if_else(self.named_gaps, "", texts)
        if self.extract:
            texts = self.extract(texts)
        return texts

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows hold each text."""
        return np.bincount(self._encoded.indices, minlength=len(self.texts))

    @cached_property
    def present(self) -> np.ndarray:
        """Which texts are not gaps, if the column holds numbers, dates or booleans."""
        return ~are_gaps(self.texts)

    @cached_property
    def present_words(self) -> np.ndarray:
        """Which texts are not gaps, if the column holds words. "None" and "-" are then values, and "NA" may be."""
        present = ~self.among(GAPS)
        is_na = self.among(("NA",))
        if not is_na.any():
            return present
        has_other_gaps = bool((~present & ~is_na).any())
        if na_is_a_code(self.name, self.texts.filter(present), has_other_gaps):
            return present | is_na
        return present

    def among(self, words: tuple[str, ...]) -> np.ndarray:
        """Which texts are one of these words."""
        return to_numpy(pc.is_in(self.texts, strings(words)))

    def spread(self, per_text: Array) -> Array:
        """Turn an array with an entry for each text into one with an entry for each row."""
        return per_text.take(self._encoded.indices)

    def tally(self, chosen: np.ndarray) -> tuple[Array, np.ndarray]:
        """The distinct texts among the `chosen` ones, and how many rows hold each."""
        encoded = self.texts.filter(chosen).dictionary_encode()
        counts = np.bincount(to_numpy(encoded.indices), self.counts[chosen])
        return encoded.dictionary, counts.astype(np.int64)

    def count_distinct(self, chosen: np.ndarray) -> int:
        return len(pc.unique(self.texts.filter(chosen)))

    def usual_gap(self, present: np.ndarray) -> str:
        """How the column most often spells a gap."""
        if present.all():
            return ""
        return commonest(self.spread(self.written).filter(self.spread(~present)))

    def refuse(self, wrong: np.ndarray, fault: str, remedy: str) -> None:
        """Raise an error that names the first cell whose text is marked as `wrong`, if there is one."""
        if not wrong.any():
            return
        row = int(self.spread(wrong).argmax())
        text = self.written[int(self._encoded.indices[row])].as_py()
        place = f"In {self.origin.name}, row {self.origin.line(row)} of the column '{self.name}'"
        if not text:
            raise InputError(f"{place} is empty. {remedy}")
        raise InputError(f"{place} holds '{text[:80]}', {fault}. {remedy}")
