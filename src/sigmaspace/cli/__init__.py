"""The `sigmaspace` command. It parses, calls the library and prints, and imports torch only to do work."""

import io
import re
import sys
import warnings
from importlib.metadata import version
from typing import Annotated, Any

import typer

from sigmaspace.cli import (
    demo,
    distill,
    edit,
    evaluate,
    export,
    likelihood,
    push,
    report,
    restore,
    sample,
    study,
    train,
    tune,
)
from sigmaspace.errors import InputError, Notice, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
for module in (demo, train, sample, tune, distill, edit, restore, evaluate, likelihood, report, study, export, push):
    app.command()(getattr(module, module.__name__.rpartition(".")[2]))


def _show_version(asked: bool) -> None:
    if asked:
        print(version("sigmaspace"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train and sample diffusion models: any noise schedule, any prediction type, any sampler."""


def main(arguments: list[str] | None = None) -> None:
    usual = warnings.showwarning

    def show(message: Any, category: type[Warning], *details: Any) -> None:
        if category is Notice:
            print(f"Notice: {message}", file=sys.stderr)
        else:
            usual(printable(message), category, *details)

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(action="always", category=Notice):
            warnings.showwarning = show  # type: ignore[assignment]
            app(arguments, prog_name="sigmaspace")
    except (InputError, OSError) as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        # PyTorch has no one type for this: the CPU's and MPS's allocators raise a plain RuntimeError.
        if not (isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error))):
            raise
        print("Error: There is not enough memory. Lower --batch, --micro-batch or --size.", file=sys.stderr)
        sys.exit(1)
