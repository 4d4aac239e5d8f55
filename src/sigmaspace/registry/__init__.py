"""Names for choices, so that they can be typed as flags and saved as JSON.

A choice has three forms. `create` turns either of the first two into the object, and `describe` turns it back.

    text            "karras:rho=5"
    description     {"name": "karras", "options": {"rho": 5}}
    object          Karras(rho=5)

A name is looked up, never imported: opening a file runs no code that the user did not load.
"""

import dataclasses
import inspect
import json
from collections.abc import Mapping
from typing import Any

from sigmaspace.errors import InputError, suggestion
from sigmaspace.registry.catalogue import (
    CLASSES,
    CONTEXT,
    CONTEXTS,
    NAMES,
    find,
    is_kind,
    is_ours,
    is_plugin,
    is_registered,
    kind_of,
    names,
    names_without_options,
    register,
)
from sigmaspace.registry.plugins import is_loaded, load_function, load_plugin, load_plugins, plugins_in
from sigmaspace.registry.text import as_text, parse, spell
from sigmaspace.registry.type_checks import has_type

__all__ = [
    "CLASSES",
    "CONTEXT",
    "NAMES",
    "as_text",
    "create",
    "create_named_fields",
    "describe",
    "find",
    "fitted",
    "has_type",
    "is_loaded",
    "is_ours",
    "is_registered",
    "kind_of",
    "load_function",
    "load_plugin",
    "load_plugins",
    "names",
    "names_without_options",
    "parse",
    "plugins_in",
    "register",
    "set_saved_option",
    "spell",
    "takes",
    "with_options",
]

#: The limit on any integer option of a built-in choice.
MAX_COUNT = 1_000_000


def create(kind: str, choice: Any, **context: Any) -> Any:
    """Return the object that a text or a description stands for. An object stands for itself.

    Of `context`, the class is passed what it was registered to take, unless an option says otherwise.
    """
    if isinstance(choice, type):
        raise InputError(f"The {kind} must be an object, not a class. Pass {choice.__name__}() instead.")
    if isinstance(choice, str):
        choice = parse(choice)
    if not isinstance(choice, Mapping):
        return choice

    cls = find(kind, choice)
    subject = f"The {kind} '{choice['name']}'"
    parameters = inspect.signature(cls).parameters
    supplied = {key: value for key, value in context.items() if key in CONTEXTS[cls] and key in parameters}
    options = {}
    for key, value in choice["options"].items():
        _require_option(subject, key, parameters)
        options[key] = _create_option(key, value)
    try:
        if not is_plugin(cls):
            _require_types(options, parameters)
        return cls(**(supplied | options))
    except InputError:
        raise
    except (TypeError, ValueError, ArithmeticError, LookupError, RuntimeError) as error:
        raise InputError(f"{subject} cannot be made from these options: {str(error).rstrip('.')}.") from error


def _require_option(subject: str, key: str, parameters: Mapping[str, inspect.Parameter]) -> None:
    if key in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    known = ", ".join(parameters) or "none"
    raise InputError(f"{subject} has no option '{key}'.{suggestion(key, parameters)} Its options: {known}.")


def _create_option(key: str, value: object) -> object:
    if is_kind(key) and isinstance(value, Mapping) and value.keys() >= {"name", "options"}:
        return create(key, value)
    return _with_tensors(value)


def _require_types(options: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]) -> None:
    """Our own choices say what each option is, so a wrong one is named here, and not deep inside some formula."""
    for key, value in options.items():
        if key not in parameters:  # it goes to the constructor's **keywords
            continue
        annotation = parameters[key].annotation
        if not has_type(value, annotation):
            raise TypeError(f"{key} cannot be {str(value)[:60]}")
        if annotation in (int, int | None) and value is not None and value > MAX_COUNT:
            raise ValueError(f"{key} can be at most {MAX_COUNT:,}")


def create_named_fields(choice: Any) -> None:
    """In a frozen dataclass, replace the name of a choice by its object, in each field that is called after a kind."""
    if not any(isinstance(value, str) for value in vars(choice).values()):
        return
    context: dict[str, Any] = {}
    for field in sorted(dataclasses.fields(choice), key=lambda field: field.name != "schedule"):  # which others take
        value = getattr(choice, field.name)
        if is_kind(field.name) and isinstance(value, str):
            value = create(field.name, value, **context)
            object.__setattr__(choice, field.name, value)
        context[field.name] = value


def takes(kind: str, choice: object, name: str) -> bool:
    """Return whether `create` would pass this context to a choice."""
    return isinstance(choice, str) and name in CONTEXTS[find(kind, parse(choice))]


def fitted(choice: Any, examples: object) -> Any:
    """Return the result of a choice's `fit`, which must be a choice of the same kind."""
    kind = kind_of(type(choice))
    result = choice.fit(examples)
    if getattr(result, "kind", None) != kind:
        raise InputError(f"{type(choice).__name__}.fit must return the fitted {kind}, and returned {result!r:.60}.")
    return result


def describe(choice: object) -> dict[str, Any]:
    """Return the JSON that `create` turns back into this choice."""
    cls = type(choice)
    if not is_registered(choice):
        raise InputError(
            f"The {kind_of(cls)} {cls.__name__} needs a name to be saved under. "
            f'Put @sigmaspace.register("{cls.__name__.lower()}") above its class.'
        )
    options = {key: _describe_option(key, value) for key, value in _arguments_of(choice).items()}
    try:
        return {**NAMES[cls], "options": json.loads(json.dumps(options, default=_tensor_as_json))}
    except TypeError as error:
        raise InputError(f"The options of {cls.__name__} cannot be saved: {error}.") from error


def with_options(choice: Any, **options: object) -> Any:
    """Return a new choice of the same class, with other values for some of its constructor's arguments."""
    return type(choice)(**_arguments_of(choice) | options)


def set_saved_option(choice: Any, name: str, value: object) -> None:
    """Change what `describe` gives for one argument of a choice that has its own `__init__`."""
    choice._arguments[name] = value


def _arguments_of(choice: Any) -> dict[str, object]:
    """Return what a choice's constructor was given: what `register` had it remember, or else its dataclass's fields."""
    if hasattr(choice, "_arguments"):
        return choice._arguments
    if dataclasses.is_dataclass(choice):
        return {field.name: getattr(choice, field.name) for field in dataclasses.fields(choice) if field.init}
    return {}


def _describe_option(key: str, value: object) -> object:
    if is_kind(key) and (is_registered(value) or hasattr(value, "kind")):
        return describe(value)
    return value


def _tensor_as_json(value: Any) -> object:
    """NumPy's numbers become Python's, and its arrays come back as arrays."""
    library = type(value).__module__.partition(".")[0]
    if library not in ("torch", "numpy") or not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} is not a JSON value or a tensor")
    if library == "numpy" and not value.ndim:
        return value.tolist()
    return {f"${library}": value.tolist(), "dtype": str(value.dtype).removeprefix("torch.")}


def _with_tensors(value: object) -> object:
    """The inverse of `_tensor_as_json`, at any depth. The libraries are imported here so that `--help` is instant."""
    if isinstance(value, list):
        return [_with_tensors(entry) for entry in value]
    if not isinstance(value, Mapping):
        return value
    if "$torch" in value:
        import torch

        return torch.tensor(value["$torch"], dtype=getattr(torch, value["dtype"]))
    if "$numpy" in value:
        import numpy as np

        return np.array(value["$numpy"], value["dtype"])
    return {key: _with_tensors(entry) for key, entry in value.items()}
