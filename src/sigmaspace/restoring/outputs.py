"""Writing a restoration's files, none of which may lose anything."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.arrays.formats.png import write_png
from sigmaspace.arrays.pictures import fits_png
from sigmaspace.arrays.provenance import SourceFiles
from sigmaspace.arrays.resizing import cast
from sigmaspace.arrays.sample_folders import job_of, mark_for
from sigmaspace.arrays.writers import ContactSheetWriter, ending_of
from sigmaspace.data.names import stem_of
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.statistics import chunks
from sigmaspace.errors import InputError, notify
from sigmaspace.files import atomic, not_ours
from sigmaspace.modality.destinations import Destination, owning
from sigmaspace.model.identity import digest
from sigmaspace.options.restoring import RestoreOptions
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.reading.kinds import sampling_modality
from sigmaspace.restoring.comparison import comparison
from sigmaspace.restoring.job import RestoringJob
from sigmaspace.restoring.results import Results, as_samples

#: A standard deviation that is typically below this loses much when it is rounded to whole numbers.
COARSELY_ROUNDED = 2
#: The options that name an output.
OUTPUT_OPTIONS = ("out", "mean", "std", "comparison")


class Outputs:
    """The outputs of the jobs for each size. `places` and `outputs` are keyed by the options that named them."""

    def __init__(self, jobs: Sequence[RestoringJob], source: object, options: Mapping[str, Any]) -> None:
        self.jobs = jobs
        self.places = _places(options)
        if "std" in self.places:
            require_spread(jobs[0].n)
        inputs = inputs_of(RestoreOptions, options, jobs[0].model, source)
        overwrite = options.get("overwrite", False)
        identity = _identity(jobs) if self.places else None
        modality = sampling_modality(jobs[0].model)
        self.outputs: dict[str, Destination] = {}
        for name, place in self.places.items():
            writer = ContactSheetWriter() if name == "comparison" else modality.writer(jobs[0].format, place)
            self.outputs[name] = Destination(writer, place, overwrite, inputs, f"--{name}", identity)

    def owned(self) -> AbstractContextManager[None]:
        """Own every output, after refusing any that is unsuitable. A stopped job may replace what it wrote before."""
        return owning({output: self._planned(name) for name, output in self.outputs.items()})

    def write(self, all_results: Sequence[Results], means: Sequence[np.ndarray] | None) -> None:
        if "out" in self.outputs:
            self.outputs["out"].write([results.samples for results in all_results])
        if "mean" in self.outputs and means:
            self.outputs["mean"].write(self._summaries("mean", means))
        if "std" in self.outputs:
            self._write_stds([results.moments.std for results in all_results])
        if "comparison" in self.outputs:
            cluster.on_rank_zero(lambda: self._write_comparison(all_results, means))

    def _planned(self, name: str) -> list[PendingSamples]:
        """What an output will hold, before any of it is made."""
        if name == "out":
            return [as_samples(job, job.states()) for job in self.jobs]
        if name == "comparison":
            return []
        return self._summaries(name, [np.empty(0)] * len(self.jobs))

    def _write_stds(self, stds: Sequence[np.ndarray]) -> None:
        summaries = self._summaries("std", stds)
        is_rounded = np.dtype(summaries[0].format.dtype).kind != "f"
        if is_rounded and np.median(stds[0][0]) < COARSELY_ROUNDED:
            notify(f"The standard deviations are small, and {self.places['std']} rounds them. A .npy file does not.")
        self.outputs["std"].write(summaries)

    def _write_comparison(self, all_results: Sequence[Results], means: Sequence[np.ndarray] | None) -> None:
        """It shows only the first size."""
        mean = means[0] if means else None
        with atomic(self.places["comparison"]) as file:
            write_png(np.asarray(comparison(all_results[0], mean)), mark_for(digest("comparison")), file)

    def _summaries(self, name: str, arrays: Sequence[np.ndarray]) -> list[PendingSamples]:
        """The means or the standard deviations of each job, as samples that are named after their measurements."""
        remaining_names = iter(_result_names(self.jobs))
        summaries = []
        for job, values in zip(self.jobs, arrays, strict=True):
            names = list(itertools.islice(remaining_names, len(job.data)))
            summaries.append(_as_summary(job, values, self.places[name], names))
        return summaries


def _as_summary(job: RestoringJob, values: np.ndarray, place: Path, names: list[str]) -> PendingSamples:
    dtype = _summary_dtype(job, place)
    format = replace(job.format, dtype=dtype.name)
    if ending_of(place) == ".png" and not fits_png(format):
        raise InputError(f"{place} cannot hold {dtype} of shape {format.data_shape}. Name a .tif or .npy file.")

    def make_batches(rows: range) -> Iterator[Tensor]:
        for _, chunk in chunks(values[rows.start : rows.stop]):
            yield torch.from_numpy(cast(chunk, dtype))

    seeds = Seeds(0, range(len(job.data)))
    provenance = SourceFiles(job.data.ending, job.data.placements, names=names)
    return PendingSamples(
        format, seeds, batch=1, make_batches=make_batches, identity=lambda: None, provenance=provenance
    )


def _summary_dtype(job: RestoringJob, place: Path) -> np.dtype:
    """An image file has the samples' depth. A TIFF of a measurement in floats, and any other file, holds floats."""
    ending = ending_of(place) or job.data.ending
    is_float_tiff = ending == ".tif" and job.data.examples.dtype.kind == "f"
    if ending in (".png", ".tif", None) and not is_float_tiff:
        return job.dtype
    return job.float_dtype


def _places(options: Mapping[str, Any]) -> dict[str, Path]:
    places = {name: Path(options[name]) for name in OUTPUT_OPTIONS if name in options}
    if "comparison" in places and places["comparison"].suffix.lower() != ".png":
        raise InputError(f"The comparison is a .png file, and {places['comparison']} is not one. Change --comparison.")
    if "out" in places and "comparison" not in places:
        places["comparison"] = _comparison_beside(places["out"])
    if len({str(place.resolve()).casefold() for place in places.values()}) < len(places):
        raise InputError("--out, --mean, --std and --comparison each need a place of their own.")
    if not places and options.get("overwrite"):
        raise InputError("Nothing is to be written, so nothing can be replaced. Give out, or remove overwrite.")
    return places


def _comparison_beside(out: Path) -> Path:
    """The default place of the comparison. The user did not name it, so only a file of ours there is replaced."""
    if out.name in ("", ".."):
        out = out.resolve()
    stem = out.name[: len(out.name) - len(ending_of(out) or "")]
    place = out.with_name(f"{stem}-comparison.png")
    if place.exists() and not job_of(place):
        raise not_ours(place)
    return place


def _identity(jobs: Sequence[RestoringJob]) -> str | None:
    identities = [job.identity() for job in jobs]
    if not all(identities):
        return None
    return digest(identities)


def _result_names(jobs: Sequence[RestoringJob]) -> list[str]:
    """Each measurement's file without its ending, with its number if that is not enough."""
    stems = []
    for job in jobs:
        if job.data.files:
            stems += [stem_of(file).replace("/", "-") for file in job.data.files]
        else:
            stems += [""] * len(job.data)

    uses = Counter(stem.casefold() for stem in stems)
    names = []
    for index, stem in enumerate(stems):
        if stem and uses[stem.casefold()] == 1:
            names.append(stem)
        else:
            names.append(f"{stem}-{index:06}".lstrip("-"))
    return names


def require_spread(n: int) -> None:
    if n < 2:
        raise InputError("A standard deviation needs at least two samples of each measurement. Raise -n.")
