"""The members of `Arrays` for scoring."""

import numpy as np
import torch

from sigmaspace.arrays.metrics import features
from sigmaspace.arrays.pictures import is_picture
from sigmaspace.data.codec import Codec
from sigmaspace.modality.extractors import FeatureChoice
from sigmaspace.modality.facet_score import Scoring
from sigmaspace.scoring.comparison import wasserstein_scores
from sigmaspace.scoring.features import Extractor


class ArraysScoring(Scoring):
    def metrics(self, samples: np.ndarray, real: np.ndarray, format: Codec) -> dict[str, float]:
        """Marginals and correlations say little of an ordinary picture, so it has only the Wasserstein distance."""
        if is_picture(format) and format.bounds:
            return wasserstein_scores(format.encode(samples), format.encode(real))
        return super().metrics(samples, real, format)

    def extractor(self, choice: FeatureChoice, format: Codec, device: torch.device) -> Extractor:
        if is_picture(format):
            return features.extractor(choice, format, device)
        return super().extractor(choice, format, device)
