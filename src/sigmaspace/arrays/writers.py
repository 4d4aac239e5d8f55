"""Writing samples as they come, so that memory holds one batch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.arrays.formats import hdf5, hdf5_sources, nifti
from sigmaspace.arrays.formats.image_files import Storage, as_one_scan, fits_png, write_png, write_tiff
from sigmaspace.arrays.pictures import channels_last, contact_sheet, is_picture, stretched
from sigmaspace.arrays.sample_folders import replaced_by, write_folder
from sigmaspace.data.spooling import PendingSamples, require_room_for, spooled
from sigmaspace.errors import InputError, notify
from sigmaspace.files import NoRoom, atomic, require_disk
from sigmaspace.files.outputs import Output
from sigmaspace.tables.io.sources import WRITTEN_ENDINGS
from sigmaspace.tables.io.writing import require_room, write_sheets
from sigmaspace.tables.output import as_numbers, as_sheet, numbers_type, require_numeric, require_rows

MAX_ON_A_SHEET, SOFTWARE = 1024, "sigmaspace"
OTHER_ENDINGS = (".jpg", ".jpeg", ".npz", ".pt")
SYNONYMS = {".tiff": ".tif", ".hdf5": ".h5"}
#: The least that a file takes on most disks.
BLOCK_BYTES = 4096


def ending_of(out: Path) -> str | None:
    """The kind of file that a place is, or None for a folder."""
    ending = ".nii.gz" if out.name.lower().endswith(".nii.gz") else out.suffix.lower()
    ending = SYNONYMS.get(ending, ending)
    # A folder with such a name has always been written in.
    return ending if ending in WRITERS and not (ending in ARRAY_FILES and out.is_dir()) else None


def output_for(
    out: Path, overwrite: bool, inputs: Iterable[Path], flag: str = "--out", job: str | None = None
) -> Output:
    """The place for some samples, which is a folder unless its ending names a kind of file."""
    return Output(out, overwrite, inputs, is_folder=ending_of(out) is None, flag=flag, job=job)


@contextmanager
def owning(outputs: Mapping[Output, Sequence[PendingSamples]]) -> Iterator[None]:
    """Own the places of a job's samples, which come in a run for each size. Every refusal comes before any is made.

    A place with no samples is a file that the job writes itself.
    """

    def require_suitable() -> None:
        for output, runs in outputs.items():
            _require_suitable_for(runs, output)

    def require_free() -> None:
        in_folders = {output: replaced_by(runs, output) for output, runs in outputs.items() if output.is_folder}
        for output in outputs:
            output.refuse_existing(in_folders.get(output, [output.path]))

    cluster.on_rank_zero(require_suitable)
    with ExitStack() as stack:
        for output in outputs:
            stack.enter_context(output.owned(cluster.on_rank_zero))
        cluster.on_rank_zero(require_free)
        try:
            yield
        except InputError as error:
            # The same seed would fail again, unless the cause is a full disk or a process that was lost.
            if not isinstance(error, NoRoom) and cluster.world_size() == 1:
                for output in outputs:
                    output.forget_unused_seed()
            raise


def write_samples(runs: Sequence[PendingSamples], output: Output) -> None:
    """Make samples, and write them to the file or the folder that the job is `owning`. A killed job goes on."""
    out, ending = output.path, ending_of(output.path)
    if ending in (None, ".png") and not cluster.rank() and output.inputs.enclose(out):
        notify(f"{out} is inside a folder of the data, and will be read as part of it. Move it afterwards.")
    if ending is None:
        write_folder(runs, out)
        return
    with spooled(runs[0], out) as made:
        cluster.on_rank_zero(lambda: WRITERS[ending](made.part(range(len(made.seeds))), made, out))


def _require_suitable_for(runs: Sequence[PendingSamples], output: Output) -> None:
    if runs[1:] and not output.is_folder:
        raise InputError(f"The results differ in size, so {output.path} cannot hold them all. Name a folder.")
    for samples in runs:
        _require_suitable(samples, output.path)
    output.require_suitable()


def _require_suitable(samples: PendingSamples, out: Path) -> None:
    writer, codec, count = WRITERS.get(ending_of(out) or ""), samples.codec, len(samples.seeds)
    endings = ".csv, .parquet or .xlsx" if codec.names else ".npy or .csv"
    as_images = writer in (None, _write_tiff, _write_nifti)
    if (as_images and len(codec.shape) < 3) or (writer is _write_sheet and not is_picture(codec)):
        raise InputError(f"Samples of shape {codec.data_shape} are not pictures. Write them to a {endings} file.")
    if writer is _write_table:
        require_rows(samples, "Write them to a .npy file.")
        require_room(out, count, codec.data_shape[0])
    if writer in (_write_npy, _write_hdf5):
        require_numeric(samples, "Write them to a .csv, .parquet or .xlsx file.")
    if writer is _write_sheet and count > MAX_ON_A_SHEET:
        raise InputError(f"One picture holds at most {MAX_ON_A_SHEET} samples. Write {count:,} to a folder.")
    if writer in (_write_tiff, _write_nifti):
        require_room_for(count, samples.sample_bytes, "Write them to a folder.")
    if writer is _write_hdf5:
        hdf5_sources.library()
    if writer is _write_nifti:
        _require_one_scan(samples, out)
    if writer is None and (out.is_file() or (out.suffix.lower() in OTHER_ENDINGS and not out.exists())):
        raise InputError(f"{out} is not a folder. Samples go to a folder, or to a .npy, .csv, .png or .tif file.")
    each = 2 * samples.sample_bytes if writer else BLOCK_BYTES  # a file is made from a hidden copy
    require_disk(
        out.parent if writer else out, count * each, f"{count:,} samples in {out}", "Make room there, or lower -n."
    )


def _require_one_scan(samples: PendingSamples, out: Path) -> None:
    nifti.library()
    if len({id(placement.header) for placement in (samples.storage or Storage()).placements}) > 1:
        raise InputError(f"Each scan has an affine of its own, so {out} cannot hold them all. Name a folder.")
    if len(samples.codec.shape) > 4 or max(len(samples.seeds), *samples.codec.shape) > nifti.LONGEST_AXIS:
        raise InputError(f"NIfTI holds three spatial axes, each of at most {nifti.LONGEST_AXIS:,}. Name a .npy file.")


def _numbered(batches: Iterable[Tensor]) -> Iterator[tuple[np.ndarray, int]]:
    first = 0
    for batch in batches:
        yield batch.numpy(), first
        first += len(batch)


def _write_npy(batches: Iterable[Tensor], samples: PendingSamples, out: Path) -> None:
    shape = (len(samples.seeds), *samples.codec.data_shape)
    header = {"descr": np.dtype(numbers_type(samples)).str, "fortran_order": False, "shape": shape}
    with atomic(out) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for values, first in _numbered(batches):
            file.write(as_numbers(samples, values, first).tobytes())


def _write_table(batches: Iterable[Tensor], samples: PendingSamples, out: Path) -> None:
    write_sheets((as_sheet(samples, values, first) for values, first in _numbered(batches)), out)


def _write_hdf5(batches: Iterable[Tensor], samples: PendingSamples, out: Path) -> None:
    parts = ((as_numbers(samples, values, first), first) for values, first in _numbered(batches))
    with atomic(out) as file:
        hdf5.write_hdf5(parts, (len(samples.seeds), *samples.codec.data_shape), numbers_type(samples), file)


def _write_sheet(batches: Iterable[Tensor], samples: PendingSamples, out: Path) -> None:
    pixels = _joined(batches, samples)
    with atomic(out) as file:
        if samples.storage and len(pixels) == 1 and fits_png(samples.codec):
            write_png(pixels[0], SOFTWARE, file)
        else:
            contact_sheet(stretched(pixels, samples.codec)).save(file, "PNG")


def _write_tiff(batches: Iterable[Tensor], samples: PendingSamples, out: Path) -> None:
    pixels = _joined(batches, samples)
    with atomic(out) as file:
        write_tiff(pixels if len(pixels) > 1 else pixels[0], SOFTWARE, file)


def _write_nifti(batches: Iterable[Tensor], samples: PendingSamples, out: Path) -> None:
    with atomic(out) as file:
        file.write(nifti.as_nifti(*as_one_scan(_joined(batches, samples), samples.storage or Storage()), out.name))


def _joined(batches: Iterable[Tensor], samples: PendingSamples) -> np.ndarray:
    return channels_last(torch.cat(list(batches)), samples.codec)


ARRAY_FILES = {".h5": _write_hdf5, ".tif": _write_tiff, **dict.fromkeys(nifti.ENDINGS, _write_nifti)}
WRITERS = {".npy": _write_npy, ".png": _write_sheet, **ARRAY_FILES, **dict.fromkeys(WRITTEN_ENDINGS, _write_table)}
