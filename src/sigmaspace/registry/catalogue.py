"""Which class each name stands for."""

import functools
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sigmaspace.errors import InputError, suggestion

Class = TypeVar("Class", bound=type)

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

#: For each kind, the class of each name.
CLASSES: dict[str, dict[str, type]] = defaultdict(dict)
#: For each class, how a description names it: {"name"}, with "plugin" if a user's file registered it.
NAMES: dict[type, dict[str, str]] = {}
#: For each class, the context that its constructor is passed.
CONTEXTS: dict[type, Sequence[str]] = {}


def register(name: str, *, context: Sequence[str] | None = None) -> Callable[[Class], Class]:
    """Class decorator that gives a schedule, solver, network, codec or any other choice a name.

    The constructor's arguments become the choice's options, as in `--solver name:option=1`, and
    are saved with a model. They may be JSON values, tensors, or other registered choices.

    Args:
        name: the name for flags and saved files.
        context: the constructor's arguments that sigmaspace should supply, such as a network's
            `shape` or an objective's `density`. If it is left out, a network, schedule, grid,
            preconditioning, density or weight is given all that its constructor names, and any
            other kind is given none.
    """

    def decorate(cls: Class) -> Class:
        kind = kind_of(cls)
        taken_by = CLASSES[kind].get(name)
        if taken_by is not None and not is_plugin(taken_by):
            raise InputError(f"sigmaspace already has a {kind} named '{name}'. Register yours under another name.")
        is_built_in = cls.__module__.startswith("sigmaspace.")
        CONTEXTS[cls] = _context_for(kind, context, is_built_in)
        CLASSES[kind][name] = cls
        NAMES[cls] = {"name": name}
        if not is_built_in:
            caller = sys._getframe(1)  # inspect.stack would search every imported module
            NAMES[cls]["plugin"] = Path(caller.f_code.co_filename).name
        if "__init__" in vars(cls) and "__dataclass_fields__" not in vars(cls):
            _remember_arguments(cls)
        return cls

    return decorate


def _context_for(kind: str, declared: Sequence[str] | None, is_built_in: bool) -> Sequence[str]:
    offered = CONTEXT.get(kind, ())
    if declared is None:
        is_matched_by_name = not is_built_in and kind in MATCHED_BY_NAME
        return offered if is_matched_by_name else ()
    for name in declared:
        if name not in offered:
            raise InputError(f"A {kind} has no context '{name}'. It can be given: {', '.join(offered) or 'nothing'}.")
    return declared


def _remember_arguments(cls: Any) -> None:
    """Have instances keep their constructor's arguments in `_arguments`, as a dataclass does in its fields."""
    construct = cls.__init__

    @functools.wraps(construct)
    def construct_and_remember(self: object, *args: object, **kwargs: object) -> None:
        construct(self, *args, **kwargs)
        call = inspect.signature(construct).bind(self, *args, **kwargs)
        call.apply_defaults()
        _, *parameters = call.signature.parameters.values()
        arguments = {}
        for parameter in parameters:
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments.update(call.arguments[parameter.name])
            else:
                arguments[parameter.name] = call.arguments[parameter.name]
        vars(self)["_arguments"] = arguments

    cls.__init__ = construct_and_remember


def find(kind: str, description: Mapping[str, Any]) -> type:
    """Return the class that a description names."""
    name = description["name"]
    if name in CLASSES[kind]:
        return CLASSES[kind][name]
    plugin = description.get("plugin")
    if plugin:
        raise InputError(
            f"This needs the {kind} '{name}' from the plugin {plugin}. "
            f"Pass --plugin {plugin}, or import it first in Python."
        )
    known = names(kind)
    raise InputError(
        f"There is no {kind} named '{name[:60]}'.{suggestion(name, known)} Choose from: {', '.join(known)}."
    )


def kind_of(cls: type) -> str:
    """Each kind's base class says what it is. Networks have none: any module will do."""
    return getattr(cls, "kind", "network")


def is_kind(word: str) -> bool:
    return word in CLASSES


def is_registered(choice: object) -> bool:
    return type(choice) in NAMES


def is_ours(choice: object) -> bool:
    """Whether an object's class is one of sigmaspace's own, and so does only what it declares."""
    return type(choice).__module__.startswith("sigmaspace.")


def is_plugin(cls: type) -> bool:
    return "plugin" in NAMES[cls]


def names(kind: str) -> list[str]:
    return list(CLASSES[kind])


def names_without_options(kind: str) -> list[str]:
    """Return the names of the choices that need no option to be given."""
    return [
        name
        for name, cls in CLASSES[kind].items()
        if all(option.default is not option.empty for option in inspect.signature(cls).parameters.values())
    ]
