"""Turning a user's bytes into text."""

from typing import NamedTuple

import charset_normalizer

from sigmaspace.errors import InputError


class Decoded(NamedTuple):
    text: str
    encoding: str


def decode(content: bytes, encoding: str | None = None) -> Decoded:
    """The text of a file, in the `encoding` that is named, or else in the one that its bytes suggest."""
    found = charset_normalizer.from_bytes(content, cp_isolation=[encoding] if encoding else None).best()
    if found is None:
        raise InputError("The file cannot be read as text. Name its encoding with --encoding.")
    return Decoded(str(found), found.encoding)
