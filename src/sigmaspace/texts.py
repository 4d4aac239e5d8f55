"""Turning a user's bytes into text."""

import codecs
from pathlib import Path
from typing import NamedTuple

from sigmaspace.errors import InputError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
#: Windows' code pages for Western Europe, Japan, China and Korea. A table has too little prose to tell one-byte code
#: pages apart: with those of Central Europe or Cyrillic on this list, "café" and "£" are often misread.
CODE_PAGES = ("cp1252", "cp932", "gb18030", "cp949")
REMEDY = "Name its encoding with --encoding, or save it as UTF-8."
MAX_LETTERS_SHOWN = 8


class Decoded(NamedTuple):
    """`encoding` is Python's name for it, and `text` has no byte-order mark."""

    text: str
    encoding: str

    @property
    def is_utf8(self) -> bool:
        return self.encoding in ("ascii", "utf-8", "utf-8-sig")

    def notes(self, owner: object = "the text", hint: str = "--encoding names another") -> list[str]:
        """What to print about an encoding other than UTF-8. Its letters show whether it is the right one."""
        if self.is_utf8:
            return []
        letters = sorted(letter for letter in set(self.text) if letter.isprintable() and not letter.isascii())
        shown = f", with {' '.join(letters[:MAX_LETTERS_SHOWN])}" if letters else ""
        return [f"{owner} is read as {self.encoding}{shown} ({hint})"]


def decode(content: bytes, encoding: str | None = None, owner: object = "The file") -> Decoded:
    """The text of a file, in the `encoding` that is named, or else in the one that its bytes suggest."""
    name = standard_encoding(encoding) if encoding is not None else _detect(content)
    try:
        text = content.decode(name)
    except UnicodeError as error:
        raise InputError(f"{owner} is not {name} text ({error}). {REMEDY}") from error
    if "\0" in text:
        raise InputError(f"{owner} is not {name} text (it holds null bytes). {REMEDY}")
    return Decoded(text.removeprefix("\ufeff"), name)


def read_text(path: Path, encoding: str | None = None) -> Decoded:
    try:
        return decode(path.read_bytes(), encoding, path)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}). Check the path.") from error


def standard_encoding(name: str) -> str:
    """Python's own name for an encoding that the user named."""
    try:
        "a".encode(name)  # unlike a lookup, this refuses codecs such as hex
    except (LookupError, ValueError):
        raise InputError(
            f"There is no encoding named '{name}'. Give --encoding one such as utf-8, utf-16, cp1252 or cp1250."
        ) from None
    return codecs.lookup(name).name


def _detect(content: bytes) -> str:
    import chardet

    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=UNICODE + CODE_PAGES)
    return standard_encoding(found["encoding"] or "utf-8")  # it names none for text with control characters
