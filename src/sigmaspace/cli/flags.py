"""Commands, whose flags are made from the declarations of their options."""

import functools
import inspect
import typing
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sigmaspace.options.common import LoadOptions
from sigmaspace.options.declaration import Option, checked, declared, flag_for, only

if TYPE_CHECKING:
    from sigmaspace.api.model import Model

Command = Callable[..., None]


def flag(help: str, panel: str | None = None, *names: str, metavar: str | None = None, hidden: bool = False) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, metavar=metavar, hidden=hidden, show_default=False)


def argument(help: str) -> Any:
    return typer.Argument(help=help, show_default=False)


DATA = (
    "A folder or zip of images, a TIFF, .npy, .npz, HDF5, NIfTI or IDX file, a table as CSV, Parquet or Excel, or a "
    "folder or quoted pattern of .tar or .parquet shards."
)
ModelSource = Annotated[str, argument("A run, a model file, a diffusers folder or a Hub id.")]
Samples = Annotated[
    Path,
    flag("A folder for one image each, or one file for all: .npy, .h5, .png, .tif, .nii, .csv, .parquet or .xlsx."),
]
Json = Annotated[bool, flag("Print one JSON object.", None, "--json")]


def with_flags(*groups: Any, without: Any = None) -> Callable[[Command], Command]:
    """Decorator that gives a command a flag for each option of some groups, and passes the given ones as keywords."""
    hidden = declared(without) if without else {}
    options = {name: option for name, option in declared(*groups).items() if option.flags != () and name not in hidden}
    flags = {name: option for option in options.values() for name in (option.name, *option.aliases)}

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def run(**values: Any) -> None:
            named = {parameter.name: values.pop(parameter.name) for parameter in own}
            given = {name: _value(flags[name], value) for name, value in values.items() if value not in (None, [])}
            command(**named, **checked(options, given, command.__name__))

        parameters = [*own, *(_parameter(name, option) for name, option in flags.items())]
        typing.cast(Any, run).__signature__ = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _value(option: Option, value: Any) -> Any:
    return option.gather(value) if option.gather else value


def _parameter(name: str, option: Option) -> inspect.Parameter:
    """An alias is a hidden flag, which the help of the standard one names. That keeps the column of flags narrow."""
    is_union = typing.get_origin(option.type) in (typing.Union, UnionType)
    first, *others = [one for one in typing.get_args(option.type) if one is not NoneType] if is_union else [option.type]
    is_plain = not others and first in (bool, int, float, tuple[float, float])
    kind: Any = list[str] if option.gather else first if is_plain else str
    negatable = f"{flag_for(name)}/{flag_for(f'no_{name}')}" if kind is bool else flag_for(name)
    help = option.described + "".join(f" Also named {flag_for(alias)}." for alias in option.aliases)
    metavar = option.metavar or ("NAME" if option.kind else None)
    declaration = flag(help, option.title, *option.flags or [negatable], metavar=metavar, hidden=name != option.name)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, declaration]
    )


def open_model(source: str, options: dict[str, Any]) -> "Model":
    """The model on this process's own device. It takes `load`'s options out of `options`, and opens any guide."""
    from sigmaspace import cluster
    from sigmaspace.api.loading import load
    from sigmaspace.devices import find_device

    loading = only(LoadOptions, options)
    for name in loading:
        del options[name]
    loading["device"] = device = cluster.join(find_device(loading.get("device")))
    model = load(source, **loading)
    if "guide" in options:
        options["guide"] = load(options["guide"], device=device)
    return model
