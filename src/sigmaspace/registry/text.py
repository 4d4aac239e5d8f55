"""A choice as text, such as "karras:rho=5"."""

import json
import re
from collections.abc import Mapping
from typing import Any

from sigmaspace.errors import InputError
from sigmaspace.registry.catalogue import is_kind

MAX_DEPTH = 8
#: A longer list is shown only by its length.
MAX_VALUES_SHOWN = 8
#: A comma that begins the next option, and is not inside a list.
OPTION_SEPARATOR = re.compile(r",\s*(?=\w+=)")


def parse(text: str, depth: int = 0) -> dict[str, Any]:
    """'karras:rho=5' -> {'name': 'karras', 'options': {'rho': 5}}."""
    name, _, listed = text.partition(":")
    options = {}
    for option in filter(None, OPTION_SEPARATOR.split(listed)):
        if depth > MAX_DEPTH:
            raise InputError(f"The choice '{name}' is nested more than {MAX_DEPTH} deep.")
        key, _, value = option.partition("=")
        if _names_a_choice(key, value):
            options[key] = parse(value, depth + 1)
            continue
        try:
            options[key] = json.loads(value)
        except (ValueError, RecursionError):
            raise InputError(
                f"Cannot read the option '{option[:60]}' of '{name}'. "
                'Write option=value, with a number, true, false, a [list] or a "text" in double quotes.'
            ) from None
    return {"name": name, "options": options}


def _names_a_choice(key: str, value: str) -> bool:
    """An option may share its name with a kind of choice, such as `features`, and still be a plain value."""
    return is_kind(key) and value[:1].isalpha() and value not in ("true", "false", "null")


def as_text(description: Mapping[str, Any]) -> str:
    """Return a description exactly as it can be typed: the inverse of `parse`."""
    options = {key: _as_typed(key, value) for key, value in description["options"].items()}
    return _joined(description["name"], options)


def _as_typed(key: str, value: object) -> str:
    if is_kind(key) and isinstance(value, Mapping) and value.get("options") == {}:
        return value["name"]
    # An equals sign inside a text would be taken for the start of the next option.
    return json.dumps(value, separators=(",", ":")).replace("=", r"\u003d")


def spell(description: Mapping[str, Any]) -> str:
    """Return a description for people to read. It is close to what they would type, but rounded and shortened."""
    options = {key: _shortened(value) for key, value in description["options"].items() if value is not None}
    return _joined(description["name"], options)


def _shortened(value: object) -> str:
    if isinstance(value, Mapping):
        return value.get("name", "{...}")
    if isinstance(value, list | tuple):
        if len(value) > MAX_VALUES_SHOWN:
            return f"[{len(value)} values]"
        return f"[{','.join(map(_shortened, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return json.dumps(value)


def _joined(name: str, options: Mapping[str, str]) -> str:
    if not options:
        return name
    return f"{name}:" + ",".join(f"{key}={value}" for key, value in options.items())
