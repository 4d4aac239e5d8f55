"""What a user asks of a column: that it equals a value, or lies above or below one."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.io.column_names import place_of

INEQUALITY = re.compile(r"[<>]=?")
EQUALS = re.compile(r"(?<!\\)=")
#: A bound that is within this many steps of a column's value is that value.
ROUNDING = 1e-6

Where = Mapping[str, Any] | Sequence[str] | str


class Range(NamedTuple):
    """The values from `low` to `high`, with both ends."""

    low: float = -math.inf
    high: float = math.inf

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.low, other.low), min(self.high, other.high))


class Comparison(NamedTuple):
    """Compares the column at `place` with a value as the user gave it. The operator is =, <, <=, > or >=."""

    place: int
    operator: str
    value: Any

    def range_in(self, column: Column) -> Range:
        """The values that satisfy an inequality."""
        if not column.ordered:
            raise InputError(
                f"The column '{column.name}' holds categories, which have no order, so it takes only "
                f"{column.name}=VALUE. If they are numbers or dates, train with --type."
            )
        bound = math.nan
        if str(self.value).strip():
            bound = column.parse_bound(self.value)
        if math.isnan(bound):
            raise InputError(f"'{column.name}{self.operator}' needs a value to compare with. Give one.")
        is_strict = "=" not in self.operator
        if self.operator.startswith(">"):
            return Range(low=_lower_end(bound, column.step, is_strict))
        return Range(high=-_lower_end(-bound, column.step, is_strict))


def _lower_end(bound: float, step: float, is_strict: bool) -> float:
    """The lower end of the values above a bound. It lies between two steps, so that rounding cannot cross it."""
    if not step or math.isinf(bound):
        if is_strict:
            return math.nextafter(bound, math.inf)
        return bound
    multiple = bound / step
    if is_strict:
        first = math.floor(multiple + ROUNDING) + 1
    else:
        first = math.ceil(multiple - ROUNDING)
    return (first - 0.5) * step


def comparisons(where: Where, schema: Schema) -> list[Comparison]:
    """The comparisons in texts such as `age>=65`, or in a mapping from columns to their values."""
    if isinstance(where, Mapping):
        return [_of_entry(str(name), value, schema) for name, value in where.items()]
    if isinstance(where, str):
        return [_of_text(where, schema)]
    return [_of_text(text, schema) for text in dict.fromkeys(where)]


def _of_entry(name: str, value: object, schema: Schema) -> Comparison:
    """The value of a number or a date may begin with an inequality, but `<0.5` is one of an amount's own values."""
    place = schema.find(name)
    column = schema.columns[place]
    if isinstance(value, str) and column.ordered and column.type != "amount":
        operator = INEQUALITY.match(value)
        if operator:
            return Comparison(place, operator[0], value[operator.end() :])
    return Comparison(place, "=", value)


def _of_text(text: str, schema: Schema) -> Comparison:
    """Names and values may hold operators too, as in `age>65=yes` and `income=<=50K`. The longest known name wins."""
    equals = EQUALS.search(text)
    if equals:  # the name ends by then
        operators = [*INEQUALITY.finditer(text, 0, equals.end()), equals]
    else:
        operators = list(INEQUALITY.finditer(text))
    if not operators:
        raise InputError(f"'{text}' compares nothing. Write COLUMN=VALUE, or use <, <=, > or >=.")

    def name_before(operator: re.Match[str]) -> str:
        return text[: operator.start()].replace("\\=", "=")

    after_known_names = [match for match in operators if place_of(name_before(match), schema.names) is not None]
    operator = after_known_names[-1] if after_known_names else operators[0]
    place = schema.find(name_before(operator))
    comparison = Comparison(place, operator[0], text[operator.end() :])
    if comparison.operator == "=" and _of_entry(schema.names[place], comparison.value, schema) != comparison:
        raise InputError(f"'{text}' has two operators. Write one of =, <, <=, > and >=.")
    return comparison
