"""Sampling as `Model` and the command do it: read the inputs, and hand them to the modality and the engine."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sigmaspace.arrays.resized import at_size
from sigmaspace.data.spooling import PendingSamples, require_room_for
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.data.wording import shape_text
from sigmaspace.editing import edits
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.mixture.parts import MixturePrior
from sigmaspace.modality.destinations import Destination
from sigmaspace.modality.jobs import SamplePlan
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.for_sampling import read_inputs
from sigmaspace.reading.kinds import sampling_modality
from sigmaspace.reading.sizes import SizeGroup, groups_by_condition, only_group, parse_sides, with_conditions
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.text.prompts import require_text_to_decode

FRAME_CHOICES = (None, True, False, "pandas", "polars")


def plan_samples(model: BaseModel, n: int | None, options: Mapping[str, Any]) -> list[SamplePlan]:
    """A job for each size of sample. Every option is checked, and nothing is made yet."""
    modality = sampling_modality(model)
    planned = []
    for group in groups_to_sample(model, n, options):
        plan = modality.plan_samples(group.model, n, read_inputs(group.model, group.options))
        planned.append(plan._replace(pending=group.with_provenance(plan.pending)))
    return planned


def groups_to_sample(model: BaseModel, n: int | None, options: Mapping[str, Any]) -> list[SizeGroup]:
    """The model and the options for each size of sample. Most jobs have one, which is the model's own."""
    require_text_to_decode(model, options)
    options = dict(options)
    size = options.pop("size", None)
    if size is None:
        return groups_by_condition(model, n, options)
    resized = at_size(model, parse_sides(size, model))
    return [with_conditions(resized, options)]


def collect(model: BaseModel, samples: PendingSamples, frame: bool | str | None) -> Any:
    """Make the samples, each batch by `SamplingJob.make`, and return them as a tensor or a DataFrame."""
    if frame not in FRAME_CHOICES:
        raise InputError(f"frame is True, False, 'pandas' or 'polars', and not {frame!r}.")
    return sampling_modality(model).collect(samples, frame)


def destination_for(model: BaseModel, out: Path, overwrite: bool = False, inputs: Iterable[Path] = ()) -> Destination:
    """The file or the folder for a model's samples, with the writer that its name calls for."""
    return Destination(sampling_modality(model).writer(model.codec.format, out), out, overwrite, inputs)


def sample_trajectory(model: BaseModel, n: int | None, options: Mapping[str, Any]) -> Tensor:
    """The samples at every noise level, [levels, N, ...]."""
    changes_rows = "given" in options or options.get("where") or options.get("balance") or not options.get("gaps", True)
    if changes_rows or options.get("frame"):
        raise InputError("A trajectory is a tensor of plain samples. Remove given, where, balance, gaps and frame.")
    group = only_group(groups_to_sample(model, n, options))
    job = SamplingJob(group.model, n, **only(JobOptions, read_inputs(group.model, group.options)))
    job.require_every_condition()
    job.require_room_for_states(len(job.sigmas), "Lower --batch.")
    trajectories = job.lazy_samples(partial(job.make, trajectory=True))
    require_room_for(len(trajectories), len(job.sigmas) * trajectories.sample_bytes)

    # They are made only once the modality has agreed to return them as tensors.
    @cache
    def states() -> Tensor:
        return torch.cat(list(trajectories.batches()), dim=1)

    def at_level(level: int, indices: range) -> Iterator[Tensor]:
        yield states()[level, indices.start : indices.stop]

    levels = [replace(trajectories, make_batches=partial(at_level, level)) for level in range(len(job.sigmas))]
    return torch.stack([collect(model, samples, frame=False) for samples in levels])


def invert(model: BaseModel, examples: Any, options: Mapping[str, Any]) -> Tensor:
    model.require("denoising", "Inversion")
    if "noise" in options:
        raise InputError("Inversion finds the noise, and takes none. Remove noise.")
    codec = model.codec.data_codec if isinstance(model.codec, TransformCodec) else model.codec
    if not codec.is_affine:  # its values are not the user's own numbers
        examples = read_for(model, examples, conditions=False).examples
    job_options = only(JobOptions, read_inputs(model, {"solver": "heun", "clamp": False, **options}))
    job = SamplingJob(model, len(examples), keep_sigma_max=True, **job_options)
    return edits.invert(job, examples, options.get("trajectory", False))


def describe_sampling(plan: SamplePlan, options: Mapping[str, Any]) -> list[str]:
    """Sentences on how samples are made, and on what that costs."""
    job = plan.job
    model = job.model
    source = f", from {job.tuned.path}" if job.tuned else ""
    lines = [f"Sampler: {job.sampler}{source}."]
    if model.original is not model:
        tile = shape_text(model.original.codec.shape[1:])
        lines.append(
            f"The model sees {tile} at a time, so it ran on overlapping tiles, and nothing larger is coherent."
        )
    lines += plan.notes
    if job.guidance.passes > 1:
        lines.append(f"This guidance multiplies that NFE by {job.guidance.passes}.")

    start = job.sampler.sigma_max
    _, highest = sigma_range_of(model.denoiser)
    is_start_chosen = bool(options.keys() & {"sigma_max", "grid"})
    if model.can("denoising") and not is_start_chosen and start < highest / 2:
        if isinstance(model.prior, MixturePrior):
            begins = "It starts from its mixture"
        else:
            begins = "It starts"
        lines.append(
            f"{begins} at sigma {start:.4g}, below the model's highest, {highest:.4g}. --sigma-max changes that."
        )
    return lines
