"""Sampling the rows of a table, with some of their cells fixed, or with none left empty."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from sigmaspace.arrays.formats.image_files import Storage
from sigmaspace.arrays.resized import Resized
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.spooling import Originals, PendingSamples
from sigmaspace.errors import InputError, require_positive
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions, SampleOptions
from sigmaspace.posterior.inpainting import Inpainting, require_imputable
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import DEFAULT_COUNT, Make, SamplingJob
from sigmaspace.tables.columns.comparisons import comparisons
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.model.codec import TableCodec, schema_of
from sigmaspace.tables.sampling.known_cells import KnownCells, known_cells, truncated_marginals
from sigmaspace.tables.sampling.ranges import RangedCells
from sigmaspace.text.prompts import conditions_in, prompts_in


def sample(model: BaseModel, n: int | None, **options: Unpack[SampleOptions]) -> tuple[SamplingJob, PendingSamples]:
    """A job and its samples, for any model. Only a table's take `where`, `balance`, `gaps` and a given table."""
    format, chosen = model.codec.format, only(JobOptions, options)
    takes_columns = bool(format.names) and not set(model.conditioners.from_data) - {LABEL}
    table = chosen.pop("condition") if takes_columns and is_table(chosen.get("condition")) else None
    where, balance = options.get("where") or {}, options.get("balance")
    if "gaps" in options and not (isinstance(format, TableCodec) or format.names):
        raise InputError("Only the rows of a table have gaps. Remove --gaps or --no-gaps.")
    fills = fills_gaps(model, options)
    if fills:
        require_imputable(model)
    if table is not None or where or balance is not None:
        require_positive(n=n)
        return _completing(model, n, known_cells(model, table, where, balance, options.get("encoding")), chosen, fills)

    job = SamplingJob(model, n, **_for_one_pass(chosen, fills))
    job.require_every_condition()
    samples = _without_gaps(job, job.make, None) if fills else job.samples()
    return job, replace(samples, storage=Storage()) if isinstance(model, Resized) else samples


def fills_gaps(model: BaseModel, options: Mapping[str, Any]) -> bool:
    """Whether sampling takes a second pass, which imputes the gaps of the first."""
    format = model.codec.format
    return isinstance(format, TableCodec) and any(format.has_gaps) and not options.get("gaps", True)


def has_ranges(model: BaseModel, options: Mapping[str, Any]) -> bool:
    """Whether some cells are drawn before sampling, which takes passes of the network."""
    if not options.get("where"):
        return False
    asked = comparisons(options["where"], schema_of(model.codec.format))
    return any(comparison.operator != "=" for comparison in asked)


def _completing(
    model: BaseModel, n: int | None, known: KnownCells, options: JobOptions, fills: bool
) -> tuple[SamplingJob, PendingSamples]:
    """A job whose samples complete the known cells."""
    ranged = RangedCells.within(truncated_marginals(model, known), options.get("evals"))
    options = _for_one_pass(options, fills, spent=ranged.evaluations)
    count, conditioning = n or _default_count(known), _conditioning(model, options)
    inpainting = Inpainting.of(model, options, lambda chosen: SamplingJob(model, count, conditioning, **chosen))
    job = inpainting.job
    job.require_every_condition()
    job.require_turn_for(len(known.values), "given rows")
    job.require_turn_for(len(known.levels), "values to balance")

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        values, unknown = known.of_samples(job.seeds, rows)
        values = ranged.drawn(job, rows, values, unknown)
        unknown[:, list(known.ranges)] = False
        return inpainting(rows, values, unknown, report, gaps=True)

    asked = [list(known.ranges.items()), ranged.candidates, known.balanced, known.levels]
    inputs = "where", known.values, known.unknown, asked, inpainting.settings
    samples = _without_gaps(job, make, known.unknown, *inputs) if fills else job.made_by(make, *inputs)
    if known.sheet is None:
        return job, samples
    names, start = schema_of(model.codec.format).names, job.seeds.first_turn(len(known.values))
    return job, replace(samples, originals=Originals(known.sheet, names, known.written, is_partial=True, start=start))


def _default_count(known: KnownCells) -> int | None:
    """One for each given row, or else a whole number of turns of the balanced values."""
    levels = len(known.levels)
    if known.sheet is not None:
        return max(len(known.values), levels)
    return None if known.balanced is None else levels * math.ceil(DEFAULT_COUNT / levels)


def _conditioning(model: BaseModel, options: JobOptions) -> Conditioning:
    """No class is drawn, since the known cells change how likely each is."""
    conditions = conditions_in(model, options, prompts_in(model, options))
    label, encoding = options.get("label"), options.get("encoding")
    conditioning = Conditioning.of(model, label, conditions, draws=False, encoding=encoding)
    if LABEL in model.conditioners and LABEL not in conditioning.given:
        model.require_null_condition("Fixing columns with no class", "Name one with --class.")
    return conditioning


def _for_one_pass(options: JobOptions, fills: bool, spent: int = 0) -> JobOptions:
    """The options, with what is left of the budget for each pass of the sampler."""
    evals = options.get("evals")
    if evals is None or evals < 1:
        return options
    if fills and evals - spent < 2:
        raise InputError("--no-gaps samples each row and then imputes it, which takes two. Raise --evals.")
    passes = 2 if fills else 1
    return {**options, "evals": (evals - spent) // passes}


def _without_gaps(job: SamplingJob, make: Make, unknown: np.ndarray | None, *inputs: Any) -> PendingSamples:
    """Gaps are sampled and then imputed, since the rows that happen to have none are not typical."""
    inpainting = Inpainting(job, again=True)

    def filled(rows: slice, report: Callable[[float], object]) -> Tensor:
        values = make(rows, lambda done: report(done / 2)).numpy()
        asked = True if unknown is None else unknown[job.seeds.turns(rows, len(unknown))]
        return inpainting(rows, values, np.isnan(values) & asked, lambda done: report(0.5 + done / 2))

    return job.made_by(filled, "no gaps", *inputs)
