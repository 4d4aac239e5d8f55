"""The measures of a synthetic table, each beside what real rows score, and how they are printed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from sigmaspace.tables.metrics.records import ClosestRecords

MAX_NAMED, MAX_FAULTS = 3, 20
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
        return {name: value if math.isfinite(value) else None for name, value in self._asdict().items()}


class Impossible(NamedTuple):
    """A rule of the real rows that samples break, with the share that do, and one of them as it is spelt."""

    columns: tuple[str, ...]
    reason: str
    share: Figure
    example: str

    def as_json(self) -> dict[str, Any]:
        return {"columns": list(self.columns), "reason": self.reason, "example": self.example, **self.share.as_json()}


class Line(NamedTuple):
    """A line of the printed table. Its figures are spelt."""

    measure: str
    model: str
    real: str
    meaning: str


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
        nearer = self.closest.nearer
        figures = {
            "column_distance": _mean(self.columns),
            "pair_distance": _mean(self.pairs),
            "detector_auc": self.detector,
            "usefulness": self.usefulness,
            "impossible_rows": self.impossible_rows,
            "nearer_to_training": None if nearer is None else Figure(nearer, 0.5),
            "closest_record_median": Figure(*self.closest.percentiles(50)),
            "closest_record_5th_percentile": Figure(*self.closest.percentiles(5)),
            "exact_copies": Figure(*self.closest.copies),
        }
        return {name: figure for name, figure in figures.items() if figure}

    def as_json(self) -> dict[str, Any]:
        return {
            "samples": self.counts[0],
            "real_rows": self.counts[1],
            "faults": list(self.faults),
            "columns": {name: figure.as_json() for name, figure in self.columns.items()},
            "pairs": [{"columns": list(names), **figure.as_json()} for names, figure in self.pairs.items()],
            "impossible": [one.as_json() for one in self.impossible],
            "target": self.target and dict(zip(("column", "measure"), self.target, strict=True)),
        }

    @property
    def heading(self) -> str:
        return "{:,} samples against {:,} real rows.".format(*self.counts)

    @property
    def lines(self) -> list[Line]:
        target, kind = self.target or ("", "")
        styles = {
            "column_distance": ("column distance", ".4f", "mean KS or total variation; lower is better"),
            "pair_distance": ("pair distance", ".4f", "mean total variation; lower is better"),
            "detector_auc": ("detector AUC", ".3f", "0.5 is best; 1 tells every sample from real rows"),
            "usefulness": (f"usefulness ({kind})", ".3f", f"for predicting '{target}'; higher is better"),
            "impossible_rows": ("impossible rows", ".2%", "they break a rule that the real rows keep"),
            "nearer_to_training": ("nearer to training", ".1%", "than to as many held-out rows; more is copying"),
            "closest_record_median": ("closest record, median", ".4f", "less than real data's is copying"),
            "closest_record_5th_percentile": ("closest record, 5%", ".4f", "the same, for the nearest twentieth"),
            "exact_copies": ("exact copies", ".2%", "of a training row"),
        }
        return [
            Line(title, format(figure.model, style), format(figure.real, style), meaning)
            for name, figure in self.summary.items()
            for title, style, meaning in [styles[name]]
        ]

    @property
    def worst(self) -> list[str]:
        """A sentence for the columns, and one for the pairs, whose distances most exceed those of real rows."""
        pairs = {f"'{first}' with '{second}'": figure for (first, second), figure in self.pairs.items()}
        sentences = []
        for kind, figures in (("columns", {f"'{name}'": one for name, one in self.columns.items()}), ("pairs", pairs)):
            ranked = sorted(figures.items(), key=lambda item: -item[1].excess)[:MAX_NAMED]
            if named := [f"{name} {one.model:.3f} (real data {one.real:.3f})" for name, one in ranked]:
                sentences.append(f"The worst {kind}: {', '.join(named)}.")
        return sentences

    @property
    def verdict(self) -> str:
        return FAULTY if self.faults else SOUND

    @property
    def first_faults(self) -> list[str]:
        rest = len(self.faults) - MAX_FAULTS
        return [*self.faults[:MAX_FAULTS], *[f"`evaluate --json` lists {rest:,} more."] * (rest > 0)]

    def __str__(self) -> str:
        table = [Line("", "model", "real data", ""), *self.lines]
        lines = [f"{one.measure:<24}{one.model:>8}{one.real:>12}   {one.meaning}".rstrip() for one in table]
        faults = [f"- {fault}" for fault in self.first_faults]
        return "\n".join([self.heading, *lines, "", *self.worst, "", self.verdict, *faults])


def _mean(figures: Mapping[Any, Figure]) -> Figure | None:
    return Figure(*map(fmean, zip(*figures.values(), strict=True))) if figures else None
