"""Where an HDF5 dataset's values are stored. The library reads whatever is missing as zeros, and says nothing."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from sigmaspace.errors import require_extra

#: Virtual datasets may be made of others, this many deep.
MAX_DEPTH = 16
RESTORE = "put it back, or copy the values into one file"


def library() -> Any:
    return require_extra("h5py", "hdf5")


@dataclass
class Sources:
    """The `files` that hold a dataset's values, and the bytes that each dataset in them takes."""

    files: set[Path] = field(default_factory=set)
    sizes: dict[tuple[Path, str], int] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Any) -> Self:
        """Raises a ValueError that names any part that is missing."""
        sources = cls()
        sources._add(dataset, depth=0)
        return sources

    @property
    def stored_bytes(self) -> int:
        return sum(self.sizes.values())

    def _add(self, dataset: Any, depth: int) -> None:
        path = Path(dataset.file.filename).resolve()
        if (path, dataset.name) in self.sizes:
            return
        if depth > MAX_DEPTH:
            raise ValueError(f"its virtual datasets refer to each other in a circle, or over {MAX_DEPTH} deep")
        self.files.add(path)
        if dataset.is_virtual:
            self._add_virtual(dataset, depth)
        elif dataset.external:
            self._add_external(dataset)
        if depth == 0 and not dataset.external:
            _require_written(dataset)
        self.sizes[path, dataset.name] = 0 if dataset.is_virtual else dataset.id.get_storage_size()

    def _add_virtual(self, dataset: Any, depth: int) -> None:
        layout = dataset.id.get_create_plist()
        for index in range(layout.get_virtual_count()):
            file_name, name = layout.get_virtual_filename(index), layout.get_virtual_dsetname(index)
            if "%b" not in file_name + name:
                with _open_source(dataset, file_name.replace("%%", "%")) as file:
                    source = _source_in(file, name.replace("%%", "%"))
                    _require_large_enough(source, layout, index)
                    self._add(source, depth + 1)
                continue
            # A numbered series ends at its first missing member, and the dataset's shape ends with it.
            for number in range(max(dataset.shape)):
                numbered = [text.replace("%b", str(number)).replace("%%", "%") for text in (file_name, name)]
                if _find_source(dataset, numbered[0]) is None:
                    break
                with _open_source(dataset, numbered[0]) as file:
                    if numbered[1] not in file:
                        break
                    self._add(_source_in(file, numbered[1]), depth + 1)

    def _add_external(self, dataset: Any) -> None:
        """Raw files, which the library looks for in the working folder unless it is given a prefix."""
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
        remaining = dataset.size * dataset.dtype.itemsize
        for name, offset, size in dataset.external:
            path = Path(prefix, name)
            needed = min(size, remaining)
            remaining -= needed
            if needed and not path.is_file():
                raise ValueError(f"it keeps its values in {path.absolute()}, which is missing; {RESTORE}")
            if needed and path.stat().st_size < offset + needed:
                raise ValueError(f"it keeps its values in {path.absolute()}, which is cut short; copy that again")
            self.files.add(path.resolve())


def broken_link(file: Any, name: str) -> str | None:
    """What is amiss, if the way to an entry leads through a link to nothing."""
    parts = [part for part in name.split("/") if part]
    for end in range(1, len(parts) + 1):
        entry = "/".join(parts[:end])
        if file.get(entry) is not None:
            continue
        link = file.get(entry, getlink=True)
        if isinstance(link, library().ExternalLink):
            return f"its {entry} is a link to {link.path} in {link.filename}, which cannot be opened; {RESTORE}"
        if isinstance(link, library().SoftLink):
            return broken_link(file, link.path) or f"its {entry} is a link to {link.path}, which is missing"
        break
    return None


def _find_source(dataset: Any, name: str) -> Path | None:
    """The library's own order of search. Of a full path that is not there, it tries the last part."""
    own = Path(dataset.file.filename)
    if name == ".":
        return own
    if Path(name).is_absolute() and Path(name).is_file():
        return Path(name)
    relative = Path(name).name if Path(name).is_absolute() else name
    listed = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
    prefixes = [*filter(None, listed), os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())]
    folders: list[str | Path] = [*filter(None, prefixes), own.parent, Path(), own.resolve().parent]
    return next((path for folder in folders if (path := Path(folder, relative)).is_file()), None)


def _open_source(dataset: Any, name: str) -> Any:
    path = _find_source(dataset, name)
    if path is None:
        raise ValueError(f"it takes values from {name}, which is missing; {RESTORE}")
    try:
        return library().File(path, "r")
    except OSError as error:
        raise ValueError(f"it takes values from {path}, which cannot be opened ({error})") from error


def _source_in(file: Any, name: str) -> Any:
    source = file.get(name)
    if not isinstance(source, library().Dataset):
        cause = broken_link(file, name) or f"it has no dataset {name}"
        raise ValueError(f"it takes values from {file.filename}, and {cause}")
    return source


def _require_large_enough(source: Any, layout: Any, index: int) -> None:
    """A source that was still being written has fewer values than are mapped from it."""
    try:
        selection = layout.get_virtual_srcspace(index)
        if selection.get_select_type() == library().h5s.SEL_ALL:
            is_short = source.size < layout.get_virtual_vspace(index).get_select_npoints()
        else:
            is_short = bool(np.greater_equal(selection.get_select_bounds()[1], source.shape).any())
    except (RuntimeError, TypeError):  # a selection with no end takes whatever there is, and an empty one nothing
        return
    if is_short:
        place = f"{source.name} in {source.file.filename}"
        raise ValueError(f"it takes more values from {place} than that has; copy that file again")


def _count_mapped(dataset: Any) -> int:
    """How many examples of a virtual dataset lie within the bounds of some source."""
    layout = dataset.id.get_create_plist()
    spaces = map(layout.get_virtual_vspace, range(layout.get_virtual_count()))
    try:
        bounds = sorted(space.get_select_bounds() for space in spaces if space.get_select_npoints())
    except RuntimeError:  # a selection with no end
        return len(dataset)
    count = end = 0
    for first, last in bounds:
        count += max(last[0] + 1 - max(first[0], end), 0)
        end = max(end, last[0] + 1)
    return count


def _require_written(dataset: Any) -> None:
    """A writer that stopped early leaves room for examples that it never stored. A chosen fill value may be meant."""
    written = len(dataset) if dataset.is_virtual or dataset.id.get_storage_size() else 0
    has_own_fill = dataset.id.get_create_plist().fill_value_defined() == library().h5d.FILL_VALUE_USER_DEFINED
    if dataset.is_virtual and not has_own_fill:
        written = _count_mapped(dataset)
    elif dataset.chunks and written and not has_own_fill:
        starts: set[int] = set()
        dataset.id.chunk_iter(lambda chunk: starts.add(chunk.chunk_offset[0]))
        written = sum(min(dataset.chunks[0], len(dataset) - start) for start in starts)
    if written < len(dataset):
        raise ValueError(
            f"{len(dataset) - written:,} of the {len(dataset):,} examples of its {dataset.name} were never written; "
            "write them, or resize the dataset"
        )
