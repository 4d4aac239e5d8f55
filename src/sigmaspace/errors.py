"""How sigmaspace tells a user that something is amiss."""

import importlib
import warnings
from typing import Any


class InputError(ValueError):
    """Input that sigmaspace cannot use. The message names the cause and the remedy."""


class Unfinished(KeyboardInterrupt):
    """A signal stopped a run, which is saved. The same call goes on from there."""


class Notice(UserWarning):
    """Something that a user should know, though the work goes on."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def require_extra(module: str, extra: str) -> Any:
    """A module that an optional extra provides. Each extra needs one package."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = "transformers" if extra == "metrics" else extra
        raise InputError(f"This needs sigmaspace's {extra} extra. Run: pip install {package}") from error


def require_positive(**values: float | None) -> None:
    """Refuse any named value that is zero, negative or not finite. None means "not given"."""
    for name, value in values.items():
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"{name} must be a finite number above zero, not {value}.")
