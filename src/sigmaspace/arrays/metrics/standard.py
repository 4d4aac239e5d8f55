"""FID and FD-DINOv2 as papers report them: many samples against all of the real data."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.metrics.features import BATCH, Extractor
from sigmaspace.devices import CPU, require_memory
from sigmaspace.options.sampling import JobOptions
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.scoring.metrics import frechet_distance
from sigmaspace.scoring.scored_data import ScoredData

PUBLISHED_COUNT = 50_000
#: 2,048 features, which are held twice in float32 and three times in float64.
BYTES_FOR_AN_IMAGE = 2048 * 32


@dataclass(frozen=True)
class StandardScore:
    measure: str
    value: float
    samples: int
    real_examples: int

    @property
    def warnings(self) -> list[str]:
        if self.samples == PUBLISHED_COUNT <= self.real_examples:
            return []
        return [
            f"Warning: {self.measure} is usually published for {PUBLISHED_COUNT:,} samples against a training set of "
            "at least as many. It is higher with fewer of either, so compare it only with figures at the same counts."
        ]

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"warnings": self.warnings}


@torch.no_grad()
def standard_score(
    examples: ScoredData, extract: Extractor, count: int, options: JobOptions, report: Callable[[float], object]
) -> StandardScore:
    """The samples take the examples' conditions in a random order. Only their features are kept."""
    size = (count + len(examples)) * BYTES_FOR_AN_IMAGE
    require_memory(size, CPU, f"The features of {count + len(examples):,} images", "Lower -n, or give less data.")
    rows = np.resize(np.random.default_rng(options.get("seed", 0)).permutation(len(examples)), count)
    conditioning = Conditioning(examples.model, examples.data.conditions_of(rows))
    sampling = SamplingJob(examples.model, count, conditioning, **(options | {"precision": examples.precision}))
    real, done, parts = examples.data.examples, 0, list[Tensor]()

    def keep(features: Tensor) -> None:
        nonlocal done
        parts.append(features)
        report((done := done + len(features)) / (count + len(real)))

    with JobCache.of("evaluate", sampling, count, extract.name) as cache:
        while saved := cache.read(str(done))[1]:
            keep(saved["features"])
        for batch in sampling.samples().part(range(done, count)):
            cache.put(str(done), {}, {"features": (features := extract(batch))})
            keep(features)
        for first in range(0, len(real), BATCH):
            keep(extract.of_array(real[first : first + BATCH], cache.save))
        distance = frechet_distance(*torch.cat(parts).split([count, len(real)]))
    return StandardScore(extract.measure, distance, count, len(real))
