"""The `sigmaspace` command. It parses, calls the library and prints, and imports torch only to do work."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from sigmaspace.cli import demo, likelihood, sample, study, train
from sigmaspace.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
for command in (demo.demo, train.train, sample.sample, likelihood.likelihood, study.study):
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
    try:
        app(arguments, prog_name="sigmaspace")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
