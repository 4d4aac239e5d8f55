"""Changing examples with a model: inpainting, SDEdit, inversion and interpolation."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.formats.image_files import Storage
from sigmaspace.arrays.items import holds_items
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.spooling import Originals, PendingSamples
from sigmaspace.editing.sizes import only_run
from sigmaspace.errors import InputError, notify, require_positive
from sigmaspace.maths import grids
from sigmaspace.maths.denoiser import Condition
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.model.base import BaseModel
from sigmaspace.model.summary import some
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import EditOptions, InpaintOptions, JobOptions
from sigmaspace.posterior.inpainting import Inpainting, require_imputable
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.masks import read_mask
from sigmaspace.reading.whole import read_whole, size_of
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.io.emptying import emptied_but_for
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.io.sources import is_table, library_of
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.text.prompts import conditions_in, prompts_in, takes_captions

#: The least strength changes a value by about this much, in the model's space.
SLIGHTEST_CHANGE = 0.02
FRAMES = 8


def inpaint(model: BaseModel, examples: Any, mask: Any, **options: Unpack[InpaintOptions]) -> PendingSamples:
    n = options.get("n") or 1
    format = model.codec.format
    examples = _opened(model, examples, options, keep_empty_rows=True)
    data = _read(model, examples, options, missing=True)
    if library_of(mask) and format.names:
        mask = read_sheet(mask, known_names=format.names).numbers(format.names).values
    unknown = read_mask(mask, data, format)
    if (left := unknown & _identifiers(format)).any():
        names = some([name for name, found in zip(format.names, left.any(0), strict=True) if found])
        notify(f"Identifiers cannot be imputed, so the gaps in these columns are left: {names}.")
    if not (unknown := unknown & ~left).any():
        remedy = "Leave the cells to impute empty" if format.names else "Give a mask that is white there, or leave gaps"
        raise InputError(f"There is nothing to inpaint. {remedy}.")
    require_imputable(model, unknown.any(0))
    inpainting = Inpainting.of(model, options, lambda chosen: job_for_each(model, data, chosen))

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        sources = np.arange(rows.start, rows.stop) // n
        return inpainting(rows, data.examples[sources], unknown[sources], report)

    samples = _like(data, inpainting.job.made_by(make, "inpaint", data.examples, unknown, n, inpainting.settings))
    originals = _originals(format, examples, unknown, n)
    if isinstance(format, TableCodec):
        return replace(samples, originals=originals)
    return replace(samples, codec=replace(format, dtype=inpainting.dtype(data.examples).name), originals=originals)


def sdedit(model: BaseModel, examples: Any, strength: float, **options: Unpack[EditOptions]) -> PendingSamples:
    if not 0 < strength <= 1:
        raise InputError(f"The strength is above 0 and at most 1, not {strength}.")
    if "sigma_max" in options:
        raise InputError("The strength sets the first noise level. Remove --sigma-max.")
    examples = _opened(model, examples, options)
    data, default, n = _read(model, examples, options), model.sampler, options.get("n") or 1
    low = max(default.sigma_min, min(SLIGHTEST_CHANGE, default.sigma_max / 10))
    job = job_for_each(model, data, {**options, "sigma_max": low * (default.sigma_max / low) ** strength})

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        y = model.codec.encode(data.examples[np.arange(rows.start, rows.stop) // n]).to(model.device)
        states = job.integrate(rows, start=lambda noise, _: y + float(job.sigmas[0]) * noise, report=report)
        return job.decoded(states, rows)

    if isinstance(examples, Sheet) and (names := model.codec.format.names):
        conditions = [name for one in data.conditions.values() for name in one.names]
        examples = emptied_but_for(examples, [*names, *data.conditions, *conditions])
    sampled = np.ones(data.examples.shape, bool)
    originals = _originals(model.codec.format, examples, sampled, n)
    return replace(_like(data, job.made_by(make, "sdedit", data.examples, n)), originals=originals)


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


def interpolate(model: BaseModel, source: Any, last: Any, **options: Unpack[EditOptions]) -> PendingSamples:
    options = {"n": FRAMES, "solver": "heun", "grid": grids.Karras(), "clamp": False, **options}
    if (n := options["n"] or 0) < 2:
        raise InputError(f"An interpolation needs at least its two ends, so n cannot be {n}.")
    if "noise" in options:
        raise InputError("An interpolation finds its noise from its two ends. Remove --noise.")
    if options.get("keep_size"):
        last = only_run(read_whole(last, format := model.codec.format))
        if size_of(last, format) != format.shape[1:]:
            raise InputError("An interpolation needs both of its ends at one size. Remove --keep-size.")
    ends = _read(model, source, options), _read(model, last, options)
    if len(ends[0]) != len(ends[1]):
        raise InputError(f"Interpolation goes between pairs, and the ends hold {len(ends[0])} and {len(ends[1])}.")
    captions = [end.conditions[TEXT].examples.tolist() if TEXT in end.conditions else None for end in ends]
    for end in ends if captions[0] != captions[1] else ():  # one ODE must reach both of them
        end.conditions.pop(TEXT, None)
    job = job_for_each(model, ends[0], options)
    inverted = cache(lambda: [invert(job_for_each(model, end, {**options, "n": 1}), end.examples) for end in ends])

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        indices, (a, b) = torch.arange(rows.start, rows.stop), inverted()
        noise = slerp(a[indices // n], b[indices // n], indices % n / (n - 1)).to(model.device)

        def start(_: Tensor, condition: Condition) -> Tensor:
            return model.prior.from_noise(noise, float(job.sigmas[0]), job.streams(rows), **condition)

        return job.decoded(job.integrate(rows, start=start, report=report), rows)

    return _like(ends[0], job.made_by(make, "interpolate", *(end.examples for end in ends), n))


def slerp(a: Tensor, b: Tensor, fraction: Tensor) -> Tensor:
    """Spherical interpolation from each a to its b [B, ...], so that the noise between them keeps its length."""
    angle = torch.cosine_similarity(flat(a), flat(b)).clamp(-1, 1).acos().clamp(1e-4, math.pi - 0.1)
    shares = [per_example((part * angle).sin() / angle.sin(), a) for part in (1 - fraction, fraction)]
    return shares[0] * a + shares[1] * b


def _like(data: Dataset, samples: PendingSamples) -> PendingSamples:
    """Results of examples that kept their size, or that are scans, are stored as those were."""
    storage = Storage(data.ending, data.placements, len(samples.seeds) // len(data))
    return replace(samples, storage=storage) if data.ending else samples


def _opened(model: BaseModel, source: Any, options: EditOptions, keep_empty_rows: bool = False) -> Any:
    """A table is read once, and its cells are kept for the result. A model with no names takes a DataFrame's values."""
    format, encoding = model.codec.format, options.get("encoding")
    if not (is_table(source) and (format.names or isinstance(source, str | os.PathLike))):
        return source
    gaps = format.schema.gaps if isinstance(format, TableCodec) else ()
    return read_sheet(source, known_names=format.names, keep_empty_rows=keep_empty_rows, encoding=encoding, gaps=gaps)


def _identifiers(format: Codec) -> np.ndarray:
    columns = format.schema.columns if isinstance(format, TableCodec) else ()
    return np.array([column.type == "identifier" for column in columns] or False)


def _originals(format: Codec, source: Any, sampled: np.ndarray, n: int) -> Originals | None:
    """An affine codec's results already hold every number that was given."""
    if isinstance(source, Sheet):
        return Originals(source, format.names or source.names, sampled, n)
    if isinstance(format, TableCodec):
        numbers = read_dataset(source, columns=format.names if holds_items(source) else None, missing=True).examples
        return Originals(numbers.reshape(sampled.shape), format.names, sampled, n)
    return None


def _read(model: BaseModel, source: Any, options: EditOptions, missing: bool = False) -> Dataset:
    model.require("denoising", "Editing")
    chosen: dict[str, Any] = {
        "missing": missing,
        "captions": takes_captions(options),
        "encoding": options.get("encoding"),
    }
    data = read_for(model, source, condition=conditions_in(model, options), resize=True, classes=False, **chosen)
    for note in data.plain_notes:
        notify(f"{note}.")
    return data


def job_for_each(model: BaseModel, data: Dataset, options: Any) -> SamplingJob:
    """A job of `n` results for each example in turn. With no label, the model is told of no class."""
    require_positive(n=(n := options.get("n", 1)))
    if LABEL in model.conditioners and options.get("label") is None:
        model.require_null_condition("An edit with no class", "Name one with --class.")
    conditions = {name: condition.examples for name, condition in data.conditions.items()}
    if (prompts := prompts_in(model, options)) is not None:
        if len(prompts) not in (1, len(data)):
            raise InputError(f"Give one prompt, or one for each of the {len(data):,} examples, not {len(prompts):,}.")
        conditions[TEXT] = prompts
    conditioning = Conditioning.of(model, options.get("label"), conditions, repeats=n or 1, draws=False)
    gradients = options.get("gradients", False)
    return SamplingJob(model, len(data) * (n or 1), conditioning, gradients=gradients, **only(JobOptions, options))
