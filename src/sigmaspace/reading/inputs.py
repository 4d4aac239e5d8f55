"""The files that a call reads, found from the declarations of its options."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sigmaspace.arrays.formats.array_files import files_behind
from sigmaspace.files import file_of, is_pattern, names_a_path
from sigmaspace.model.base import BaseModel
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.options.declaration import declared
from sigmaspace.options.values import FileText

#: In a list only code is a file. Its other texts are classes or captions.
CODE = re.compile(r"(?s).*\.py(:\w+)?")


def inputs_of(group: Any, options: Mapping[str, Any], *arguments: object) -> list[Path]:
    """Return the paths that a call's `arguments` name, and those of its options that are declared `is_path`.

    A model stands for its own `inputs`, and an array's file also for those that hold its values.
    """
    values = [options.get(name) for name, option in declared(group).items() if option.is_path]
    values += [value for value in options.values() if isinstance(value, FileText)]
    named = [path.absolute() for value in (*arguments, *values) for path in _paths_in(value)]
    return [*named, *(file.absolute() for path in named for file in files_behind(path))]


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, BaseModel):
        yield from value.inputs
    elif isinstance(value, TunedSampler | FileText):
        yield from _paths_in(value.path)
    elif isinstance(value, Mapping):
        for entry in value.values():
            yield from _paths_in(entry)
    elif isinstance(value, list | tuple):
        for entry in value:
            if isinstance(entry, os.PathLike) or (isinstance(entry, str) and CODE.fullmatch(entry)):
                yield from _paths_in(entry)
    elif isinstance(value, str | os.PathLike) and value:
        path = Path(value)
        if names_a_path(path) or names_a_path(file_of(path)) or is_pattern(path):
            yield path
