"""Taking every measure of a synthetic table, at a bounded cost."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.metrics import trees
from sigmaspace.tables.metrics.checks import TableChecks
from sigmaspace.tables.metrics.membership import Membership
from sigmaspace.tables.metrics.scores import Figure, TableScores
from sigmaspace.tables.rules.rule import Rule
from sigmaspace.tables.rules.search.finding import find_rules

#: Pairs are measured among at most this many columns.
MAX_PAIRED = 256
MAX_REAL_CELLS = 10**7
NO_TREES = "The detector and the usefulness need sigmaspace's tables extra. Run: pip install scikit-learn"
NO_HELD_OUT = (
    "There are no held-out rows, so the real rows are training rows, which flatters a model that copies them. "
    "Give `evaluate` some with --held-out."
)

#: Attacks the model by some rules of the real rows, if there are rows to do that with.
Attacker = Callable[[Sequence[Rule]], Membership | None]


def measured_columns(schema: Schema, real: np.ndarray) -> list[int]:
    """All but the identifiers, which differ only in their gaps, if they have any."""
    kept = [
        index
        for index, column in enumerate(schema.columns)
        if column.type != "identifier" or np.isnan(real[:, index]).any()
    ]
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
    declared: Sequence[Rule] = (),
    attack: Attacker | None = None,
) -> TableScores:
    """Compare samples with real rows. Each table is a value matrix [N, C], and the first three are in random order.

    Args:
        others: real rows, which are measured as the samples are. The distances take as many of the samples.
        reference: further real rows, which both are compared with.
        training, held_out: the rows that the model saw and did not see, for the closest records.
        target: a column to predict.
        declared: the rules that the user gave, beside which the real rows' own are found afresh.
    """
    reference = reference[: max(MAX_REAL_CELLS // reference.shape[1], len(others))]
    kept = measured_columns(schema, reference)
    # The samples answer to every real row, so that a rare value of the training rows is not called impossible.
    real_parts = [reference, others] if held_out is None else [_thinned(training), _thinned(held_out)]
    all_real = np.concatenate(real_parts)
    rules = find_rules(schema, all_real, known=declared)

    paired = [kept[index] for index in np.linspace(0, len(kept) - 1, min(len(kept), MAX_PAIRED)).round().astype(int)]
    checks = TableChecks(schema.columns, rules, samples[: len(others)], others, reference, kept, paired)
    membership = attack(rules) if attack else None
    if membership:
        checks.membership(membership)
    closest = checks.closest(samples, training, held_out)
    impossible, impossible_rows = checks.impossible(_thinned(samples), all_real)
    column_distances = checks.column_distances()
    pair_distances = checks.pair_distances()

    notes = []
    if len(paired) < len(kept):
        notes.append(f"Pairs are measured among {MAX_PAIRED} of the {len(kept):,} columns, evenly spaced.")
    detector = None
    if trees.available():
        detector = checks.detector()
    else:
        notes.append(NO_TREES)
    predicted, usefulness = _usefulness(checks, schema, target, notes)
    if held_out is None:
        notes.append(NO_HELD_OUT)
    if closest.searched < len(training):
        notes.append(f"The closest records are sought among {closest.searched:,} of the training rows.")
    return TableScores(
        counts=(len(others), len(reference)),
        columns=column_distances,
        pairs=pair_distances,
        detector=detector,
        target=predicted,
        usefulness=usefulness,
        impossible=impossible,
        impossible_rows=impossible_rows,
        closest=closest,
        rules=[str(rule) for rule in rules],
        membership=membership,
        findings=checks.faults,
        notes=notes,
    )


def _usefulness(
    checks: TableChecks, schema: Schema, target: str | None, notes: list[str]
) -> tuple[tuple[str, str] | None, Figure | None]:
    """The `target` and `usefulness` of `TableScores`. If they cannot be measured, `notes` is told why."""
    if target is None or not trees.available():
        return None, None
    column = target_column(schema, target)
    measure_name, figure = checks.usefulness(column)
    if not np.isfinite(figure).all():
        notes.append(f"The usefulness is not measured, since '{column.name}' has too few different values.")
        return None, None
    return (column.name, measure_name), figure


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: math.ceil(rows.size / MAX_REAL_CELLS)]
