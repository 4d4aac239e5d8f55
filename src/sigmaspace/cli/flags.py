"""Commands, whose flags are made from the declarations of their options."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sigmaspace.options.common import LoadOptions
from sigmaspace.options.declaration import Option, checked, declared, flag_for, only

if TYPE_CHECKING:
    from sigmaspace.api.model import Model

Command = Callable[..., None]
PLAIN_TYPES = (bool, int, float, tuple[float, float])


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
    """Decorator that gives a command a flag for each option of some groups, and passes the given ones as keywords.

    The options of the group `without` are left out.
    """
    options = {name: option for name, option in declared(*groups).items() if option.flags != ()}
    if without:
        options = {name: option for name, option in options.items() if name not in declared(without)}
    option_of = {name: option for option in options.values() for name in option.names}

    def decorate(command: Command) -> Command:
        *own_parameters, _ = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def run(**values: Any) -> None:
            named = {parameter.name: values.pop(parameter.name) for parameter in own_parameters}
            given = {name: _gathered(option_of[name], value) for name, value in values.items() if _is_given(value)}
            command(**named, **checked(options, given, command.__name__, as_flags=True))

        # typer reads the flags from these.
        parameters = [*own_parameters, *(_parameter(name, option) for name, option in option_of.items())]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _is_given(value: object) -> bool:
    return value is not None and value != []


def _gathered(option: Option, value: Any) -> object:
    if option.gather:
        return option.gather(value)
    return value


def _parameter(name: str, option: Option) -> inspect.Parameter:
    """An alias is a hidden flag, named in the help of the option's own flag. That keeps the column narrow."""
    value_type = _type_for_typer(option)
    if option.flags:
        names = option.flags
    elif value_type is bool:
        names = [f"{flag_for(name)}/{flag_for(f'no_{name}')}"]
    else:
        names = [flag_for(name)]
    metavar = option.metavar
    if option.kind and not metavar:
        metavar = "NAME"
    help = option.described + "".join(f" Also named {flag_for(alias)}." for alias in option.aliases)
    declaration = flag(help, option.title, *names, metavar=metavar, hidden=name != option.name)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type | None, declaration]
    )


def _type_for_typer(option: Option) -> Any:
    """typer converts only the plainest types. Any other value stays text, for the option's own `parse`."""
    if option.gather:
        return list[str]
    for plain in PLAIN_TYPES:
        if option.type in (plain, plain | None):
            return plain
    return str


def open_model(source: str, options: dict[str, Any]) -> "Model":
    """Open the model on this process's own device, and any guide. `load`'s options are taken out of `options`."""
    from sigmaspace import cluster
    from sigmaspace.api.loading import load
    from sigmaspace.devices import find_device

    loading = only(LoadOptions, options)
    for name in loading:
        del options[name]
    device = cluster.join(find_device(loading.get("device")))
    loading["device"] = device
    model = load(source, **loading)
    if "guide" in options:
        options["guide"] = load(options["guide"], device=device)
    return model
