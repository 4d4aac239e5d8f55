"""Where an HDF5 dataset's values are stored. The library reads whatever is missing as zeros, and says nothing."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from sigmaspace.errors import require_extra

#: h5py is an optional dependency, and has no type annotations.
H5File: TypeAlias = Any
H5Dataset: TypeAlias = Any

#: Virtual datasets may be made of others, this many deep.
MAX_DEPTH = 16
REMEDY = "put it back, or copy the values into one file"


def library() -> Any:
    """Import h5py, or say how to install it."""
    return require_extra("h5py", "hdf5")


@dataclass
class DatasetSources:
    """The `files` that hold a dataset's values, and the bytes that each dataset in them takes."""

    files: set[Path] = field(default_factory=set)
    sizes: dict[tuple[Path, str], int] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: H5Dataset) -> Self:
        """Trace a dataset's values, and raise a ValueError that names any part that is missing."""
        sources = cls()
        sources._add(dataset, depth=0)
        return sources

    @property
    def stored_bytes(self) -> int:
        return sum(self.sizes.values())

    def _add(self, dataset: H5Dataset, depth: int) -> None:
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

    def _add_virtual(self, dataset: H5Dataset, depth: int) -> None:
        """In the names of a source, `%b` stands for a number in a series, and `%%` for a percent sign."""
        layout = dataset.id.get_create_plist()
        for index in range(layout.get_virtual_count()):
            file_name = layout.get_virtual_filename(index)
            name = layout.get_virtual_dsetname(index)
            if "%b" in file_name or "%b" in name:
                self._add_series(dataset, file_name, name, depth)
                continue
            with _open_source(dataset, _unescaped(file_name)) as file:
                source = _source_in(file, _unescaped(name))
                _require_large_enough(source, layout, index)
                self._add(source, depth + 1)

    def _add_series(self, dataset: H5Dataset, file_pattern: str, name_pattern: str, depth: int) -> None:
        """A numbered series ends at its first missing member, and the dataset's shape ends with it."""
        for number in range(max(dataset.shape)):
            file_name = _unescaped(file_pattern.replace("%b", str(number)))
            name = _unescaped(name_pattern.replace("%b", str(number)))
            if _find_source(dataset, file_name) is None:
                return
            with _open_source(dataset, file_name) as file:
                if name not in file:
                    return
                self._add(_source_in(file, name), depth + 1)

    def _add_external(self, dataset: H5Dataset) -> None:
        """Raw files, which the library looks for in the working folder unless it is given a prefix."""
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
        remaining = dataset.size * dataset.dtype.itemsize
        for name, offset, size in dataset.external:
            path = Path(prefix, name)
            needed = min(size, remaining)
            remaining -= needed
            if needed and not path.is_file():
                raise ValueError(f"it keeps its values in {path.absolute()}, which is missing; {REMEDY}")
            if needed and path.stat().st_size < offset + needed:
                raise ValueError(f"it keeps its values in {path.absolute()}, which is cut short; copy that again")
            self.files.add(path.resolve())


def broken_link(file: H5File, name: str) -> str | None:
    """A message, if the path to an entry goes through a link whose target is missing."""
    parts = [part for part in name.split("/") if part]
    for end in range(1, len(parts) + 1):
        entry = "/".join(parts[:end])
        if file.get(entry) is not None:
            continue
        link = file.get(entry, getlink=True)
        if isinstance(link, library().ExternalLink):
            return f"its {entry} is a link to {link.path} in {link.filename}, which cannot be opened; {REMEDY}"
        if isinstance(link, library().SoftLink):
            return broken_link(file, link.path) or f"its {entry} is a link to {link.path}, which is missing"
        break
    return None


def _unescaped(name: str) -> str:
    return name.replace("%%", "%")


def _find_source(dataset: H5Dataset, name: str) -> Path | None:
    """Look for the file of a virtual dataset's source, in the library's own order of search."""
    own = Path(dataset.file.filename)
    if name == ".":
        return own
    path = Path(name)
    if path.is_absolute():
        if path.is_file():
            return path
        path = Path(path.name)

    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
    prefixes.append(os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()))
    folders = [Path(prefix) for prefix in prefixes if prefix]
    folders += [own.parent, Path(), own.resolve().parent]
    for folder in folders:
        if (folder / path).is_file():
            return folder / path
    return None


def _open_source(dataset: H5Dataset, name: str) -> H5File:
    path = _find_source(dataset, name)
    if path is None:
        raise ValueError(f"it takes values from {name}, which is missing; {REMEDY}")
    try:
        return library().File(path, "r")
    except OSError as error:
        raise ValueError(f"it takes values from {path}, which cannot be opened ({error})") from error


def _source_in(file: H5File, name: str) -> H5Dataset:
    source = file.get(name)
    if not isinstance(source, library().Dataset):
        cause = broken_link(file, name) or f"it has no dataset {name}"
        raise ValueError(f"it takes values from {file.filename}, and {cause}")
    return source


def _require_large_enough(source: H5Dataset, layout: Any, index: int) -> None:
    """A source that was still being written has fewer values than the mapping `index` of a `layout` takes."""
    try:
        selection = layout.get_virtual_srcspace(index)
        if selection.get_select_type() == library().h5s.SEL_ALL:
            is_short = source.size < layout.get_virtual_vspace(index).get_select_npoints()
        else:
            _, last_corner = selection.get_select_bounds()
            is_short = bool(np.greater_equal(last_corner, source.shape).any())
    except (RuntimeError, TypeError):  # a selection with no end takes whatever there is, and an empty one nothing
        return
    if is_short:
        place = f"{source.name} in {source.file.filename}"
        raise ValueError(f"it takes more values from {place} than that has; copy that file again")


def _count_mapped(dataset: H5Dataset) -> int:
    """How many examples of a virtual dataset lie within the bounds of some source."""
    layout = dataset.id.get_create_plist()
    spaces = map(layout.get_virtual_vspace, range(layout.get_virtual_count()))
    try:
        bounds = sorted(space.get_select_bounds() for space in spaces if space.get_select_npoints())
    except RuntimeError:  # a selection with no end
        return len(dataset)
    count = 0
    counted_up_to = 0
    for first_corner, last_corner in bounds:
        start = max(first_corner[0], counted_up_to)
        stop = last_corner[0] + 1
        count += max(stop - start, 0)
        counted_up_to = max(counted_up_to, stop)
    return count


def _count_written(dataset: H5Dataset) -> int:
    """How many examples were stored. If the dataset has a fill value of its own, unwritten ones may be meant."""
    if not dataset.is_virtual and not dataset.id.get_storage_size():
        return 0
    if dataset.id.get_create_plist().fill_value_defined() == library().h5d.FILL_VALUE_USER_DEFINED:
        return len(dataset)
    if dataset.is_virtual:
        return _count_mapped(dataset)
    if not dataset.chunks:
        return len(dataset)
    starts: set[int] = set()
    dataset.id.chunk_iter(lambda chunk: starts.add(chunk.chunk_offset[0]))
    return sum(min(dataset.chunks[0], len(dataset) - start) for start in starts)


def _require_written(dataset: H5Dataset) -> None:
    """A writer that stopped early leaves room for examples that it never stored."""
    written = _count_written(dataset)
    if written < len(dataset):
        raise ValueError(
            f"{len(dataset) - written:,} of the {len(dataset):,} examples of its {dataset.name} were never written; "
            "write them, or resize the dataset"
        )
