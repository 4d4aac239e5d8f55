"""How an option is declared, and how the keywords of a call are checked against the declarations.

A group of options is a TypedDict, so that editors complete them. Each of its fields is annotated with an `Option`.
"""

import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeVar, cast

from sigmaspace.errors import InputError, UnknownOption, suggestion

Group = TypeVar("Group")
Function = TypeVar("Function", bound=Callable[..., Any])

#: The keywords that each public function accepts.
_options_of: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Option:
    """All that is said of an option, from which its keyword, its flag, its help and its checks follow.

    Attributes:
        help: one or two sentences. They say how the value is chosen, if there is no fixed `default`.
        check: called with the name and the value, to refuse a bad one.
        parse: turns a value that is given as text into the value itself.
        gather: makes the flag repeatable, and turns the list of its texts into the value.
        aliases: other names for the keyword and the flag.
        known_as: what other tools call it. These are not accepted, but lead to its name.
        flags: the flags, if they are not the names. With none, the option is only for Python.
        is_path: whether text may name an input, which no output replaces. In a config file it is relative to that file.
        kind: the kind of registered choice that it takes.
        on_resume: whether a run may go on with another value. A "free" option does not shape the
            result, an "adjustable" one suits it to the machine, and a "growing" one may only rise.
        inherited: whether the model that `init` names has already fixed it.
    """

    help: str
    default: Any = None
    check: Callable[[str, Any], None] | None = None
    parse: Callable[[str], Any] | None = None
    gather: Callable[[list[str]], Any] | None = None
    aliases: Sequence[str] = ()
    known_as: Sequence[str] = ()
    flags: Sequence[str] | None = None
    metavar: str | None = None
    is_path: bool = False
    kind: str | None = None
    on_resume: Literal["fixed", "free", "adjustable", "growing"] = "fixed"
    inherited: bool = False
    # These three come from the field that it annotates.
    name: str = ""
    type: Any = None
    title: str | None = None

    @property
    def described(self) -> str:
        if self.default is None or self.default is False:
            return self.help
        return f"{self.help} Default: {'on' if self.default is True else self.default}."

    @property
    def type_name(self) -> str:
        return re.sub(r"\b(typing|collections\.abc)\.", "", inspect.formatannotation(self.type))


def flag_for(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def titled(title: str) -> Callable[[Group], Group]:
    """Class decorator that lists a group's own options under a heading of `--help`."""

    def decorate(group: Group) -> Group:
        for name, annotation in group.__annotations__.items():
            kind, option = typing.get_args(annotation)
            group.__annotations__[name] = Annotated[kind, replace(option, title=option.title or title)]
        return group

    return decorate


def declared(*groups: Any) -> dict[str, Option]:
    """The options of some groups, by name."""
    fields = {name: typing.get_args(one) for group in groups for name, one in group.__annotations__.items()}
    return {name: replace(option, name=name, type=kind) for name, (kind, option) in fields.items()}


def standard_names(options: Mapping[str, Option], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The given values under their standard names, without those that are None."""
    names = {alias: name for name, option in options.items() for alias in (name, *option.aliases)}
    values: dict[str, Any] = {}
    for alias, value in given.items():
        if alias not in names:
            meant = (name for name, one in options.items() if alias in one.known_as)
            hint = suggestion(next(meant, alias), names)
            hint = " Give it to `load` instead." if alias in _options_of.get("load", ()) else hint
            raise UnknownOption(f"{owner} has no option '{alias[:60]}'.{hint}")
        if value is not None and values.setdefault(name := names[alias], value) is not value:
            raise InputError(f"{' and '.join([name, *options[name].aliases])} are one option. Give only one of them.")
    return values


def checked(options: Mapping[str, Option], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """The same, with any text parsed and every value checked."""
    values = {}
    for name, value in standard_names(options, given, owner).items():
        option = options[name]
        if isinstance(value, str) and option.parse:
            value = option.parse(value)
        elif isinstance(value, str) and option.type in (int, float, bool, int | None, float | None, bool | None):
            raise InputError(f"{name} must be of type {option.type_name}, not the text '{value[:60]}'.")
        elif isinstance(value, float) and option.type in (int, int | None):
            if not value.is_integer():
                raise InputError(f"{name} must be a whole number, not {value}.")
            value = int(value)
        if option.check:
            option.check(name, value)
        values[name] = value
    return values


def with_defaults(group: type[Group], given: Mapping[str, Any]) -> Group:
    defaults = {name: option.default for name, option in declared(group).items() if option.default is not None}
    return cast(Group, defaults | {name: value for name, value in given.items() if value is not None})


def only(group: type[Group], given: Mapping[str, Any]) -> Group:
    """Those of the given options that belong to a group."""
    return cast(Group, {name: value for name, value in given.items() if name in group.__annotations__})


def accepts(group: Any, **other_names: str) -> Callable[[Function], Function]:
    """Decorator for a function that takes `**options: Unpack[group]`.

    It checks the keywords of each call, and lists them in the function's signature and docstring, for `help`.
    `other_names` are aliases of the function's own parameters, such as nfe="evals". An option that has the name of
    one of those parameters is left out.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        own_names = [parameter.name for parameter in own]
        options = {name: option for name, option in declared(group).items() if name not in own_names}
        _options_of[function.__name__] = [name for one in options.values() for name in (one.name, *one.aliases)]

        @functools.wraps(function)
        def checking(*arguments: Any, **keywords: Any) -> Any:
            named = {name: keywords.pop(name) for name in own_names if name in keywords}
            aliased = {name: keywords.pop(alias) for alias, name in other_names.items() if alias in keywords}
            known = {name: Option("") for name in own_names} | options  # so that these are suggested too
            return function(*arguments, **named, **aliased, **checked(known, keywords, function.__name__))

        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=option.type)
            for name, option in options.items()
        ]
        aliases = inspect.Parameter("aliases", inspect.Parameter.VAR_KEYWORD)
        cast(Any, checking).__signature__ = signature.replace(parameters=[*own, *keywords, aliases])
        cast(Any, checking).options = options
        checking.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:\n" + "\n".join(map(_entry, options.values()))
        return cast(Function, checking)

    return decorate


def _entry(option: Option) -> str:
    also = f" Also named {', '.join(option.aliases)}." if option.aliases else ""
    return textwrap.fill(
        f"{option.name}: {option.described}{also}", 110, initial_indent=" " * 4, subsequent_indent=" " * 8
    )
