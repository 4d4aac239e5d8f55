"""A folder with an image for each sample, named by its number.

Each image names its job in its own metadata. That tells our files from the user's, and lets a killed
job go on.
"""

import gzip
import itertools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sigmaspace import cluster
from sigmaspace.arrays.formats import nifti
from sigmaspace.arrays.formats.image_files import Storage, fits_png, write_png, write_tiff
from sigmaspace.arrays.pictures import channels_last
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.files import UNSIGNED, atomic, not_ours, remove_partials
from sigmaspace.files.outputs import Output

#: In the Software field of a PNG or a TIFF, or the description of a NIfTI file, which all have near their start.
MARK, MARK_WITHIN = re.compile(rb"sigmaspace job ([0-9a-f]{24})"), 4096


def mark_for(identity: str) -> str:
    return f"sigmaspace job {identity}"


def job_of(path: Path) -> str | None:
    with suppress(OSError, EOFError), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        return match[1].decode() if (match := MARK.search(file.read(MARK_WITHIN))) else None
    return None


def replaced_by(runs: Sequence[PendingSamples], output: Output) -> list[Path]:
    """The earlier results that a job would replace. Files that it may never replace are refused."""
    found = {path: mark for samples in runs for path, mark in _marks(samples, output.path).items()}
    output.refuse_protected(found)
    for path, mark in found.items():
        if mark is None:
            raise not_ours(path, UNSIGNED)
    is_unfinished = 0 < len(found) < sum(len(samples.seeds) for samples in runs)
    resumed = {samples.identity() for samples in runs} if is_unfinished else set()
    return [path for path, mark in found.items() if mark not in resumed]


def write_folder(runs: Sequence[PendingSamples], out: Path) -> None:
    """The samples come in a run for each size."""
    identities, afresh = cluster.on_rank_zero(lambda: _begin(runs, out))
    for samples, identity in zip(runs, identities, strict=True):
        _write_run(samples, out, identity, afresh)


def _marks(samples: PendingSamples, out: Path) -> dict[Path, str | None]:
    """The job that wrote each file that has one of these samples' names."""
    is_ours = _matcher(samples)
    return {path: job_of(path) if path.is_file() else None for path in out.glob("*") if is_ours(path.name)}


def _begin(runs: Sequence[PendingSamples], out: Path) -> tuple[list[str], bool]:
    """Each run's identity, and whether the job starts afresh, since it has written all of its files before."""
    identities, afresh = [], True
    for samples in runs:
        remove_partials(out, _matcher(samples))
        identities.append(samples.identity() or os.urandom(12).hex())
        afresh &= list(_marks(samples, out).values()).count(identities[-1]) == len(samples.seeds)
    return identities, afresh


def _write_run(samples: PendingSamples, out: Path, identity: str, afresh: bool) -> None:
    share = cluster.share(len(samples.seeds))

    def is_made(index: int) -> bool:
        return not afresh and job_of(out / _name(index, samples)) == identity

    rest = samples.after(share, sum(1 for _ in itertools.takewhile(is_made, share)))
    images = (pixels for batch in samples.part(rest) for pixels in channels_last(batch, samples.codec))
    for index, pixels in zip(rest, images, strict=True):
        if not is_made(index):
            with atomic(out / _name(index, samples), sweep=False) as file:
                _save(pixels, index, samples, mark_for(identity), file)
    cluster.barrier()


def _ending(samples: PendingSamples) -> str:
    ending = samples.storage and samples.storage.ending
    return ending if ending and ending != ".png" else ".png" if fits_png(samples.codec) else ".tif"


def _name(index: int, samples: PendingSamples) -> str:
    names = (samples.storage or Storage()).names
    return (names[index] if names else f"{samples.seeds.numbers[index]:06}") + _ending(samples)


def _matcher(samples: PendingSamples) -> Callable[[str], bool]:
    """Tells whether a name is one of the job's, in any letter case, which some file systems ignore."""
    named = {_name(index, samples).lower() for index in range(len((samples.storage or Storage()).names))}

    def is_by_number(name: str) -> bool:
        stem, numbers = name.partition(".")[0], samples.seeds.numbers
        return stem.isdecimal() and int(stem) in numbers and name.lower() == _name(numbers.index(int(stem)), samples)

    return (lambda name: name.lower() in named) if named else is_by_number


def _save(pixels: np.ndarray, index: int, samples: PendingSamples, mark: str, file: BinaryIO) -> None:
    if (ending := _ending(samples)) in nifti.ENDINGS and samples.storage:
        volume = pixels.reshape(*pixels.shape[:2], -1, 1, pixels.shape[-1])
        file.write(nifti.as_nifti(volume, samples.storage.placement(index), ending, mark))
    else:
        (write_png if ending == ".png" else write_tiff)(pixels, mark, file)
