import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from sigmaspace.cli.flags import DATA, argument, flag, with_flags
from sigmaspace.errors import InputError, Unfinished, printable
from sigmaspace.options.training import TrainOptions

#: EX_TEMPFAIL of sysexits.h: try again.
UNFINISHED = 75


@with_flags(TrainOptions)
def train(
    data: Annotated[str | None, argument(f"{DATA} It may also be a registered source.")] = None,
    out: Annotated[Path | None, flag("The run's folder.", metavar="RUN")] = None,
    **options: Any,
) -> None:
    """Train a model. The same command again resumes it, and a larger budget extends it.

    Ctrl-C, SIGTERM and SIGUSR1 save the run, and exit with status 75.
    """
    if None in (data, out) and "config" not in options:
        missing = "--out" if data else "DATA"
        raise typer.BadParameter("Give it, or a --config file that has it.", param_hint=missing)
    from sigmaspace.api import train as api
    from sigmaspace.api.train_options import given_options

    if out is None and not given_options(data, out, cast(TrainOptions, options))[1]:
        raise InputError("Give a folder for the run (--out), or a config file that names it.")
    with exiting_if_unfinished():
        api.train(data, out, **options)


@contextmanager
def exiting_if_unfinished() -> Iterator[None]:
    try:
        yield
    except Unfinished as stopped:
        print(printable(stopped), file=sys.stderr)
        sys.exit(UNFINISHED)
