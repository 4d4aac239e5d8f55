"""`evaluate`: how near a model's samples come to real data, and whether they are copies of it."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import torch

from sigmaspace.api.model import Model
from sigmaspace.api.run_data import held_out_of_run
from sigmaspace.data.conforming import require_like
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.layout import model_shape
from sigmaspace.errors import InputError
from sigmaspace.modality import modality_of
from sigmaspace.modality.evaluation import Evaluation
from sigmaspace.options.declaration import accepts, only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.options.scoring import EvaluateOptions
from sigmaspace.progress import Progress
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.for_sampling import condition_sources, read_inputs
from sigmaspace.scoring.comparison import comparing
from sigmaspace.scoring.posterior_calibration import PosteriorCalibration, check_calibration
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.scoring.standard import PUBLISHED_COUNT, standard_score
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.metrics.rows import read_synthetic, shuffled

#: `n` is the count of a published measure, such as FID. The other measures then take at most this many samples.
MAX_COUNT_BESIDE_STANDARD = 1000


@accepts(EvaluateOptions)
@torch.no_grad()
def evaluate(model: Model, data: Any, **options: Unpack[EvaluateOptions]) -> Evaluation:
    """Measure how near a model's samples come to real data, and check whether they are copies of it.

    The samples are made under the labels and conditions of the examples that they are compared
    with. For vectors that have conditions, the model's calibration is checked too. If the call is stopped, the
    same call goes on from the samples that it had made.

    Args:
        model: the model to sample.
        data: the data that it was trained on. Samples are compared with it, unless there is `held_out` data.
    """
    modality = modality_of(model)
    extractor = modality.extractor(options.get("features"), model.codec, model.device)
    if extractor.measure and options.get("crop"):
        raise InputError(
            f"{extractor.measure} is a measure of whole images. Remove --crop, or choose other --features."
        )
    modality.check_evaluation(model.codec.format, options.get("target"), options.get("samples") is not None)

    real, training = _real_data(model, data, options)
    samples = _given_samples(model, options)
    job_options = read_inputs(model, only(JobOptions, options), conditions={})
    n = options.get("n")
    count = n or modality.evaluation_count
    if extractor.measure and n:
        count = min(n, MAX_COUNT_BESIDE_STANDARD)

    # Another tool's samples know nothing of what this model's run held out.
    mask = None
    if modality.measures_membership and samples is None:
        mask = held_out_of_run(model, data, (training or real).data.examples)
    quiet = options.get("quiet", False)
    with (
        Progress("Evaluating", quiet) as progress,
        comparing(
            real,
            count,
            job_options,
            progress,
            training=training,
            held_out_mask=mask,
            samples=samples,
            for_membership=modality.measures_membership,
        ) as comparison,
    ):
        result = modality.evaluate(comparison, extractor, options.get("target"))
    result = replace(result, notes=[*real.data.plain_notes, *result.notes])
    if samples is None and modality.checks_calibration and real.data.conditions:
        result = replace(result, calibration=_calibration(real, training is not None, mask, count, job_options))
    if not extractor.measure:
        return result
    with Progress(extractor.measure, quiet) as progress:
        return replace(result, standard=standard_score(real, extractor, n or PUBLISHED_COUNT, job_options, progress))


def _calibration(
    real: ScoredData, is_held_out: bool, mask: np.ndarray | None, count: int, options: JobOptions
) -> PosteriorCalibration | None:
    """If `real` is the training data, the examples of the `mask` are those that its run held out."""
    rows = real.shuffled_rows(len(real), options.get("seed", 0))
    if not is_held_out and mask is not None:
        rows = rows[mask[rows]]
        is_held_out = True
    return check_calibration(real, rows[:count], is_held_out, options)


def _real_data(model: Model, data: Any, options: EvaluateOptions) -> tuple[ScoredData, ScoredData | None]:
    """The examples to compare with, and the training examples if those are others."""
    held_out = options.get("held_out")
    precision = options.get("precision")
    conditions = {"labels": options.get("labels"), "condition": condition_sources(model, options)}
    if held_out is None:
        compared = _read(model, data, options, splits="train", **conditions)
        return ScoredData.of(model, compared, precision), None
    compared = _read(model, held_out, options, splits="held-out", **conditions)
    training = _read(model, data, options, splits="train", conditions=False)
    return ScoredData.of(model, compared, precision), ScoredData.of(model, training, precision)


def _read(model: Model, source: Any, options: EvaluateOptions, **choices: Any) -> Dataset:
    """With the option `crop`, examples may be larger than the model's along every axis but their channels."""
    choices |= {"resize": True, "encoding": options.get("encoding")}
    if not options.get("crop"):
        return read_for(model, source, **choices)
    format = model.codec.format
    data = read_for(model, source, crop="x".join(map(str, format.shape[-2:])), **choices)
    shape = model_shape(data.examples.shape[1:] or (0,), format.channel_axis)
    has_same_axes = len(shape) == len(format.shape) and shape[0] == format.shape[0]
    if has_same_axes and all(np.greater_equal(shape, format.shape)):
        format = replace(format, shape=shape)
    require_like(format, data.examples)
    return data


def _given_samples(model: Model, options: EvaluateOptions) -> np.ndarray | None:
    """The rows of the option `samples`, which are measured in place of the model's own."""
    source = options.get("samples")
    if source is None:
        return None
    if is_table(source):
        rows = read_synthetic(model.codec.format, source, options.get("encoding"))
    else:
        rows = read_for(model, source, conditions=False).examples
    return shuffled(rows, options.get("seed", 0))
