"""Rows as a kind of data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import torch
from PIL import Image

from sigmaspace.arrays.writers import Hdf5Writer, ending_of
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.read_request import ReadRequest
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.wording import abbreviate
from sigmaspace.errors import InputError
from sigmaspace.modality import Modality
from sigmaspace.modality.evaluation import Evaluation, measure_samples
from sigmaspace.modality.exhibits import Exhibits
from sigmaspace.modality.extractors import VALUES, FeatureChoice
from sigmaspace.modality.jobs import Originals, SamplePlan
from sigmaspace.modality.likelihood_notes import constant_notes
from sigmaspace.modality.summaries import Rows
from sigmaspace.modality.writers import FileWriter, NpyWriter
from sigmaspace.model.base import BaseModel
from sigmaspace.options.training import TrainOptions
from sigmaspace.registry import register
from sigmaspace.scoring.comparison import SampleComparison
from sigmaspace.scoring.features import Extractor
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.tables import previews
from sigmaspace.tables.anomalies import find_anomalies
from sigmaspace.tables.datasets import TypedRows
from sigmaspace.tables.examples import TableRequest, read_table
from sigmaspace.tables.format import schema_of, typed
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import WRITTEN_ENDINGS, is_table
from sigmaspace.tables.metrics.evaluation import with_table_scores, with_worst_marginal
from sigmaspace.tables.metrics.measures import target_column
from sigmaspace.tables.metrics.rows import encodable, is_tabular, spelt_numbers
from sigmaspace.tables.model.codec import TableCodec, table_codec_of
from sigmaspace.tables.output import NumbersWriter, TableWriter, as_frame, as_numbers, require_numeric
from sigmaspace.tables.rules.search.finding import find_rules
from sigmaspace.tables.sampling.imputing import impute, require_empty_cells, source_rows
from sigmaspace.tables.sampling.rows import sample_rows
from sigmaspace.tables.training.defaults import TableDefaults, leaves_design_open
from sigmaspace.tables.training.posteriors import VectorDefaults
from sigmaspace.tables.training.summary import column_rows
from sigmaspace.training.defaults import Defaults


@register("vectors")
@dataclass(frozen=True)
class Vectors(Modality):
    """Rows of plain numbers, which are standardised."""

    evaluation_count: ClassVar[int] = 5000
    report_counts: ClassVar[tuple[int, int]] = (evaluation_count, evaluation_count)
    measures_membership: ClassVar[bool] = True
    checks_calibration: ClassVar[bool] = True

    # Reading

    def reads(self, source: Any) -> bool:
        return isinstance(source, Sheet) or is_table(source)

    def read(self, source: Any, request: ReadRequest) -> Dataset:
        return read_table(source, request.as_type(TableRequest))

    # Training

    def defaults(self) -> Defaults:
        return VectorDefaults()

    def preview(self, examples: np.ndarray, format: Format) -> Image.Image:
        return previews.preview(examples, format, shown=range(min(format.shape[0], 2)))

    def preview_count(self, format: Format) -> int:
        return previews.POINTS

    def describe_examples(self, data: Dataset, format: Format) -> str:
        return f"examples of {format.shape[0]} columns, {format.dtype}"

    # Sampling

    def writer(self, format: Format, out: Path) -> FileWriter:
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

    def plan_samples(self, model: BaseModel, n: int | None, options: Mapping[str, Any]) -> SamplePlan:
        if "gaps" in options and not model.codec.format.names:
            raise InputError("Only the rows of a table have gaps. Remove --gaps or --no-gaps.")
        return sample_rows(model, n, options)

    def complete(
        self, model: BaseModel, examples: np.ndarray, unknown: np.ndarray, options: Mapping[str, Any]
    ) -> PendingSamples:
        if model.codec.format.names:
            require_empty_cells(unknown)
        return super().complete(model, examples, unknown, options)

    def open_to_edit(self, format: Format, source: object, encoding: str | None, has_gaps: bool) -> object:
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

    # Scoring

    def extractor(self, choice: FeatureChoice, codec: BaseCodec, device: torch.device) -> Extractor:
        """Distances in features can miss what is wrong with named columns, so they are printed only on request."""
        extractor = super().extractor(choice, codec, device)
        return replace(extractor, is_shown=choice is not None or not codec.format.names)

    def check_evaluation(self, format: Format, target: str | None, has_samples: bool) -> None:
        if not is_tabular(format):
            super().check_evaluation(format, target, has_samples)
        elif target is not None:
            target_column(schema_of(format), target)

    def evaluate(self, comparison: SampleComparison, extractor: Extractor, target: str | None) -> Evaluation:
        if not is_tabular(comparison.format):
            return with_worst_marginal(super().evaluate(comparison, extractor, target), comparison)
        mended = comparison
        if comparison.samples_were_given:
            mended = replace(comparison, samples=encodable(comparison.codec, comparison.samples, comparison.others))
        general = measure_samples(mended, extractor, self.standardised_metrics, self.metrics, memorising=None)
        return with_table_scores(with_worst_marginal(general, mended), comparison, target)

    def example_scores(self, examples: ScoredData, seed: int) -> Mapping[str, Sequence[Any]]:
        if not examples.model.codec.format.names:
            return {}
        anomalies = find_anomalies(examples, seed)
        return {"anomaly": anomalies.scores, "odd_column": anomalies.odd_columns}

    def exhibits(self, comparison: SampleComparison, evaluation: Evaluation, shows_real: bool) -> Exhibits:
        from sigmaspace.tables.report.page import exhibits  # matplotlib is slow to import

        return exhibits(comparison, evaluation, shows_real)


@register("tables")
@dataclass(frozen=True)
class Tables(Vectors):
    """Rows whose columns have types, such as categories, dates and money."""

    # Training

    def fit_codec(self, data: Dataset, options: TrainOptions) -> BaseCodec:
        rows = cast(TypedRows, data)
        declared = options.get("rule") or ()
        searches = options.get("rules") is not False
        rules = find_rules(rows.schema, rows.examples, rows.holders, rows.is_borrowed, declared, searches)
        hides = leaves_design_open(options)
        return TableCodec.of(rows.examples, rows.schema, rows.library, rows.numbers, rows.holders, rules, hides)

    def finetuned_codec(self, codec: BaseCodec, data: Dataset, options: TrainOptions) -> BaseCodec:
        if "bounds" in options:
            raise InputError("This model's table has bounds of its own for each column. Remove --bounds.")
        table_codec_of(codec).require_place_for(data.examples)
        return codec

    def defaults(self) -> Defaults:
        return TableDefaults()

    def preview(self, examples: np.ndarray, format: Format) -> Image.Image:
        return previews.preview(examples, format, shown=previews.richest_columns(typed(format)))

    def describe_examples(self, data: Dataset, format: Format) -> str:
        return f"rows of {format.shape[0]} columns"

    def describe_codec(self, codec: BaseCodec) -> Rows:
        return column_rows(table_codec_of(codec))

    # Sampling

    def writer(self, format: Format, out: Path) -> FileWriter:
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

    def plan_samples(self, model: BaseModel, n: int | None, options: Mapping[str, Any]) -> SamplePlan:
        fills_gaps = any(table_codec_of(model.codec).has_gaps) and not options.get("gaps", True)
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

    # Scoring

    def extractor(self, choice: FeatureChoice, codec: BaseCodec, device: torch.device) -> Extractor:
        """A user's function is given the numbers that the cells spell."""
        extractor = super().extractor(choice, codec, device)
        if choice in (None, VALUES):
            return extractor
        return replace(
            extractor, extract=lambda rows: extractor.extract(as_tensor(spelt_numbers(codec.format, rows.numpy())))
        )

    def likelihood_notes(self, examples: np.ndarray, codec: BaseCodec) -> list[str]:
        if not isinstance(codec, TableCodec):
            return super().likelihood_notes(examples, codec)
        format = codec.format
        notes = constant_notes(format, format.scale)
        is_new = codec.is_new(examples)
        if is_new.any():
            names = [name for name, has_new in zip(format.names, is_new.any(0), strict=True) if has_new]
            notes.append(
                f"{int(is_new.any(1).sum()):,} rows hold a value or a gap that the model never makes, "
                f"in: {abbreviate(names)}. Each is scored as the nearest value that it does make, with a penalty."
            )
        for rule, rows in codec.broken_rules(examples):
            if rows.any():
                notes.append(f"{int(rows.sum()):,} rows break the rule '{rule}', and get a penalty too.")
        return notes
