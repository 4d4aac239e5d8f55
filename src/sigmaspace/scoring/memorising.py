"""The check for copies: whether samples lie nearer to the training data than new examples do."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import SIGMA_DATA
from sigmaspace.data.statistics import chunks

#: An example counts as a copy within this share of the usual distance from a new example to its nearest.
COPY_WITHIN = 0.5
#: The share of copies among the samples must exceed that among new examples by this much.
MIN_EXCESS = 0.1
#: Each is searched for in all of the training data. With this many, three standard errors are under `MIN_EXCESS`.
MAX_QUERIES = 1000
ROWS_AT_A_TIME = 256


@dataclass(frozen=True)
class Memorising:
    """The check of whether samples are copies of training examples, which is memorisation.

    Attributes:
        distances, rows: the distance from each of the first samples to its nearest training example, and its row.
        usual: the same distances for examples that are new.
    """

    distances: Tensor
    rows: Tensor
    usual: Tensor

    @property
    def copies(self) -> list[float]:
        """The share of samples that count as copies, and of new examples, which in few dimensions is not small."""
        threshold = COPY_WITHIN * self.usual.median()
        return [float((distances <= threshold).double().mean()) for distances in (self.distances, self.usual)]

    @property
    def flagged(self) -> bool:
        """Whether clearly more samples are copies than new examples are."""
        sample_share, new_share = self.copies
        m = len(self.distances)
        n = len(self.usual)
        pooled = (m * sample_share + n * new_share) / (m + n)  # since a few new examples may hold no copy by chance
        standard_error = math.sqrt(pooled * (1 - pooled) * (1 / m + 1 / n))
        return sample_share - new_share > max(MIN_EXCESS, 3 * standard_error)

    def as_json(self) -> dict[str, float | bool]:
        sample_share, new_share = self.copies
        return {
            "flagged": self.flagged,
            "sample_distance": float(self.distances.median()),
            "held_out_distance": float(self.usual.median()),
            "sample_copies": sample_share,
            "held_out_copies": new_share,
        }

    def __str__(self) -> str:
        sample_share, new_share = self.copies
        verdict = "The model is memorising its training data" if self.flagged else "No sign of memorising"
        return (
            f"{verdict}: the nearest training example is {self.distances.median():.3g} from a sample, "
            f"and {self.usual.median():.3g} from a held-out example. "
            f"{sample_share:.0%} of samples are within half of that, and {new_share:.0%} of held-out examples."
        )


def check_for_copies(
    codec: BaseCodec, samples: np.ndarray, training: np.ndarray, held_out: np.ndarray | None
) -> Memorising:
    """With no `held_out` examples, training examples stand in for new ones, each with itself left out."""
    samples = samples[:MAX_QUERIES]
    distances, rows = _nearest(codec, samples, training)
    if held_out is None:
        chosen = _evenly_spaced(len(training), len(samples))
        usual, _ = _nearest(codec, training[chosen], training, left_out=torch.from_numpy(chosen))
    else:
        usual, _ = _nearest(codec, held_out[_evenly_spaced(len(held_out), len(samples))], training)
    return Memorising(distances, rows, usual)


def _evenly_spaced(size: int, count: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(count, size)).astype(int)


def _nearest(
    codec: BaseCodec, examples: np.ndarray, among: np.ndarray, left_out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each example's least root-mean-square distance, in standard deviations, and the row at it: [N] each.

    `left_out` has a row for each example that its search skips.
    """
    queries = _standardised(codec, examples)
    best = queries.new_full([len(queries)], math.inf)
    rows = torch.zeros(len(queries), dtype=torch.long)
    for start, chunk in chunks(among, most=ROWS_AT_A_TIME):
        candidates = _standardised(codec, chunk)
        # |q - c|^2, but for |q|^2, which is the same along a row.
        squares = torch.addmm(candidates.square().sum(1), queries, candidates.T, alpha=-2)
        if left_out is not None:
            in_chunk = (start <= left_out) & (left_out < start + len(chunk))
            squares[in_chunk, left_out[in_chunk] - start] = math.inf
        least, places = squares.min(1)
        rows = rows.where(best <= least, start + places)
        best = best.minimum(least)
    squared_distances = (best + queries.square().sum(1)).clamp(min=0)
    return (squared_distances / queries.shape[1]).sqrt(), rows


def _standardised(codec: BaseCodec, examples: np.ndarray) -> Tensor:
    return codec.standardise(examples).flatten(1).double() / SIGMA_DATA
