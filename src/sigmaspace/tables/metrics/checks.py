"""The checks of a synthetic table. Each takes one measure, and words the faults that are worse than chance allows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from sigmaspace.tables.columns.column import Column
from sigmaspace.tables.metrics import distances, trees
from sigmaspace.tables.metrics.chance import critical, share_z
from sigmaspace.tables.metrics.records import ClosestRecords, closest_records
from sigmaspace.tables.metrics.rules import BrokenRule, broken_rules
from sigmaspace.tables.metrics.scores import Figure, Impossible
from sigmaspace.tables.metrics.wording import GAP, NO_DATE, in_sentence, percent

MAX_PAIR_FAULTS = 3


@dataclass
class TableChecks:
    """Measures the `samples`, and as many `others` that are real, against the `reference` rows.

    Attributes:
        paired: the indices of the columns whose pairs are measured.
        faults: a sentence for each fault, in the order in which the checks were made.
        faulty_columns: those whose own distribution has a fault.
    """

    columns: Sequence[Column]
    samples: np.ndarray
    others: np.ndarray
    reference: np.ndarray
    paired: np.ndarray
    faults: list[str] = field(default_factory=list)
    faulty_columns: set[int] = field(default_factory=set)

    @property
    def ordered(self) -> list[bool]:
        return [column.ordered for column in self.columns]

    @property
    def _paired_ordered(self) -> list[bool]:
        return [self.columns[index].ordered for index in self.paired]

    def closest(self, all_samples: np.ndarray, training: np.ndarray, held_out: np.ndarray | None) -> ClosestRecords:
        closest = closest_records(all_samples, training, held_out, self.ordered)
        if closest.too_many_copies:
            of_samples, of_real = closest.copies
            self.faults.append(
                f"{of_samples:.1%} of the samples are exact copies of training rows, "
                f"and {of_real:.1%} of real rows are."
            )
        if closest.search.flagged:
            of_samples, of_real = closest.search.copies
            self.faults.append(
                f"The model is memorising its training rows: {of_samples:.0%} of the samples are within half of the "
                f"usual distance from one, and {of_real:.0%} of real rows are."
            )
        if closest.too_near:
            self.faults.append(
                f"{closest.nearer:.1%} of the samples are nearer to the training rows than to as many held-out rows."
            )
        return closest

    def impossible(self, all_samples: np.ndarray, all_real: np.ndarray) -> tuple[list[Impossible], Figure]:
        """The rules of the real rows that samples break, the commonest first, and the share that break any."""
        by_samples = broken_rules(all_samples, all_real, self.ordered, self.paired)
        by_others = broken_rules(self.others, self.reference, self.ordered, self.paired)
        real_counts = {(rule.columns, rule.reason): rule.breaches for rule in by_others}
        found = []
        for rule in sorted(by_samples, key=lambda rule: -rule.breaches):
            real_count = real_counts.get((rule.columns, rule.reason), 0)
            first_breach = all_samples[rule.rows.argmax()]
            impossible = Impossible(
                columns=tuple(self.columns[index].name for index in rule.columns),
                reason=rule.reason,
                share=Figure(rule.breaches / len(all_samples), real_count / len(self.others)),
                example=" with ".join(in_sentence(self.columns[index], first_breach[index]) for index in rule.columns),
            )
            found.append(impossible)
            if share_z(rule.breaches, len(all_samples), real_count, len(self.others)) > critical(len(self.columns)):
                self.faults.append(_impossible_fault(impossible))
        return found, Figure(_share_breaking(by_samples), _share_breaking(by_others))

    def column_distances(self) -> dict[str, Figure]:
        figures = {}
        differences = []
        for index, column in enumerate(self.columns):
            samples = self.samples[:, index]
            others = self.others[:, index]
            reference = self.reference[:, index]
            figures[column.name] = Figure(
                distances.column_distance(samples, reference, column.ordered),
                distances.column_distance(others, reference, column.ordered),
            )
            differences.append(distances.clearest_difference(samples, np.r_[reference, others], column.ordered))

        threshold = critical(sum(difference.tests for difference in differences))
        for index, difference in sorted(enumerate(differences), key=lambda entry: -entry[1].z):
            if difference.z > threshold:
                self.faulty_columns.add(index)
                self.faults.append(_column_fault(self.columns[index], difference))
        return figures

    def pair_distances(self) -> dict[tuple[str, str], Figure]:
        """A pair is at fault only if neither of its columns is, so this comes after `column_distances`."""
        bins = distances.bins_for(len(self.samples))
        reference = self.reference[: distances.MAX_PAIRED_ROWS, self.paired]
        of_samples = distances.pair_distances(self.samples[:, self.paired], reference, self._paired_ordered, bins)
        of_others = distances.pair_distances(self.others[:, self.paired], reference, self._paired_ordered, bins)
        figures = list(map(Figure, of_samples.distances.tolist(), of_others.distances.tolist()))
        indices = list(combinations(self.paired.tolist(), 2))
        names = [(self.columns[first].name, self.columns[second].name) for first, second in indices]

        z = of_samples.z
        threshold = critical(len(z))
        faulty = [
            pair for pair in np.argsort(-z) if z[pair] > threshold and self.faulty_columns.isdisjoint(indices[pair])
        ]
        self.faults += [_pair_fault(names[pair], figures[pair]) for pair in faulty[:MAX_PAIR_FAULTS]]
        return dict(zip(names, figures, strict=True))

    def detector(self) -> Figure:
        count = trees.max_rows(self.samples, self.others)
        reference = self.reference[:count, self.paired]
        figure = Figure(
            trees.detector_auc(self.samples[:count, self.paired], reference, self._paired_ordered),
            trees.detector_auc(self.others[:count, self.paired], reference, self._paired_ordered),
        )
        if trees.detector_z(figure.model, count) > critical():
            self.faults.append(f"Boosted trees tell the samples from real rows, with an AUC of {figure.model:.3f}.")
        return figure

    def usefulness(self, target: Column) -> tuple[str, Figure]:
        """Whether the figure is an "AUC" or an "R^2", and the figure, which is NaN if there is nothing to predict."""
        index = [column.name for column in self.columns].index(target.name)
        measure = "AUC" if trees.has_classes(self.reference[:, index], target.ordered) else "R^2"
        figure = Figure(
            trees.usefulness(self.samples, self.reference, self.ordered, index),
            trees.usefulness(self.others, self.reference, self.ordered, index),
        )
        return measure, figure


def _share_breaking(rules: Sequence[BrokenRule]) -> float:
    return float(np.mean(np.any([rule.rows for rule in rules], axis=0)))


def _impossible_fault(impossible: Impossible) -> str:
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
