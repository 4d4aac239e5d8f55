"""`evaluate` on rows: the table's own measures, beside the general ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from sigmaspace.data.format import Format
from sigmaspace.modality.evaluation import Evaluation, ScoreRow
from sigmaspace.scoring.comparison import SampleComparison
from sigmaspace.scoring.metrics import marginal_distances
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.tables.columns.column import UNSEEN
from sigmaspace.tables.datasets import TypedRows
from sigmaspace.tables.format import TableFormat, schema_of
from sigmaspace.tables.identifiers.keys import GAP, Key
from sigmaspace.tables.metrics.impossible import RealRows, with_gaps_for_false_dates
from sigmaspace.tables.metrics.measures import measure, stride_for
from sigmaspace.tables.metrics.membership import Candidates, Membership, attack_membership
from sigmaspace.tables.metrics.rows import as_values, spelt_numbers
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.tables.privacy.holders import Holders
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.rulebook import Rulebook
from sigmaspace.tables.rules.search.finding import find_rules

MAX_SEARCHED_SAMPLES = 100_000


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
        membership = self.table.membership
        return self.table.closest.too_many_copies or bool(membership and membership.samples_leak) or super().has_copies

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"table": self.table.as_json()}

    def __str__(self) -> str:
        lines = [str(self.table), *self.notes]
        if self.calibration:
            lines.insert(1, str(self.calibration))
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
    format = comparison.format
    schema = schema_of(format)
    real = _candidates(comparison.real)
    count = comparison.count
    # This is the order that they were halved in, so the others have the conditions that the samples were made under.
    order = comparison.real.shuffled_rows(len(real.rows), comparison.seed)
    others = real.values[order[count : 2 * count]]
    reference = real.values[np.r_[order[:count], order[2 * count :]]]
    training, held_out = _members_and_others(comparison, real)
    samples = as_values(comparison.samples)
    # The samples answer to every real row, so that a rare value of the training rows is not called impossible.
    all_real = _real_rows(format, [training, held_out] if held_out else [training])
    membership = _membership(comparison, all_real.rules, training, held_out, samples) if held_out else None
    held_out_values = held_out.values if held_out else None
    return measure(schema, samples, others, reference, all_real, training.values, held_out_values, target, membership)


def _real_rows(format: Format, parts: Sequence[Candidates]) -> RealRows:
    """With the declared rules, and those that they keep. As in training, one person's rows count once."""
    schema = schema_of(format)
    values = np.concatenate([part.values for part in parts])
    stride = stride_for(values)
    values = values[::stride]
    keys = []
    for name in schema.repeating_keys:
        if all(name in part.keys for part in parts):
            fingerprints = np.concatenate([part.keys[name] for part in parts])[::stride]
            _, codes = np.unique(fingerprints, return_inverse=True)
            keys.append(Key(np.where(fingerprints == 0, GAP, codes)))
    own_rules = format.rulebook.rules if isinstance(format, TableFormat) else ()
    declared = [rule for rule in own_rules if rule.is_declared]
    holders = Holders(values, keys).by_column(schema)
    return RealRows(values, find_rules(schema, values, holders, known=declared), holders)


def _membership(
    comparison: SampleComparison, rules: Sequence[Rule], members: Candidates, others: Candidates, samples: np.ndarray
) -> Membership | None:
    """The rules' differences and times of day single out a row better than its columns do."""
    book = Rulebook(rules, schema_of(comparison.format).columns)

    def coordinates(values: np.ndarray) -> np.ndarray:
        return book.encode(torch.tensor(with_gaps_for_false_dates(values).T)).T.numpy()

    members = members._replace(values=coordinates(members.values))
    others = others._replace(values=coordinates(others.values))
    model = comparison.real.model
    has_weights = not comparison.samples_were_given and model.can("denoising")
    if comparison.training_data and model.conditioners.from_data:  # whose conditions were not read
        members = members._replace(data=_without_conditions(members.data))
        others = others._replace(data=_without_conditions(others.data))
        has_weights = has_weights and model.can("unconditional")
    ordered = [axis.ordered for axis in book.axes]
    return attack_membership(members, others, coordinates(samples[:MAX_SEARCHED_SAMPLES]), ordered, has_weights)


def _without_conditions(examples: ScoredData) -> ScoredData:
    return replace(examples, data=replace(examples.data, labels=None, conditions={}))


def _candidates(examples: ScoredData) -> Candidates:
    """All of some real rows as the table has them, and not with the categories that training borrowed."""
    data = examples.data
    values = as_values(data.examples)
    if not isinstance(data, TypedRows):
        return Candidates(examples, np.arange(len(values)), values, {})
    if data.is_borrowed is not None:
        values = np.where(data.is_borrowed, UNSEEN, values)
        examples = replace(examples, data=replace(data, examples=values))
    return Candidates(examples, np.arange(len(values)), values, data.keys)


def _members_and_others(comparison: SampleComparison, real: Candidates) -> tuple[Candidates, Candidates | None]:
    """The rows that the model was trained on, and any that it was not."""
    data = _candidates(comparison.training_data) if comparison.training_data else real
    mask = comparison.held_out_mask
    training = data if mask is None else data.part(~mask)
    if comparison.training_data:
        return training, real
    return training, None if mask is None else data.part(mask)
