"""Reading and writing NIfTI files, through nibabel.

Voxels keep the order of their axes, and results keep their place in the world. A header has two transforms from voxels
to the world, its qform and its sform, and either may be unused.
"""

import gzip
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sigmaspace.arrays.formats.unpacking import MAX_UNPACKED_BYTES
from sigmaspace.data.expansion import ARRAY_ALLOWANCE, check_expansion
from sigmaspace.errors import InputError, notify, require_extra

#: nibabel is an optional dependency. These are of version 1 or 2 of the format.
NiftiImage: TypeAlias = Any
NiftiHeader: TypeAlias = Any

ENDINGS = (".nii", ".nii.gz")
LONGEST_AXIS = 2**15 - 1
#: The types that NIfTI lacks, and what they are written as.
SUBSTITUTE_DTYPES = {"bool": "uint8", "float16": "float32"}
BAD_AFFINE = "its header does not say where its voxels lie; save it again with a valid sform or qform"


def library() -> Any:
    """Import nibabel, or say how to install it."""
    return require_extra("nibabel", "nifti")


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS)


class Placement(NamedTuple):
    """Where an example came from: its file's header, and its index along the third axis if it is one slice.

    Results are stored in the header's type if they are `like_the_example`, and otherwise in their own.
    """

    header: NiftiHeader
    slice: int | None = None
    like_the_example: bool = True

    @property
    def scan_size(self) -> tuple[int, ...]:
        """The whole scan's lengths along x, y and z."""
        return _five_axes(self.header.get_data_shape())[:3]

    @property
    def orientation(self) -> str:
        """The directions in which the axes point, such as "RAS"."""
        return "".join(map(str, library().aff2axcodes(self.header.get_best_affine())))


def compare_orientations(scans: Sequence[Placement], partners: Sequence[Placement]) -> None:
    """Give notice if the axes of scans that are matched voxel by voxel point in different directions."""
    for scan, partner in zip(scans, partners, strict=False):
        if scan.orientation != partner.orientation:
            notify(
                f"A scan has the orientation {scan.orientation}, and its mask or condition {partner.orientation}. They "
                "are matched voxel by voxel, and not in the world. If both affines are right, reorient one of them."
            )
            return


class Scan:
    """A file whose header has been read. Its axes are x, y, z, then time, and then channels.

    It holds a volume for each time, or with `in_slices` an image for each z and time.
    """

    def __init__(self, path: Path, in_slices: bool) -> None:
        self.path = path
        self.in_slices = in_slices
        library()  # first, so that its absence is not blamed on the file
        try:
            _check_sizes(path)
            self.image = _load(path)
        except Exception as error:  # nibabel and gzip raise their own exception types
            raise self._unreadable(error) from error

        shape = self.image.shape
        if len(shape) > 5 or self.image.get_data_dtype().kind not in "uifc":
            raise InputError(f"{path} must hold numbers on at most five axes. Save it in that form.")
        x, y, self.depth, self.times, self.channels = _five_axes(shape)
        self.size: tuple[int, ...] = (x, y) if in_slices else (x, y, self.depth)
        self.dtype = _scaled_dtype(self.image)
        if math.prod(shape) * self.dtype.itemsize > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Split it into parts.")

    @property
    def placements(self) -> list[Placement]:
        """One for each example."""
        if not self.in_slices:
            return [Placement(self.image.header)] * self.times
        return [Placement(self.image.header, index) for index in range(self.depth)] * self.times

    def examples(self) -> np.ndarray:
        """[N, *size, channels], in the units that the header's slope and intercept give."""
        try:
            values = np.asarray(self.image.dataobj, self.dtype)
        except Exception as error:
            raise self._unreadable(error) from error
        return np.moveaxis(values.reshape(*self.size, -1, self.channels, order="F"), -2, 0)

    def _unreadable(self, error: Exception) -> InputError:
        cause = " ".join(str(error).split()).rstrip(".")
        return InputError(f"{self.path} cannot be read as NIfTI: {cause}.")


def as_nifti(values: np.ndarray, placement: Placement | None, name: str, mark: str = "") -> bytes:
    """The contents of a file of values [x, y, z, time, channels], gzipped if its `name` says so.

    The values cover the same part of the world as the example with this `placement` did, at any resolution. The `mark`
    becomes the header's description.
    """
    size = values.shape[:3]
    while values.ndim > 3 and values.shape[-1] == 1:
        values = values[..., 0]
    values = values.astype(SUBSTITUTE_DTYPES.get(values.dtype.name, values.dtype), copy=False)

    if placement is None:
        image = library().Nifti1Image(values, np.eye(4), dtype=values.dtype)
    else:
        image = _image_like(placement, values)
        _set_transforms(image.header, placement.header, _to_original_voxels(placement, size))
    image.header["descrip"] = mark

    content = image.to_bytes()
    if name.lower().endswith(".gz"):
        return gzip.compress(content, compresslevel=1, mtime=0)
    return content


def _five_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1, 1, 1, 1)[:5]


def _scaled_dtype(image: NiftiImage) -> np.dtype:
    """The type of the values once the header's slope and intercept have been applied."""
    stored = image.get_data_dtype().newbyteorder("=")
    if image.dataobj.slope == 1 and image.dataobj.inter == 0:
        return stored
    return np.result_type(stored, np.float32)


def _check_sizes(path: Path) -> None:
    """Check the header alone, since nibabel makes room for whatever that claims before it reads any of it."""
    header = _read_unchecked_header(path)
    if int(header["datatype"]) not in library().nifti1.data_type_codes.value_set():
        raise ValueError(f"its header names an unknown type of value, {header['datatype']}")
    shape = header.get_data_shape()
    if min(shape) < 1:
        raise ValueError(f"its header gives it the shape {shape}")

    opened_bytes = header.get_data_offset() + math.prod(shape) * header.get_data_dtype().itemsize
    stored_bytes = path.stat().st_size
    if path.suffix.lower() != ".gz" and opened_bytes > stored_bytes:
        raise ValueError(f"it is too short for the shape {shape} in its header")
    check_expansion(opened_bytes, stored_bytes, ARRAY_ALLOWANCE)


def _read_unchecked_header(path: Path) -> NiftiHeader:
    nibabel = library()
    with nibabel.openers.ImageOpener(path) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    for header_class in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if header_class.may_contain_header(start):
            return header_class(start[: header_class.sizeof_hdr], check=False)
    raise ValueError("it has no NIfTI header")


def _load(path: Path) -> NiftiImage:
    """The image, with a header from which the place of any result can be computed."""
    try:
        with np.errstate(all="ignore"):
            image = library().load(path)
    except ValueError as error:
        raise ValueError(f"{BAD_AFFINE} ({error})") from error
    if not _is_valid(image.header.get_best_affine):
        raise ValueError(BAD_AFFINE)
    return image


def _is_valid(get_transform: Callable[[], np.ndarray]) -> bool:
    """Whether one of a header's transforms can be computed, and is finite."""
    try:
        with np.errstate(all="ignore"):
            affine = get_transform()
    except (ValueError, library().spatialimages.HeaderDataError):
        return False
    return bool(np.isfinite(affine).all())


def _image_like(placement: Placement, values: np.ndarray) -> NiftiImage:
    """An image with a copy of the example's header. nibabel scales floats to fit an integer type."""
    nibabel = library()
    header = placement.header
    dtype = header.get_data_dtype()
    if dtype.kind == "c" or not placement.like_the_example:
        dtype = values.dtype
    image_class = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = image_class(values, None, header, dtype=dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0  # a viewer's window, which suited only the input
    return image


def _to_original_voxels(placement: Placement, size: tuple[int, ...]) -> np.ndarray:
    """The affine map from the voxel indices of a result of this size to those of the scan that it came from."""
    scale = np.divide(placement.scan_size, size)
    shift = (scale - 1) / 2  # the outer edges coincide, and an index stands for a voxel's centre
    if placement.slice is not None:
        scale[2] = 1
        shift[2] = placement.slice
    return library().affines.from_matvec(np.diag(scale), shift)


def _set_transforms(header: NiftiHeader, original: NiftiHeader, to_original_voxels: np.ndarray) -> None:
    """Give a result's header the original's two transforms. An invalid one was unused, and gets the code 0."""
    best = original.get_best_affine() @ to_original_voxels
    if _is_valid(original.get_qform):
        header.set_qform(original.get_qform() @ to_original_voxels, int(original["qform_code"]))
    else:  # even an unused qform sets the voxels' sizes
        voxel_sizes = np.linalg.norm(best[:3, :3], axis=0)
        header.set_qform(np.diag([*np.where(voxel_sizes > 0, voxel_sizes, 1), 1]), 0)
    if _is_valid(original.get_sform):
        header.set_sform(original.get_sform() @ to_original_voxels, int(original["sform_code"]))
    else:
        header.set_sform(best, 0)
