"""Taking every measure of a synthetic table, at a bounded cost."""

import math

import numpy as np

from sigmaspace.errors import InputError
from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.columns.schema import Schema
from sigmaspace.tables.metrics import trees
from sigmaspace.tables.metrics.checks import TableChecks
from sigmaspace.tables.metrics.impossible import RealRows
from sigmaspace.tables.metrics.membership import Membership
from sigmaspace.tables.metrics.scores import Figure, TableScores

#: Pairs are measured among at most this many columns.
MAX_PAIRED = 256
MAX_REAL_CELLS = 10**7
NO_TREES = "The detector and the usefulness need sigmaspace's tables extra. Run: pip install scikit-learn"
NO_HELD_OUT = (
    "There are no held-out rows to go by, so the real rows are training rows, which flatters a model that copies them. "
    "Give `evaluate` some with --held-out."
)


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
    all_real: RealRows,
    training: np.ndarray,
    held_out: np.ndarray | None = None,
    target: str | None = None,
    membership: Membership | None = None,
) -> TableScores:
    """Compare samples with real rows. Each table is a value matrix [N, C], and the first three are in random order.

    Args:
        others: real rows, which are measured as the samples are. The distances take as many of the samples.
        reference: further real rows, which both are compared with.
        all_real: those that say what is possible.
        training, held_out: the rows that the model saw and did not see, for the closest records.
        target: a column to predict.
        membership: the attacks on the model, if there were rows for them.
    """
    reference = reference[: max(MAX_REAL_CELLS // reference.shape[1], len(others))]
    kept = measured_columns(schema, reference)
    paired = [kept[index] for index in np.linspace(0, len(kept) - 1, min(len(kept), MAX_PAIRED)).round().astype(int)]
    checks = TableChecks(schema.columns, all_real.rules, samples[: len(others)], others, reference, kept, paired)
    if membership:
        checks.membership(membership)
    closest = checks.closest(samples, training, held_out)
    impossible, impossible_rows = checks.impossible(samples[:: stride_for(samples)], all_real)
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
        rules=[str(rule) for rule in all_real.rules],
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


def stride_for(rows: np.ndarray) -> int:
    """Every so many rows make up at most `MAX_REAL_CELLS` cells."""
    return math.ceil(rows.size / MAX_REAL_CELLS)
