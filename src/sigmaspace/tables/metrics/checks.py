"""The checks of a synthetic table. Each takes one measure, and words the faults that are worse than chance allows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.metrics import distances, trees
from sigmaspace.tables.metrics.chance import critical, share_z
from sigmaspace.tables.metrics.features import derived_features
from sigmaspace.tables.metrics.impossible import BrokenRule, RealRows, broken_rules
from sigmaspace.tables.metrics.membership import Membership
from sigmaspace.tables.metrics.records import ClosestRecords, closest_records
from sigmaspace.tables.metrics.scores import Fault, Figure, Impossible
from sigmaspace.tables.metrics.wording import GAP, NO_DATE, in_sentence, percent
from sigmaspace.tables.rules.rule import Rule

MAX_PAIR_FAULTS = 3
#: For each percentile of new rows' distances to the training rows, how many more of the samples may lie within it.
CLOSEST_RECORDS = {"closest_record_median": (50, 0.15), "closest_record_5th_percentile": (5, 0.1)}
#: The usefulness is at fault if it falls short by this much, and by this much over the root of the count of rows.
MIN_SHORTFALL = 0.02
SHORTFALL_BY_CHANCE = {"AUC": 2.5, "R^2": 5.0}
MAX_NAMED_COLUMNS = 4


@dataclass
class TableChecks:
    """Measures the `samples`, and as many `others` that are real, against the `reference` rows.

    Attributes:
        rules: those that the real rows keep.
        measured: the indices of the columns that are measured, and `paired`, of those whose pairs are.
        faults: each fault, in the order in which the checks were made.
        faulty_columns: those whose own distribution has a fault.
    """

    columns: Sequence[Column]
    rules: Sequence[Rule]
    samples: np.ndarray
    others: np.ndarray
    reference: np.ndarray
    measured: list[int]
    paired: list[int]
    faults: list[Fault] = field(default_factory=list)
    faulty_columns: set[int] = field(default_factory=set)

    def _ordered(self, indices: Iterable[int]) -> list[bool]:
        return [self.columns[index].ordered for index in indices]

    def _fail(self, measure: str, sentence: str) -> None:
        self.faults.append(Fault(measure, sentence))

    def membership(self, membership: Membership) -> None:
        if membership.leaks:
            self._fail("membership_auc", f"{membership.headline} Its AUC is {membership.strongest.auc:.2f}.")

    def closest(self, all_samples: np.ndarray, training: np.ndarray, held_out: np.ndarray | None) -> ClosestRecords:
        part = slice(None) if len(self.measured) == len(self.columns) else self.measured  # a slice copies nothing
        held_out = None if held_out is None else held_out[:, part]
        closest = closest_records(all_samples[:, part], training[:, part], held_out, self._ordered(self.measured))
        if closest.too_many_copies:
            of_samples, of_real = closest.copies
            self._fail(
                "exact_copies",
                f"{of_samples:.1%} of the samples are exact copies of training rows, "
                f"and {of_real:.1%} of real rows are.",
            )
        if closest.search.flagged:
            of_samples, of_real = closest.search.copies
            self._fail(
                "closest_record_5th_percentile",
                f"The model is memorising its training rows: {of_samples:.0%} of the samples are within half of the "
                f"usual distance from one, and {of_real:.0%} of real rows are.",
            )
        if closest.too_near:
            self._fail(
                "nearer_to_training",
                f"{closest.nearer:.1%} of the samples are nearer to the training rows than to as many held-out rows.",
            )
        self._closest_percentiles(closest)
        return closest

    def _closest_percentiles(self, closest: ClosestRecords) -> None:
        samples, new_rows = len(closest.search.distances), len(closest.search.usual)
        for measure, (percentile, tolerance) in CLOSEST_RECORDS.items():
            of_samples, of_real = closest.share_within(percentile)
            is_certain = share_z(of_samples * samples, samples, of_real * new_rows, new_rows) > critical(2)
            is_told = any(fault.measure == measure for fault in self.faults)
            if is_certain and of_samples > of_real + tolerance and not is_told:
                self._fail(
                    measure,
                    f"{of_samples:.0%} of the samples are as near to a training row as the nearest {of_real:.0%} of "
                    "real rows are.",
                )

    def impossible(self, all_samples: np.ndarray, all_real: RealRows) -> tuple[list[Impossible], Figure]:
        """The rules that samples break more often than real rows, the commonest first, and the share that break any."""
        broken = broken_rules(self.columns, all_samples, all_real)
        # The real rows define what a column can hold, so only one half of them can show what the other lacks by chance.
        by_halves = broken_rules(self.columns, self.others, RealRows(self.reference))
        chances = {(rule.columns, rule.reason): rule.samples for rule in by_halves}
        faults_before = len(self.faults)
        found = []
        for rule in sorted(broken, key=lambda rule: -rule.samples.sum()):
            real = chances.get((rule.columns, rule.reason), rule.real)
            if not rule.samples.any() or (rule.real.any() and rule.samples.mean() <= real.mean()):
                continue
            found.append(self._impossible(rule, all_samples, float(real.mean())))
            if _exceeds(rule.samples, real, tests=len(self.columns) + len(self.rules)):
                self._fail("impossible_rows", _impossible_fault(found[-1], rule.text))

        of_samples = _any([rule.samples for rule in broken], len(all_samples))
        of_real = _any([rule.real for rule in broken], len(all_real.values))
        if len(self.faults) == faults_before and not by_halves and _exceeds(of_samples, of_real):
            self._fail(
                "impossible_rows", f"{percent(of_samples.mean())} of the samples break some rule of the real rows."
            )
        by_chance = _any([rule.samples for rule in by_halves], len(self.others)).mean()
        return found, Figure(float(of_samples.mean()), float(1 - (1 - of_real.mean()) * (1 - by_chance)))

    def _impossible(self, rule: BrokenRule, samples: np.ndarray, real_share: float) -> Impossible:
        first_breach = samples[rule.samples.argmax()]
        named = rule.columns[:MAX_NAMED_COLUMNS]
        return Impossible(
            columns=tuple(self.columns[index].name for index in rule.columns),
            reason=rule.reason,
            share=Figure(float(rule.samples.mean()), real_share),
            example=" with ".join(in_sentence(self.columns[index], first_breach[index]) for index in named),
        )

    def column_distances(self) -> dict[str, Figure]:
        figures = {}
        differences = {}
        for index in self.measured:
            column = self.columns[index]
            samples = self.samples[:, index]
            others = self.others[:, index]
            reference = self.reference[:, index]
            figures[column.name] = Figure(
                distances.column_distance(samples, reference, column.ordered),
                distances.column_distance(others, reference, column.ordered),
            )
            differences[index] = distances.clearest_difference(samples, np.r_[reference, others], column.ordered)

        threshold = critical(sum(difference.tests for difference in differences.values()))
        for index, difference in sorted(differences.items(), key=lambda entry: -entry[1].z):
            if difference.z > threshold:
                self.faulty_columns.add(index)
                self._fail("column_distance", _column_fault(self.columns[index], difference))
        return figures

    def pair_distances(self) -> dict[tuple[str, str], Figure]:
        """A pair is at fault only if neither of its columns is, so this comes after `column_distances`."""
        bins = distances.bins_for(len(self.samples))
        ordered = self._ordered(self.paired)
        reference = self.reference[: distances.MAX_PAIRED_ROWS, self.paired]
        of_samples = distances.pair_distances(self.samples[:, self.paired], reference, ordered, bins)
        of_others = distances.pair_distances(self.others[:, self.paired], reference, ordered, bins)
        figures = list(map(Figure, of_samples.distances.tolist(), of_others.distances.tolist()))
        indices = list(combinations(self.paired, 2))
        names = [(self.columns[first].name, self.columns[second].name) for first, second in indices]

        z = of_samples.z
        threshold = critical(len(z))
        faulty = [
            pair for pair in np.argsort(-z) if z[pair] > threshold and self.faulty_columns.isdisjoint(indices[pair])
        ]
        for pair in faulty[:MAX_PAIR_FAULTS]:
            self._fail("pair_distance", _pair_fault(names[pair], figures[pair]))
        return dict(zip(names, figures, strict=True))

    def detector(self) -> Figure:
        count = trees.max_rows(self.samples[:, self.paired], self.others[:, self.paired])
        ordered = self._ordered(range(len(self.columns)))
        derived = derived_features(self.columns, self.reference, self.rules)
        figure = Figure(
            trees.detector_auc(self.samples[:count], self.reference[:count], ordered, self.paired, derived),
            trees.detector_auc(self.others[:count], self.reference[:count], ordered, self.paired, derived),
        )
        if trees.detector_z(figure.model, count) > critical():
            self._fail(
                "detector_auc", f"Boosted trees tell the samples from real rows, with an AUC of {figure.model:.3f}."
            )
        return figure

    def usefulness(self, target: Column) -> tuple[str, Figure]:
        """Whether the figure is an "AUC" or an "R^2", and the figure, which is NaN if there is nothing to predict."""
        index = [self.columns[index].name for index in self.measured].index(target.name)
        samples, others, reference = (rows[:, self.measured] for rows in (self.samples, self.others, self.reference))
        ordered = self._ordered(self.measured)
        measure = "AUC" if trees.has_classes(reference[:, index], target.ordered) else "R^2"
        figure = Figure(*(trees.usefulness(rows, reference, ordered, index) for rows in (samples, others)))
        if -figure.excess > MIN_SHORTFALL + SHORTFALL_BY_CHANCE[measure] / math.sqrt(len(samples)):
            self._fail(
                "usefulness",
                f"Trees that learn from the samples predict '{target.name}' with an {measure} of {figure.model:.3f}, "
                f"and those that learn from real rows with {figure.real:.3f}.",
            )
        return measure, figure


def _any(masks: Sequence[np.ndarray], count: int) -> np.ndarray:
    return np.any([np.zeros(count, bool), *masks], axis=0)


def _exceeds(samples: np.ndarray, real: np.ndarray, tests: int = 1) -> bool:
    """Whether a mask of the samples is fuller than one of real rows, by more than chance."""
    return bool(share_z(samples.sum(), len(samples), real.sum(), len(real)) > critical(tests))


def _impossible_fault(impossible: Impossible, rule: str) -> str:
    if rule:
        real = f", as {percent(impossible.share.real)} of the real rows do" if impossible.share.real else ""
        share = percent(impossible.share.model)
        return f"{share} of the samples break the rule '{rule}'{real}, such as {impossible.example}."
    names = " and ".join(f"'{name}'" for name in impossible.columns)
    verb = "has" if len(impossible.columns) == 1 else "have"
    fault = f"In {percent(impossible.share.model)} of the samples, {names} {verb} {impossible.reason}"
    if impossible.example in (GAP, NO_DATE):
        return f"{fault}."
    return f"{fault}, such as {impossible.example}."


def _column_fault(column: Column, difference: distances.Difference) -> str:
    return (
        f"'{column.name}' {difference.relation} {in_sentence(column, difference.value)} "
        f"in {percent(difference.sample_share)} of the samples, "
        f"and in {percent(difference.real_share)} of the real rows."
    )


def _pair_fault(names: tuple[str, str], figure: Figure) -> str:
    first, second = names
    return (
        f"'{first}' and '{second}' do not go together as in the real rows: "
        f"their distance is {figure.model:.3f}, and real data's is {figure.real:.3f}."
    )
