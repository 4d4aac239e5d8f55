"""Checking the values of options, and reading them from text."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError, notify, require_at_most, require_positive
from sigmaspace.files import names_a_path
from sigmaspace.files.text import read_text

#: Called with the name of an option, as a keyword or a flag, and its value.
Check = Callable[[str, Any], None]
LARGEST_INTEGER = 2**63 - 1
#: One field of a line of CSV, with its comma.
QUOTED_OR_BARE = re.compile(r'\s*(?:"((?:[^"]|"")*)"\s*|([^,]*)),')
NAME_AND_VALUE = re.compile(r"(?s)(?P<name>[\w-]+)=(?P<value>.*)")
#: It is split at the first equals sign with no backslash, since a value such as <=50K may hold another.
COLUMN_AND_VALUE = re.compile(r"(?s)(?P<column>.*?)(?<!\\)=(?P<value>.*)")


class FileText(str):
    """The text that an option's `parse` made of a file, which is still an input of the job."""

    path: Path


def positive(maximum: float | None = None) -> Check:
    def check(name: str, value: float) -> None:
        require_positive(**{name: value})
        if maximum is not None:
            require_at_most(maximum, **{name: value})

    return check


def zero_or_more(name: str, value: int) -> None:
    if value < 0:
        raise InputError(f"{name} must be zero or more, not {value}.")
    require_at_most(LARGEST_INTEGER, **{name: value})


def seed(name: str, value: int) -> None:
    if not 0 <= value <= LARGEST_INTEGER:
        raise InputError(f"{name} must be from 0 to 2^63 - 1, not {value}.")


def fraction(name: str, value: float) -> None:
    if not 0 <= value < 1:
        raise InputError(f"{name} is a fraction from 0 to below 1, not {value}.")


def function(name: str, value: object) -> None:
    if not callable(value):
        raise InputError(f"{name} must be a function, not {str(value)[:60]!r}.")


def texts(name: str, value: object) -> None:
    if not (isinstance(value, Sequence) and all(isinstance(entry, str) for entry in value)):
        raise InputError(f"{name} must be a text or a list of texts, not {value!r:.60}.")


def switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r:.60}.")


def mapping(name: str, value: object) -> None:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict with an entry for each column, not {str(value)[:60]!r}.")


def texts_or_mapping(name: str, value: object) -> None:
    are_texts = isinstance(value, Sequence) and all(isinstance(entry, str) for entry in value)
    if not (are_texts or isinstance(value, Mapping)):
        raise InputError(f"{name} must be texts such as 'age>65', or a dict by column, not {str(value)[:60]!r}.")


def one_of(*choices: str) -> Check:
    def check(name: str, value: str) -> None:
        if value not in choices:
            raise InputError(f"There is no {name.lstrip('-')} named '{value}'. Choose from: {', '.join(choices)}.")

    return check


def numbers(what: str) -> Callable[[str], list[float]]:
    def parse(text: str) -> list[float]:
        try:
            return [float(part) for part in text.replace(",", " ").split()]
        except ValueError as error:
            raise InputError(f"{what} must hold numbers, separated by commas or spaces: {error}.") from error

    return parse


def bounds(text: str) -> Sequence[float | None]:
    if text == "none":
        return [None, None]
    return numbers("--bounds")(text)


def names(text: str) -> list[str]:
    """Names separated by commas, and quoted as in a CSV file if they hold one. A name may hold a line break."""
    if not text:
        return []
    fields = QUOTED_OR_BARE.findall(f"{text},")
    return [(quoted.replace('""', '"') or bare).strip() for quoted, bare in fields]


def by_name(texts: list[str]) -> str | dict[str, str]:
    """One value, or several as NAME=VALUE."""
    matches = [NAME_AND_VALUE.fullmatch(text) for text in texts if not names_a_path(text)]
    pairs = [match for match in matches if match]
    if len(pairs) == len(texts):
        return {pair["name"]: pair["value"] for pair in pairs}
    if pairs:
        raise InputError("A flag was repeated both with and without a name. Write each of them as NAME=VALUE.")
    if len(texts) > 1:
        notify(f"Only the last value of a repeated flag is used: {texts[-1]}. To give several, write NAME=VALUE.")
    return texts[-1]


def by_column(texts: list[str]) -> dict[str, str]:
    """Several values, each as COLUMN=VALUE."""
    pairs: dict[str, str] = {}
    for text in texts:
        pair = COLUMN_AND_VALUE.fullmatch(text)
        if not pair:
            raise InputError(f"'{text}' has no equals sign. Write COLUMN=VALUE.")
        name = pair["column"].replace("\\=", "=")
        value = pair["value"]
        if pairs.setdefault(name, value) != value:
            raise InputError(f"The column '{name}' is given both '{pairs[name]}' and '{value}'. Give it one of them.")
    return pairs


def guidances(texts: list[str]) -> list[float | str]:
    """Each adds to the earlier ones, except that a weight replaces an earlier weight."""
    values = [number_or_text(text) for text in texts]
    weights = [index for index, value in enumerate(values) if isinstance(value, float)]
    return [value for index, value in enumerate(values) if index not in weights[:-1]]


def is_betas_file(text: str) -> bool:
    return Path(text).suffix.lower() in (".npy", ".txt")


def schedule(text: str) -> str:
    """A file stands for the table of the betas in it."""
    if not is_betas_file(text):
        return text
    table = FileText(f"table:betas={json.dumps(_read_betas(Path(text)))}")
    table.path = Path(text)
    return table


def _read_betas(file: Path) -> list[float]:
    if file.suffix.lower() == ".txt":
        return numbers(str(file))(read_text(file).text)
    import numpy as np  # here, so that `--help` is instant

    try:
        # Mapping it refuses a header that claims more than the file holds, before any memory is taken.
        return np.lib.format.open_memmap(file, mode="r").astype(float, casting="same_kind").ravel().tolist()
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{file} cannot be read as an array of betas ({error}). Save it with numpy.save.") from error


def grid(text: str) -> str:
    """Numbers stand for the list of those noise levels."""
    if not re.match(r"[0-9.]", text):
        return text
    return f"list:sigmas={json.dumps(numbers('--grid')(text))}"


def number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
