"""Names for choices, so that they can be typed as flags and saved as JSON.

A name is looked up, never imported: opening a file runs no code that the user did not load.
"""

import dataclasses
import functools
import inspect
import json
import math
import os
import re
import runpy
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

from sigmaspace.errors import InputError, suggestion

Class = TypeVar("Class", bound=type)

DEEPEST, MAX_OF_A_COUNT = 8, 1_000_000

#: What sigmaspace can pass to the constructor of each kind of choice, from the data and the other choices.
CONTEXT = {
    "network": ("shape", "classes", "noise_span", "maps", "values", "token_width", "outputs"),
    "schedule": ("sigma_min", "sigma_max"),
    "grid": ("schedule",),
    "preconditioning": ("schedule", "sigma_min", "sigma_max"),
    "weight": ("schedule", "sigma_min", "sigma_max", "preconditioning"),
    "density": ("schedule", "sigma_min", "sigma_max", "preconditioning", "mean", "std"),
    "objective": ("schedule", "sigma_min", "sigma_max", "preconditioning", "density", "weight", "support", "timesteps"),
    "prior": ("sigma_data", "sigma_max"),
}
#: A plugin of these kinds that declares no context is passed whatever its constructor names.
MATCHED_BY_NAME = ("network", "schedule", "grid", "preconditioning", "weight", "density")

_classes: dict[str, dict[str, type]] = defaultdict(dict)
_names: dict[type, dict[str, str]] = {}
_contexts: dict[type, Sequence[str]] = {}
# TEMPORARY: until no caller uses the old names.
_OLD = {("grid", "rho"): "karras", ("preconditioning", "noise"): "epsilon", ("preconditioning", "clean"): "x0"}


def register(
    name: str, *, context: Sequence[str] | None = None, standard_name: str | None = None
) -> Callable[[Class], Class]:
    """Class decorator that gives a schedule, solver, network, codec or any other choice a name.

    The constructor's arguments become the choice's options, as in `--solver name:option=1`, and
    are saved with a model. They may be JSON values, tensors, or other registered choices.

    Args:
        name: the name for flags and saved files.
        context: the constructor's arguments that sigmaspace should supply, such as a network's
            `shape` or an objective's `density`. If it is left out, a network, schedule, grid,
            preconditioning, density or weight is given all that its constructor names, and any
            other kind is given none.
        standard_name: a second name, which is listed and printed in place of the first.
    """
    name = standard_name or name

    def decorate(cls: Class) -> Class:
        kind, plugin = kind_of(cls), not cls.__module__.startswith("sigmaspace.")
        taken = _classes[kind].get(name)
        if taken is not None and "plugin" not in _names[taken]:
            raise InputError(f"sigmaspace already has a {kind} named '{name}'. Register yours under another name.")
        _contexts[cls] = _context_of(cls, context, by_name=plugin and kind in MATCHED_BY_NAME)
        _classes[kind][name], _names[cls] = cls, {"name": name}
        if plugin:
            _names[cls]["plugin"] = Path(inspect.stack(0)[1].filename).name
        if "__init__" in vars(cls) and "__dataclass_fields__" not in vars(cls):
            _remember_arguments(cls)
        return cls

    return decorate


def _context_of(cls: type, declared: Sequence[str] | None, by_name: bool) -> Sequence[str]:
    offered = CONTEXT.get(kind := kind_of(cls), ())
    if unknown := [name for name in declared or () if name not in offered]:
        raise InputError(f"A {kind} has no context '{unknown[0]}'. It can be given: {', '.join(offered) or 'nothing'}.")
    return declared if declared is not None else offered if by_name else ()


def _remember_arguments(cls: Any) -> None:
    """Have instances keep their constructor's arguments, as a dataclass does in its fields."""
    construct = cls.__init__

    @functools.wraps(construct)
    def remember(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        call = inspect.signature(construct).bind(self, *args, **kwargs)
        call.apply_defaults()
        named = list(call.signature.parameters.values())[1:]
        spare: dict[str, Any] = next(
            (call.arguments[entry.name] for entry in named if entry.kind is entry.VAR_KEYWORD), {}
        )
        given = {entry.name: call.arguments[entry.name] for entry in named if entry.kind is not entry.VAR_KEYWORD}
        vars(self)["_arguments"] = given | spare

    cls.__init__ = remember


def load_plugin(file: Path) -> dict[str, Any]:
    """Run a Python file for the sake of its `register` calls, and return what it defines."""
    if not file.is_file():
        raise InputError(f"The plugin {file} does not exist.")
    try:
        return runpy.run_path(str(file))
    except Exception as error:
        raise InputError(f"The plugin {file} failed with {type(error).__name__}: {error}") from error


def load_plugins(files: Any) -> list[Path]:
    """Run the files that the `plugin` option names, and return them."""
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files or ())]
    for path in paths:
        load_plugin(path)
    return paths


def is_loaded(plugin: Path) -> bool:
    """Whether a file of this name has registered a choice, as it does when a program imports it."""
    return any(names.get("plugin") == plugin.name for names in _names.values())


def load_function(text: str) -> Callable[..., Any] | None:
    """The function that `FILE.py:FUNCTION` names, or None if the text has another form."""
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        return None
    if not callable(function := load_plugin(Path(file)).get(name)):
        raise InputError(f"{file} has no function '{name}'. Give FILE.py:FUNCTION.")
    return function


def kind_of(cls: type) -> str:
    """Each kind's base class says what it is. Networks have none: any module will do."""
    return getattr(cls, "kind", "network")


def names(kind: str) -> list[str]:
    return list(_classes[kind])


def saved_name(kind: str, name: str) -> str:
    return name if name in _classes[kind] else _OLD.get((kind, name), name)


standard_name = saved_name


def names_without_options(kind: str) -> list[str]:
    """The names that need no option to be given."""
    return [
        name
        for name, cls in _classes[kind].items()
        if all(option.default is not option.empty for option in inspect.signature(cls).parameters.values())
    ]


def parse(text: str, depth: int = 0) -> dict[str, Any]:
    """'karras:rho=5' -> {'name': 'karras', 'options': {'rho': 5}}."""
    name, _, listed = text.partition(":")
    options = {}
    for option in filter(None, re.split(r",\s*(?=\w+=)", listed)):
        key, _, value = option.partition("=")
        if depth > DEEPEST:
            raise InputError(f"The choice '{name}' is nested more than {DEEPEST} deep.")
        try:
            options[key] = parse(value, depth + 1) if _names_a_choice(key, value) else json.loads(value)
        except InputError:
            raise
        except (ValueError, RecursionError):
            raise InputError(
                f"Cannot read the option '{option[:60]}' of '{name}'. "
                'Write option=value, with a number, true, false, a [list] or a "text" in double quotes.'
            ) from None
    return {"name": name, "options": options}


def _names_a_choice(key: str, value: str) -> bool:
    """An option may share its name with a kind of choice, such as `features`, and still be a plain value."""
    return key in _classes and value[:1].isalpha() and value not in ("true", "false", "null")


def find(kind: str, description: Mapping[str, Any]) -> type:
    name = description["name"] if "plugin" in description else saved_name(kind, description["name"])
    if name in _classes[kind]:
        return _classes[kind][name]
    if plugin := description.get("plugin"):
        raise InputError(
            f"This needs the {kind} '{name}' from the plugin {plugin}. "
            f"Pass --plugin {plugin}, or import it first in Python."
        )
    known = names(kind)
    raise InputError(
        f"There is no {kind} named '{name[:60]}'.{suggestion(name, known)} Choose from: {', '.join(known)}."
    )


def create(kind: str, choice: Any, **context: Any) -> Any:
    """The object that a text or a description stands for. An object stands for itself.

    Of `context`, the class is passed what it was registered to take, unless an option says otherwise.
    """
    if isinstance(choice, type):
        raise InputError(f"The {kind} must be an object, not a class. Pass {choice.__name__}() instead.")
    if not isinstance(choice, str | Mapping):
        return choice
    description = parse(choice) if isinstance(choice, str) else choice
    cls = find(kind, description)
    accepted = inspect.signature(cls).parameters
    options = {key: value for key, value in context.items() if key in _contexts[cls] and key in accepted}
    for key, value in description["options"].items():
        if key not in accepted and not any(entry.kind is entry.VAR_KEYWORD for entry in accepted.values()):
            known, hint = ", ".join(accepted) or "none", suggestion(key, accepted)
            raise InputError(f"The {kind} '{description['name']}' has no option '{key}'.{hint} Its options: {known}.")
        nested = key in _classes and isinstance(value, Mapping) and {"name", "options"} <= value.keys()
        options[key] = create(key, value) if nested else _with_tensors(value)
    try:
        for key in description["options"] if "plugin" not in _names[cls] else ():
            _require_type(key, options[key], accepted[key].annotation)
        return cls(**options)
    except InputError:
        raise
    except (TypeError, ValueError, ArithmeticError, LookupError, RuntimeError) as error:
        raise InputError(
            f"The {kind} '{description['name']}' cannot be made from these options: {str(error).rstrip('.')}."
        ) from error


def _require_type(key: str, value: Any, annotation: Any) -> None:
    """Our own choices say what each option is, so a wrong one is named here, and not deep inside some formula."""
    if not has_type(value, annotation):
        raise TypeError(f"{key} cannot be {str(value)[:60]}")
    if annotation in (int, int | None) and (value or 0) > MAX_OF_A_COUNT:
        raise ValueError(f"{key} can be at most {MAX_OF_A_COUNT:,}")


def has_type(value: Any, annotation: Any) -> bool:
    """Whether a value that was read from JSON or TOML suits an annotation."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return any(has_type(value, one) for one in arguments)
    if origin is Sequence:
        return isinstance(value, list | tuple) and all(has_type(one, *arguments) for one in value)
    if origin is Mapping and arguments:
        return isinstance(value, Mapping) and all(has_type(one, arguments[1]) for one in value.values())
    if origin is typing.Literal:
        return value in arguments
    if origin is float:
        return isinstance(value, int | float) and not math.isnan(value)
    if origin is Any or (origin is bool and value in (0, 1)):
        return True
    return isinstance(value, list | tuple if issubclass(origin, tuple) else origin)


def fitted(choice: Any, examples: Any) -> Any:
    """The result of a choice's `fit`, which must be a choice of the same kind."""
    result, kind = choice.fit(examples), kind_of(type(choice))
    if getattr(result, "kind", None) != kind:
        raise InputError(f"{type(choice).__name__}.fit must return the fitted {kind}, and returned {result!r:.60}.")
    return result


def takes(kind: str, choice: Any, name: str) -> bool:
    """Whether `create` would pass this context to a choice."""
    return isinstance(choice, str) and name in _contexts[find(kind, parse(choice))]


def is_registered(choice: Any) -> bool:
    return type(choice) in _names


def describe(choice: Any) -> dict[str, Any]:
    """The JSON that `create` turns back into this choice."""
    cls = type(choice)
    if not is_registered(choice):
        raise InputError(
            f"The {kind_of(cls)} {cls.__name__} needs a name to be saved under. "
            f'Put @sigmaspace.register("{cls.__name__.lower()}") above its class.'
        )
    fields = dataclasses.fields(choice) if dataclasses.is_dataclass(choice) else ()
    given = getattr(choice, "_arguments", {field.name: getattr(choice, field.name) for field in fields if field.init})
    options = {
        key: describe(value) if key in _classes and (is_registered(value) or hasattr(value, "kind")) else value
        for key, value in given.items()
    }
    try:
        return {**_names[cls], "options": json.loads(json.dumps(options, default=_tensor_as_json))}
    except TypeError as error:
        raise InputError(f"The options of {cls.__name__} cannot be saved: {error}.") from error


def plugins_in(description: Any) -> list[str]:
    """The files that registered the choices in a description, at any depth."""
    if isinstance(description, list):
        return sorted({file for part in description for file in plugins_in(part)})
    if not isinstance(description, Mapping):
        return []
    own = [description["plugin"]] if description.keys() >= {"name", "plugin", "options"} else []
    return sorted({*own, *plugins_in(list(description.values()))})


def _tensor_as_json(value: Any) -> Any:
    """NumPy's numbers become Python's, and its arrays come back as arrays."""
    library = type(value).__module__.partition(".")[0]
    if library not in ("torch", "numpy") or not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} is not a JSON value or a tensor")
    if library == "numpy" and not value.ndim:
        return value.tolist()
    return {f"${library}": value.tolist(), "dtype": str(value.dtype).removeprefix("torch.")}


def _with_tensors(value: Any) -> Any:
    """The inverse of `_tensor_as_json`, at any depth."""
    if isinstance(value, Mapping) and "$torch" in value:
        import torch

        return torch.tensor(value["$torch"], dtype=getattr(torch, value["dtype"]))
    if isinstance(value, Mapping) and "$numpy" in value:
        import numpy as np

        return np.array(value["$numpy"], value["dtype"])
    if isinstance(value, Mapping):
        return {key: _with_tensors(one) for key, one in value.items()}
    return [_with_tensors(one) for one in value] if isinstance(value, list) else value


def as_text(description: Mapping[str, Any]) -> str:
    """A description exactly as it can be typed: the inverse of `parse`."""

    def typed(key: str, value: Any) -> str:
        if key in _classes and isinstance(value, Mapping) and value.get("options") == {}:
            return value["name"]
        # An equals sign inside a text would be taken for the start of the next option.
        return json.dumps(value, separators=(",", ":")).replace("=", r"\u003d")

    options = [f"{key}={typed(key, value)}" for key, value in description["options"].items()]
    return ":".join(filter(None, [description["name"], ",".join(options)]))


def spell(description: Mapping[str, Any], kind: str = "") -> str:
    """A description for people to read, close to what they would type."""

    def spell_value(value: Any) -> str:
        if isinstance(value, Mapping):
            return value.get("name", "{...}")
        if isinstance(value, list | tuple):
            return f"[{len(value)} values]" if len(value) > 8 else f"[{','.join(map(spell_value, value))}]"
        return f"{value:.4g}" if isinstance(value, float) else json.dumps(value)

    options = [f"{key}={spell_value(value)}" for key, value in description["options"].items() if value is not None]
    return ":".join(filter(None, [standard_name(kind, description["name"]), ",".join(options)]))
