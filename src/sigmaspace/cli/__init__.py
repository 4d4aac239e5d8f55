"""The `sigmaspace` command. It parses, calls the library and prints, and imports torch only to do work."""

import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Annotated, Any, NoReturn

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

#: In the order of `--help`.
COMMANDS = (
    demo.demo,
    train.train,
    sample.sample,
    tune.tune,
    distill.distill,
    edit.edit,
    restore.restore,
    evaluate.evaluate,
    likelihood.likelihood,
    report.report,
    study.study,
    export.export,
    push.push,
)
#: PyTorch has no one type for this: the CPU's and MPS's allocators raise a plain RuntimeError.
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
for command in COMMANDS:
    app.command()(command)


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
    """Run the command. A user's mistake ends it with one line, and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with _printing_notices():
            app(arguments, prog_name="sigmaspace")
    except (InputError, OSError) as error:
        _fail(printable(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        _fail("There is not enough memory. Lower --batch, --micro-batch or --size.")


@contextmanager
def _printing_notices() -> Iterator[None]:
    """Print each `Notice` as one line. Other warnings are shown as usual."""
    show_as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *details: Any) -> None:
        if category is Notice:
            print(f"Notice: {message}", file=sys.stderr)
        else:
            show_as_usual(printable(message), category, *details)

    with warnings.catch_warnings(action="always", category=Notice):
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def _fail(message: str) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
