"""The members of `Vectors` and `Tables` for scoring."""

import sys
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from sigmaspace.data.base_codec import some
from sigmaspace.data.codec import Codec, as_tensor
from sigmaspace.modality.evaluation import Evaluation, measure_samples
from sigmaspace.modality.exhibits import Exhibits
from sigmaspace.modality.extractors import VALUES, FeatureChoice
from sigmaspace.modality.facet_score import Scoring
from sigmaspace.scoring.comparison import SampleComparison
from sigmaspace.scoring.features import Extractor
from sigmaspace.tables.metrics.evaluation import with_table_scores, with_worst_marginal
from sigmaspace.tables.metrics.measures import target_column
from sigmaspace.tables.metrics.rows import as_numbers, encodable, is_tabular
from sigmaspace.tables.model.codec import TableCodec, schema_of


class VectorsScoring(Scoring):
    evaluation_count: ClassVar[int] = 5000
    max_report_count: ClassVar[int] = sys.maxsize

    def extractor(self, choice: FeatureChoice, format: Codec, device: torch.device) -> Extractor:
        """Distances in features can miss what is wrong with named columns, so they are printed only on request."""
        extractor = super().extractor(choice, format, device)
        return replace(extractor, is_shown=choice is not None or not format.names)

    def check_evaluation(self, format: Codec, target: str | None, has_samples: bool) -> None:
        if not is_tabular(format):
            super().check_evaluation(format, target, has_samples)
        elif target is not None:
            target_column(schema_of(format), target)

    def evaluate(self, comparison: SampleComparison, extractor: Extractor, target: str | None) -> Evaluation:
        if not is_tabular(comparison.format):
            return with_worst_marginal(super().evaluate(comparison, extractor, target), comparison)
        mended = comparison
        if comparison.samples_were_given:
            mended = replace(comparison, samples=encodable(comparison.format, comparison.samples, comparison.others))
        general = measure_samples(mended, extractor, self.metrics, memorising=None)
        return with_table_scores(with_worst_marginal(general, mended), comparison, target)

    def exhibits(self, comparison: SampleComparison, evaluation: Evaluation, shows_real: bool) -> Exhibits:
        from sigmaspace.tables.report.page import exhibits  # matplotlib is slow to import

        return exhibits(comparison, evaluation, shows_real)


class TablesScoring(VectorsScoring):
    def extractor(self, choice: FeatureChoice, format: Codec, device: torch.device) -> Extractor:
        """A user's function is given the numbers that the cells spell."""
        extractor = super().extractor(choice, format, device)
        if choice in (None, VALUES):
            return extractor
        return replace(extractor, extract=lambda rows: extractor.extract(as_tensor(as_numbers(format, rows.numpy()))))

    def likelihood_notes(self, examples: np.ndarray, format: Codec) -> list[str]:
        notes = super().likelihood_notes(examples, format)
        if not isinstance(format, TableCodec):
            return notes
        is_new = format.is_new(examples)
        if is_new.any():
            names = [name for name, has_new in zip(format.names, is_new.any(0), strict=True) if has_new]
            notes.append(
                f"{int(is_new.any(1).sum()):,} rows hold a value or a gap that the model never makes, "
                f"in: {some(names)}. Each is scored as the nearest value that it does make, with a penalty."
            )
        return notes
