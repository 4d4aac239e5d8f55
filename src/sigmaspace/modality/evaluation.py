"""The result of `evaluate`, and the measures that every kind of data has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from sigmaspace.data.format import Format
from sigmaspace.options.scoring import measure_title
from sigmaspace.scoring.comparison import SampleComparison
from sigmaspace.scoring.features import Extractor
from sigmaspace.scoring.memorising import Memorising
from sigmaspace.scoring.posterior_calibration import PosteriorCalibration
from sigmaspace.scoring.standard import StandardScore


class ScoreRow(NamedTuple):
    title: str
    score: float
    floor: float


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. Print it for a table.

    Attributes:
        extractor: the features that the samples were compared in.
        scores: each measure's figure for the model. "frechet" is the Frechet distance, and "kernel" is KID (MMD).
            A table has its own measures too, such as "column_distance" and "detector_auc".
        floor: what as many real examples score, which is the best to hope for.
        memorising: the check for copies of training examples. It is None for a model of patches.
        notes: what the figures should be read with.
        samples, reference: the samples, and the real examples that they were compared with. A table with text
            has a category's index in place of its name, and NaN for a gap.
        table: for a table, the figure of each column and each pair, its impossible values, and its `faults`.
        shows_features: whether the measures in features are printed. They can miss what is wrong with a table.
        standard: FID or FD-DINOv2, if the features are those of either. It has the `measure`'s name, its `value`,
            and its own counts of `samples` and `real_examples`.
        calibration: for vectors that have conditions, how often the model's intervals hold the real values: the
            `coverage` of each entry and the `joint_coverage` at three `levels`, and what is `miscalibrated`.
    """

    extractor: str
    scores: dict[str, float]
    floor: dict[str, float]
    memorising: Memorising | None
    notes: Sequence[str]
    samples: np.ndarray = field(repr=False)
    reference: np.ndarray = field(repr=False)
    table: Any = field(default=None, repr=False)
    shows_features: bool = field(default=True, repr=False)
    standard: StandardScore | None = None
    calibration: PosteriorCalibration | None = None

    @property
    def heading(self) -> str:
        count = len(self.reference)
        return f"{count:,} samples against {count:,} real examples, in {self.extractor}."

    @property
    def rows(self) -> list[ScoreRow]:
        return [ScoreRow(measure_title(name), score, self.floor[name]) for name, score in self.scores.items()]

    @property
    def has_copies(self) -> bool:
        """Whether clearly more samples copy a training example than chance explains."""
        return self.memorising is not None and self.memorising.flagged

    def as_json(self) -> dict[str, Any]:
        """The figures, as `--json` prints them."""
        figures: dict[str, Any] = {
            "extractor": self.extractor,
            "samples": len(self.reference),
            "real_examples": len(self.reference),
            "scores": self.scores,
            "floor": self.floor,
            "memorising": None,
            "notes": self.notes,
        }
        if self.memorising:
            figures["memorising"] = self.memorising.as_json()
        if self.standard:
            figures["standard"] = self.standard.as_json()
        if self.calibration:
            figures["calibration"] = self.calibration.as_json()
        return figures

    def __str__(self) -> str:
        lines = []
        if self.standard:
            counts = f"{self.standard.samples:,} samples against {self.standard.real_examples:,} real examples"
            headline = f"{self.standard.measure} {self.standard.value:.2f}, from {counts}, in {self.extractor}."
            lines += [headline, *self.standard.warnings, ""]
        lines += self._score_lines()
        if self.memorising:
            lines.append(str(self.memorising))
        if self.calibration:
            lines.append(str(self.calibration))
        return "\n".join([*lines, *self.notes])

    def _score_lines(self) -> list[str]:
        width = max(20, *(len(row.title) + 1 for row in self.rows))
        header = f"{'':<{width}}{'model':>10}{'real data':>12}"
        rows = [f"{row.title:<{width}}{row.score:>10.4g}{row.floor:>12.4g}" for row in self.rows]
        return [self.heading, header, *rows]


def measure_samples(
    comparison: SampleComparison,
    extractor: Extractor,
    standardised_metrics: Callable[[Tensor, Tensor, Format], Mapping[str, float]],
    metrics: Callable[[np.ndarray, np.ndarray, Format], Mapping[str, float]],
    memorising: Memorising | None,
) -> Evaluation:
    """Take the distances in features and both sets of metrics, of the samples and then of as many real examples."""
    standardise = comparison.codec.standardise
    reference = comparison.reference

    def metrics_of(examples: np.ndarray) -> dict[str, float]:
        figures = {
            **standardised_metrics(standardise(examples), standardise(reference), comparison.format),
            **metrics(examples, reference, comparison.format),
        }
        return {name: float(figure) for name, figure in figures.items()}  # JSON takes no NumPy or torch scalar

    in_features = comparison.feature_scores(extractor)
    return Evaluation(
        extractor=extractor.name,
        scores=in_features.scores | metrics_of(comparison.measured_samples),
        floor=in_features.floor | metrics_of(comparison.others),
        memorising=memorising,
        notes=in_features.notes,
        samples=comparison.samples,
        reference=reference,
        shows_features=extractor.is_shown,
    )
