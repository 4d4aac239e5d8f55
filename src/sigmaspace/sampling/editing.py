"""Changing examples with a model: inpainting, SDEdit, inversion and interpolation."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.base_model import BaseModel
from sigmaspace.core.model_data import read_for
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.masks import read_mask
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import InputError, notify, require_at_most, require_positive
from sigmaspace.maths import grids
from sigmaspace.maths.denoiser import Condition
from sigmaspace.maths.grids import MOST_STEPS
from sigmaspace.maths.solvers.inpainting import Langevin, Particles
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import EditOptions, JobOptions
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.guidance import Guiding
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.noise import SeededNoise
from sigmaspace.sampling.sampler_choice import calls_within

#: Vectors are cheap, and their statistics are what is wanted of them.
INPAINTING_EVALS = {"grid": 200, "vector": 2000}
MOST_INPAINTING_STEPS = 40
#: The least strength changes a value by about this much, in the model's space.
SLIGHTEST_CHANGE = 0.02
FRAMES = 8


def inpaint(model: BaseModel, examples: Any, mask: Any, **options: Unpack[EditOptions]) -> PendingSamples:
    evals, n, codec, format = options.pop("evals", None), options.get("n") or 1, model.codec, model.codec.format
    require_positive(evals=evals)
    require_at_most(MOST_STEPS, evals=evals)
    if ignored := [key for key in ("eta", "paper", "sampler", "solver", "steps") if options.get(key)]:
        raise InputError(f"Inpainting has a solver of its own. Remove {', '.join(ignored)}, and set evals.")
    if not codec.elementwise:
        raise InputError(f"Inpainting needs a codec that is elementwise, and {type(codec).__name__} is not.")
    data = _read(model, examples, options, missing=True)
    if not (unknown := read_mask(mask, data, format)).any():
        raise InputError("There is nothing to inpaint. Give a mask that is white there, or leave those cells empty.")
    on_grid = len(codec.shape) > 1
    passes = Guiding.of(options.get("guidance", model.guidance), None, None).passes
    calls = calls_within(evals or INPAINTING_EVALS["grid" if on_grid else "vector"], passes)
    steps = min(max(calls // 5, min(calls, 4)), MOST_INPAINTING_STEPS)
    job = _job(model, data, {"grid": grids.Karras(), **options, "steps": steps})
    if not on_grid:
        job.require_room_for_states(calls // steps, "Lower --evals or --batch.")
    # Floats keep their own width, so that no known value is rounded.
    dtype = np.result_type(format.dtype, data.examples.dtype) if format.bounds is None else np.dtype(format.dtype)

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        sources = np.arange(rows.start, rows.stop) // n
        originals, gaps = np.nan_to_num(data.examples[sources]), unknown[sources]
        known = format.channels_first(torch.tensor(~gaps))
        y, known = codec.encode(originals).where(known, 0).to(model.device), known.to(model.device)
        solver = Langevin(y, known, calls // steps - 1) if on_grid else Particles(y, known, calls // steps)
        made = job.decoded(job.integrate(rows, solver=solver, report=report), rows)
        return torch.from_numpy(np.where(gaps, made.numpy(), originals.astype(dtype)))

    samples = job.made_by(make, "inpaint", data.examples, unknown, n, calls)
    return replace(samples, codec=replace(format, dtype=dtype.name))


def sdedit(model: BaseModel, examples: Any, strength: float, **options: Unpack[EditOptions]) -> PendingSamples:
    if not 0 < strength <= 1:
        raise InputError(f"The strength is above 0 and at most 1, not {strength}.")
    if "sigma_max" in options:
        raise InputError("The strength sets the first noise level. Remove --sigma-max.")
    data, default, n = _read(model, examples, options), model.sampler, options.get("n") or 1
    low = max(default.sigma_min, min(SLIGHTEST_CHANGE, default.sigma_max / 10))
    job = _job(model, data, {**options, "sigma_max": low * (default.sigma_max / low) ** strength})

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        y = model.codec.encode(data.examples[np.arange(rows.start, rows.stop) // n]).to(model.device)
        states = job.integrate(rows, start=lambda noise, _: y + float(job.sigmas[0]) * noise, report=report)
        return job.decoded(states, rows)

    return job.made_by(make, "sdedit", data.examples, n)


def invert(job: SamplingJob, examples: Any, trajectory: bool = False) -> Tensor:
    """The unit noise that the job's ODE turns into these examples, on the CPU."""
    if job.sampler.solver.stochastic:
        raise InputError("Inversion needs a deterministic solver, such as heun.")
    y, rising, prior = job.model.codec.encode(examples), job.sigmas[:-1].flip(0), job.model.prior

    def inverted(rows: slice) -> Tensor:
        conditions: list[Condition] = []

        def start(_: Tensor, condition: Condition) -> Tensor:
            conditions.append(condition)
            return y[rows]

        states = job.integrate(rows, rising, start=start, trajectory=trajectory)
        states = states if trajectory else states[None]
        return torch.stack([prior.to_noise(x, float(rising[-1]), **conditions[0]) for x in states]).cpu()

    noise = torch.cat([inverted(rows) for rows in job.batches()], dim=1)
    return noise if trajectory else noise[0]


def interpolate(model: BaseModel, first: Any, last: Any, **options: Unpack[EditOptions]) -> PendingSamples:
    options = {"n": FRAMES, "solver": "heun", "grid": grids.Karras(), "clamp": False, **options}
    if (n := options["n"] or 0) < 2:
        raise InputError(f"An interpolation needs at least its two ends, so n cannot be {n}.")
    ends = _read(model, first, options), _read(model, last, options)
    if len(ends[0]) != len(ends[1]):
        raise InputError(f"Interpolation goes between pairs, and the ends hold {len(ends[0])} and {len(ends[1])}.")
    job = _job(model, ends[0], options)
    inverted = cache(lambda: [invert(_job(model, end, {**options, "n": 1}), end.examples) for end in ends])

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        indices, (a, b) = torch.arange(rows.start, rows.stop), inverted()
        noise = slerp(a[indices // n], b[indices // n], indices % n / (n - 1)).to(model.device)

        def start(_: Tensor, condition: Condition) -> Tensor:
            return model.prior.from_noise(noise, float(job.sigmas[0]), SeededNoise(job.seeds[rows]), **condition)

        return job.decoded(job.integrate(rows, start=start, report=report), rows)

    return job.made_by(make, "interpolate", *(end.examples for end in ends), n)


def slerp(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    """Spherical interpolation from each a to its b [B, ...], so that the noise between them keeps its length."""
    angle = torch.cosine_similarity(flat(a), flat(b)).clamp(-1, 1).acos().clamp(1e-4, math.pi - 0.1)
    shares = [per_example((part * angle).sin() / angle.sin(), a) for part in (1 - fraction, fraction)]
    return shares[0] * a + shares[1] * b


def _read(model: BaseModel, source: Any, options: EditOptions, missing: bool = False) -> Dataset:
    model.require_denoiser("Editing")
    data = read_for(model, source, condition=options.get("condition"), resize=True, missing=missing, classes=False)
    for note in data.plain_notes:
        notify(f"{note}.")
    return data


def _job(model: BaseModel, data: Dataset, options: EditOptions) -> SamplingJob:
    """A job of `n` results for each example in turn. With no label, the model is told of no class."""
    require_positive(n=(n := options.get("n", 1)))
    if LABEL in model.conditioners and options.get("label") is None:
        model.require_null_condition("An edit with no class", "Name one with --class.")
    conditions = {name: condition.examples for name, condition in data.conditions.items()}
    conditioning = Conditioning.of(model, options.get("label"), conditions, repeats=n or 1, draws=False)
    return SamplingJob(model, len(data) * (n or 1), conditioning, **only(JobOptions, options))
