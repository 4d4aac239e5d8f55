"""Changing examples with a model: filling in, varying, and moving between two."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.model_data import read_for
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.masks import read_mask
from sigmaspace.data.spooling import Job, require_room_for
from sigmaspace.errors import InputError, notify, require_at_most, require_positive
from sigmaspace.maths import grids
from sigmaspace.maths.grids import MOST_STEPS
from sigmaspace.maths.solvers.inpainting import Langevin, Particles
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.sampling.job import Sampling

if TYPE_CHECKING:
    from sigmaspace.models.model import Model

#: Vectors are cheap, and their statistics are what is wanted of them.
INPAINTING_EVALS = {"grid": 200, "vector": 2000}
MOST_INPAINTING_LEVELS = 40
#: The least strength changes a value by about this much, in the model's frame.
SLIGHTEST_CHANGE = 0.02


def inpaint(model: "Model", examples: Any, mask: Any, n: int = 1, evals: int | None = None, **options: Any) -> Job:
    require_positive(evals=evals)
    require_at_most(MOST_STEPS, evals=evals)
    if ignored := [key for key in ("eta", "paper", "sampler", "solver", "steps") if options.get(key)]:
        raise InputError(f"Inpainting has a solver of its own. Leave out {', '.join(ignored)}, and set evals.")
    data, codec = _read(model, examples, options, missing=True), model.codec
    if not (unknown := read_mask(mask, data, codec)).any():
        raise InputError("There is nothing to fill in. Give a mask that is white there, or leave those cells empty.")
    on_grid = len(codec.shape) > 1
    evals = evals or INPAINTING_EVALS["grid" if on_grid else "vector"]
    levels = min(max(evals // 5, min(evals, 4)), MOST_INPAINTING_LEVELS)
    sampling = _sampling(model, data, n, steps=levels, **{"grid": grids.Karras(), **options})
    if not on_grid:
        sampling.require_room_for_states(evals // levels, "Lower --evals or --batch.")
    # Floats keep their own width, so that no known value is rounded.
    dtype = np.result_type(codec.dtype, data.examples.dtype) if codec.bounds is None else np.dtype(codec.dtype)

    def fill(rows: slice, span: Sequence[float]) -> Tensor:
        sources = np.arange(rows.start, rows.stop) // n
        originals, gaps = np.nan_to_num(data.examples[sources]), unknown[sources]
        y, known = (
            one.to(model.device) for one in (codec.encode(originals), codec.channels_first(torch.tensor(~gaps)))
        )
        solver = Langevin(y, known, evals // levels - 1) if on_grid else Particles(y, known, evals // levels)
        made = sampling.decoded(sampling.solve(rows, sampling.sigmas, solver, progress=span), rows)
        return torch.from_numpy(np.where(gaps, made.numpy(), originals.astype(dtype)))

    job = sampling.job_of(fill, "inpaint", data.examples, unknown, n, evals)
    return replace(job, codec=replace(codec, dtype=dtype.name))


def vary(model: "Model", examples: Any, strength: float, n: int = 1, **options: Any) -> Job:
    if not 0 < strength <= 1:
        raise InputError(f"The strength is above 0 and at most 1, not {strength}.")
    data, default = _read(model, examples, options), model.sampler
    low = max(default.sigma_min, min(SLIGHTEST_CHANGE, default.sigma_max / 10))
    sampling = _sampling(model, data, n, sigma_max=low * (default.sigma_max / low) ** strength, **options)

    def redo(rows: slice, span: Sequence[float]) -> Tensor:
        def start(noise: Tensor) -> Tensor:
            y = model.codec.encode(data.examples[np.arange(rows.start, rows.stop) // n])
            return y + float(sampling.sigmas[0]) * noise

        return sampling.decoded(
            sampling.solve(rows, sampling.sigmas, sampling.sampler.solver, start, progress=span), rows
        )

    return sampling.job_of(redo, "vary", data.examples, n)


def interpolate(model: "Model", first: Any, last: Any, n: int = 8, **options: Any) -> Job:
    if n < 2:
        raise InputError(f"An interpolation needs at least its two ends, so n cannot be {n}.")
    ends = _read(model, first, options), _read(model, last, options)
    if len(ends[0]) != len(ends[1]):
        raise InputError(f"Interpolation goes between pairs, and the ends hold {len(ends[0])} and {len(ends[1])}.")
    options = {"solver": "heun", "grid": grids.Karras(), "clamp": False, **options}
    sampling = _sampling(model, ends[0], n, **options)
    inverted = cache(lambda: [_sampling(model, end, 1, **options).invert(end.examples) for end in ends])

    def between(rows: slice, span: Sequence[float]) -> Tensor:
        indices, (a, b) = torch.arange(rows.start, rows.stop), inverted()
        noise = slerp(a[indices // n], b[indices // n], indices % n / (n - 1))
        states = sampling.solve(
            rows, sampling.sigmas, sampling.sampler.solver, noise * sampling.start_std, progress=span
        )
        return sampling.decoded(states, rows)

    return sampling.job_of(between, "interpolate", *(end.examples for end in ends), n)


def slerp(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    """Along the great circle from each a to its b [B, ...], so that the noise between them keeps its length."""
    angle = torch.cosine_similarity(flat(a), flat(b)).clamp(-1, 1).acos().clamp(1e-4, math.pi - 0.1)
    shares = [per_example((part * angle).sin() / angle.sin(), a) for part in (1 - fraction, fraction)]
    return shares[0] * a + shares[1] * b


def _read(model: "Model", source: Any, options: dict[str, Any], missing: bool = False) -> Dataset:
    data = read_for(model, source, given=options.get("given"), resize=True, missing=missing, classes=False)
    for note in data.plain_notes:
        notify(f"{note}.")
    return data


def _sampling(model: "Model", data: Dataset, n: int, label: Any = None, **options: Any) -> Sampling:
    """A job of `n` results for each example in turn. With no label, the model is told of no class."""
    require_positive(n=n)
    if model.classes and label is None:
        model.require_null_condition("An edit with no class", "Name one with --class.")
    # The conditions are repeated in memory.
    require_room_for(len(data) * n, 8 + (data.given.examples[0].nbytes if data.given else 0))
    options["given"] = data.given and data.given.examples.repeat(n, 0)
    label = np.repeat(label, n) if np.ndim(label) else label
    sampling = Sampling(model, len(data) * n, label=label, **options)
    if model.classes and label is None:
        sampling.labels = torch.tensor(len(model.classes)).expand(len(data) * n)
    return sampling
