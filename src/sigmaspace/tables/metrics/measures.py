"""Taking every measure of a synthetic table, and saying which of them are worse than chance allows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.metrics import distances, trees
from sigmaspace.tables.metrics.chance import critical, share_z
from sigmaspace.tables.metrics.records import ClosestRecords, closest_records
from sigmaspace.tables.metrics.rules import NO_SUCH_DATE, broken_rules
from sigmaspace.tables.metrics.scores import Figure, Impossible, TableScores

#: Pairs are measured among so many columns, and at most so many real cells are looked at.
MAX_PAIRED, MAX_REAL_CELLS = 256, 10**7
MAX_PAIR_FAULTS = 3
GAP, NO_DATE = "a gap", "no date"
NO_TREES = "The detector and the usefulness need sigmaspace's tables extra. Run: pip install scikit-learn"
NO_HELD_OUT = (
    "There are no held-out rows, so the share of samples that are nearer to the training rows is not measured, and "
    "the real rows are training rows, which flatters a model that copies them. Give `evaluate` some with --held-out."
)


def measured_columns(schema: Schema, real: np.ndarray) -> list[int]:
    """All but the identifiers, which differ only in their gaps, if they have any."""
    kept = [i for i, column in enumerate(schema.columns) if column.type != "identifier" or np.isnan(real[:, i]).any()]
    return kept or list(range(len(schema.columns)))


def target_column(schema: Schema, name: str) -> Column:
    column = schema.columns[schema.find(name)]
    if column.type == "identifier":
        raise InputError(f"The column '{name}' holds identifiers, which cannot be predicted. Give another --target.")
    if all(other is column or other.type == "identifier" for other in schema.columns):
        raise InputError(f"The table has no other column to predict '{name}' from. Remove --target.")
    return column


def measure(
    schema: Schema,
    samples: np.ndarray,
    others: np.ndarray,
    reference: np.ndarray,
    training: np.ndarray,
    held_out: np.ndarray | None = None,
    target: str | None = None,
) -> TableScores:
    """Compare samples with real rows. Each table is a value matrix [N, C], and the first three are in random order.

    Args:
        others: real rows, which are measured as the samples are. The distances take as many of the samples.
        reference: further real rows, which both are compared with.
        training, held_out: the rows that the model saw and did not see, for the closest records.
        target: a column to predict.
    """
    predicted = None if target is None else target_column(schema, target)
    reference = reference[: max(MAX_REAL_CELLS // reference.shape[1], len(others))]
    kept = measured_columns(schema, reference)
    part = slice(None) if len(kept) == len(schema.columns) else kept  # a slice copies nothing
    # The samples answer to every real row, so that a rare value of the training rows is not called impossible.
    further = [] if held_out is None else [_thinned(training), _thinned(held_out)]
    known = np.concatenate([reference, others, *further])[:, part]
    samples, unseen = samples[:, part], None if held_out is None else held_out[:, part]
    tables = _Tables([schema.columns[i] for i in kept], samples[: len(others)], others[:, part], reference[:, part])
    closest = closest_records(samples, training[:, part], unseen, tables.ordered)
    tables.faults += _copying(closest)
    impossible, impossible_rows = tables.impossible(_thinned(samples), known)
    columns, pairs = tables.column_distances(), tables.pair_distances()
    detector, kind, usefulness = None, None, None
    if trees.available():
        detector = tables.detector()
        kind, usefulness = tables.usefulness(predicted) if predicted else (None, None)
    else:
        tables.notes.append(NO_TREES)
    if held_out is None:
        tables.notes.append(NO_HELD_OUT)
    if closest.searched < len(training):
        tables.notes.append(f"The closest records are sought among {closest.searched:,} of the training rows.")
    return TableScores(
        counts=(len(others), len(reference)),
        columns=columns,
        pairs=pairs,
        detector=detector,
        target=(predicted.name, kind) if predicted and kind else None,
        usefulness=usefulness,
        impossible=impossible,
        impossible_rows=impossible_rows,
        closest=closest,
        faults=tables.faults,
        notes=tables.notes,
    )


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: math.ceil(rows.size / MAX_REAL_CELLS)]


def _copying(closest: ClosestRecords) -> Iterator[str]:
    if closest.too_many_copies:
        yield "{:.1%} of the samples are exact copies of training rows, and {:.1%} of real rows are.".format(
            *closest.copies
        )
    if closest.search.flagged:
        yield (
            "The model is memorising its training rows: {:.0%} of the samples are within half of the usual distance "
            "from one, and {:.0%} of real rows are.".format(*closest.search.copies)
        )
    if closest.too_near:
        yield f"{closest.nearer:.1%} of the samples are nearer to the training rows than to as many held-out rows."


@dataclass
class _Tables:
    """Each method takes one measure of the samples and of the other real rows, and notes the faults that it finds."""

    columns: Sequence[Column]
    samples: np.ndarray
    others: np.ndarray
    reference: np.ndarray
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faulty: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.both, self.ordered = (self.samples, self.others), [column.ordered for column in self.columns]
        count = len(self.columns)
        self.paired = np.linspace(0, count - 1, min(count, MAX_PAIRED)).round().astype(int)
        if count > MAX_PAIRED:
            self.notes.append(f"Pairs are measured among {MAX_PAIRED} of the {count:,} columns, evenly spaced.")

    def impossible(self, samples: np.ndarray, known: np.ndarray) -> tuple[list[Impossible], Figure]:
        ours = broken_rules(samples, known, self.ordered, self.paired)
        theirs = broken_rules(self.others, self.reference, self.ordered, self.paired)
        usual, found = {(one.columns, one.reason): int(one.rows.sum()) for one in theirs}, []
        for indices, reason, rows in sorted(ours, key=lambda one: -one.rows.sum()):
            count, real, row = int(rows.sum()), usual.get((indices, reason), 0), samples[rows.argmax()]
            names = tuple(self.columns[index].name for index in indices)
            example = " with ".join(_in_full(self.columns[index], row[index]) for index in indices)
            found.append(Impossible(names, reason, Figure(count / len(rows), real / len(self.others)), example))
            if share_z(count, len(rows), real, len(self.others)) > critical(len(self.columns)):
                subject = f"'{names[0]}' has" if len(names) == 1 else "'{}' and '{}' have".format(*names)
                such = "" if example in (GAP, NO_DATE) else f", such as {example}"
                self.faults.append(f"In {_percent(count / len(rows))} of the samples, {subject} {reason}{such}.")
        shares = (float(np.mean(np.any([one.rows for one in rules], 0))) for rules in (ours, theirs))
        return found, Figure(*shares)

    def column_distances(self) -> dict[str, Figure]:
        figures, found = {}, []
        for index, column in enumerate(self.columns):
            ours, others, real = (rows[:, index] for rows in (*self.both, self.reference))
            figures[column.name] = Figure(*(distances.column_distance(x, real, column.ordered) for x in (ours, others)))
            found.append((distances.clearest_difference(ours, np.r_[real, others], column.ordered), index))
        threshold = critical(sum(one.tests for one, _ in found))
        for one, index in sorted(found, key=lambda pair: -pair[0].z):
            if one.z > threshold:
                self.faulty.add(index)
                self.faults.append(
                    f"'{self.columns[index].name}' {one.relation} {_in_full(self.columns[index], one.value)} "
                    f"in {_percent(one.ours)} of the samples, and in {_percent(one.real)} of the real rows."
                )
        return figures

    def pair_distances(self) -> dict[tuple[str, str], Figure]:
        """A pair is at fault only if neither of its columns is, so this comes after `column_distances`."""
        some, bins = self.paired, distances.bins_for(len(self.samples))
        ordered, real = [self.ordered[index] for index in some], self.reference[: distances.MAX_PAIRED_ROWS, some]
        (ours, z), (others, _) = (distances.pair_distances(x[:, some], real, ordered, bins) for x in self.both)
        indices = list(combinations(some.tolist(), 2))
        names = [(self.columns[first].name, self.columns[second].name) for first, second in indices]
        threshold = critical(len(z))
        wrong = [pair for pair in np.argsort(-z) if z[pair] > threshold and self.faulty.isdisjoint(indices[pair])]
        self.faults += [
            "'{}' and '{}' do not go together as in the real rows: their distance is {:.3f}, and real data's is "
            "{:.3f}.".format(*names[pair], ours[pair], others[pair])
            for pair in wrong[:MAX_PAIR_FAULTS]
        ]
        return dict(zip(names, map(Figure, ours.tolist(), others.tolist()), strict=True))

    def detector(self) -> Figure:
        ordered, count = [self.ordered[index] for index in self.paired], trees.detector_rows(*self.both)
        real = self.reference[:count, self.paired]
        figure = Figure(*(trees.detector_auc(rows[:count, self.paired], real, ordered) for rows in self.both))
        if trees.detector_z(figure.model, count) > critical():
            self.faults.append(f"Boosted trees tell the samples from real rows, with an AUC of {figure.model:.3f}.")
        return figure

    def usefulness(self, column: Column) -> tuple[str | None, Figure | None]:
        target = [one.name for one in self.columns].index(column.name)
        figure = Figure(*(trees.usefulness(rows, self.reference, self.ordered, target) for rows in self.both))
        if not np.isfinite(figure).all():
            self.notes.append(f"The usefulness is not measured, since '{column.name}' has too few different values.")
            return None, None
        return "AUC" if trees.has_classes(self.reference[:, target], column.ordered) else "R^2", figure


def spelt(column: Column, values: np.ndarray) -> list[str]:
    """As the column spells them, but that a level which the model does not have is named as one."""
    new = (values < 0) & (not column.ordered)
    texts = column.spell(np.where(new, np.nan, values))
    return ["(a rare or new level)" if is_new else text for text, is_new in zip(texts, new, strict=True)]


def _in_full(column: Column, value: float) -> str:
    """A value in a sentence. Its column's spelling would round away what is wrong with a number."""
    if math.isnan(value) or value == NO_SUCH_DATE:
        return GAP if math.isnan(value) else NO_DATE
    text = spelt(column, np.array([value]))[0]
    if not column.ordered:
        return text if value < 0 else f"'{text}'"
    rounded = column.type in ("integer", "decimal", "money", "amount") and column.step
    return repr(float(value)) if rounded and abs(math.remainder(value / column.step, 1)) > 1e-6 else text


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0 < min(share, 1 - share) < 0.1 else f"{share:.0%}"
