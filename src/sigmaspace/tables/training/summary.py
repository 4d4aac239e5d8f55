"""What a run's summary says of a table's columns."""

from itertools import groupby
from typing import NamedTuple

from sigmaspace.modality.summaries import Rows
from sigmaspace.tables.model.codec import TableCodec

#: In a table of more columns, neighbours of one type share a line.
MAX_LINES = 40


class Line(NamedTuple):
    names: str
    description: str


def column_rows(codec: TableCodec) -> Rows:
    lines = []
    for column, pieces, has_gaps in zip(codec.format.schema.columns, codec.pieces, codec.has_gaps, strict=False):
        gaps = f", {100 * pieces[0].share:.2g}% gaps" if has_gaps else ""
        lines.append(Line(column.name, f"{column}{gaps}"))
    lines += [Line(name, f"{reason}, left out") for name, reason in codec.format.schema.left_out.items()]
    if len(lines) > MAX_LINES:
        groups = groupby(lines, lambda line: line.description)
        lines = [Line(", ".join(line.names for line in group), description) for description, group in groups]
    first, *others = (f"{line.names}: {line.description}" for line in lines)
    return [("--type", first), *(("", text) for text in others), *_rule_rows(codec)]


def _rule_rows(codec: TableCodec) -> Rows:
    texts = [str(rule) for rule in codec.book.rules]
    if len(texts) > MAX_LINES:
        texts[MAX_LINES - 1 :] = [f"and {len(texts) - MAX_LINES + 1:,} more"]
    return [("" if index else "--rule", text) for index, text in enumerate(texts)]
