"""`evaluate`: how near a model's samples come to real data, and whether they are copies of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace.api.model import Model
from sigmaspace.arrays.metrics.features import VALUES, Extractor, extractor
from sigmaspace.arrays.metrics.standard import PUBLISHED_COUNT, StandardScore, standard_score
from sigmaspace.arrays.pictures import is_picture
from sigmaspace.data.codec import Codec
from sigmaspace.data.conforming import require_like
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import model_shape
from sigmaspace.errors import InputError
from sigmaspace.options.declaration import accepts, only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.options.scoring import EvaluateOptions, measure_title
from sigmaspace.progress import Progress
from sigmaspace.reading.for_model import read_for
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.scoring import memorising, metrics, wasserstein
from sigmaspace.scoring.memorising import Memorising
from sigmaspace.scoring.scored_data import MIN_IN_A_HALF, ScoredData, require_near
from sigmaspace.tables.metrics import rows as table_rows
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.text.prompts import conditions_in

ENOUGH = 1000
COUNTS = {"grid": ENOUGH, "vector": 5000}
MIN_TO_FIND_COPIES = 64
MAX_CORRELATED = 256

Scores = dict[str, float]


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. Print it for a table.

    Attributes:
        extractor: the features that the samples were compared in.
        scores: each measure's figure for the model. "frechet" is the Frechet distance, and "kernel" is KID (MMD).
            A table has its own measures too, such as "column_distance" and "detector_auc".
        floor: what as many real examples score, which is the best to hope for.
        memorising: the check for copies of training examples. It is None for a model of patches.
        notes: what the figures should be read with.
        samples, reference: the samples, and the real examples that they were compared with. A table with text
            has a category's index in place of its name, and NaN for a gap.
        table: for a table, the figure of each column and each pair, its impossible values, and its `faults`.
        shows_features: whether the measures in features are printed. They can miss what is wrong with a table.
        standard: FID or FD-DINOv2, if the features are those of either. It has the `measure`'s name, its `value`,
            and its own counts of `samples` and `real_examples`.
    """

    extractor: str
    scores: dict[str, float]
    floor: dict[str, float]
    memorising: Memorising | None
    notes: Sequence[str]
    samples: np.ndarray = field(repr=False)
    reference: np.ndarray = field(repr=False)
    table: TableScores | None = field(default=None, repr=False)
    shows_features: bool = field(default=True, repr=False)
    standard: StandardScore | None = None

    def as_json(self) -> dict[str, Any]:
        """The figures, as `--json` prints them."""
        return {
            "extractor": self.extractor,
            "samples": len(self.reference),
            "real_examples": len(self.reference),
            "scores": self.scores,
            "floor": self.floor,
            "memorising": self.memorising and self.memorising.as_json(),
            "notes": self.notes,
            **({"table": self.table.as_json()} if self.table else {}),
            **({"standard": self.standard.as_json()} if self.standard else {}),
        }

    @property
    def heading(self) -> str:
        return f"{len(self.reference):,} samples against {len(self.reference):,} real examples, in {self.extractor}."

    @property
    def rows(self) -> list[tuple[str, float, float]]:
        keys = [key for key in self.scores if not self.table or key not in self.table.summary]
        return [(measure_title(key), self.scores[key], self.floor[key]) for key in keys]

    def __str__(self) -> str:
        lines = [self.heading, f"{'':<20}{'model':>10}{'real data':>12}"]
        lines += [f"{name:<20}{score:>10.4g}{floor:>12.4g}" for name, score, floor in self.rows]
        if self.table:
            return "\n".join([*([*lines, ""] if self.shows_features else []), str(self.table), *self.notes])
        if one := self.standard:
            counts = f"{one.samples:,} samples against {one.real_examples:,} real examples"
            lines[:0] = [f"{one.measure} {one.value:.2f}, from {counts}, in {self.extractor}.", *one.warnings, ""]
        return "\n".join([*lines, *([str(self.memorising)] if self.memorising else []), *self.notes])


@accepts(EvaluateOptions)
def evaluate(model: Model, data: Any, **options: Unpack[EvaluateOptions]) -> Evaluation:
    """Measure how near a model's samples come to real data, and check whether they are copies of it.

    The samples are made under the labels and conditions of the examples that they are compared
    with. If the call is stopped, the same call goes on from the samples that it had made.

    Args:
        model: the model to sample.
        data: the data that it was trained on. Samples are compared with it, unless there is `held_out` data.
    """
    format, held_out, crop = model.codec.format, options.get("held_out"), options.get("crop", False)
    extract = extractor(options.get("features"), format, model.device)
    if crop and extract.measure:
        raise InputError(f"{extract.measure} is a measure of whole images. Remove --crop, or choose other --features.")
    asked = table_rows.Asked(options.get("target"), options.get("samples"), options.get("features")).checked(format)
    asked = replace(asked, encoding=options.get("encoding"))
    labelled = {"labels": options.get("labels"), "condition": conditions_in(model, options), "encoding": asked.encoding}
    if held_out is None:
        compared, training = _read(model, data, crop, splits="train", **labelled), None
    else:
        compared = _read(model, held_out, crop, splits="held-out", **labelled)
        training = _read(model, data, crop, conditions=False, splits="train", encoding=asked.encoding).examples
    if training is not None:
        require_near(format, training)
    options.pop("encoding", None)  # the job reads no text of its own
    examples, n = ScoredData.of(model, compared, options.get("precision")), options.get("n")
    quiet = options.get("quiet", False)
    with Progress("Evaluating", quiet) as progress:
        count = min(n, ENOUGH) if n and extract.measure else n
        result = compare(examples, training, extract, count, progress, only(JobOptions, options), asked)
    if extract.measure:
        with Progress(extract.measure, quiet) as progress:
            score = standard_score(examples, extract, n or PUBLISHED_COUNT, only(JobOptions, options), progress.update)
        result = replace(result, standard=score)
    samples, reference = (table_rows.as_numbers(format, one) for one in (result.samples, result.reference))
    return replace(result, samples=samples, reference=reference)


def _read(model: Model, source: Any, crop: bool, **options: Any) -> Dataset:
    """With `crop`, examples may be larger than the model's along every axis but their channels."""
    codec = model.codec.format
    data = read_for(model, source, resize=True, crop="x".join(map(str, codec.shape[-2:])) if crop else None, **options)
    if crop:
        whole, patch = model_shape(data.examples.shape[1:] or (0,), codec.channel_axis), codec.shape
        fits = len(whole) == len(patch) and whole[0] == patch[0] and all(np.greater_equal(whole, patch))
        require_like(replace(codec, shape=whole) if fits else codec, data.examples)
    return data


@torch.no_grad()
def compare(
    examples: ScoredData,
    training: np.ndarray | None,
    extract: Extractor,
    n: int | None,
    progress: Progress,
    options: JobOptions,
    asked: table_rows.Asked,
) -> Evaluation:
    """`examples` are held out from `training`, or are the training data if that is None."""
    codec, seed = examples.model.codec.format, options.get("seed", 0)
    if n and n < MIN_IN_A_HALF:
        raise InputError(f"The measures need at least {MIN_IN_A_HALF} samples, not {n}.")
    n = n or COUNTS["grid" if len(codec.shape) > 1 else "vector"]
    given = (
        None if asked.samples is None else table_rows.read_samples(examples.model, asked.samples, seed, asked.encoding)
    )
    reference, rest = examples.halves(n if given is None else min(n, len(given)), seed)
    count = len(reference)
    options["progress"] = lambda done: progress.update(0.6 * done)
    sampling = rest.sampling(max(count, MIN_TO_FIND_COPIES), **options)
    with JobCache.of("evaluate", sampling, len(sampling.seeds)) as cache:
        samples = _samples(sampling, cache) if given is None else table_rows.encodable(codec, given, rest.data.examples)
        sets, features = [samples[:count], rest.data.examples, reference.data.examples], []
        is_own = asked.features not in (None, VALUES)
        for index, one in enumerate(table_rows.as_numbers(codec, one) if is_own else one for one in sets):
            features.append(extract.of_array(one, cache.save))
            progress.update(0.6 + 0.13 * (index + 1))
        shown = not (table_rows.has_rows(codec) and codec.names and asked.features is None)
        scores, floor, notes = _scores(features, [codec.encode(one) for one in sets], codec, shown)
        seen, unseen = (examples.data.examples, None) if training is None else (training, examples.data.examples)
        if table_rows.has_rows(codec):
            rows = samples if given is None else given
            table = table_rows.scores(codec, rows, seen, unseen, count, seed, asked)
            scores |= {name: figure.model for name, figure in table.summary.items()}
            floor |= {name: figure.real for name, figure in table.summary.items()}
            copies: Memorising | None = table.closest.search
            notes = [*table.notes, *notes]
        else:
            whole = seen.shape[1:] == codec.data_shape and not examples.oversized
            table, copies = None, memorising.check(codec, samples, seen, unseen) if whole else None
    notes = [*examples.data.plain_notes, *notes]
    return Evaluation(extract.name, scores, floor, copies, notes, samples, sets[2], table, shown)


def _samples(sampling: SamplingJob, cache: JobCache) -> np.ndarray:
    """Batches are saved under their first sample's index, as bytes, since safetensors lacks some integer types."""
    batches, done = [], 0
    while saved := cache.read(str(done))[1]:
        batches.append(saved["samples"])
        done += len(batches[-1])
    for batch in sampling.samples().part(range(done, len(sampling.seeds))):
        batches.append(batch.clone(memory_format=torch.contiguous_format).view(torch.uint8))
        cache.put(str(done), {}, {"samples": batches[-1]})
        done += len(batch)
    return torch.cat(batches).numpy().view(sampling.model.codec.format.dtype)


def _scores(
    features: list[Tensor], values: list[Tensor], codec: Codec, shown: bool
) -> tuple[Scores, Scores, list[str]]:
    """The model's scores, real data's, and notes. Each list holds the samples, other real data, and the reference."""
    scores, floor = (
        _feature_scores(features[i], features[2]) | _value_scores(values[i], values[2], codec) for i in (0, 1)
    )
    (count, width), notes = features[0].shape, []
    if shown and len(codec.shape) == 1:
        notes.append(
            f"The worst marginal is {codec.columns[int(metrics.marginal_distances(values[0], values[2]).argmax())]}."
        )
    if shown and width > metrics.MAX_FOR_COVARIANCES:
        notes.append(
            f"With {width:,} features, the Frechet distance is taken in blocks of up to {metrics.BLOCK:,} examples, "
            "and is biased upwards. Read it beside the figure for real data."
        )
    if count < (enough := ENOUGH if width > metrics.MAX_FOR_COVARIANCES else max(ENOUGH, width)):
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
        some = torch.linspace(0, elements - 1, min(elements, MAX_CORRELATED)).round().long()
        errors = metrics.correlation_errors(ours.flatten(1)[:, some], real.flatten(1)[:, some])
        scores |= {"mean_correlation": float(errors.mean()), "worst_correlation": float(errors.max())}
    return scores
