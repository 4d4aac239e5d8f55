"""Whether samples lie nearer to the training data than new examples do."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.statistics import chunks

#: An example counts as a copy within this share of the usual distance from a new example to its nearest.
COPY_WITHIN = 0.5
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
        return [float((x <= COPY_WITHIN * self.usual.median()).double().mean()) for x in (self.distances, self.usual)]

    @property
    def flagged(self) -> bool:
        """Whether clearly more samples are copies than new examples are."""
        ours, theirs = self.copies
        m, n = len(self.distances), len(self.usual)
        share = (m * ours + n * theirs) / (m + n)  # pooled, since a few new examples may hold no copy by chance
        error = math.sqrt(share * (1 - share) * (1 / m + 1 / n))
        return ours - theirs > max(MIN_EXCESS, 3 * error)

    def as_json(self) -> dict[str, float | bool]:
        return {
            "flagged": self.flagged,
            "sample_distance": float(self.distances.median()),
            "held_out_distance": float(self.usual.median()),
            **dict(zip(("sample_copies", "held_out_copies"), self.copies, strict=True)),
        }

    def __str__(self) -> str:
        ours, theirs = self.copies
        return (
            f"{'The model is memorising its training data' if self.flagged else 'No sign of memorising'}: the nearest "
            f"training example is {self.distances.median():.3g} from a sample, and {self.usual.median():.3g} from a "
            f"held-out example. {ours:.0%} of samples are within half of that, and {theirs:.0%} of held-out examples."
        )


def check(codec: Codec, samples: np.ndarray, training: np.ndarray, held_out: np.ndarray | None) -> Memorising:
    """With no `held_out` examples, training examples stand in, each with itself left out."""
    samples, others = samples[:MAX_QUERIES], training if held_out is None else held_out
    chosen = np.linspace(0, len(others) - 1, min(len(samples), len(others))).astype(int)
    usual, _ = nearest(codec, others[chosen], training, torch.from_numpy(chosen) if held_out is None else None)
    return Memorising(*nearest(codec, samples, training), usual)


def nearest(codec: Codec, examples: np.ndarray, among: np.ndarray, own: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each example's least root-mean-square distance, in standard deviations, and its row: [N] each.

    `own` has a row for each example that is left out of its search.
    """
    queries = 2 * codec.encode(examples).flatten(1).double()
    best, rows = queries.new_full([len(queries)], math.inf), torch.zeros(len(queries), dtype=torch.long)
    for start, chunk in chunks(among, most=ROWS_AT_A_TIME):
        candidates = 2 * codec.encode(chunk).flatten(1).double()
        # |q - c|^2, but for |q|^2, which is the same along a row.
        squares = torch.addmm(candidates.square().sum(1), queries, candidates.T, alpha=-2)
        if own is not None:
            inside = (start <= own) & (own < start + len(chunk))
            squares[inside, own[inside] - start] = math.inf
        least, places = squares.min(1)
        best, rows = best.minimum(least), rows.where(best <= least, start + places)
    return ((best + queries.square().sum(1)).clamp(min=0) / queries.shape[1]).sqrt(), rows
