"""One column of a sheet, as the text from which its type and its values are found."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.io.arrow import Array, commonest, joined, matches, pa, pc, strings, to_numpy
from sigmaspace.tables.io.formulas import unguarded
from sigmaspace.tables.io.gap_marks import GAPS, are_gaps, na_is_a_code, pattern_of_gaps
from sigmaspace.tables.io.sources import tidy
from sigmaspace.tables.io.storage import Storage, as_text

PROBE = 1000


@dataclass(frozen=True)
class Origin:
    """Where cells came from.

    Attributes:
        name: what messages call it.
        separator, ending, newline: those of a text file.
        line: the number by which the user knows the row at an index.
        mark: the decimal mark that the columns show, if any does.
        gaps: the texts that the user named as gaps.
        encoding: that in which the cells are written back to a text file.
    """

    name: str = "the table"
    separator: str | None = None
    ending: str = ""
    newline: str = "\r\n"
    line: Callable[[int], int] = field(default=lambda index: index + 1)
    mark: Callable[[], str | None] = field(default=lambda: None)
    gaps: tuple[str, ...] = ()
    encoding: str = "utf-8"

    @property
    def subject(self) -> str:
        return "The table" if self.name == "the table" else self.name


@dataclass(frozen=True, eq=False)
class Cells:
    """Work is done once for each of `texts`, and `spread` over the rows, since most columns repeat themselves.

    `extract` takes from each text the part that is to be read, such as an amount's number.
    """

    name: str
    raw: Array
    storage: Storage = field(default_factory=Storage)
    origin: Origin = field(default_factory=Origin)
    extract: Callable[[Array], Array] | None = None

    @cached_property
    def _encoded(self) -> tuple[Array, np.ndarray]:
        texts = joined(as_text(self.raw)).fill_null("")
        if len(pc.unique(texts[:PROBE])) > 0.9 * PROBE:
            return texts, np.arange(len(texts), dtype=np.int32)
        encoded = texts.dictionary_encode()
        return encoded.dictionary, to_numpy(encoded.indices)

    @cached_property
    def written(self) -> Array:
        """The tidied texts in order of appearance, with no nulls. They need not be distinct."""
        texts = pc.utf8_trim_whitespace(self._encoded[0])
        if not (plain := to_numpy(pc.string_is_ascii(texts))).all():
            texts = pc.replace_with_mask(texts, ~plain, strings(map(tidy, texts.filter(~plain).to_pylist())))
        return unguarded(texts) if self.origin.separator else texts

    @cached_property
    def named_gaps(self) -> np.ndarray:
        """Which texts the user named as gaps."""
        if not self.origin.gaps:
            return np.zeros(len(self.written), bool)
        return matches(self.written, pattern_of_gaps(self.origin.gaps))

    @cached_property
    def texts(self) -> Array:
        """What is read of the `written` texts. A named gap is empty."""
        texts = pc.if_else(self.named_gaps, "", self.written) if self.origin.gaps else self.written
        return self.extract(texts) if self.extract else texts

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self._encoded[1], minlength=len(self.texts))

    @cached_property
    def present(self) -> np.ndarray:
        """Which texts are not gaps, if the column holds numbers, dates or booleans."""
        return ~are_gaps(self.texts)

    def among(self, words: tuple[str, ...]) -> np.ndarray:
        return to_numpy(pc.is_in(self.texts, strings(words)))

    def spread(self, each: Array) -> Array:
        """Something for each text -> the same for each row."""
        return each.take(self._encoded[1])

    def tally(self, present: np.ndarray) -> tuple[Array, np.ndarray]:
        """The distinct texts among those `present`, and their counts."""
        encoded = self.texts.filter(present).dictionary_encode()
        return encoded.dictionary, np.bincount(to_numpy(encoded.indices), self.counts[present]).astype(np.int64)

    def gap(self, present: np.ndarray) -> str:
        """How the column most often spells a gap."""
        return commonest(self.spread(self.written).filter(self.spread(~present))) if not present.all() else ""

    def refuse(self, wrong: np.ndarray, fault: str, remedy: str) -> None:
        """Name the first cell whose text is marked as wrong, if there is one."""
        if not wrong.any():
            return
        row = int(self.spread(wrong).argmax())
        text = self.written[int(self._encoded[1][row])].as_py()
        held = f"holds '{text[:80]}', {fault}" if text else "is empty"
        place = f"In {self.origin.name}, row {self.origin.line(row)} of the column '{self.name}'"
        raise InputError(f"{place} {held}. {remedy}")


def named(cells: Cells) -> np.ndarray:
    """Which texts are not gaps, if the column holds names."""
    present = ~cells.among(GAPS)
    na = cells.among(("NA",))
    if na.any() and na_is_a_code(cells.name, cells.texts.filter(present), has_other_gaps=bool((~present & ~na).any())):
        return present | na
    return present


def typed_in(name: str, value: object) -> Cells:
    """One value that the user gave."""
    return Cells(name, pa.array([str(value.total_seconds() if isinstance(value, timedelta) else value)]))
