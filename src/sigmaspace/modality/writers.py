"""How samples reach the disk: the interface of a writer, and the writers that every modality has."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from sigmaspace import cluster
from sigmaspace.data.spooling import PendingSamples, spooled
from sigmaspace.errors import InputError
from sigmaspace.files import atomic, remove_partials, require_disk
from sigmaspace.files.outputs import Output
from sigmaspace.model.identity import digest

#: The least that a file takes on most disks.
BLOCK_BYTES = 4096

#: Writes one sample to a path, in the format that the path's ending names.
WriteSample = Callable[[np.ndarray, Path], None]


class SampleWriter:
    """Makes a job's samples and writes them, with one batch in memory. The samples come in a group for each size.

    Attributes:
        is_folder: whether it writes a file for each sample, in a folder.
        is_read_with_folders: whether its files would be taken for examples, if they lay in a folder of data.
    """

    is_folder: ClassVar[bool] = False
    is_read_with_folders: ClassVar[bool] = False

    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        """Refuse samples that its format cannot hold, before any is made."""

    def require_disk(self, samples: PendingSamples, out: Path) -> None:
        if self.is_folder:
            folder = out
            size = len(samples) * BLOCK_BYTES
        else:
            folder = out.parent
            size = 2 * len(samples) * samples.sample_bytes  # a file is made from a hidden copy
        require_disk(folder, size, f"{len(samples):,} samples in {out}", "Make room there, or lower -n.")

    def claim(self, groups: Sequence[PendingSamples], output: Output) -> list[Path]:
        """The paths that it would write, which need `--overwrite` if they exist."""
        return [output.path]

    def write(self, groups: Sequence[PendingSamples], out: Path) -> None:
        """Every process calls it. A job that was killed goes on from what it had made."""
        raise NotImplementedError


class FileWriter(SampleWriter):
    """A writer of one file for all samples. A subclass defines `write_file`."""

    def write(self, groups: Sequence[PendingSamples], out: Path) -> None:
        (samples,) = groups
        with spooled(samples, out) as made:
            cluster.on_rank_zero(lambda: self.write_file(made, out))

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        """Write samples that are already made, through `files.atomic`."""
        raise NotImplementedError


class NpyWriter(FileWriter):
    def write_file(self, samples: PendingSamples, out: Path) -> None:
        shape = (len(samples), *samples.format.data_shape)
        header = {"descr": np.dtype(samples.format.dtype).str, "fortran_order": False, "shape": shape}
        with atomic(out) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for batch in samples.batches():
                file.write(batch.numpy().tobytes())


@dataclass(frozen=True)
class SingleSampleWriter(FileWriter):
    """A file that `Modality.write` writes, and which therefore holds one sample."""

    write_sample: WriteSample

    def require_suitable(self, samples: PendingSamples, out: Path) -> None:
        if len(samples) > 1:
            raise InputError(
                f"{out} holds one sample, and there are {len(samples):,}. Name a folder or a .npy file, or pass -n 1."
            )

    def write_file(self, samples: PendingSamples, out: Path) -> None:
        _write_atomically(self.write_sample, samples.run()[0].numpy(), out)


@dataclass(frozen=True)
class SampleFolderWriter(SampleWriter):
    """A folder with a file for each sample, which is named by its number and written by `Modality.write`."""

    write_sample: WriteSample
    ending: str

    is_folder = True
    is_read_with_folders = True

    def claim(self, groups: Sequence[PendingSamples], output: Output) -> list[Path]:
        # These files do not name their job, so the output notes it. A stopped job can then replace its own.
        identities = [samples.identity() for samples in groups]
        if output.job is None and all(identities):
            output.job = digest(identities)
        paths = [self._path(output.path, number) for samples in groups for number in samples.seeds.numbers]
        output.refuse_protected(paths)
        return paths

    def write(self, groups: Sequence[PendingSamples], out: Path) -> None:
        for samples in groups:
            self._write_group(samples, out)

    def _write_group(self, samples: PendingSamples, out: Path) -> None:
        with spooled(samples, out / "samples") as made:
            cluster.on_rank_zero(lambda: self._write_files(made, out))

    def _write_files(self, samples: PendingSamples, out: Path) -> None:
        remove_partials(out, lambda name: name.endswith(self.ending))
        each = (sample for batch in samples.batches() for sample in batch.numpy())
        for number, sample in zip(samples.seeds.numbers, each, strict=True):
            _write_atomically(self.write_sample, sample, self._path(out, number), sweep=False)

    def _path(self, folder: Path, number: int) -> Path:
        return folder / f"{number:06}{self.ending}"


def _write_atomically(write_sample: WriteSample, sample: np.ndarray, path: Path, sweep: bool = True) -> None:
    """The draft has the file's own name, since many libraries choose a format by its ending."""
    with atomic(path, sweep) as file, tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        write_sample(sample, draft)
        with draft.open("rb") as written:
            shutil.copyfileobj(written, file)
