"""What a page leaves out, so that it can be shared."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self


class Shown(NamedTuple):
    """Whether a page may show samples, real examples, and any of a table's values."""

    samples: bool
    real: bool
    values: bool = True


@dataclass(frozen=True)
class PathShortener:
    """Takes the folders out of the absolute paths that a run knows of, but for those below the working folder."""

    folders: re.Pattern[str]

    @classmethod
    def of(cls, *places: Any) -> Self:
        """`places` are paths, or JSON that holds some."""
        paths = [Path(text) for text in _texts(places) if Path(text).is_absolute()]
        here = Path.cwd()
        paths += [path.resolve() for path in paths]
        folders = {here if path.is_relative_to(here) and here.name else path.parent for path in paths} | {here}
        longest_first = sorted((f"{folder}{os.sep}" for folder in folders if folder.name), key=len, reverse=True)
        return cls(re.compile("|".join(map(re.escape, longest_first))))

    def __call__(self, value: Any) -> Any:
        """Text or JSON, with those paths shortened."""
        if isinstance(value, Mapping):
            return {key: self(one) for key, one in value.items()}
        if isinstance(value, list | tuple):
            return [self(one) for one in value]
        return self.folders.sub("", value) if isinstance(value, str) else value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping | list | tuple):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(one)
