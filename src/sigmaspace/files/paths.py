"""What a path that a user gives stands for: a file, a part of a file, or a pattern."""

import glob
import os
import re
from pathlib import Path

from sigmaspace.errors import InputError

#: The file that marks a folder as a run's.
RUN_FILE = "run.json"
#: FILE.h5:GROUP/NAME, whose part may hold slashes.
PART_OF_HDF5 = re.compile(r"(?is)(?P<file>.*?\.(?:h5|hdf5?|he5|nxs|nc|mat)):.*")
#: The end of FILE.npz:NAME and the like.
NAMED_PART = re.compile(r"(?i)(?P<suffix>\.(?:py|npz|xls[xmb]?|ods)):[^:]*$")
WILDCARD = re.compile(r"[*?]|\[.+\]")
#: WebDataset's way to name a numbered series of files.
RANGE = re.compile(r"\{(?P<first>\d{1,9})\.\.(?P<last>\d{1,9})\}")
MAX_IN_A_RANGE = 1_000_000


def cache_folder() -> Path:
    """Return the folder that caches decoded data, teacher trajectories and the tuned samplers of Hub models."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SIGMASPACE_CACHE") or home / "sigmaspace")


def paths_among(*sources: object) -> list[Path]:
    """Return the data sources that are paths rather than objects in memory. A dict stands for its values."""
    values: list[object] = []
    for source in sources:
        if isinstance(source, dict):
            values += source.values()
        else:
            values.append(source)
    return [Path(value) for value in values if isinstance(value, str | os.PathLike)]


def names_a_path(text: str | Path) -> bool:
    """Whether some text is the path of something that exists. `Path.exists` raises if it is too long to be one."""
    return os.path.exists(text)  # noqa: PTH110


def file_of(source: Path) -> Path:
    """Return the file of `FILE.npz:NAME`, `FILE.h5:GROUP/NAME`, `FILE.py:NAME` or `BOOK.xlsx:SHEET`."""
    part_of_hdf5 = PART_OF_HDF5.fullmatch(os.fspath(source))
    if part_of_hdf5:
        return Path(part_of_hdf5["file"])
    if not source.name:
        return source
    return source.with_name(NAMED_PART.sub(r"\g<suffix>", source.name))


def is_pattern(path: Path) -> bool:
    """Return whether a path names nothing as it stands, and has a wildcard or a range such as `{000..099}`."""
    return not os.path.lexists(file_of(path)) and (_has_wildcard(path) or bool(RANGE.search(path.name)))


def matching(pattern: Path) -> list[Path]:
    """Return what a glob matches, or else every path that a range in a file's name spells, even if some are missing."""
    numbers = RANGE.search(pattern.name)
    if numbers is None:
        return _globbed(pattern)
    series = range(int(numbers["first"]), int(numbers["last"]) + 1)
    if len(series) > MAX_IN_A_RANGE:
        raise InputError(f"The range in {pattern} is past the limit of {MAX_IN_A_RANGE:,} files. Shorten it.")
    digits = len(numbers["first"])
    paths = [pattern.with_name(pattern.name.replace(numbers[0], f"{number:0{digits}}", 1)) for number in series]
    if _has_wildcard(pattern):
        return [match for path in paths for match in _globbed(path)]
    return paths


def _has_wildcard(path: Path) -> bool:
    return bool(WILDCARD.search(_missing_part(path)))


def _globbed(pattern: Path) -> list[Path]:
    root = _nearest_folder(pattern)
    names = glob.glob(_missing_part(pattern), root_dir=root, recursive=True)  # noqa: PTH207 (Path matches hidden files)
    return sorted(root / name for name in names)


def _nearest_folder(path: Path) -> Path:
    return next((folder for folder in path.parents if names_a_path(os.fspath(folder))), Path(path.anchor))


def _missing_part(path: Path) -> str:
    """The part of a path that does not exist. A folder that exists may have brackets in its own name."""
    return os.fspath(path.relative_to(_nearest_folder(path)))
