"""`evaluate` on rows: the table's own measures, beside the general ones."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sigmaspace.modality.evaluation import Evaluation, ScoreRow
from sigmaspace.scoring.comparison import SampleComparison
from sigmaspace.scoring.metrics import marginal_distances
from sigmaspace.tables.format import schema_of
from sigmaspace.tables.metrics.measures import measure
from sigmaspace.tables.metrics.rows import as_values, spelt_numbers
from sigmaspace.tables.metrics.scores import TableScores


@dataclass(frozen=True)
class TableEvaluation(Evaluation):
    """An evaluation whose `table` is printed, and whose general measures are printed only if `shows_features`."""

    table: TableScores = field(kw_only=True, repr=False)

    @property
    def rows(self) -> list[ScoreRow]:
        rows = zip(self.scores, super().rows, strict=True)
        return [row for name, row in rows if name not in self.table.summary]

    @property
    def has_copies(self) -> bool:
        return self.table.closest.too_many_copies or super().has_copies

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"table": self.table.as_json()}

    def __str__(self) -> str:
        lines = [str(self.table), *self.notes]
        if self.shows_features:
            lines = [*self._score_lines(), "", *lines]
        return "\n".join(lines)


def with_worst_marginal(evaluation: Evaluation, comparison: SampleComparison) -> Evaluation:
    """With a note that names the column behind the figure `worst_marginal`, if that is printed."""
    if not evaluation.shows_features:
        return evaluation
    standardise = comparison.codec.standardise
    distances = marginal_distances(standardise(comparison.measured_samples), standardise(comparison.reference))
    note = f"The worst marginal is {comparison.format.columns[int(distances.argmax())]}."
    return replace(evaluation, notes=[note, *evaluation.notes])


def with_table_scores(general: Evaluation, comparison: SampleComparison, target: str | None) -> TableEvaluation:
    table = _table_scores(comparison, target)
    return TableEvaluation(
        extractor=general.extractor,
        scores=general.scores | {name: figure.model for name, figure in table.summary.items()},
        floor=general.floor | {name: figure.real for name, figure in table.summary.items()},
        memorising=table.closest.search,
        notes=[*table.notes, *general.notes],
        samples=spelt_numbers(comparison.format, general.samples),
        reference=spelt_numbers(comparison.format, general.reference),
        shows_features=general.shows_features,
        table=table,
    )


def _table_scores(comparison: SampleComparison, target: str | None) -> TableScores:
    """Unlike the general measures, these take all of the real rows but the others as their reference."""
    real = as_values(comparison.real.data.examples)
    count = comparison.count
    # This is the order that they were halved in, so the others have the conditions that the samples were made under.
    order = comparison.real.shuffled_rows(len(real), comparison.seed)
    others = real[order[count : 2 * count]]
    reference = real[np.r_[order[:count], order[2 * count :]]]

    training = real
    held_out = None
    if comparison.held_out_mask is not None:
        training = real[~comparison.held_out_mask]
        held_out = real[comparison.held_out_mask]
    elif comparison.held_out is not None:
        training = as_values(comparison.training)
        held_out = real
    samples = as_values(comparison.samples)
    return measure(schema_of(comparison.format), samples, others, reference, training, held_out, target)
