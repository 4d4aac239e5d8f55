"""Checking the values of options, and reading them from text."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sigmaspace.errors import InputError, notify, require_at_most, require_positive
from sigmaspace.files import names_a_path
from sigmaspace.files.text import read_text

Check = Callable[[str, Any], None]
LARGEST_INTEGER = 2**63 - 1


class FileText(str):
    """The text that an option's `parse` made of a file, which is still an input of the job."""

    path: Path


def positive(most: float | None = None) -> Check:
    def check(name: str, value: float) -> None:
        require_positive(**{name: value})
        if most is not None:
            require_at_most(most, **{name: value})

    return check


def zero_or_more(name: str, value: int) -> None:
    if value < 0:
        raise InputError(f"{name} must be zero or more, not {value}.")
    require_at_most(LARGEST_INTEGER, **{name: value})


def seed(name: str, value: int) -> None:
    if not 0 <= value <= LARGEST_INTEGER:
        raise InputError(f"The {name} must be from 0 to 2^63 - 1, not {value}. Give another with --seed.")


def fraction(name: str, value: float) -> None:
    if not 0 <= value < 1:
        raise InputError(f"{name} is a fraction from 0 to below 1, not {value}.")


def function(name: str, value: Any) -> None:
    if not callable(value):
        raise InputError(f"{name} must be a function, not {str(value)[:60]!r}.")


def mapping(name: str, value: Any) -> None:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict with an entry for each column, not {str(value)[:60]!r}.")


def texts_or_mapping(name: str, value: Any) -> None:
    are_texts = isinstance(value, Sequence) and all(isinstance(one, str) for one in value)
    if not (are_texts or isinstance(value, Mapping)):
        raise InputError(f"{name} must be texts such as 'age>65', or a dict by column, not {str(value)[:60]!r}.")


def one_of(*choices: str) -> Check:
    def check(name: str, value: str) -> None:
        if value not in choices:
            raise InputError(f"There is no {name} named '{value}'. Choose from: {', '.join(choices)}.")

    return check


def numbers(what: str) -> Callable[[str], list[float]]:
    def parse(text: str) -> list[float]:
        try:
            return [float(part) for part in text.replace(",", " ").split()]
        except ValueError as error:
            raise InputError(f"{what} must hold numbers, separated by commas or spaces: {error}.") from error

    return parse


def bounds(text: str) -> list[Any]:
    return [None, None] if text == "none" else numbers("--bounds")(text)


def names(text: str) -> list[str]:
    """Names separated by commas, and quoted as in a CSV file if they hold one. A name may hold a line break."""
    names = re.findall(r'\s*(?:"((?:[^"]|"")*)"\s*|([^,]*)),', f"{text},") if text else []
    return [(quoted.replace('""', '"') or bare).strip() for quoted, bare in names]


def by_name(texts: list[str]) -> str | dict[str, str]:
    """One value, or several as NAME=VALUE."""
    pairs = [not names_a_path(text) and re.fullmatch(r"(?s)([\w-]+)=(.*)", text) for text in texts]
    if all(pairs):
        return {pair[1]: pair[2] for pair in pairs if pair}
    if any(pairs):
        raise InputError("A flag was repeated both with and without a name. Write each of them as NAME=VALUE.")
    if texts[1:]:
        notify(f"Only the last value of a repeated flag is used: {texts[-1]}. To give several, write NAME=VALUE.")
    return texts[-1]


def by_column(texts: list[str]) -> dict[str, str]:
    """COLUMN=VALUE, split at the first equals sign with no backslash, since a value such as <=50K may hold another."""
    pairs: dict[str, str] = {}
    for text in texts:
        if not (pair := re.fullmatch(r"(?s)(.*?)(?<!\\)=(.*)", text)):
            raise InputError(f"'{text}' has no equals sign. Write COLUMN=VALUE.")
        name, value = pair[1].replace("\\=", "="), pair[2]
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
    from sigmaspace.arrays.formats.array_files import holds_array, read_array

    file = Path(text)
    betas = read_array(file).ravel().tolist() if holds_array(file) else numbers(text)(read_text(file).text)
    table = FileText(f"table:betas={json.dumps(betas)}")
    table.path = file
    return table


def grid(text: str) -> str:
    """Numbers stand for the list of those noise levels."""
    return f"list:sigmas={json.dumps(numbers('--grid')(text))}" if re.match(r"[0-9.]", text) else text


def number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
