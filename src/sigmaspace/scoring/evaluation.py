"""`evaluate`: how near a model's samples come to real data, and whether they are copies of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.model_data import read_for
from sigmaspace.data.codec import Codec
from sigmaspace.data.conforming import require_like
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import model_shape
from sigmaspace.data.pictures import is_picture
from sigmaspace.errors import InputError, require_positive
from sigmaspace.models.job_cache import JobCache
from sigmaspace.models.model import Model
from sigmaspace.models.scored_data import FEWEST_IN_A_HALF, Examples, require_near, require_seed
from sigmaspace.progress import Progress
from sigmaspace.sampling.job import Sampling
from sigmaspace.scoring import memorising, metrics, wasserstein
from sigmaspace.scoring.features import Extract, Extractor, extractor
from sigmaspace.scoring.memorising import Memorising

ENOUGH = 1000
COUNTS = {"grid": ENOUGH, "vector": 5000}
FEWEST_TO_FIND_COPIES = 64
MOST_CORRELATED = 256

Scores = dict[str, float]


@dataclass(frozen=True)
class Evaluation:
    """`scores` has each measure's figure for the model, and `floor` what as many real examples score.

    `memorising` is None for a model of patches, whose copies could lie anywhere in an example.
    """

    extractor: str
    scores: dict[str, float]
    floor: dict[str, float]
    memorising: Memorising | None
    notes: Sequence[str]
    samples: np.ndarray = field(repr=False)
    reference: np.ndarray = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        return {
            "extractor": self.extractor,
            "samples": len(self.reference),
            "real_examples": len(self.reference),
            "scores": self.scores,
            "floor": self.floor,
            "memorising": self.memorising and self.memorising.as_json(),
            "notes": self.notes,
        }

    @property
    def heading(self) -> str:
        return f"{len(self.reference):,} samples against {len(self.reference):,} real examples, in {self.extractor}."

    def __str__(self) -> str:
        lines = [self.heading, f"{'':<20}{'model':>10}{'real data':>12}"]
        lines += [f"{name:<20}{score:>10.4g}{self.floor[name]:>12.4g}" for name, score in self.scores.items()]
        return "\n".join([*lines, *([str(self.memorising)] if self.memorising else []), *self.notes])


def evaluate(
    model: Model,
    data: Any,
    *,
    held_out: Any = None,
    features: str | Extract | None = None,
    n: int | None = None,
    labels: Any = None,
    given: Any = None,
    crop: bool = False,
    precision: str | None = None,
    quiet: bool = False,
    **options: Any,
) -> Evaluation:
    """Compare `n` samples with as many examples of the training `data`, or of `held_out` if there is any.

    `features` is "values", a DINOv2 model's id or folder, or a function from examples to [B, d].
    `labels` and `given` belong to the examples that are compared, and the samples are made under
    them. The other options, such as seed, evals and guidance, are `sample`'s. If it is stopped, the
    same call goes on from the samples that it had made.
    """
    require_positive(n=n)
    chosen = extractor(features, model.codec, model.device)
    compared = _read(model, data if held_out is None else held_out, crop, labels=labels, given=given)
    training = None if held_out is None else _read(model, data, crop, conditions=False).examples
    if training is not None:
        require_near(model.codec, training)
    with Progress("Evaluating", quiet) as progress:
        return compare(Examples.of(model, compared, precision), training, chosen, n, progress, **options)


def _read(model: Model, source: Any, crop: bool, **options: Any) -> Dataset:
    """With `crop`, examples may be larger than the model's along every axis but their channels."""
    codec = model.codec
    data = read_for(model, source, resize=True, crop="x".join(map(str, codec.shape[-2:])) if crop else None, **options)
    if crop:
        whole, patch = model_shape(data.examples.shape[1:] or (0,), codec.channel_axis), codec.shape
        fits = len(whole) == len(patch) and whole[0] == patch[0] and all(np.greater_equal(whole, patch))
        require_like(replace(codec, shape=whole) if fits else codec, data.examples)
    return data


@torch.no_grad()
def compare(
    examples: Examples,
    training: np.ndarray | None,
    extract: Extractor,
    n: int | None,
    progress: Progress,
    seed: int = 0,
    **options: Any,
) -> Evaluation:
    """`examples` are held out from `training`, or are the training data if that is None."""
    codec = examples.model.codec
    if n and n < FEWEST_IN_A_HALF:
        raise InputError(f"The measures need at least {FEWEST_IN_A_HALF} samples, not {n}.")
    require_seed(seed)
    reference, rest = examples.halves(n or COUNTS["grid" if len(codec.shape) > 1 else "vector"], seed)
    count = len(reference)
    sampling = rest.sampling(
        max(count, FEWEST_TO_FIND_COPIES), seed, report=lambda done: progress.update(0.6 * done), **options
    )
    with JobCache.of("evaluate", sampling, len(sampling.seeds)) as cache:
        samples = _samples(sampling, cache)
        sets, features = [samples[:count], rest.data.examples, reference.data.examples], []
        for index, one in enumerate(sets):
            features.append(extract(torch.from_numpy(one.astype(one.dtype.newbyteorder("="))), cache.save))
            progress.update(0.6 + 0.13 * (index + 1))
        scores, floor, notes = _scores(features, [codec.encode(one) for one in sets], codec)
        seen, unseen = (examples.data.examples, None) if training is None else (training, examples.data.examples)
        whole = seen.shape[1:] == codec.data_shape and not examples.oversized
        copies = memorising.check(codec, samples, seen, unseen) if whole else None
    return Evaluation(extract.name, scores, floor, copies, [*examples.data.plain_notes, *notes], samples, sets[2])


def _samples(sampling: Sampling, cache: JobCache) -> np.ndarray:
    """Batches are saved under their first sample's index, as bytes, since safetensors lacks some integer types."""
    batches, done = [], 0
    while saved := cache.read(str(done))[1]:
        batches.append(saved["samples"])
        done += len(batches[-1])
    for batch in sampling.part(range(done, len(sampling.seeds))):
        batches.append(batch.clone(memory_format=torch.contiguous_format).view(torch.uint8))
        cache.put(str(done), {}, {"samples": batches[-1]})
        done += len(batch)
    return torch.cat(batches).numpy().view(sampling.model.codec.dtype)


def _scores(features: list[Tensor], values: list[Tensor], codec: Codec) -> tuple[Scores, Scores, list[str]]:
    """The model's scores, real data's, and notes. Each list holds the samples, other real data, and the reference."""
    scores, floor = (
        _feature_scores(features[i], features[2]) | _value_scores(values[i], values[2], codec) for i in (0, 1)
    )
    (count, width), notes = features[0].shape, []
    if len(codec.shape) == 1:
        notes.append(
            f"The worst marginal is {codec.columns[int(metrics.marginal_distances(values[0], values[2]).argmax())]}."
        )
    if width > metrics.MOST_FOR_COVARIANCES:
        notes.append(
            f"With {width:,} features, the Frechet distance is taken in blocks of up to {metrics.BLOCK:,} examples, "
            "and is biased upwards. Read it beside the figure for real data."
        )
    if count < (enough := ENOUGH if width > metrics.MOST_FOR_COVARIANCES else max(ENOUGH, width)):
        notes.append(
            f"Warning: {count:,} examples are too few. Under {enough:,}, these figures are biased and noisy. "
            "Compare them only with others at the same count."
        )
    return scores, floor, notes


def _feature_scores(ours: Tensor, real: Tensor) -> Scores:
    return {
        "frechet": metrics.frechet_distance(ours, real),
        "kernel": metrics.kid(ours, real),
        "precision": metrics.covered(ours, real),
        "recall": metrics.covered(real, ours),
    }


def _value_scores(ours: Tensor, real: Tensor, codec: Codec) -> Scores:
    scores = {"sliced_wasserstein": wasserstein.distance(ours, real)}
    if is_picture(codec) and codec.bounds:
        return scores
    marginals = metrics.marginal_distances(*(y.movedim(1, -1).flatten(0, -2) for y in (ours, real)))
    scores |= {"mean_marginal": float(marginals.mean()), "worst_marginal": float(marginals.max())}
    if (elements := real[0].numel()) > 1:
        some = torch.linspace(0, elements - 1, min(elements, MOST_CORRELATED)).round().long()
        errors = metrics.correlation_errors(ours.flatten(1)[:, some], real.flatten(1)[:, some])
        scores |= {"mean_correlation": float(errors.mean()), "worst_correlation": float(errors.max())}
    return scores
