"""How an option is declared, and how the keywords of a call are checked against the declarations.

A group of options is a TypedDict, so that editors complete them. Each of its fields is annotated with an `Option`.
"""

import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, TypeVar, cast

from sigmaspace.errors import InputError, UnknownOption, suggestion

Group = TypeVar("Group")
Function = TypeVar("Function", bound=Callable[..., Any])

FLAG = re.compile(r"(?<![\w/-])(?:--[a-z][a-z-]*|-n)\b")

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
        aliases: other names for the keyword and the flag, which are in wide use.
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
        if self.default is True:
            return f"{self.help} Default: on."
        return f"{self.help} Default: {self.default}."

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases

    @property
    def flag(self) -> str:
        """The flag that messages name."""
        if self.flags:
            return self.flags[0]
        return flag_for(self.name)

    @property
    def keywords_by_flag(self) -> dict[str, str]:
        """How each of its flags is written in Python."""
        flags = self.flags or [flag_for(self.name)]
        if self.type not in (bool, bool | None):
            return dict.fromkeys(flags, f"{self.name}=...")
        return dict.fromkeys(flags, f"{self.name}=True") | {flag_for(f"no_{self.name}"): f"{self.name}=False"}

    @property
    def type_name(self) -> str:
        return re.sub(r"\b(typing|collections\.abc)\.", "", inspect.formatannotation(self.type))


def flag_for(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def titled(title: str) -> Callable[[Group], Group]:
    """Class decorator that lists a group's own options under a heading of `--help`."""

    def decorate(group: Group) -> Group:
        for name, annotation in group.__annotations__.items():
            value_type, option = typing.get_args(annotation)
            group.__annotations__[name] = Annotated[value_type, replace(option, title=option.title or title)]
        return group

    return decorate


def declared(*groups: Any) -> dict[str, Option]:
    """Return the options of some groups, by name."""
    options = {}
    for group in groups:
        for name, annotation in group.__annotations__.items():
            value_type, option = typing.get_args(annotation)
            options[name] = replace(option, name=name, type=value_type)
    return options


def by_own_names(options: Mapping[str, Option], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Return the given values under the options' own names in place of any alias, without those that are None."""
    if given.keys() <= options.keys():
        return {name: value for name, value in given.items() if value is not None}
    own_names = {alias: name for name, option in options.items() for alias in (name, *option.aliases)}
    values: dict[str, Any] = {}
    for alias, value in given.items():
        if alias not in own_names:
            raise UnknownOption(f"{owner} has no option '{alias[:60]}'.{_hint(alias, options, own_names)}")
        name = own_names[alias]
        if value is not None and values.setdefault(name, value) is not value:
            raise InputError(f"{' and '.join([name, *options[name].aliases])} are one option. Give only one of them.")
    return values


def _hint(unknown: str, options: Mapping[str, Option], accepted: Iterable[str]) -> str:
    if unknown in _options_of.get("load", ()):
        return " Give it to `load` instead."
    for name, option in options.items():
        if unknown in option.known_as:
            return suggestion(name, accepted)
    return suggestion(unknown, accepted)


def checked(
    options: Mapping[str, Option], given: Mapping[str, Any], owner: str, as_flags: bool = False
) -> dict[str, Any]:
    """Return the given values by their options' own names, with any text parsed and every value checked.

    A refusal names the keyword, or with `as_flags` the flag.
    """
    values = {}
    for name, value in by_own_names(options, given, owner).items():
        option = options[name]
        shown_name = option.flag if as_flags else name
        values[name] = _parsed(option, shown_name, value)
        if option.check:
            option.check(shown_name, values[name])
    return values


def _parsed(option: Option, shown_name: str, value: object) -> object:
    if isinstance(value, str) and option.parse:
        return option.parse(value)
    if isinstance(value, str) and option.type in (int, float, bool, int | None, float | None, bool | None):
        raise InputError(f"{shown_name} must be of type {option.type_name}, not the text '{value[:60]}'.")
    if isinstance(value, float) and option.type in (int, int | None):
        if not value.is_integer():
            raise InputError(f"{shown_name} must be a whole number, not {value}.")
        return int(value)
    return value


def with_defaults(group: type[Group], given: Mapping[str, Any]) -> Group:
    return cast(
        Group, _defaults(cast(Any, group)) | {name: value for name, value in given.items() if value is not None}
    )


@functools.cache
def _defaults(group: Any) -> dict[str, Any]:
    return {name: option.default for name, option in declared(group).items() if option.default is not None}


def only(group: type[Group], given: Mapping[str, Any]) -> Group:
    """Return those of the given options that belong to a group."""
    return cast(Group, {name: value for name, value in given.items() if name in group.__annotations__})


def accepts(group: Any, **other_names: str) -> Callable[[Function], Function]:
    """Decorator for a function that takes `**options: Unpack[group]`.

    It checks the keywords of each call, and lists them in the function's signature and docstring, for `help`.
    `other_names` are aliases of the function's own parameters, such as nfe="evals". An option that has the name of
    one of those parameters is left out.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *own_parameters, _ = signature.parameters.values()
        own_names = [parameter.name for parameter in own_parameters]
        options = {name: option for name, option in declared(group).items() if name not in own_names}
        # With the function's own parameters, so that a message can suggest those too.
        known = {name: Option("", name=name) for name in own_names} | options
        _options_of[function.__name__] = [name for option in options.values() for name in option.names]

        @functools.wraps(function)
        def checking(*arguments: Any, **keywords: Any) -> Any:
            named = {name: keywords.pop(name) for name in own_names if name in keywords}
            aliased = {name: keywords.pop(alias) for alias, name in other_names.items() if alias in keywords}
            try:
                return function(*arguments, **named, **aliased, **checked(known, keywords, function.__name__))
            except InputError as error:
                _note_keywords(error, known.values())
                raise

        vars(checking)["__signature__"] = _signature_with(signature, options.values())
        vars(checking)["options"] = options
        checking.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:\n" + "\n".join(map(_entry, options.values()))
        return cast(Function, checking)

    return decorate


def _note_keywords(error: InputError, options: Iterable[Option]) -> None:
    """Tell a Python caller the keyword for each flag that a message names.

    It is a note, which a traceback shows and the command does not. So the message, which may quote the user's own
    text, is never altered.
    """
    keywords = {flag: keyword for option in options for flag, keyword in option.keywords_by_flag.items()}
    named = dict.fromkeys(flag for flag in FLAG.findall(str(error)) if flag in keywords)
    if named and not hasattr(error, "__notes__"):
        error.add_note("In Python, " + ", and ".join(f"{flag} is {keywords[flag]}" for flag in named) + ".")


def _signature_with(signature: inspect.Signature, options: Iterable[Option]) -> inspect.Signature:
    """Return a signature that ends in `**options` with each of them spelt out."""
    *own_parameters, _ = signature.parameters.values()
    keywords = [
        inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=option.type)
        for option in options
    ]
    aliases = inspect.Parameter("aliases", inspect.Parameter.VAR_KEYWORD)
    return signature.replace(parameters=[*own_parameters, *keywords, aliases])


def _entry(option: Option) -> str:
    text = f"{option.name}: {option.described}"
    if option.aliases:
        text += f" Also named {', '.join(option.aliases)}."
    return textwrap.fill(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 8)
