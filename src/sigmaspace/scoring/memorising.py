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
LEAST_EXCESS = 0.1


@dataclass(frozen=True)
class Memorising:
    """`distances` and `rows` say where each sample's nearest training example is. `usual` is for new examples."""

    distances: Tensor
    rows: Tensor
    usual: Tensor

    @property
    def copies(self) -> list[float]:
        """The share of samples that count as copies, and of new examples, which in few dimensions is not small."""
        return [float((x <= COPY_WITHIN * self.usual.median()).double().mean()) for x in (self.distances, self.usual)]

    @property
    def flagged(self) -> bool:
        ours, theirs = self.copies
        error = math.sqrt(ours * (1 - ours) / len(self.distances) + theirs * (1 - theirs) / len(self.usual))
        return ours - theirs > max(LEAST_EXCESS, 3 * error)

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
    others = training if held_out is None else held_out
    chosen = np.linspace(0, len(others) - 1, min(len(samples), len(others))).astype(int)
    distances, rows = nearest(codec, np.concatenate([samples, others[chosen]]), training)
    usual = distances[len(samples) :, int(held_out is None)]
    return Memorising(distances[: len(samples), 0], rows[: len(samples), 0], usual)


def nearest(codec: Codec, examples: np.ndarray, among: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each example's two least root-mean-square distances, in standard deviations, and their rows: [N, 2] each."""
    queries = 2 * codec.encode(examples).flatten(1).double()
    best, rows = torch.full([len(queries), 2], math.inf).double(), torch.zeros(len(queries), 2, dtype=torch.long)
    for start, chunk in chunks(among, most=2**23 // len(queries)):
        distances = torch.cdist(queries, 2 * codec.encode(chunk).flatten(1).double())
        best, places = torch.cat([best, distances], dim=1).topk(2, largest=False)
        rows = rows.gather(1, places.clamp(max=1)).where(places < 2, start + places - 2)
    return best / math.sqrt(queries.shape[1]), rows
