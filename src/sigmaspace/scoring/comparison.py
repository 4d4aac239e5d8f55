"""Making samples to compare with real examples, and the measures that suit any array of numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.format import Format
from sigmaspace.errors import InputError
from sigmaspace.options.sampling import JobOptions
from sigmaspace.progress import Progress
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.scoring import metrics, wasserstein
from sigmaspace.scoring.features import Extractor
from sigmaspace.scoring.memorising import Memorising, check_for_copies
from sigmaspace.scoring.scored_data import MIN_SET_SIZE, ScoredData

#: With fewer examples than this, or than there are features, the distances are biased and noisy.
MIN_RELIABLE_COUNT = 1000
MIN_SAMPLES_FOR_COPIES = 64
SAMPLES_FOR_A_MEMBER = 3
MAX_CORRELATED_VALUES = 256
#: The shares of the progress bar that sampling takes, and the features of each of the three sets.
SAMPLING_SHARE = 0.6
FEATURES_SHARE = 0.13

#: Figures, by the names of their measures.
Scores: TypeAlias = dict[str, float]


class FeatureScores(NamedTuple):
    """The distances from the reference of the samples, and of other real examples, with what to read them with."""

    scores: Scores
    floor: Scores
    notes: list[str]


@dataclass(frozen=True)
class SampleComparison:
    """A model's samples, and the real examples to hold them against. All are arrays in the data's own units.

    Attributes:
        real: all of the real data that is compared with.
        samples: at least `count` samples, of which the measures take the first `count`.
        samples_were_given: whether they came from elsewhere, and so may hold what the model never makes.
        reference: `count` real examples, at random.
        others: `count` further ones, under whose conditions the samples were made. They give the floor of a measure.
        training_data: the data that the model was trained on, if `real` is held out from it.
        held_out_mask: the examples of that data, or else of `real`, that its run did not train on, if they are known.
        seed: what `real` was halved with.
    """

    real: ScoredData
    samples: np.ndarray
    samples_were_given: bool
    reference: np.ndarray
    others: np.ndarray
    training_data: ScoredData | None
    held_out_mask: np.ndarray | None
    seed: int
    progress: Progress
    cache: JobCache

    @property
    def codec(self) -> BaseCodec:
        return self.real.model.codec

    @property
    def format(self) -> Format:
        return self.codec.format

    @property
    def training(self) -> np.ndarray:
        return (self.training_data or self.real).data.examples

    @property
    def held_out(self) -> np.ndarray | None:
        return self.real.data.examples if self.training_data else None

    @property
    def count(self) -> int:
        return len(self.reference)

    @property
    def measured_samples(self) -> np.ndarray:
        return self.samples[: self.count]

    def feature_scores(self, extractor: Extractor) -> FeatureScores:
        features: list[Tensor] = []
        for examples in (self.measured_samples, self.others, self.reference):
            features.append(extractor(examples, after_batch=self.cache.save))
            self.progress.update(SAMPLING_SHARE + FEATURES_SHARE * len(features))
        samples, others, reference = features
        notes = _caveats(self.count, samples.shape[1], extractor.is_shown)
        return FeatureScores(_feature_distances(samples, reference), _feature_distances(others, reference), notes)

    def copies(self) -> Memorising | None:
        """The check for copies of training examples. None where only patches of them are compared."""
        if self.real.is_oversized or self.training.shape[1:] != self.format.data_shape:
            return None
        return check_for_copies(self.codec, self.samples, self.training, self.held_out)


@contextmanager
def comparing(
    real: ScoredData,
    count: int,
    options: JobOptions,
    progress: Progress,
    *,
    training: ScoredData | None = None,
    held_out_mask: np.ndarray | None = None,
    samples: np.ndarray | None = None,
    for_membership: bool = False,
) -> Iterator[SampleComparison]:
    """Make up to `count` samples, unless `samples` are given. They stay in the cache until the block ends well.

    `real` is held out from the `training` examples, or is itself the training data if there are none. An attack
    `for_membership` wants several samples for each of those, which it gets as far as `count` allows.
    """
    if count < MIN_SET_SIZE:
        raise InputError(f"The measures need at least {MIN_SET_SIZE} samples, not {count}.")
    for_copies = MIN_SAMPLES_FOR_COPIES
    if for_membership:
        for_copies = max(for_copies, min(count, SAMPLES_FOR_A_MEMBER * len(training or real)))
    if samples is not None:
        count = min(count, len(samples))
    seed = options.get("seed", 0)
    reference, others = real.halves(count, seed)

    rows = np.arange(max(len(others), for_copies)) % len(others)
    options = options.copy()
    options["progress"] = lambda done: progress.update(SAMPLING_SHARE * done)
    job = others.sampling_job(rows, **options)
    with JobCache.of("evaluate", job, len(rows)) as cache:
        samples_were_given = samples is not None
        if samples is None:
            samples = _resumable_samples(job, cache)
        yield SampleComparison(
            real=real,
            samples=samples,
            samples_were_given=samples_were_given,
            reference=reference.data.examples,
            others=others.data.examples,
            training_data=training,
            held_out_mask=held_out_mask,
            seed=seed,
            progress=progress,
            cache=cache,
        )


def _resumable_samples(job: SamplingJob, cache: JobCache) -> np.ndarray:
    def as_bytes(batch: Tensor) -> Tensor:
        """safetensors lacks some integer types."""
        return batch.clone(memory_format=torch.contiguous_format).view(torch.uint8)

    batches = list(resumable_batches(job, cache, as_bytes))
    return torch.cat(batches).numpy().view(job.model.codec.format.dtype)


def resumable_batches(job: SamplingJob, cache: JobCache, convert: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
    """`convert` of each batch of a job's samples. Each result is saved under the index of its first sample."""
    done = 0
    while saved := cache.read(str(done))[1]:
        yield saved["batch"]
        done += len(saved["batch"])
    for samples in job.samples().make_batches(range(done, len(job.seeds))):
        batch = convert(samples)
        cache.put(str(done), {}, {"batch": batch})
        yield batch
        done += len(batch)


def _feature_distances(features: Tensor, reference: Tensor) -> Scores:
    return {
        "frechet": metrics.frechet_distance(features, reference),
        "kernel": metrics.kid(features, reference),
        "precision": metrics.covered(features, reference),
        "recall": metrics.covered(reference, features),
    }


def _caveats(count: int, width: int, is_shown: bool) -> list[str]:
    """Notes on distances between `count` examples of `width` features each."""
    notes = []
    is_in_blocks = width > metrics.MAX_FEATURES_FOR_COVARIANCES
    if is_in_blocks and is_shown:
        notes.append(
            f"With {width:,} features, the Frechet distance is taken in blocks of up to {metrics.BLOCK:,} examples, "
            "and is biased upwards. Read it beside the figure for real data."
        )
    enough = MIN_RELIABLE_COUNT if is_in_blocks else max(MIN_RELIABLE_COUNT, width)
    if count < enough:
        notes.append(
            f"Warning: {count:,} examples are too few. Under {enough:,}, these figures are biased and noisy. "
            "Compare them only with others at the same count."
        )
    return notes


def wasserstein_scores(y: Tensor, reference: Tensor) -> Scores:
    """The sliced Wasserstein distance between two equal sets [N, C, ...] of standardised examples."""
    return {"sliced_wasserstein": wasserstein.distance(y, reference)}


def moment_scores(y: Tensor, reference: Tensor) -> Scores:
    """How far each channel's marginal, and the correlation of each pair of values, lie from the reference's."""
    marginals = metrics.marginal_distances(_by_channel(y), _by_channel(reference))
    scores = {"mean_marginal": float(marginals.mean()), "worst_marginal": float(marginals.max())}
    elements = reference[0].numel()
    if elements > 1:
        chosen = torch.linspace(0, elements - 1, min(elements, MAX_CORRELATED_VALUES)).round().long()
        errors = metrics.correlation_errors(y.flatten(1)[:, chosen], reference.flatten(1)[:, chosen])
        scores["mean_correlation"] = float(errors.mean())
        scores["worst_correlation"] = float(errors.max())
    return scores


def _by_channel(y: Tensor) -> Tensor:
    """[N, C, ...] -> [values, C]."""
    return y.movedim(1, -1).flatten(0, -2)
