"""Writing samples as they come, so that memory holds one batch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.pictures import channels_last, contact_sheet, is_picture, stretched, to_image
from sigmaspace.errors import InputError
from sigmaspace.files import atomic, refuse_existing

MOST_ON_A_SHEET = 1024


def write_samples(batches: Iterable[Tensor], codec: Codec, seeds: range, out: Path, overwrite: bool) -> None:
    """Write decoded batches to a `.npy`, `.csv` or `.png` file, or to a folder of PNGs named by seed.

    Every refusal comes before the first batch is asked for.
    """
    writer = {".npy": _write_npy, ".csv": _write_csv, ".png": _write_sheet}.get(out.suffix.lower())
    if writer in (None, _write_sheet) and not is_picture(codec):
        raise InputError(f"Samples of shape {codec.data_shape} are not pictures. Write them to a .npy file.")
    if writer is None:
        return _write_folder(batches, codec, seeds, out, overwrite)
    if out.is_dir():
        raise InputError(f"{out} is a folder. Choose another name for the file.")
    refuse_existing(out, overwrite)
    return writer(batches, codec, len(seeds), out)


def _write_npy(batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    header = {"descr": np.dtype(codec.dtype).str, "fortran_order": False, "shape": (count, *codec.data_shape)}
    with atomic(out) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(batch.numpy().tobytes())


def _write_csv(batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    if len(codec.data_shape) != 1:
        raise InputError(f"Samples of shape {codec.data_shape} are not rows of a table. Write them to a .npy file.")
    with atomic(out) as file:
        file.write(",".join(f"x{column}" for column in range(codec.data_shape[0])).encode() + b"\n")
        for batch in batches:
            np.savetxt(file, batch.numpy(), fmt="%s", delimiter=",")


def _write_sheet(batches: Iterable[Tensor], codec: Codec, count: int, out: Path) -> None:
    if count > MOST_ON_A_SHEET:
        raise InputError(f"One picture holds at most {MOST_ON_A_SHEET} samples. Write {count:,} to a folder.")
    with atomic(out) as file:
        contact_sheet(stretched(channels_last(torch.cat(list(batches)), codec), codec)).save(file, "PNG")


def _write_folder(batches: Iterable[Tensor], codec: Codec, seeds: range, out: Path, overwrite: bool) -> None:
    if out.is_file() or (out.suffix.lower() in (".jpg", ".jpeg", ".npz", ".pt", ".tif", ".txt") and not out.exists()):
        raise InputError(f"{out} is not a folder. Samples go to a folder, or to a .npy, .csv or .png file.")
    for seed in seeds:
        refuse_existing(out / f"{seed:06}.png", overwrite)
    out.mkdir(parents=True, exist_ok=True)
    full_depth = codec.dtype == "uint16" and codec.shape[0] == 1
    samples = (pixels for batch in batches for pixels in channels_last(batch, codec))
    for seed, pixels in zip(seeds, samples, strict=True):
        with atomic(out / f"{seed:06}.png") as file:
            to_image(pixels if full_depth else stretched(pixels, codec)).save(file, "PNG")
