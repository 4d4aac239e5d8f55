"""The members of `Modality` for scoring."""

from typing import ClassVar

import numpy as np
import torch

from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError
from sigmaspace.modality.evaluation import Evaluation, measure_samples
from sigmaspace.modality.exhibits import Disclosure, Exhibits
from sigmaspace.modality.extractors import VALUES, FeatureChoice, general_extractor
from sigmaspace.modality.likelihood_notes import channel_notes
from sigmaspace.scoring.comparison import SampleComparison, moment_scores, wasserstein_scores
from sigmaspace.scoring.features import Extractor


class Scoring:
    #: How many samples `evaluate` compares by default, and the most that `report` does.
    evaluation_count: ClassVar[int] = 1000
    max_report_count: ClassVar[int] = 500

    def metrics(self, samples: np.ndarray, real: np.ndarray, format: Codec) -> dict[str, float]:
        """Measure samples against as many real examples, both [N, ...] in the data's own units.

        `evaluate` and `report` show each figure under its name, beside what other real examples score in place of
        the samples. By default these are the sliced Wasserstein distance, and the errors of marginals and correlations.
        """
        y = format.encode(samples)
        reference = format.encode(real)
        return wasserstein_scores(y, reference) | moment_scores(y, reference)

    def extractor(self, choice: FeatureChoice, format: Codec, device: torch.device) -> Extractor:
        """The features for the Frechet distance, KID, precision and recall. `choice` is the option `features`."""
        extractor = general_extractor(choice or VALUES, format)
        if extractor is None:
            raise InputError(
                f"Examples of shape {format.data_shape} are not pictures. Use values, or FILE.py:FUNCTION."
            )
        return extractor

    def check_evaluation(self, format: Codec, target: str | None, has_samples: bool) -> None:
        """Refuse a `target` to predict, or samples from another tool, unless `evaluate` can use them."""
        if target is not None or has_samples:
            flag = "--samples" if target is None else "--target"
            raise InputError(f"{flag} is for tables, and this model's examples are {format.data_shape}. Remove it.")

    def evaluate(self, comparison: SampleComparison, extractor: Extractor, target: str | None) -> Evaluation:
        """Take every measure of the samples: the distances in features, the `metrics`, and the check for copies."""
        return measure_samples(comparison, extractor, self.metrics, comparison.copies())

    def exhibits(self, comparison: SampleComparison, evaluation: Evaluation, shows_real: bool) -> Exhibits:
        """What a report shows beside the measures. By default that is the `preview` of samples and real examples."""
        return Exhibits(Disclosure.of(evaluation, shows_real))

    def likelihood_notes(self, examples: np.ndarray, format: Codec) -> list[str]:
        """What the likelihood of these examples should be read with."""
        return channel_notes(format)
