"""The features that samples and real examples are compared in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import SIGMA_DATA, as_tensor
from sigmaspace.errors import InputError

BATCH = 32

#: Examples [B, ...] in the data's own units and layout -> features [B, d].
Extract: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Extractor:
    """A function of examples, which is called a batch at a time, and whose results are checked.

    Attributes:
        name: what the features are called in a result.
        measure: the published name of the Frechet distance in exactly these features, if it has one.
        is_shown: whether the distances in these features are worth printing.
    """

    name: str
    extract: Extract
    measure: str = ""
    is_shown: bool = True

    def __call__(self, examples: Tensor | np.ndarray, after_batch: Callable[[], object] = lambda: None) -> Tensor:
        parts: list[Tensor] = []
        for batch in as_tensor(examples).split(BATCH):
            features = torch.as_tensor(self.extract(batch)).cpu()
            parts.append(features)
            self._require_valid(features, len(batch), first=parts[0])
            after_batch()
        return torch.cat(parts)

    def _require_valid(self, features: Tensor, count: int, first: Tensor) -> None:
        has_rows = features.ndim == 2 and features.numel() > 0 and features.shape == (count, first.shape[1])
        if not has_rows or features.is_complex() or not features.float().isfinite().all():
            raise InputError(
                f"{self.name} must give a row of real, finite features for each example, "
                f"not {features.dtype} of shape {list(features.shape)}."
            )


def standardised_values(codec: BaseCodec) -> Extractor:
    """The examples' own values, in standard deviations from their mean."""
    return Extractor("the standardised values", lambda examples: codec.standardise(examples).flatten(1) / SIGMA_DATA)
