"""A folder with an image for each sample, named by its number.

Each image names its job in its own metadata. That tells our files from the user's, and lets a killed job go on.
"""

import gzip
import itertools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sigmaspace import cluster
from sigmaspace.arrays.formats import nifti
from sigmaspace.arrays.formats.png import write_png
from sigmaspace.arrays.formats.tiff import write_tiff
from sigmaspace.arrays.pictures import channels_last, fits_png
from sigmaspace.arrays.provenance import source_files
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.files import atomic, not_ours, remove_partials
from sigmaspace.files.outputs import Output
from sigmaspace.modality.writers import SampleWriter

#: It is in the Software field of a PNG or a TIFF, or the description of a NIfTI file.
MARK = re.compile(rb"sigmaspace job ([0-9a-f]{24})")
#: All three formats have that field within so many bytes of their start.
MARK_WITHIN = 4096


def mark_for(identity: str) -> str:
    return f"sigmaspace job {identity}"


def job_of(path: Path) -> str | None:
    """The identity of the job that wrote a file, or None if it has no mark."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with suppress(OSError, EOFError), opener(path, "rb") as file:
        match = MARK.search(file.read(MARK_WITHIN))
        if match:
            return match[1].decode()
    return None


class ImageFolderWriter(SampleWriter):
    is_folder = True
    is_read_with_folders = True

    def claim(self, groups: Sequence[PendingSamples], output: Output) -> list[Path]:
        """The earlier results that it would replace. Files that it may never replace are refused."""
        jobs: dict[Path, str | None] = {}
        for samples in groups:
            jobs |= ImageFiles(samples, output.path).existing()
        output.refuse_protected(jobs)
        for path, job in jobs.items():
            if job is None:
                raise not_ours(path)
        is_unfinished = 0 < len(jobs) < sum(map(len, groups))
        if not is_unfinished:
            return list(jobs)
        resumed = {samples.identity() for samples in groups}
        return [path for path, job in jobs.items() if job not in resumed]

    def write(self, groups: Sequence[PendingSamples], out: Path) -> None:
        folders = [ImageFiles(samples, out) for samples in groups]
        identities, was_finished = cluster.on_rank_zero(lambda: _prepare(folders))
        for files, identity in zip(folders, identities, strict=True):
            files.write(identity, resume=not was_finished)


class ImageFiles:
    """The files of samples that share a size."""

    def __init__(self, samples: PendingSamples, folder: Path) -> None:
        self.samples = samples
        self.folder = folder
        self.source = source_files(samples)

    @cached_property
    def ending(self) -> str:
        if self.source.ending not in (None, ".png"):
            return self.source.ending
        if fits_png(self.samples.format):
            return ".png"
        return ".tif"

    def name(self, index: int) -> str:
        if self.source.names:
            return self.source.names[index] + self.ending
        return f"{self.samples.seeds.numbers[index]:06}{self.ending}"

    def has_name(self, name: str) -> bool:
        """Whether one of them has this name, in any letter case, which some file systems ignore."""
        if self.source.names:
            return name.lower() in self._given_names
        stem = name.partition(".")[0]
        numbers = self.samples.seeds.numbers
        return stem.isdecimal() and int(stem) in numbers and name.lower() == self.name(numbers.index(int(stem)))

    @cached_property
    def _given_names(self) -> set[str]:
        return {self.name(index).lower() for index in range(len(self.source.names))}

    def existing(self) -> dict[Path, str | None]:
        """Each path that already has one of their names, with the job that wrote it."""
        jobs = dict.fromkeys(path for path in self.folder.glob("*") if self.has_name(path.name))
        return jobs | {path: job_of(path) for path in jobs if path.is_file()}

    def write(self, identity: str, resume: bool) -> None:
        """Write this process's share. To `resume` is to keep the files that bear this identity."""

        def is_written(index: int) -> bool:
            return resume and job_of(self.folder / self.name(index)) == identity

        samples = self.samples
        share = cluster.share(len(samples))
        rest = samples.remaining(share, len(list(itertools.takewhile(is_written, share))))
        images = (pixels for batch in samples.make_batches(rest) for pixels in channels_last(batch, samples.format))
        for index, pixels in zip(rest, images, strict=True):
            if not is_written(index):
                with atomic(self.folder / self.name(index), sweep=False) as file:
                    self._save(pixels, index, mark_for(identity), file)
        cluster.barrier()

    def _save(self, pixels: np.ndarray, index: int, mark: str, file: BinaryIO) -> None:
        if self.ending in nifti.ENDINGS:
            volume = pixels.reshape(*pixels.shape[:2], -1, 1, pixels.shape[-1])
            file.write(nifti.as_nifti(volume, self.source.placement(index), self.ending, mark))
        elif self.ending == ".png":
            write_png(pixels, mark, file)
        else:
            write_tiff(pixels, mark, file)


def _prepare(folders: Sequence[ImageFiles]) -> tuple[list[str], bool]:
    """Clear half-written files. Returns each group's identity, and whether the job has written all its files before."""
    identities = []
    was_finished = True
    for files in folders:
        remove_partials(files.folder, files.has_name)
        identity = files.samples.identity() or os.urandom(12).hex()
        identities.append(identity)
        was_finished &= list(files.existing().values()).count(identity) == len(files.samples)
    return identities, was_finished
