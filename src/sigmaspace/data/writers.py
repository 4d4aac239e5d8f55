"""Writing samples as they come, so that memory holds one batch."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.codec import Codec
from sigmaspace.data.pictures import channels_last, contact_sheet, is_picture, stretched, to_image
from sigmaspace.data.spreadsheets import read_table
from sigmaspace.data.statistics import chunks
from sigmaspace.data.tables import write_rows
from sigmaspace.errors import InputError
from sigmaspace.files import atomic, refuse_existing

MOST_ON_A_SHEET = 1024
OTHER_ENDINGS = (".jpg", ".jpeg", ".npz", ".pt", ".tif", ".txt")


def write_samples(batches: Iterable[Tensor], codec: Codec, seeds: range, out: Path, overwrite: bool) -> None:
    """Write decoded batches to a `.npy`, `.csv` or `.png` file, or to a folder of images named by seed.

    `batches` hold this process's share of the seeds. Every refusal comes before the first is asked for.
    """
    writer = WRITERS.get(out.suffix.lower())
    cluster.first_does(lambda: require_writable(codec, seeds, out, overwrite))
    if writer is None:
        _write_folder(batches, codec, (seeds[index] for index in cluster.share(len(seeds))), out)
        cluster.wait()
    elif cluster.size() == 1:
        writer(batches, codec, len(seeds), out)
    else:
        # Each process writes its share beside the file, and the first joins them.
        parts = [out.with_name(f".{out.name}.part{rank}") for rank in range(cluster.size())]
        _write_npy(batches, codec, len(cluster.share(len(seeds))), parts[cluster.rank()])
        cluster.wait()
        arrays = (array for part in parts if len(array := np.load(part, mmap_mode="r")))
        joined = (torch.from_numpy(chunk.copy()) for array in arrays for _, chunk in chunks(array))
        cluster.first_does(lambda: writer(joined, codec, len(seeds), out))
        parts[cluster.rank()].unlink()


def rewrite_table(source: Path, results: Tensor, codec: Codec, out: Path) -> None:
    """A table's results, as many for each row, beside the columns of its file that the model does not know."""
    table = read_table(source, codec.names or None, missing=True)
    rows = [list[Any](row) for row in table.cells for _ in range(len(results) // len(table.cells))]
    for row, cells in zip(rows, _cells([results], codec), strict=True):
        for place, cell in zip(table.places, cells, strict=True):
            row[place] = cell
    write_rows([table.header, *rows], out)


def require_writable(codec: Codec, seeds: range, out: Path, overwrite: bool) -> None:
    writer = WRITERS.get(out.suffix.lower())
    if (writer is None and len(codec.shape) < 3) or (writer is _write_sheet and not is_picture(codec)):
        raise InputError(f"Samples of shape {codec.data_shape} are not pictures. Write them to a .npy or .csv file.")
    if writer is _write_csv and len(codec.data_shape) != 1:
        raise InputError(f"Samples of shape {codec.data_shape} are not rows of a table. Write them to a .npy file.")
    if writer is _write_sheet and len(seeds) > MOST_ON_A_SHEET:
        raise InputError(f"One picture holds at most {MOST_ON_A_SHEET} samples. Write {len(seeds):,} to a folder.")
    if writer is not None and out.is_dir():
        raise InputError(f"{out} is a folder. Choose another name for the file.")
    if writer is None and (out.is_file() or (out.suffix.lower() in OTHER_ENDINGS and not out.exists())):
        raise InputError(f"{out} is not a folder. Samples go to a folder, or to a .npy, .csv or .png file.")
    for path in [out] if writer else (_image_path(out, seed, codec) for seed in seeds):
        refuse_existing(path, overwrite)


def _image_path(folder: Path, seed: int, codec: Codec) -> Path:
    """PNG holds 8-bit pictures and 16-bit grey ones. Anything else keeps its depth in a TIFF."""
    as_png = is_picture(codec) and (codec.dtype in ("uint8", "bool") or (codec.dtype, codec.shape[0]) == ("uint16", 1))
    return folder / f"{seed:06}.{'png' if as_png else 'tif'}"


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


def _cells(batches: Iterable[Tensor], codec: Codec) -> Iterator[list[Any]]:
    whole = {column for column, _, _ in codec.whole}
    for row in (row for batch in batches for row in batch.numpy()):
        yield [int(value) if column in whole and value % 1 == 0 else value for column, value in enumerate(row)]


def _write_sheet(batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    with atomic(out) as file:
        contact_sheet(stretched(channels_last(torch.cat(list(batches)), codec), codec)).save(file, "PNG")


def _write_folder(batches: Iterable[Tensor], codec: Codec, seeds: Iterable[int], out: Path) -> None:
    samples = (pixels for batch in batches for pixels in channels_last(batch, codec))
    for seed, pixels in zip(seeds, samples, strict=True):
        with atomic(path := _image_path(out, seed, codec)) as file:
            if path.suffix == ".png":
                to_image(pixels).save(file, "PNG")
            elif codec.shape[0] == 1:
                tifffile.imwrite(file, pixels[..., 0], photometric="minisblack")
            else:
                colours = "rgb" if codec.shape[0] in (3, 4) else "minisblack"
                tifffile.imwrite(file, pixels, photometric=colours, planarconfig="contig")


WRITERS = {".npy": _write_npy, ".csv": _write_csv, ".png": _write_sheet}
