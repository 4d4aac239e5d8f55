"""Turning a user's bytes into text."""

import codecs
from pathlib import Path
from typing import NamedTuple

from sigmaspace.errors import InputError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
#: Windows' code pages.
CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949")
#: A lone "£" or "ñ" fits several code pages about equally, and the Western one is much the commonest.
PRIORS = {"Windows-1252": 3.0}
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
        note = f"{owner} is read as {self.encoding}"
        if letters:
            note += f", with {' '.join(letters[:MAX_LETTERS_SHOWN])}"
        return [f"{note} ({hint})"]


def decode(content: bytes, encoding: str | None = None, owner: object = "The file") -> Decoded:
    """The text of a file, in the `encoding` that is named, or else in the one that its bytes suggest."""
    name = _detect(content) if encoding is None else standard_encoding(encoding)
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

    candidates = chardet.detect_all(
        content, ignore_threshold=True, max_bytes=len(content) + 1, include_encodings=UNICODE + CODE_PAGES
    )
    best = max(candidates, key=lambda guess: guess["confidence"] * PRIORS.get(guess["encoding"] or "", 1.0))
    return standard_encoding(best["encoding"] or "utf-8")  # it names none for text with control characters
