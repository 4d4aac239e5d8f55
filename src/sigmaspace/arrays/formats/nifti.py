"""NIfTI files, through nibabel. Voxels keep the order of their axes, and results keep their place in the world."""

import gzip
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sigmaspace.arrays.formats.array_files import MAX_UNPACKED_BYTES
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, check_expansion
from sigmaspace.errors import InputError, notify, require_extra

ENDINGS = (".nii", ".nii.gz")
LONGEST_AXIS = 2**15 - 1
BAD_AFFINE = "its header does not say where its voxels lie; save it again with a valid sform or qform"


def library() -> Any:
    return require_extra("nibabel", "nifti")


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS)


class Placement(NamedTuple):
    """Where an example came from: its file's header, and its index along the third axis if it is one slice.

    Results are stored in the header's type if they are `like_the_example`, and otherwise in their own.
    """

    header: Any
    slice: int | None = None
    like_the_example: bool = True


def compare_orientations(ours: Sequence[Placement], theirs: Sequence[Placement]) -> None:
    """Give notice if the axes of scans that are matched voxel by voxel point in different directions."""
    for pair in zip(ours, theirs, strict=False):
        codes = ["".join(map(str, library().aff2axcodes(one.header.get_best_affine()))) for one in pair]
        if codes[0] != codes[1]:
            notify(
                f"A scan has the orientation {codes[0]}, and its mask or condition {codes[1]}. They are matched voxel "
                "by voxel, and not in the world. If both affines are right, reorient one of them."
            )
            return


class Scan:
    """A file whose header has been read. Its axes are x, y, z, then time, and then channels.

    It holds a volume for each time, or with `in_slices` an image for each z and time.
    """

    def __init__(self, path: Path, in_slices: bool) -> None:
        self.path = path
        library()  # first, so that its absence is not blamed on the file
        try:
            _check_sizes(path)
            self.image = _load(path)
        except Exception as error:  # nibabel and gzip raise their own exception types
            raise self._unreadable(error) from error
        if len(shape := self.image.shape) > 5 or self.image.get_data_dtype().kind not in "uifc":
            raise InputError(f"{path} must hold numbers on at most five axes. Save it in that form.")
        x, y, self.depth, self.times, self.channels = (*shape, 1, 1, 1, 1)[:5]
        self.in_slices, proxy = in_slices, self.image.dataobj
        self.size: tuple[int, ...] = (x, y) if in_slices else (x, y, self.depth)
        stored = self.image.get_data_dtype().newbyteorder("=")
        self.dtype = stored if (proxy.slope, proxy.inter) == (1, 0) else np.result_type(stored, np.float32)
        if math.prod(shape) * self.dtype.itemsize > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Split it into parts.")

    @property
    def placements(self) -> list[Placement]:
        slices = range(self.depth) if self.in_slices else [None]
        return [Placement(self.image.header, index) for index in slices] * self.times

    def examples(self) -> np.ndarray:
        """[N, *size, channels], in the units that the header's slope and intercept give."""
        try:
            values = np.asarray(self.image.dataobj, self.dtype)
        except Exception as error:
            raise self._unreadable(error) from error
        return np.moveaxis(values.reshape(*self.size, -1, self.channels, order="F"), -2, 0)

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"{self.path} cannot be read as NIfTI: {' '.join(str(error).split()).rstrip('.')}.")


def _check_sizes(path: Path) -> None:
    """From the header alone, since nibabel makes room for whatever that claims before it reads any of it."""
    nibabel = library()
    with nibabel.openers.ImageOpener(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    kinds = [kind for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header) if kind.may_contain_header(start)]
    if not kinds:
        raise ValueError("it has no NIfTI header")
    header = kinds[0](start[: kinds[0].sizeof_hdr], check=False)
    if int(header["datatype"]) not in nibabel.nifti1.data_type_codes.value_set():
        raise ValueError(f"its header names an unknown type of value, {header['datatype']}")
    shape = header.get_data_shape()
    if min(shape) < 1:
        raise ValueError(f"its header gives it the shape {shape}")
    opened = header.get_data_offset() + math.prod(shape) * header.get_data_dtype().itemsize
    stored = path.stat().st_size
    if path.suffix.lower() != ".gz" and opened > stored:
        raise ValueError(f"it is too short for the shape {shape} in its header")
    check_expansion(opened, stored, ARRAY_ALLOWANCE)


def _load(path: Path) -> Any:
    """The image, with a header from which the place of any result can be computed."""
    try:
        with np.errstate(all="ignore"):
            image = library().load(path)
    except ValueError as error:
        raise ValueError(f"{BAD_AFFINE} ({error})") from error
    if not _is_finite(image.header.get_best_affine):
        raise ValueError(BAD_AFFINE)
    return image


def _is_finite(read: Callable[[], np.ndarray]) -> bool:
    """Whether one of a header's transforms can be computed."""
    try:
        with np.errstate(all="ignore"):
            affine = read()
    except (ValueError, library().spatialimages.HeaderDataError):
        return False
    return bool(np.isfinite(affine).all())


def _move(header: Any, original: Any, to_old_voxels: np.ndarray) -> None:
    """Give a result's header the two transforms of the original's. One that is bad was unused, and is marked so."""
    best = original.get_best_affine() @ to_old_voxels
    if _is_finite(original.get_qform):
        header.set_qform(original.get_qform() @ to_old_voxels, int(original["qform_code"]))
    else:  # which still sets the voxels' sizes
        sizes = np.linalg.norm(best[:3, :3], axis=0)
        header.set_qform(np.diag([*np.where(sizes > 0, sizes, 1), 1]), 0)
    if _is_finite(original.get_sform):
        header.set_sform(original.get_sform() @ to_old_voxels, int(original["sform_code"]))
    else:
        header.set_sform(best, 0)


def as_nifti(values: np.ndarray, placement: Placement | None, name: str, mark: str = "") -> bytes:
    """The file of values [x, y, z, time, channels], which cover the same part of the world as the example did.

    nibabel scales floats to fit an integer type.
    """
    nibabel, size = library(), values.shape[:3]
    values = values.reshape(values.shape[: max([3, *(axis + 1 for axis, n in enumerate(values.shape) if n > 1)])])
    values = values.astype({"bool": "uint8", "float16": "float32"}.get(values.dtype.name, values.dtype), copy=False)
    if placement is None:
        image = nibabel.Nifti1Image(values, np.eye(4), dtype=values.dtype)
    else:
        header, index, is_alike = placement
        kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        dtype = header.get_data_dtype() if is_alike and header.get_data_dtype().kind != "c" else values.dtype
        image, voxel = kind(values, None, header, dtype=dtype), np.divide((*header.get_data_shape(), 1, 1)[:3], size)
        voxel[2] = voxel[2] if index is None else 1
        to_old_voxels = nibabel.affines.from_matvec(np.diag(voxel), (voxel - 1) / 2 + (0, 0, index or 0))
        _move(image.header, header, to_old_voxels)
        image.header["cal_min"] = image.header["cal_max"] = 0  # a viewer's window, which suited only the input
    image.header["descrip"] = mark
    content = image.to_bytes()
    return gzip.compress(content, 1, mtime=0) if name.lower().endswith(".gz") else content
