"""Writing samples as they come, so that memory holds one batch."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.codec import Codec
from sigmaspace.data.csv_reader import read_sheet
from sigmaspace.data.csv_writer import write_rows
from sigmaspace.data.pictures import channels_last, contact_sheet, is_picture, stretched
from sigmaspace.data.sample_folders import write_folder
from sigmaspace.data.spooling import PendingSamples, spooled
from sigmaspace.errors import InputError, notify
from sigmaspace.files import atomic, is_part_of, refuse_existing, require_disk

MOST_ON_A_SHEET = 1024
OTHER_ENDINGS = (".jpg", ".jpeg", ".npz", ".pt", ".tif", ".txt")
#: The least that a file takes on most disks.
BLOCK_BYTES = 4096


def write_samples(
    samples: PendingSamples, out: Path, overwrite: bool, data: Sequence[Path] = (), table: Path | None = None
) -> None:
    """Make a job's samples, and write them to a `.npy`, `.csv` or `.png` file, or to a folder of images.

    Every refusal comes before the first is made, and a job that was killed goes on. Nothing of `data`
    is replaced. If the samples are edits of the rows of a `table`, a `.csv` file keeps its other columns.
    """
    cluster.on_rank_zero(lambda: _require_writable(samples, out, overwrite, data))
    if (writer := WRITERS.get(out.suffix.lower())) is None:
        write_folder(samples, out, overwrite, data)
        return
    write = partial(_rewrite_table, table) if table and writer is _write_csv else writer
    with spooled(samples, out) as batches:
        cluster.on_rank_zero(lambda: write(batches, samples.codec, len(samples.seeds), out))


def _require_writable(samples: PendingSamples, out: Path, overwrite: bool, data: Sequence[Path]) -> None:
    writer, codec, count = WRITERS.get(out.suffix.lower()), samples.codec, len(samples.seeds)
    if (writer is None and len(codec.shape) < 3) or (writer is _write_sheet and not is_picture(codec)):
        raise InputError(f"Samples of shape {codec.data_shape} are not pictures. Write them to a .npy or .csv file.")
    if writer is _write_csv and len(codec.data_shape) != 1:
        raise InputError(f"Samples of shape {codec.data_shape} are not rows of a table. Write them to a .npy file.")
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


def _write_npy(batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    header = {"descr": np.dtype(codec.dtype).str, "fortran_order": False, "shape": (count, *codec.data_shape)}
    with atomic(out) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(batch.numpy().tobytes())


def _write_csv(batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    write_rows(
        itertools.chain([codec.names or [f"x{i}" for i in range(codec.data_shape[0])]], _cells(batches, codec)), out
    )


def _rewrite_table(source: Path, batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    """A table's results, as many for each row, beside the columns of its file that the model does not know."""
    table = read_sheet(source).table(codec.names or None, missing=True)
    rows = [list[Any](row) for row in table.cells for _ in range(count // len(table.cells))]
    for row, cells in zip(rows, _cells(batches, codec), strict=True):
        for place, cell in zip(table.places, cells, strict=True):
            row[place] = cell
    write_rows([table.header, *rows], out)


def _cells(batches: Iterable[Tensor], codec: Codec) -> Iterator[list[Any]]:
    whole = {column for column, _, _ in codec.whole}
    for row in (row for batch in batches for row in batch.numpy()):
        yield [int(value) if column in whole and value % 1 == 0 else value for column, value in enumerate(row)]


def _write_sheet(batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    with atomic(out) as file:
        contact_sheet(stretched(channels_last(torch.cat(list(batches)), codec), codec)).save(file, "PNG")


WRITERS = {".npy": _write_npy, ".csv": _write_csv, ".png": _write_sheet}
