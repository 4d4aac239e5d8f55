"""The edits: inpainting, SDEdit, inversion and interpolation."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.editing.inputs import job_for_examples, read_edit_inputs, read_originals, read_unknown
from sigmaspace.errors import InputError
from sigmaspace.maths import grids
from sigmaspace.maths.denoiser import Condition
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.kinds import sampling_modality
from sigmaspace.reading.sizes import only_group
from sigmaspace.reading.whole import read_whole, size_of
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.reporting import Report, no_report

#: The least strength changes a value by about this much, in the model's space.
SLIGHTEST_CHANGE = 0.02
DEFAULT_FRAMES = 8


def inpaint(model: BaseModel, source: object, mask: object, options: Mapping[str, Any]) -> PendingSamples:
    """Sample the values that are missing or masked, given the rest."""
    modality = sampling_modality(model)
    originals = read_originals(model, source, options, has_gaps=True)
    data = originals.data
    unknown = read_unknown(mask, data, model.codec.format)
    samples = modality.complete(model, data.examples, unknown, read_edit_inputs(model, data, options))
    return modality.like_originals(samples, originals._replace(unknown=unknown))


def sdedit(model: BaseModel, source: object, strength: float, options: Mapping[str, Any]) -> PendingSamples:
    """Add noise to each example, and sample from there (Meng et al. 2022, arXiv 2108.01073)."""
    if not 0 < strength <= 1:
        raise InputError(f"The strength is above 0 and at most 1, not {strength}.")
    if "sigma_max" in options:
        raise InputError("The strength sets the first noise level. Remove --sigma-max.")
    originals = read_originals(model, source, options)
    examples = originals.data.examples
    job = job_for_examples(model, originals.data, {**options, "sigma_max": _sigma_at(strength, model)})
    n = options.get("n") or 1

    def make(rows: slice, report: Report) -> Tensor:
        y = model.codec.encode(examples[np.arange(rows.start, rows.stop) // n]).to(model.device)
        sigma = float(job.sigmas[0])
        states = job.final_states(rows, start=lambda noise, condition: y + sigma * noise, report=report)
        return job.decode(states, rows)

    return sampling_modality(model).like_originals(job.lazy_samples(make, "sdedit", examples, n), originals)


def _sigma_at(strength: float, model: BaseModel) -> float:
    """The noise level that lies this far up the model's range of ln(sigma)."""
    high = model.sampler.sigma_max
    low = max(model.sampler.sigma_min, min(SLIGHTEST_CHANGE, high / 10))
    return low * (high / low) ** strength


def invert(job: SamplingJob, examples: Tensor | ArrayLike, trajectory: bool = False) -> Tensor:
    """The unit noise that the job's ODE turns into these examples, on the CPU."""
    if job.sampler.solver.stochastic or job.sampler.solver.passes_inputs:
        raise InputError("Inversion needs a deterministic solver of the ODE, such as heun.")
    y = job.model.codec.encode(examples)
    noise = torch.cat([_invert_batch(job, rows, y[rows], trajectory) for rows in job.batches()], dim=1)
    if trajectory:
        return noise
    return noise[0]


@torch.inference_mode(False)  # in which a reward could have no gradient
@torch.no_grad()
def _invert_batch(job: SamplingJob, rows: slice, y: Tensor, trajectory: bool) -> Tensor:
    """[noise levels, B, ...], with only the last level unless a `trajectory` is wanted."""
    rising = job.sigmas[:-1].flip(0)
    x, denoiser, streams = job.start_batch(rows, rising, start=lambda noise, condition: y)
    states = job.run_solver(denoiser, x, streams, rising, trajectory=trajectory, report=no_report)
    if not trajectory:
        states = states[None]
    sigma_max = float(rising[-1])
    return torch.stack([job.model.prior.to_noise(state, sigma_max, **denoiser.condition) for state in states]).cpu()


def interpolate(model: BaseModel, first: object, last: object, options: Mapping[str, Any]) -> PendingSamples:
    """Invert both ends of each pair to noise, and sample from `n` points on the arc between them."""
    options = {"n": DEFAULT_FRAMES, "solver": "heun", "grid": grids.Karras(), "clamp": False, **options}
    n = options["n"] or 0
    if n < 2:
        raise InputError(f"An interpolation needs at least its two ends, so n cannot be {n}.")
    if "noise" in options:
        raise InputError("An interpolation finds its noise from its two ends. Remove --noise.")
    if options.get("keep_size"):
        last = _read_at_the_same_size(model, last)
    originals = read_originals(model, first, options, keep_source=False)
    ends = [originals.data, read_originals(model, last, options, keep_source=False).data]
    _pair_up(*ends)
    job = job_for_examples(model, ends[0], options)

    @cache
    def noise_of_ends() -> list[Tensor]:
        return [invert(job_for_examples(model, end, {**options, "n": 1}), end.examples) for end in ends]

    def make(rows: slice, report: Report) -> Tensor:
        a, b = noise_of_ends()
        indices = torch.arange(rows.start, rows.stop)
        pairs = indices // n
        noise = slerp(a[pairs], b[pairs], indices % n / (n - 1)).to(model.device)

        def start(_: Tensor, condition: Condition) -> Tensor:
            return model.prior.from_noise(noise, float(job.sigmas[0]), job.streams(rows), **condition)

        return job.decode(job.final_states(rows, start=start, report=report), rows)

    samples = job.lazy_samples(make, "interpolate", ends[0].examples, ends[1].examples, n)
    return sampling_modality(model).like_originals(samples, originals)


def _read_at_the_same_size(model: BaseModel, source: object) -> Dataset:
    format = model.codec.format
    data = only_group(read_whole(source, format))
    if size_of(data, format) != format.shape[1:]:
        raise InputError("An interpolation needs both of its ends at one size. Remove --keep-size.")
    return data


def _pair_up(first: Dataset, last: Dataset) -> None:
    """One ODE must reach both ends of a pair, so their captions are dropped unless they agree."""
    if len(first) != len(last):
        raise InputError(f"Interpolation goes between pairs, and the ends hold {len(first)} and {len(last)}.")
    if _captions(first) != _captions(last):
        first.conditions.pop(TEXT, None)
        last.conditions.pop(TEXT, None)


def _captions(data: Dataset) -> list[str] | None:
    if TEXT in data.conditions:
        return data.conditions[TEXT].examples.tolist()
    return None


def slerp(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    """Spherical interpolation from each a to its b [B, ...], so that the noise between them keeps its length."""
    angle = torch.cosine_similarity(flat(a), flat(b)).clamp(-1, 1).acos().clamp(1e-4, math.pi - 0.1)
    weight_of_a = ((1 - fraction) * angle).sin() / angle.sin()
    weight_of_b = (fraction * angle).sin() / angle.sin()
    return per_example(weight_of_a, a) * a + per_example(weight_of_b, b) * b
