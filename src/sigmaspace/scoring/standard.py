"""A published Frechet distance, such as FID, as papers report it: many samples against all of the real data."""

from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import torch

from sigmaspace.devices import CPU, require_memory
from sigmaspace.options.sampling import JobOptions
from sigmaspace.progress import Progress
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.scoring.comparison import resumable_batches
from sigmaspace.scoring.features import BATCH, Extractor
from sigmaspace.scoring.metrics import frechet_distance
from sigmaspace.scoring.scored_data import ScoredData

PUBLISHED_COUNT = 50_000
#: 2,048 features, which are held twice in float32 and three times in float64.
BYTES_PER_EXAMPLE = 2048 * 32


@dataclass(frozen=True)
class StandardScore:
    measure: str
    value: float
    samples: int
    real_examples: int

    @property
    def warnings(self) -> list[str]:
        if self.samples == PUBLISHED_COUNT and self.real_examples >= PUBLISHED_COUNT:
            return []
        return [
            f"Warning: {self.measure} is usually published for {PUBLISHED_COUNT:,} samples against a training set of "
            "at least as many. It is higher with fewer of either, so compare it only with figures at the same counts."
        ]

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"warnings": self.warnings}


@torch.no_grad()
def standard_score(
    real: ScoredData, extractor: Extractor, count: int, options: JobOptions, progress: Progress
) -> StandardScore:
    """The `count` samples take the real examples' conditions in a random order. Only their features are kept."""
    total = count + len(real)
    require_memory(
        total * BYTES_PER_EXAMPLE, CPU, f"The features of {total:,} examples", "Lower -n, or give less data."
    )
    job = real.sampling_job(real.shuffled_rows(count, options.get("seed", 0)), **options)

    with JobCache.of("evaluate", job, count, extractor.name) as cache:
        of_samples = resumable_batches(job, cache, extractor)
        of_real = (
            extractor(real.data.examples[first : first + BATCH], after_batch=cache.save)
            for first in range(0, len(real), BATCH)
        )
        parts = []
        done = 0
        for features in chain(of_samples, of_real):
            parts.append(features)
            done += len(features)
            progress.update(done / total)
        sample_features, real_features = torch.cat(parts).split([count, len(real)])
        distance = frechet_distance(sample_features, real_features)
    return StandardScore(extractor.measure, distance, count, len(real))
