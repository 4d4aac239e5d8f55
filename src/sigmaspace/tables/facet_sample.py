"""The members of `Vectors` and `Tables` for sampling."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sigmaspace.arrays.writers import Hdf5Writer, ending_of
from sigmaspace.data.codec import Codec
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import InputError
from sigmaspace.modality.facet_sample import Sampling
from sigmaspace.modality.jobs import Originals, Sampled
from sigmaspace.modality.writers import FileWriter, NpyWriter
from sigmaspace.model.base import BaseModel
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import WRITTEN_ENDINGS, is_table
from sigmaspace.tables.model.codec import schema_of
from sigmaspace.tables.output import NumbersWriter, TableWriter, as_frame, as_numbers, require_numeric, typed
from sigmaspace.tables.sampling.imputing import impute, require_empty_cells, source_rows
from sigmaspace.tables.sampling.rows import sample_rows


class VectorsSampling(Sampling):
    def writer(self, format: Codec, out: Path) -> FileWriter:
        if out.suffix.lower() in WRITTEN_ENDINGS:
            return TableWriter()
        if ending_of(out) == ".npy":
            return NpyWriter()
        if ending_of(out) == ".h5":
            return Hdf5Writer()
        endings = ".csv, .parquet or .xlsx" if format.names else ".npy or .csv"
        raise InputError(f"Samples of shape {format.data_shape} are not pictures. Write them to a {endings} file.")

    def collect(self, samples: PendingSamples, frame: bool | str | None = None) -> Any:
        if frame:
            return as_frame(samples, frame, "pandas")
        return samples.run()

    def sample(self, model: BaseModel, n: int | None, options: Mapping[str, Any]) -> Sampled:
        if "gaps" in options and not model.codec.format.names:
            raise InputError("Only the rows of a table have gaps. Remove --gaps or --no-gaps.")
        return sample_rows(model, n, options)

    def complete(
        self, model: BaseModel, examples: np.ndarray, unknown: np.ndarray, options: Mapping[str, Any]
    ) -> PendingSamples:
        if model.codec.format.names:
            require_empty_cells(unknown)
        return super().complete(model, examples, unknown, options)

    def open_to_edit(self, format: Codec, source: object, encoding: str | None, has_gaps: bool) -> object:
        """A table's cells are kept for the result. A model with no names takes only a DataFrame's values."""
        if not (is_table(source) and (format.names or isinstance(source, str | os.PathLike))):
            return source
        gaps = schema_of(format).gaps
        return read_sheet(source, known_names=format.names, keep_empty_rows=has_gaps, encoding=encoding, gaps=gaps)

    def like_originals(self, samples: PendingSamples, originals: Originals) -> PendingSamples:
        """Only a table needs remembering. The results of an array already hold every number that was given."""
        if not isinstance(originals.source, Sheet):
            return samples
        return replace(samples, provenance=source_rows(samples, originals))


class TablesSampling(VectorsSampling):
    def writer(self, format: Codec, out: Path) -> FileWriter:
        writer = super().writer(format, out)
        if isinstance(writer, TableWriter):
            return writer
        return NumbersWriter(writer)

    def collect(self, samples: PendingSamples, frame: bool | str | None = None) -> Any:
        """By default a DataFrame, unless every column holds plain numbers."""
        format = typed(samples.format)
        if frame or (frame is None and not format.schema.is_numeric):
            return as_frame(samples, frame or True, format.library)
        require_numeric(format, "Remove frame=False or trajectory.")
        return torch.from_numpy(as_numbers(samples, samples.run().numpy()))

    def sample(self, model: BaseModel, n: int | None, options: Mapping[str, Any]) -> Sampled:
        fills_gaps = any(typed(model.codec.format).has_gaps) and not options.get("gaps", True)
        return sample_rows(model, n, options, fills_gaps)

    def complete(
        self, model: BaseModel, examples: np.ndarray, unknown: np.ndarray, options: Mapping[str, Any]
    ) -> PendingSamples:
        return impute(model, examples, unknown, options)

    def like_originals(self, samples: PendingSamples, originals: Originals) -> PendingSamples:
        """An array needs remembering too, since its numbers were rounded to what their columns hold."""
        if originals.source is None:
            return samples
        return replace(samples, provenance=source_rows(samples, originals))
