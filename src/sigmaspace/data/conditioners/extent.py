"""How far the conditions of the training data reach, so that one which is far outside them is noticed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.statistics import chunks, spread_out

#: A condition of more values than this is measured by a few statistics.
MAX_VALUES = 32
MAX_EXAMPLES = 2**15
#: Fewer conditions than this, for each feature, say too little of where the next may lie.
MIN_EXAMPLES_PER_FEATURE = 8
MIN_EXAMPLES = 32
#: It is added to the variance of standardised features in every direction.
VARIANCE_FLOOR = 1e-3
#: A condition is far outside at this multiple of the radius, and this much more.
FAR_FACTOR = 1.25
FAR_MARGIN = 1.0


class Extent(NamedTuple):
    """An ellipsoid that holds every training condition: |(features - centre) whitening| <= radius.

    That is the Mahalanobis distance, so it also finds values that are each usual but never occur together.
    """

    centre: Sequence[float]
    whitening: Sequence[Sequence[float]]
    radius: float

    @classmethod
    def fit(cls, codec: Codec, conditions: np.ndarray) -> Self | None:
        """None if the conditions are too few. Half of them shape the ellipsoid, so that the rest test it."""
        features = _features(codec, conditions[spread_out(conditions, MAX_EXAMPLES)])
        count, width = features.shape
        if count < max(MIN_EXAMPLES_PER_FEATURE * width, MIN_EXAMPLES):
            return None
        half = features[torch.randperm(count, generator=torch.Generator().manual_seed(0))[: count // 2]]
        variances, axes = torch.linalg.eigh(half.T.cov().reshape(width, width))
        whitening = axes / (variances.clamp(min=0) + VARIANCE_FLOOR).sqrt()
        unbounded = cls(half.mean(0).round(decimals=4).tolist(), whitening.round(decimals=4).tolist(), np.inf)
        return unbounded._replace(radius=round(float(unbounded._distances(features).max()), 2))

    def notice(self, codec: Codec, conditions: np.ndarray) -> str | None:
        """What to tell the user, if any of these conditions is far outside."""
        features = _features(codec, conditions)
        if features.shape[1] != len(self.centre):  # they are of another size than the model's
            return None
        distances = self._distances(features)
        count = int((distances > FAR_FACTOR * self.radius + FAR_MARGIN).sum())
        if not count:
            return None
        which = "The condition is" if len(conditions) == 1 else f"{count:,} of {len(conditions):,} conditions are"
        place = "" if len(conditions) == 1 else f" at index {int(distances.argmax())}"
        return (
            f"{which} far outside the training data: {float(distances.max()):.3g} standard deviations from its "
            f"centre{place}, where none that the model saw was over {self.radius:.3g}. Do not trust the result there."
        )

    def _distances(self, features: Tensor) -> Tensor:
        return ((features - features.new_tensor(self.centre)) @ features.new_tensor(self.whitening)).norm(dim=1)


def _features(codec: Codec, conditions: np.ndarray) -> Tensor:
    """[N, features]: the standardised values, or if they are many, their mean, their spread and their extremes."""
    parts = []
    for _, chunk in chunks(conditions):
        values = 2 * codec.encode(chunk).flatten(1).double()
        if values.shape[1] > MAX_VALUES:
            values = torch.stack([values.mean(1), values.std(1), *values.aminmax(dim=1)], dim=1)
        parts.append(values)
    return torch.cat(parts)
