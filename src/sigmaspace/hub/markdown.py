"""Markdown in which a user's text stays text."""

import re
from collections.abc import Iterable, Sequence

from sigmaspace.errors import printable

LONGEST = 300
#: All that could start markup, HTML, mathematics or a link in the middle of a line.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#{}@^]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)


def text(value: object) -> str:
    """One line, to follow other text or to fill a cell. Every dialect reads a character reference as plain text."""
    line = " ".join(printable(value).split())
    line = line if len(line) <= LONGEST else f"{line[:LONGEST]}..."
    return MARKUP.sub(lambda match: f"&#{ord(match[0])};", line)


def table(header: Sequence[object], rows: Iterable[Iterable[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
