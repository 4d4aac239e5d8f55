"""Sampling the rows of a table, with some of their cells fixed, or with none left empty."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from sigmaspace.data.conditioners.base import LABEL, UNNAMED
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.errors import InputError, require_positive
from sigmaspace.modality.jobs import SamplePlan
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.posterior.inpainting import with_result_type
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import DEFAULT_COUNT, MakeBatch, SamplingJob
from sigmaspace.sampling.reporting import Report, part_of
from sigmaspace.tables.format import schema_of
from sigmaspace.tables.io.sources import is_table
from sigmaspace.tables.output import SourceRows
from sigmaspace.tables.sampling.completion import Imputation, RowCompletion, best_completion
from sigmaspace.tables.sampling.imputing import require_gap_filling
from sigmaspace.tables.sampling.known_cells import KnownCells, known_cells, truncated_marginals
from sigmaspace.tables.sampling.ranges import MAX_CANDIDATES, RangedCells

SECOND_PASS_NOTE = "--no-gaps doubles that NFE, since a second pass imputes the gaps."
RANGES_NOTE = f"The first column with a range adds 1 NFE, and each other adds up to {MAX_CANDIDATES}."


def sample_rows(model: BaseModel, n: int | None, options: Mapping[str, Any], fills_gaps: bool = False) -> SamplePlan:
    """Rows that obey `given`, `where` and `balance`. If it `fills_gaps`, a second pass imputes those of the first."""
    options = _with_condition_as_given(model, options)
    job_options = only(JobOptions, options)
    table = options.get("given")
    where = options.get("where") or {}
    balance = options.get("balance")
    if fills_gaps:
        require_gap_filling(model)

    if table is None and not where and balance is None:
        return _sample_freely(model, n, job_options, fills_gaps)
    require_positive(n=n)
    known = known_cells(model, table, where, balance, options.get("encoding"))
    return _sample_around(known, model, n, job_options, fills_gaps)


def _with_condition_as_given(model: BaseModel, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """If the model has no condition but a class, a table that is given as its `condition` holds known cells."""
    conditions = dict(options.get("condition") or {})
    takes_condition = model.conditioners.has_more_than_classes
    if takes_condition or "given" in options or not (model.codec.format.names and is_table(conditions.get(UNNAMED))):
        return options
    return {**options, "given": conditions.pop(UNNAMED), "condition": conditions}


def _sample_freely(model: BaseModel, n: int | None, options: JobOptions, fills_gaps: bool) -> SamplePlan:
    job = SamplingJob(model, n, **_for_one_pass(options, fills_gaps))
    job.require_every_condition()
    if fills_gaps:
        return SamplePlan(job, _without_gaps(job, job.make, None), [SECOND_PASS_NOTE])
    return SamplePlan(job, job.samples())


def _sample_around(
    known: KnownCells, model: BaseModel, n: int | None, options: JobOptions, fills_gaps: bool
) -> SamplePlan:
    """Cells that have a range are drawn first. The rest of each row is then completed."""
    ranged = RangedCells.within(truncated_marginals(model, known), options.get("evals"))
    options = _for_one_pass(options, fills_gaps, spent=ranged.evaluations)
    count = n or _default_count(known)
    conditioning = _conditioning(model, options)
    completion = best_completion(
        model, options, lambda chosen: SamplingJob(model, count, conditioning, **chosen), allows_gaps=True
    )
    if isinstance(completion, RowCompletion):
        completion = replace(completion, ranges=known.ranges, ranged=ranged)
    job = completion.job
    job.require_every_condition()
    job.require_turn_for(len(known.values), "given rows")
    job.require_turn_for(len(known.levels), "values to balance")

    def make(rows: slice, report: Report) -> Tensor:
        return completion(rows, *known.of_samples(job.seeds, rows), report)

    constraints = [list(known.ranges.items()), ranged.candidates, known.balanced, known.levels]
    inputs = ("where", known.values, known.unknown, constraints, completion.settings)
    notes = []
    if fills_gaps:
        samples = _without_gaps(job, make, known, *inputs)
        notes.append(SECOND_PASS_NOTE)
    else:
        samples = with_result_type(job.lazy_samples(make, *inputs), known.values)
    if known.ranges:
        notes.append(RANGES_NOTE)
    return SamplePlan(job, _over_given_rows(samples, known), notes)


def _over_given_rows(samples: PendingSamples, known: KnownCells) -> PendingSamples:
    if known.sheet is None:
        return samples
    names = schema_of(samples.format).names
    start = samples.seeds.first_turn(len(known.values))
    return replace(samples, provenance=SourceRows(known.sheet, names, known.written, is_partial=True, start=start))


def _default_count(known: KnownCells) -> int | None:
    """One for each given row, or else a whole number of turns of the balanced values."""
    levels = len(known.levels)
    if known.sheet is not None:
        return max(len(known.values), levels)
    if known.balanced is not None:
        return levels * math.ceil(DEFAULT_COUNT / levels)
    return None


def _conditioning(model: BaseModel, options: JobOptions) -> Conditioning:
    """No class is drawn, since the known cells change how likely each is."""
    conditioning = Conditioning.of(model, options, draws=False)
    if LABEL in model.conditioners and LABEL not in conditioning.given:
        model.require("unconditional", "Fixing columns with no class", "Name one with --class.")
    return conditioning


def _for_one_pass(options: JobOptions, fills_gaps: bool, spent: int = 0) -> JobOptions:
    """The options, with what is left of the budget for each pass of the sampler."""
    evals = options.get("evals")
    if evals is None or evals < 1:
        return options
    if fills_gaps and evals - spent < 2:
        raise InputError("--no-gaps samples each row and then imputes it, which takes two. Raise --evals.")
    passes = 2 if fills_gaps else 1
    return {**options, "evals": (evals - spent) // passes}


def _without_gaps(job: SamplingJob, make: MakeBatch, known: KnownCells | None, *inputs: object) -> PendingSamples:
    """Gaps are sampled and then imputed, since the rows that happen to have none are not typical.

    A gap that was asked for is left. If no value in a gap keeps the rules, the cells that were sampled freely give way.
    """
    imputation = RowCompletion(job, Imputation(job, is_second_pass=True), waives_gap_rules=True)

    def make_and_fill(rows: slice, report: Report) -> Tensor:
        values = make(rows, part_of(report, 0, 1, total=2)).numpy()
        is_sampled = np.ones_like(values, dtype=bool)
        ranged_places = []
        if known is not None:
            _, is_sampled = known.of_samples(job.seeds, rows)
            ranged_places = list(known.ranges)
        is_free = is_sampled.copy()
        is_free[:, ranged_places] = False
        gaps = np.isnan(values) & is_sampled
        return replace(imputation, may_change=is_free)(rows, values, gaps, part_of(report, 1, 1, total=2))

    return job.lazy_samples(make_and_fill, "no gaps", *inputs)
