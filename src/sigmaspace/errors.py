"""How sigmaspace tells a user that something is amiss."""

import difflib
import importlib
import re
import warnings
from collections.abc import Iterable
from typing import Any

#: All control characters but the tab and the line feed; those that reorder text; and bytes that were not text.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
#: What each extra installs, where that is not the package of its own name.
EXTRAS = {
    "metrics": "transformers",
    "text": "transformers",
    "tables": "pandas scikit-learn",
    "hdf5": "h5py",
    "nifti": "nibabel",
    "shards": "datasets",
    "onnx": "onnx onnxscript",
    "transport": "scipy",
}


class InputError(ValueError):
    """Raised for input that sigmaspace cannot use. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


class UnknownOption(InputError, TypeError):
    """A keyword, or a key of a config file, that names no option."""


class Unfinished(KeyboardInterrupt):
    """Raised when a signal stops a run, which is saved first. The same call resumes it."""


class Notice(UserWarning):
    """The category of sigmaspace's warnings, after which the work goes on."""


def printable(text: object) -> str:
    """Return text with its control characters escaped, so that a name from a file cannot command a terminal."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def notify(message: str) -> None:
    """Warn with a `Notice`, which the command prints as one line."""
    warnings.warn(printable(message), Notice, stacklevel=2)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, after a space. It is empty if no name is near."""
    nearest = difflib.get_close_matches(name[:60].lower(), list(known), n=1)
    if not nearest:
        return ""
    return f" Did you mean '{nearest[0]}'?"


def require_extra(module: str, extra: str) -> Any:
    """Import a module that an optional extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs sigmaspace's {extra} extra. Run: pip install {EXTRAS.get(extra, extra)}"
        ) from error


def require_positive(**values: float | None) -> None:
    """Refuse any named value that is zero, negative or not finite. None means "not given"."""
    for name, value in values.items():
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"{name} must be a finite number above zero, not {value}.")


def require_at_most(maximum: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and value > maximum:
            raise InputError(f"{name} can be at most {maximum:,}, not {value:,}.")
