"""Sampling as `Model` and the command do it: read the inputs, and hand them to the modality and the engine."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sigmaspace.arrays.resized import at_size
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.gaps import as_entries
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
from sigmaspace.reading.for_sampling import condition_sources, read_inputs
from sigmaspace.reading.kinds import sampling_modality
from sigmaspace.reading.sizes import SizeGroup, groups_by_condition, only_group, parse_sides, with_conditions
from sigmaspace.sampling.differentiable import DifferentiableJob, TrackedInputs, floats_of
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.seeding import seeded_by_generator
from sigmaspace.text.prompts import require_text_to_decode

FRAME_CHOICES = (None, True, False, "pandas", "polars")


def plan_samples(model: BaseModel, n: int | None, options: Mapping[str, Any]) -> list[SamplePlan]:
    """A job for each size of sample. Every option is checked, and nothing is made yet."""
    modality = sampling_modality(model)
    planned = []
    for group in groups_to_sample(model, n, options):
        plan = modality.plan_samples(group.model, *_count_and_inputs(group, n))
        planned.append(plan._replace(pending=group.with_provenance(plan.pending)))
    return planned


def _count_and_inputs(group: SizeGroup, n: int | None) -> tuple[int | None, dict[str, Any]]:
    """The options with their inputs read. With `per_condition`, each condition is repeated for its own samples."""
    options = read_inputs(group.model, dict(group.options))
    each = options.pop("per_condition", None)
    if each is None:
        return n, options
    if n is not None:
        raise InputError("Give a count of all the samples (-n) or --per-condition, not both.")
    conditions = {name: as_entries(values) for name, values in options["condition"].items()}
    if options.get("label") is not None:
        conditions[LABEL] = as_entries(options.pop("label")).reshape(-1)
    counts = {len(values) for values in conditions.values()}
    if not counts:
        raise InputError("--per-condition needs conditions or classes to go through. Give some, or use -n.")
    if len(counts - {1}) > 1:
        raise InputError(f"With --per-condition, give equally many of each condition, or one, not {sorted(counts)}.")
    count = max(counts) * each
    require_room_for(count, sum(values[:1].nbytes for values in conditions.values()))
    repeated = {name: values.repeat(count // len(values), axis=0) for name, values in conditions.items()}
    if LABEL in repeated:
        options["label"] = repeated.pop(LABEL)
    return count, options | {"condition": repeated}


def by_condition(samples: Any, options: Mapping[str, Any], axis: int = 0) -> Any:
    """With `per_condition`, a tensor of samples gets an axis of conditions. A DataFrame keeps its rows."""
    if options.get("per_condition") and isinstance(samples, Tensor):
        return samples.unflatten(axis, (-1, options["per_condition"]))
    return samples


def sample_floats(model: BaseModel, n: int | None, options: Mapping[str, Any]) -> Tensor:
    """The samples as floats on the model's device, with a gradient if the options ask for one."""
    if options.get("trajectory"):
        raise InputError("A trajectory is returned on the CPU, with no gradient. Remove grad and on_device.")
    _require_plain_samples(options, "With grad or on_device, the result")
    group = only_group(groups_to_sample(model, n, options))
    n, inputs = _count_and_inputs(group, n)
    if not options.get("grad"):
        job = SamplingJob(group.model, n, **only(JobOptions, inputs))
        job.require_every_condition()
        return floats_of(job)
    differentiable = DifferentiableJob(group.model, n, _tracked(model, options, n), **only(JobOptions, inputs))
    differentiable.require_every_condition()
    samples = differentiable.floats()
    if not samples.requires_grad:
        raise InputError(
            "No weight or input requires a gradient, as with an EMA's average. Call requires_grad_() on the model, or "
            "pass on_device in place of grad."
        )
    return samples


def _tracked(model: BaseModel, options: Mapping[str, Any], count: int | None) -> TrackedInputs:
    """The noise and the conditions that require a gradient, which reading them as arrays would lose."""
    conditions = {name: values for name, values in condition_sources(model, options).items() if _has_gradient(values)}
    if options.get("per_condition") and count:
        given = count // options["per_condition"]
        for name, values in conditions.items():
            entries = values.reshape(-1, *getattr(model.conditioners[name].format, "data_shape", values.shape[1:]))
            conditions[name] = entries.expand(given, *entries.shape[1:]).repeat_interleave(count // given, 0)
    noise = options.get("noise")
    return TrackedInputs(noise if _has_gradient(noise) else None, conditions)


def _has_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _require_plain_samples(options: Mapping[str, Any], result: str) -> None:
    changes_rows = "given" in options or options.get("where") or options.get("balance") or not options.get("gaps", True)
    if changes_rows or options.get("frame"):
        raise InputError(f"{result} is a tensor of plain samples. Remove given, where, balance, gaps and frame.")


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
    _require_plain_samples(options, "A trajectory")
    group = only_group(groups_to_sample(model, n, options))
    n, inputs = _count_and_inputs(group, n)
    job = SamplingJob(group.model, n, **only(JobOptions, inputs))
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
    job_options = only(
        JobOptions, read_inputs(model, {"solver": "heun", "clamp": False, **seeded_by_generator(options)})
    )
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
