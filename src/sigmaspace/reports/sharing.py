"""Keeping the user's folders off a page, so that it can be shared."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class PathShortener:
    """Takes the folders out of the absolute paths that a run knows of, but for those below the working folder."""

    folders: re.Pattern[str]

    @classmethod
    def of(cls, *places: object) -> Self:
        """`places` are paths, or JSON that holds some."""
        paths = [Path(text) for text in _texts(places) if Path(text).is_absolute()]
        paths += [path.resolve() for path in paths]
        here = Path.cwd()
        folders = {here}
        for path in paths:
            is_below_here = bool(here.name) and path.is_relative_to(here)  # everything is below the root
            if not is_below_here:
                folders.add(path.parent)
        longest_first = sorted((f"{folder}{os.sep}" for folder in folders if folder.name), key=len, reverse=True)
        return cls(re.compile("|".join(map(re.escape, longest_first))))

    def __call__(self, value: Any) -> Any:
        """Text or JSON, with those paths shortened."""
        if isinstance(value, str):
            return self.folders.sub("", value)
        if isinstance(value, Mapping):
            return {key: self(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self(part) for part in value]
        return value


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _texts(part)
