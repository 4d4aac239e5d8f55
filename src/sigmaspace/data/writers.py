"""Writing samples as they come, so that memory holds one batch."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.pictures import channels_last, contact_sheet, is_picture, stretched
from sigmaspace.data.sample_folders import write_folder
from sigmaspace.data.spooling import PendingSamples, spooled
from sigmaspace.data.table_output import as_numbers, as_sheet, numbers_type, require_numeric, require_rows
from sigmaspace.data.tables import WRITTEN_ENDINGS, require_room, write_sheets
from sigmaspace.errors import InputError, notify
from sigmaspace.files import atomic, is_part_of, refuse_existing, require_disk

MOST_ON_A_SHEET = 1024
OTHER_ENDINGS = (".jpg", ".jpeg", ".npz", ".pt", ".tif")
#: The least that a file takes on most disks.
BLOCK_BYTES = 4096


def write_samples(samples: PendingSamples, out: Path, overwrite: bool, data: Sequence[Path] = ()) -> None:
    """Make a job's samples, and write them to a `.npy` or `.png` file, a table, or a folder of images.

    Every refusal comes before the first is made, and a job that was killed goes on. Nothing of `data` is replaced.
    """
    cluster.on_rank_zero(lambda: _require_writable(samples, out, overwrite, data))
    if (writer := WRITERS.get(out.suffix.lower())) is None:
        write_folder(samples, out, overwrite, data)
        return
    with spooled(samples, out) as batches:
        cluster.on_rank_zero(lambda: writer(batches, samples, out))


def _require_writable(samples: PendingSamples, out: Path, overwrite: bool, data: Sequence[Path]) -> None:
    writer, codec, count = WRITERS.get(out.suffix.lower()), samples.codec, len(samples.seeds)
    endings = ".csv, .parquet or .xlsx" if codec.names else ".npy or .csv"
    if (writer is None and len(codec.shape) < 3) or (writer is _write_sheet and not is_picture(codec)):
        raise InputError(f"Samples of shape {codec.data_shape} are not pictures. Write them to a {endings} file.")
    if writer is _write_table:
        require_rows(samples, "Write them to a .npy file.")
        require_room(out, count, codec.data_shape[0])
    if writer is _write_npy:
        require_numeric(samples, "Write them to a .csv, .parquet or .xlsx file.")
    if writer is _write_sheet and count > MOST_ON_A_SHEET:
        raise InputError(f"One picture holds at most {MOST_ON_A_SHEET} samples. Write {count:,} to a folder.")
    if writer is not None and out.is_dir():
        raise InputError(f"{out} is a folder. Choose another name for the file.")
    if writer is None and (out.is_file() or (out.suffix.lower() in OTHER_ENDINGS and not out.exists())):
        raise InputError(f"{out} is not a folder. Samples go to a folder, or to a .npy, .csv or .png file.")
    if writer:
        refuse_existing(out, overwrite, data)
    each = 2 * samples.sample_bytes if writer else BLOCK_BYTES  # a file is made from a hidden copy
    require_disk(out.parent if writer else out, count * each, f"{count:,} samples", "Lower -n.")
    if writer in (None, _write_sheet) and any(is_part_of(out, source) for source in data):
        notify(f"{out} is inside the folder of the training data, and will be read as part of it. Move it afterwards.")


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


def _write_sheet(batches: Iterable[Tensor], samples: PendingSamples, out: Path) -> None:
    codec = samples.codec
    with atomic(out) as file:
        contact_sheet(stretched(channels_last(torch.cat(list(batches)), codec), codec)).save(file, "PNG")


WRITERS = {".npy": _write_npy, ".png": _write_sheet, **dict.fromkeys(WRITTEN_ENDINGS, _write_table)}
