"""Markdown in which a user's text stays text."""

import re
from collections.abc import Iterable, Sequence

from sigmaspace.errors import printable

MAX_LENGTH = 300
#: All that could start markup, HTML, mathematics or a link in the middle of a line.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#{}@^]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)


def escape(value: object) -> str:
    """Return one line, to follow other text or fill a cell. Every dialect reads a character reference as plain text."""
    line = " ".join(printable(value).split())
    if len(line) > MAX_LENGTH:
        line = f"{line[:MAX_LENGTH]}..."
    return MARKUP.sub(lambda match: f"&#{ord(match[0])};", line)


def number(value: float) -> str:
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def table(header: Sequence[object], rows: Iterable[Iterable[object]]) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
