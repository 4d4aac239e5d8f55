"""Writing a restoration's files, none of which may lose anything."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.arrays.folders import stem_of
from sigmaspace.arrays.formats.png import write_png
from sigmaspace.arrays.pictures import fits_png
from sigmaspace.arrays.provenance import SourceFiles
from sigmaspace.arrays.resizing import cast
from sigmaspace.arrays.sample_folders import job_of, mark_for
from sigmaspace.arrays.writers import ContactSheetWriter, ending_of
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.statistics import chunks
from sigmaspace.errors import InputError, notify
from sigmaspace.files import atomic, not_ours
from sigmaspace.modality.destinations import Destination, owning
from sigmaspace.model.identity import digest
from sigmaspace.options.restoring import RestoreOptions
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.restoring.comparison import comparison
from sigmaspace.restoring.job import RestoringJob
from sigmaspace.restoring.results import Results, as_samples
from sigmaspace.tables.signals import sampling_modality

#: A standard deviation that is typically below this loses much when it is rounded to whole numbers.
COARSELY_ROUNDED = 2


class Outputs:
    """The `places` that were named, by their options."""

    def __init__(self, jobs: Sequence[RestoringJob], source: Any, options: Mapping[str, Any]) -> None:
        self.jobs, self.places = jobs, _places(options)
        if "std" in self.places:
            require_spread(jobs[0].n)
        inputs = inputs_of(RestoreOptions, options, jobs[0].model, source)
        overwrite = options.get("overwrite", False)
        identity = _identity(jobs) if self.places else None
        modality = sampling_modality(jobs[0].model)
        self.outputs = {}
        for name, place in self.places.items():
            writer = ContactSheetWriter() if name == "comparison" else modality.writer(jobs[0].format, place)
            self.outputs[name] = Destination(writer, place, overwrite, inputs, f"--{name}", identity)

    def owned(self) -> AbstractContextManager[None]:
        """A job that was stopped between two of its outputs may write the first again."""
        return owning({output: self._planned(name) for name, output in self.outputs.items()})

    def _planned(self, name: str) -> list[PendingSamples]:
        if name == "out":
            return [as_samples(job, job.states()) for job in self.jobs]
        return [] if name == "comparison" else self._summaries(name, [None] * len(self.jobs))

    def write(self, results: Sequence[Results], means: Sequence[np.ndarray] | None) -> None:
        outputs = self.outputs
        if "out" in outputs:
            outputs["out"].write([one.samples for one in results])
        if "mean" in outputs and means:
            outputs["mean"].write(self._summaries("mean", means))
        if "std" in outputs:
            spreads = [one.moments[1] for one in results]
            maps = self._summaries("std", spreads)
            if np.dtype(maps[0].format.dtype).kind != "f" and np.median(spreads[0][0]) < COARSELY_ROUNDED:
                notify(
                    f"The standard deviations are small, and {self.places['std']} rounds them. A .npy file does not."
                )
            outputs["std"].write(maps)
        if "comparison" in outputs:
            cluster.on_rank_zero(lambda: self._write_comparison(results[0], means[0] if means else None))

    def _write_comparison(self, results: Results, mean: np.ndarray | None) -> None:
        with atomic(self.places["comparison"]) as file:
            write_png(np.asarray(comparison(results, mean)), mark_for(digest("comparison")), file)

    def _summaries(self, name: str, arrays: Sequence[np.ndarray | None]) -> list[PendingSamples]:
        """A result for each measurement, named after it. An image file has its depth, and any other file floats."""
        names, place, runs = iter(_names(self.jobs)), self.places[name], []
        for job, values in zip(self.jobs, arrays, strict=True):
            ending, dtype = ending_of(place) or job.data.ending, np.result_type(job.dtype, np.float32)
            is_real = job.data.examples.dtype.kind == "f" and ending == ".tif"
            dtype = job.dtype if ending in (".png", ".tif", None) and not is_real else dtype
            format = replace(job.format, dtype=dtype.name)
            if ending_of(place) == ".png" and not fits_png(format):
                raise InputError(f"{place} cannot hold {dtype} of shape {format.data_shape}. Name a .tif or .npy file.")
            own_names = list(itertools.islice(names, len(job.data)))
            provenance = SourceFiles(job.data.ending, job.data.placements, names=own_names)
            seeds = Seeds(0, range(len(job.data)))
            runs.append(PendingSamples(format, seeds, 1, _parts(values, dtype), lambda: None, provenance))
        return runs


def _places(options: Mapping[str, Any]) -> dict[str, Path]:
    places = {name: Path(options[name]) for name in ("out", "mean", "std", "comparison") if name in options}
    if "comparison" in places and places["comparison"].suffix.lower() != ".png":
        raise InputError(f"The comparison is a .png file, and {places['comparison']} is not one. Change --comparison.")
    if "out" in places and "comparison" not in places:
        out = places["out"] if places["out"].name not in ("", "..") else places["out"].resolve()
        stem = out.name[: len(out.name) - len(ending_of(out) or "")]
        places["comparison"] = beside = out.with_name(f"{stem}-comparison.png")
        if beside.exists() and not job_of(beside):
            raise not_ours(beside)
    if len({str(place.resolve()).casefold() for place in places.values()}) < len(places):
        raise InputError("--out, --mean, --std and --comparison each need a place of their own.")
    if not places and options.get("overwrite"):
        raise InputError("Nothing is to be written, so nothing can be replaced. Give out, or remove overwrite.")
    return places


def _identity(jobs: Sequence[RestoringJob]) -> str | None:
    identities = [job.identity() for job in jobs]
    return digest(identities) if all(identities) else None


def _parts(values: Any, dtype: np.dtype) -> Callable[[range], Iterator[Tensor]]:
    return lambda rows: (torch.from_numpy(cast(part, dtype)) for _, part in chunks(values[rows.start : rows.stop]))


def _names(jobs: Sequence[RestoringJob]) -> list[str]:
    """Each measurement's file without its ending, with its number if that is not enough."""
    stems = [
        stem
        for job in jobs
        for stem in [stem_of(file).replace("/", "-") for file in job.data.files or ()] or [""] * len(job.data)
    ]
    uses = Counter(stem.casefold() for stem in stems)
    return [
        stem if stem and uses[stem.casefold()] == 1 else f"{stem}-{index:06}".lstrip("-")
        for index, stem in enumerate(stems)
    ]


def require_spread(n: int) -> None:
    if n < 2:
        raise InputError("A standard deviation needs at least two samples of each measurement. Raise -n.")
