"""Checking values that were read from JSON or TOML against annotations."""

import math
import typing
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any


def has_type(value: object, annotation: Any) -> bool:
    """Return whether a value suits an annotation. A list serves for a tuple, and an integer for a float."""
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return any(has_type(value, alternative) for alternative in arguments)
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(has_type(entry, *arguments) for entry in value)
    if origin is Mapping and arguments:
        return isinstance(value, Mapping) and all(has_type(entry, arguments[1]) for entry in value.values())
    if origin is typing.Literal:
        return value in arguments
    if origin is float:
        return isinstance(value, int | float) and not math.isnan(value)
    if origin is Any or (origin is bool and value in (0, 1)):
        return True
    if issubclass(origin, tuple):
        return isinstance(value, list | tuple)
    return isinstance(value, origin)
