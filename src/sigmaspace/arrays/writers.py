"""Writing samples of signals, images and volumes: all in one file, or each in a file of a folder."""

from pathlib import Path

import numpy as np
import torch

from sigmaspace.arrays.formats import hdf5, hdf5_sources, nifti
from sigmaspace.arrays.formats.png import write_png
from sigmaspace.arrays.formats.tiff import write_tiff
from sigmaspace.arrays.pictures import channels_last, contact_sheet, fits_png, is_picture, stretched
from sigmaspace.arrays.provenance import source_files
from sigmaspace.arrays.sample_folders import ImageFolderWriter
from sigmaspace.data.format import Format
from sigmaspace.data.spooling import PendingSamples, require_room_for
from sigmaspace.errors import InputError
from sigmaspace.files import atomic
from sigmaspace.files.png_mark import SOFTWARE, write_marked_png
from sigmaspace.modality.writers import FileWriter, NpyWriter, SampleWriter

MAX_ON_A_SHEET = 1024
SYNONYMS = {".tiff": ".tif", ".hdf5": ".h5"}
#: A name with one of these endings is meant as a file, and so is not made into a folder.
UNWRITTEN_ENDINGS = (".jpg", ".jpeg", ".npz", ".pt")
TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")


class Hdf5Writer(FileWriter):
    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        hdf5_sources.library()

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        parts = ((values, first) for first, values in samples.indexed_batches(range(len(samples))))
        with atomic(out) as file:
            hdf5.write_hdf5(parts, (len(samples), *samples.format.data_shape), samples.format.dtype, file)


class ContactSheetWriter(FileWriter):
    is_read_with_folders = True

    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        if len(samples) > MAX_ON_A_SHEET:
            raise InputError(f"One picture holds at most {MAX_ON_A_SHEET} samples. Write {len(samples):,} to a folder.")

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        pixels = _all_pixels(samples)
        is_one_whole_image = samples.provenance is not None and len(pixels) == 1
        with atomic(out) as file:
            if is_one_whole_image and fits_png(samples.format):
                write_png(pixels[0], SOFTWARE, file)
            else:
                write_marked_png(contact_sheet(stretched(pixels, samples.format)), file)


class TiffWriter(FileWriter):
    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        require_room_for(len(samples), samples.sample_bytes, "Write them to a folder.")

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        pixels = _all_pixels(samples)
        if len(pixels) == 1:
            pixels = pixels[0]
        with atomic(out) as file:
            write_tiff(pixels, SOFTWARE, file)


class NiftiWriter(FileWriter):
    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        require_room_for(len(samples), samples.sample_bytes, "Write them to a folder.")
        nifti.library()
        scans = {id(placement.header) for placement in source_files(samples).placements}
        if len(scans) > 1:
            raise InputError(f"Each scan has an affine of its own, so {out} cannot hold them all. Name a folder.")
        shape = samples.format.shape
        if len(shape) > 4 or max(len(samples), *shape) > nifti.LONGEST_AXIS:
            raise InputError(
                f"NIfTI holds three spatial axes, each of at most {nifti.LONGEST_AXIS:,}. Name a .npy file."
            )

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        scan, placement = source_files(samples).as_one_scan(_all_pixels(samples))
        with atomic(out) as file:
            file.write(nifti.as_nifti(scan, placement, out.name))


FILE_WRITERS: dict[str, type[FileWriter]] = {
    ".npy": NpyWriter,
    ".h5": Hdf5Writer,
    ".png": ContactSheetWriter,
    ".tif": TiffWriter,
    **dict.fromkeys(nifti.ENDINGS, NiftiWriter),
}


def ending_of(out: Path) -> str | None:
    """The standard ending of the kind of file that a place names, or None for a folder."""
    ending = ".nii.gz" if out.name.lower().endswith(".nii.gz") else out.suffix.lower()
    ending = SYNONYMS.get(ending, ending)
    if ending in (".npy", ".png", *TABLE_ENDINGS):
        return ending
    # A folder may be named after the TIFF, NIfTI or HDF5 file that its contents came from.
    if ending in FILE_WRITERS and not out.is_dir():
        return ending
    return None


def array_writer(format: Format, out: Path) -> SampleWriter:
    ending = ending_of(out)
    if ending in TABLE_ENDINGS:
        raise InputError(f"Samples of shape {format.data_shape} are not rows of a table. Write them to a .npy file.")
    needs_images = ending not in (".npy", ".h5")
    if (needs_images and len(format.shape) < 3) or (ending == ".png" and not is_picture(format)):
        raise InputError(f"Samples of shape {format.data_shape} are not pictures. Write them to a .npy or .h5 file.")
    if ending is not None:
        return FILE_WRITERS[ending]()
    if out.is_file() or (out.suffix.lower() in UNWRITTEN_ENDINGS and not out.exists()):
        raise InputError(f"{out} is not a folder. Samples go to a folder, or to a .npy, .csv, .png or .tif file.")
    return ImageFolderWriter()


def _all_pixels(samples: PendingSamples) -> np.ndarray:
    """[N, *size, C]."""
    return channels_last(torch.cat(list(samples.batches())), samples.format)
