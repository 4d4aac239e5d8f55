"""The measures of a synthetic table, each beside what real rows score, and how they are printed."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from sigmaspace.tables.metrics.membership import FALSE_POSITIVE_RATE, MIN_ATTACKED, Membership
from sigmaspace.tables.metrics.records import ClosestRecords

MAX_WORST_NAMED = 3
MAX_FAULTS_PRINTED = 20
SOUND = "No measure tells these samples from real rows by more than chance."
FAULTY = "The samples are worse than real data:"
LEAKY = "No measure finds a fault in these samples, but the model itself gives something away:"
DOUBTFUL = (
    "No fault is certain with so few rows, but {model:.1%} of the samples look impossible, and {real:.1%} of real rows."
)
NOT_ATTACKED = (
    f"Privacy is not measured. That needs at least {MIN_ATTACKED} real rows that the model was not trained on, which "
    "`evaluate` takes with --held-out. Rows that its run held out serve only if they are many, and like the rest."
)
#: So many more impossible rows are mentioned even if chance could explain them.
NOTABLE_EXCESS = 0.01


class Figure(NamedTuple):
    """A measure of the samples, and the same measure of as many real rows."""

    model: float
    real: float

    @property
    def excess(self) -> float:
        return self.model - self.real

    def as_json(self) -> dict[str, float | None]:
        return {"model": _finite_or_none(self.model), "real": _finite_or_none(self.real)}


class Fault(NamedTuple):
    """A way in which the samples are worse than real rows by more than chance, and the measure that shows it."""

    measure: str
    sentence: str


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
    "membership_auc": MeasureStyle("membership AUC", ".3f", "of the strongest attack; 0.5 is a guess"),
    "membership_true_positives": MeasureStyle("members found", ".1%", "when 10% of other rows are named too"),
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
    is_faulty: bool = False

    def __str__(self) -> str:
        mark = "!" if self.is_faulty else " "
        return f"{self.measure:<24}{self.model:>8}{self.real:>12} {mark} {self.meaning}".rstrip()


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
        rules: those that the real rows were found to keep, in words.
        membership: the attacks on the samples and on the weights. It is None without held-out rows.
        findings: the `faults`, each with its measure.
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
    rules: Sequence[str]
    membership: Membership | None
    findings: Sequence[Fault]
    notes: Sequence[str]

    @property
    def faults(self) -> list[str]:
        """A sentence for each way in which the samples are worse than real rows by more than chance."""
        return [fault.sentence for fault in self.findings]

    @property
    def membership_auc(self) -> float | None:
        return self.membership.strongest.auc if self.membership else None

    @cached_property
    def summary(self) -> dict[str, Figure]:
        """One figure for each measure that could be taken."""
        nearer = None if self.closest.nearer is None else Figure(self.closest.nearer, 0.5)
        attack = self.membership.strongest if self.membership else None
        figures = {
            "column_distance": _mean(self.columns.values()),
            "pair_distance": _mean(self.pairs.values()),
            "detector_auc": self.detector,
            "usefulness": self.usefulness,
            "impossible_rows": self.impossible_rows,
            "membership_auc": Figure(attack.auc, 0.5) if attack else None,
            "membership_true_positives": Figure(attack.true_positives, FALSE_POSITIVE_RATE) if attack else None,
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
            "verdict": self.verdict,
            "faults": self.faults,
            "rules": list(self.rules),
            **self._membership_as_json(),
            "columns": {name: figure.as_json() for name, figure in self.columns.items()},
            "pairs": [{"columns": list(names), **figure.as_json()} for names, figure in self.pairs.items()],
            "impossible": [impossible.as_json() for impossible in self.impossible],
            "target": self._target_by_name or None,
        }

    def _membership_as_json(self) -> dict[str, Any]:
        if self.membership is None:
            return {}
        attacks = [attack.as_json() for attack in self.membership.attacks]
        return {"membership_auc": self.membership_auc, "membership": attacks}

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
                is_faulty=any(fault.measure == name for fault in self.findings),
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
        attacks = self.membership.successful if self.membership else []
        if len(self.findings) == 1 and attacks and all(attack.on == "weights" for attack in attacks):
            return LEAKY
        if self.findings:
            return FAULTY
        if self.impossible_rows.excess > NOTABLE_EXCESS:
            return DOUBTFUL.format_map(self.impossible_rows._asdict())
        return SOUND

    @property
    def is_sound(self) -> bool:
        return self.verdict == SOUND

    @property
    def privacy(self) -> list[str]:
        """The result of the attacks in plain words."""
        if self.membership is None:
            return [NOT_ATTACKED]
        return [self.membership.headline, self.membership.explanation]

    @property
    def attack_lines(self) -> list[MeasureLine]:
        """Each attack's AUC and the members that it finds, and then those of a guess."""
        if self.membership is None:
            return []
        lines = []
        for attack in self.membership.attacks:
            counts = f"{attack.counts[0]:,} members, {attack.counts[1]:,} others"
            figures = (f"{attack.auc:.3f}", f"{attack.true_positives:.1%}")
            lines.append(MeasureLine(attack.title, *figures, counts, self.membership.succeeds(attack)))
        return [*lines, MeasureLine("a guess", "0.500", f"{FALSE_POSITIVE_RATE:.1%}", "")]

    @property
    def first_faults(self) -> list[str]:
        printed = self.faults[:MAX_FAULTS_PRINTED]
        if len(self.faults) > len(printed):
            printed.append(f"`evaluate --json` lists {len(self.faults) - len(printed):,} more.")
        return printed

    def __str__(self) -> str:
        table = [MeasureLine("", "model", "real data", ""), *self.lines]
        faults = [f"- {fault}" for fault in self.first_faults]
        privacy: list[object] = [*self.privacy]
        if self.membership:
            privacy += [MeasureLine("attack on", "AUC", "found", ""), *self.attack_lines]
        parts: list[Sequence[object]] = [[self.verdict, *faults], [self.heading, *table], self.worst, privacy]
        return "\n\n".join("\n".join(map(str, part)) for part in parts)


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _mean(figures: Collection[Figure]) -> Figure | None:
    if not figures:
        return None
    return Figure(fmean(figure.model for figure in figures), fmean(figure.real for figure in figures))


def _worst_of(figures: Mapping[str, Figure]) -> str:
    names = sorted(figures, key=lambda name: -figures[name].excess)[:MAX_WORST_NAMED]
    return ", ".join(f"{name} {figures[name].model:.3f} (real data {figures[name].real:.3f})" for name in names)
