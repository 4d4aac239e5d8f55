"""The measures of a synthetic table, each beside what real rows score, and how they are printed."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from sigmaspace.tables.metrics.records import ClosestRecords

MAX_WORST_NAMED = 3
MAX_FAULTS_PRINTED = 20
SOUND = "No measure tells these samples from real rows by more than chance."
FAULTY = "The samples are worse than real data:"


class Figure(NamedTuple):
    """A measure of the samples, and the same measure of as many real rows."""

    model: float
    real: float

    @property
    def excess(self) -> float:
        return self.model - self.real

    def as_json(self) -> dict[str, float | None]:
        return {"model": _finite_or_none(self.model), "real": _finite_or_none(self.real)}


class Impossible(NamedTuple):
    """A rule of the real rows that samples break, with the share that do, and an example as it is spelt."""

    columns: tuple[str, ...]
    reason: str
    share: Figure
    example: str

    def as_json(self) -> dict[str, Any]:
        return {"columns": list(self.columns), "reason": self.reason, "example": self.example, **self.share.as_json()}


class MeasureStyle(NamedTuple):
    """How a measure is printed. The texts may name the target's {column}, and its {measure}."""

    title: str
    number_format: str
    meaning: str


STYLES = {
    "column_distance": MeasureStyle("column distance", ".4f", "mean KS or total variation; lower is better"),
    "pair_distance": MeasureStyle("pair distance", ".4f", "mean total variation; lower is better"),
    "detector_auc": MeasureStyle("detector AUC", ".3f", "0.5 is best; 1 tells every sample from real rows"),
    "usefulness": MeasureStyle("usefulness ({measure})", ".3f", "for predicting '{column}'; higher is better"),
    "impossible_rows": MeasureStyle("impossible rows", ".2%", "they break a rule that the real rows keep"),
    "nearer_to_training": MeasureStyle("nearer to training", ".1%", "than to as many held-out rows; more is copying"),
    "closest_record_median": MeasureStyle("closest record, median", ".4f", "less than real data's is copying"),
    "closest_record_5th_percentile": MeasureStyle("closest record, 5%", ".4f", "the same, for the nearest twentieth"),
    "exact_copies": MeasureStyle("exact copies", ".2%", "of a training row"),
}


class MeasureLine(NamedTuple):
    """A line of the printed table, with its figures as text."""

    measure: str
    model: str
    real: str
    meaning: str

    def __str__(self) -> str:
        return f"{self.measure:<24}{self.model:>8}{self.real:>12}   {self.meaning}".rstrip()


@dataclass(frozen=True)
class TableScores:
    """The measures of a synthetic table. Each figure is a pair, `(model, real)`, whose second is what real rows score.

    Attributes:
        counts: how many samples were compared with how many real rows.
        columns: each column's Kolmogorov-Smirnov or total variation distance.
        pairs: the total variation distance of each pair of columns.
        detector: the AUC of boosted trees that tell samples from real rows. It is None without scikit-learn.
        target: the column that `usefulness` predicts, and whether that is an "AUC" or an "R^2".
        usefulness: how well trees that were trained on samples predict the target in real rows.
        impossible: the rules of the real rows that samples break, the commonest first.
        impossible_rows: the share of the rows that break any.
        closest: the distances to the closest training rows, and the exact copies.
        faults: a sentence for each way in which the samples are worse than real rows by more than chance.
        notes: what the figures should be read with.
    """

    counts: tuple[int, int]
    columns: Mapping[str, Figure]
    pairs: Mapping[tuple[str, str], Figure] = field(repr=False)
    detector: Figure | None
    target: tuple[str, str] | None
    usefulness: Figure | None
    impossible: Sequence[Impossible]
    impossible_rows: Figure
    closest: ClosestRecords = field(repr=False)
    faults: Sequence[str]
    notes: Sequence[str]

    @cached_property
    def summary(self) -> dict[str, Figure]:
        """One figure for each measure that could be taken."""
        nearer = None if self.closest.nearer is None else Figure(self.closest.nearer, 0.5)
        figures = {
            "column_distance": _mean(self.columns.values()),
            "pair_distance": _mean(self.pairs.values()),
            "detector_auc": self.detector,
            "usefulness": self.usefulness,
            "impossible_rows": self.impossible_rows,
            "nearer_to_training": nearer,
            "closest_record_median": Figure(*self.closest.percentiles(50)),
            "closest_record_5th_percentile": Figure(*self.closest.percentiles(5)),
            "exact_copies": Figure(*self.closest.copies),
        }
        return {name: figure for name, figure in figures.items() if figure is not None}

    def as_json(self) -> dict[str, Any]:
        samples, real_rows = self.counts
        return {
            "samples": samples,
            "real_rows": real_rows,
            "faults": list(self.faults),
            "columns": {name: figure.as_json() for name, figure in self.columns.items()},
            "pairs": [{"columns": list(names), **figure.as_json()} for names, figure in self.pairs.items()],
            "impossible": [impossible.as_json() for impossible in self.impossible],
            "target": self._target_by_name or None,
        }

    @property
    def _target_by_name(self) -> dict[str, str]:
        if self.target is None:
            return {}
        column, measure = self.target
        return {"column": column, "measure": measure}

    @property
    def heading(self) -> str:
        samples, real_rows = self.counts
        return f"{samples:,} samples against {real_rows:,} real rows."

    @property
    def lines(self) -> list[MeasureLine]:
        lines = []
        for name, figure in self.summary.items():
            style = STYLES[name]
            line = MeasureLine(
                measure=style.title.format_map(self._target_by_name),
                model=format(figure.model, style.number_format),
                real=format(figure.real, style.number_format),
                meaning=style.meaning.format_map(self._target_by_name),
            )
            lines.append(line)
        return lines

    @property
    def worst(self) -> list[str]:
        """A sentence for the columns, and one for the pairs, whose distances most exceed those of real rows."""
        columns = {f"'{name}'": figure for name, figure in self.columns.items()}
        pairs = {f"'{first}' with '{second}'": figure for (first, second), figure in self.pairs.items()}
        sentences = [f"The worst columns: {_worst_of(columns)}."]
        if pairs:
            sentences.append(f"The worst pairs: {_worst_of(pairs)}.")
        return sentences

    @property
    def verdict(self) -> str:
        return FAULTY if self.faults else SOUND

    @property
    def first_faults(self) -> list[str]:
        printed = list(self.faults[:MAX_FAULTS_PRINTED])
        if len(self.faults) > len(printed):
            printed.append(f"`evaluate --json` lists {len(self.faults) - len(printed):,} more.")
        return printed

    def __str__(self) -> str:
        table = [MeasureLine("", "model", "real data", ""), *self.lines]
        faults = [f"- {fault}" for fault in self.first_faults]
        return "\n".join([self.heading, *map(str, table), "", *self.worst, "", self.verdict, *faults])


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _mean(figures: Collection[Figure]) -> Figure | None:
    if not figures:
        return None
    return Figure(fmean(figure.model for figure in figures), fmean(figure.real for figure in figures))


def _worst_of(figures: Mapping[str, Figure]) -> str:
    names = sorted(figures, key=lambda name: -figures[name].excess)[:MAX_WORST_NAMED]
    return ", ".join(f"{name} {figures[name].model:.3f} (real data {figures[name].real:.3f})" for name in names)
