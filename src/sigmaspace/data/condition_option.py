"""The `condition` option, which is one value or a mapping from names to values."""

from collections.abc import Iterable, Mapping
from typing import Any

from sigmaspace.data.conditioners.base import LABEL, UNNAMED


def by_name(condition: Any, known: Iterable[str] = ()) -> dict[str, Any]:
    """The option as a mapping. A lone value belongs to the only `known` condition other than the class."""
    if condition is None:
        return {}
    if isinstance(condition, Mapping):
        return {name: value for name, value in condition.items() if value is not None}
    names = [name for name in known if name != LABEL]
    name = names[0] if len(names) == 1 else UNNAMED
    return {name: condition}
