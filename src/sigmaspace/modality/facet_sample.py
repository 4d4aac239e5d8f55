"""The members of `Modality` for sampling."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from sigmaspace.data.codec import Codec
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import InputError
from sigmaspace.modality.jobs import Originals, Sampled
from sigmaspace.modality.writers import NpyWriter, SampleFolderWriter, SampleWriter, SingleSampleWriter
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.posterior.inpainting import Inpainting, complete_each
from sigmaspace.sampling.job import SamplingJob


class Sampling:
    #: The endings of the files that `write` writes. A folder of samples takes the first.
    endings: ClassVar[tuple[str, ...]] = (".npy",)
    #: Whether a model can run on overlapping tiles, to make and edit examples of another size.
    is_resizable: ClassVar[bool] = False

    def write(self, sample: np.ndarray, path: Path) -> None:
        """Write one sample, in the data's own units and layout, to a path that has one of the `endings`.

        The path is a draft. sigmaspace moves it into place, protects existing files, and resumes a stopped job.
        """
        np.save(path, sample)

    def writer(self, format: Codec, out: Path) -> SampleWriter:
        """The writer for a file or a folder. Override it only for a format that holds many samples in one file.

        By default a .npy file holds all of the samples, and any other file or a folder is written by `write`.
        """
        name = out.name.lower()
        if name.endswith(".npy"):
            return NpyWriter()
        if name.endswith(self.endings):
            return SingleSampleWriter(self.write)
        if out.suffix and not out.is_dir():
            endings = " or ".join(dict.fromkeys([".npy", *self.endings]))
            raise InputError(f"{out} is not a folder. Samples go to a folder, or to a {endings} file.")
        return SampleFolderWriter(self.write, self.endings[0])

    def collect(self, samples: PendingSamples, frame: bool | str | None = None) -> Any:
        """Make all of the samples, as what `Model.sample` returns. By default that is a tensor."""
        if frame:
            raise InputError(f"Samples of shape {samples.format.data_shape} are not rows of a table. Remove frame.")
        return samples.run()

    def sample(self, model: BaseModel, n: int | None, options: Mapping[str, Any]) -> Sampled:
        """Plan `n` samples. The options are those of `Model.sample`, with their conditions and noise already read."""
        _refuse_row_options(model.codec.format, options)
        job = SamplingJob(model, n, **only(JobOptions, options))
        job.require_every_condition()
        return Sampled(job, job.samples())

    def complete(
        self, model: BaseModel, examples: np.ndarray, unknown: np.ndarray, options: Mapping[str, Any]
    ) -> PendingSamples:
        """Plan `n` completions of each example, with new values where `unknown`, which is shaped like the examples.

        By default the known values are a measurement, and the rest is sampled from the posterior.
        """
        if not unknown.any():
            raise InputError("There is nothing to inpaint. Give a mask that is white there, or leave gaps.")
        return complete_each(Inpainting.of, model, examples, unknown, options)

    def open_to_edit(self, format: Codec, source: object, encoding: str | None, has_gaps: bool) -> object:
        """What an edit reads its examples from. A modality opens the source here to keep more of it than arrays."""
        return source

    def like_originals(self, samples: PendingSamples, originals: Originals) -> PendingSamples:
        """The results of an edit, with the `provenance` that lets them be written as their originals were."""
        return samples


def _refuse_row_options(format: Codec, options: Mapping[str, Any]) -> None:
    if "gaps" in options:
        raise InputError("Only the rows of a table have gaps. Remove --gaps or --no-gaps.")
    not_rows = f"is for tables, and this model's examples have shape {format.data_shape}."
    if "given" in options:
        raise InputError(f"--given {not_rows} Give a condition with --condition.")
    for name in ("balance", "where"):
        if options.get(name):
            raise InputError(f"--{name} {not_rows} Remove it.")
