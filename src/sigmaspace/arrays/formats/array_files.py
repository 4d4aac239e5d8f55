"""Reading the array in a `.npy`, `.npz`, HDF5, MATLAB or IDX file. The format is recognised by its contents."""

from pathlib import Path

import numpy as np

from sigmaspace.arrays.formats import hdf5, matlab
from sigmaspace.arrays.formats.idx import IDX_MAGIC, read_idx
from sigmaspace.arrays.formats.npy import NPY_MAGIC, read_npz
from sigmaspace.errors import InputError, notify
from sigmaspace.files import file_of

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\3\4"


def holds_array(path: Path) -> bool:
    file = file_of(path)
    if _first_bytes(file).startswith((NPY_MAGIC, GZIP_MAGIC, ZIP_MAGIC, IDX_MAGIC)):
        return True
    return hdf5.is_hdf5(file) or matlab.is_matlab(file)


def read_array(path: Path) -> np.ndarray:
    """Read a `.npy` file (memory-mapped), an IDX file (gzipped or not), or `FILE[:NAME]` for `.npz`, HDF5 or MATLAB."""
    if not holds_array(path):
        raise InputError(f"{path} is not a .npy, .npz, HDF5, MATLAB or IDX file. Save the array with numpy.save.")
    file, name = _split_name(path)
    try:
        if _first_bytes(file) != NPY_MAGIC:
            return _read_unmapped(file, name)
        array = np.load(file, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except Exception as error:  # the header parser and each decompressor raise their own exception types
        raise InputError(f"{file} cannot be read as an array of numbers: {str(error).rstrip('.')}.") from error

    unread = file.stat().st_size - array.offset - array.nbytes
    if unread:
        notify(
            f"{file} has {unread:,} bytes after its first array, which are not read. Save all examples as one array."
        )
    return array


def files_behind(path: Path) -> list[Path]:
    """The other files in which an HDF5 dataset keeps its values. Any other path has none."""
    file, name = _split_name(path)
    try:
        if file.is_file() and hdf5.is_hdf5(file):
            return hdf5.files_behind(file, name)
    except Exception:  # whatever is wrong with the file is reported when it is read
        pass
    return []


def _read_unmapped(file: Path, name: str | None) -> np.ndarray:
    start = _first_bytes(file)
    if start.startswith(ZIP_MAGIC):
        return read_npz(file, name)
    if hdf5.is_hdf5(file):
        return hdf5.read_hdf5(file, name)
    if matlab.is_matlab(file):
        raise matlab.unsupported_version(file)
    return read_idx(file, is_gzipped=start.startswith(GZIP_MAGIC))


def _split_name(path: Path) -> tuple[Path, str | None]:
    """Split `FILE:NAME` into the file and the name of an array in it."""
    file = file_of(path)
    if file == path:
        return file, None
    return file, path.as_posix().removeprefix(f"{file.as_posix()}:")


def _first_bytes(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Give the path of a file.")
    with path.open("rb") as file:
        return file.read(len(NPY_MAGIC))
