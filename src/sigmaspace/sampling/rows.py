"""Sampling the rows of a table, with some of their cells fixed, or with none left empty."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from sigmaspace.core.base_model import BaseModel
from sigmaspace.core.resized import Resized
from sigmaspace.core.summary import some
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.image_files import Storage
from sigmaspace.data.spooling import Originals, PendingSamples
from sigmaspace.data.table_codec import TableCodec, schema_of
from sigmaspace.data.tables import UNSEEN, Schema, Sheet, is_table, read_sheet
from sigmaspace.data.tables.categories import Category
from sigmaspace.errors import InputError, notify, require_positive
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions, SampleOptions
from sigmaspace.sampling.inpainting import Inpainting, require_imputable
from sigmaspace.sampling.job import Make, SamplingJob


def sample(model: BaseModel, n: int | None, **options: Unpack[SampleOptions]) -> tuple[SamplingJob, PendingSamples]:
    """A job and its samples, for any model. Only a table's take `where`, `gaps` and a condition of some columns."""
    format, chosen = model.codec.format, only(JobOptions, options)
    takes_columns = bool(format.names) and not set(model.conditioners.from_data) - {LABEL}
    table = chosen.pop("condition") if takes_columns and is_table(chosen.get("condition")) else None
    where = options.get("where") or {}
    if "gaps" in options and not (isinstance(format, TableCodec) or format.names):
        raise InputError("Only the rows of a table have gaps. Remove --gaps or --no-gaps.")
    if fills := fills_gaps(model, options):
        require_imputable(model)
        if (evals := chosen.get("evals")) == 1:
            raise InputError("--no-gaps samples each row and then imputes it, which takes two. Raise --evals.")
        if evals and evals > 0:
            chosen["evals"] = evals // 2
    if table is None and not where:
        job = SamplingJob(model, n, **chosen)
        job.require_every_condition()
        samples = _without_gaps(job, job.make, None) if fills else job.samples()
        return job, replace(samples, storage=Storage()) if isinstance(model, Resized) else samples

    require_positive(n=n)
    sheet, values, unknown = _fixed(model, table, where, options.get("encoding"))
    count, schema = n or (None if sheet is None else len(values)), schema_of(format)
    written = unknown | np.isin(np.arange(len(schema.names)), [schema.find(str(name)) for name in where])
    inpainting = Inpainting.of(model, chosen, lambda options: SamplingJob(model, count, **options))

    def make(rows: slice, report: Callable[[float], object]) -> Tensor:
        sources = job.seeds.turns(rows, len(values))
        return inpainting(rows, values[sources], unknown[sources], report, gaps=True)

    job, inputs = inpainting.job, ("where", values, unknown, inpainting.settings)
    job.require_every_condition()
    job.require_turn_for(len(values), "given rows")
    samples = _without_gaps(job, make, unknown, *inputs) if fills else job.made_by(make, *inputs)
    if sheet is None:
        return job, samples
    originals = Originals(sheet, schema.names, written, is_partial=True, start=job.seeds.first_turn(len(values)))
    return job, replace(samples, originals=originals)


def fills_gaps(model: BaseModel, options: Mapping[str, Any]) -> bool:
    """Whether sampling takes a second pass, which imputes the gaps of the first."""
    format = model.codec.format
    return isinstance(format, TableCodec) and any(format.has_gaps) and not options.get("gaps", True)


def _without_gaps(job: SamplingJob, make: Make, unknown: np.ndarray | None, *inputs: Any) -> PendingSamples:
    """Gaps are sampled and then imputed, since the rows that happen to have none are not typical."""
    inpainting = Inpainting(job, again=True)

    def filled(rows: slice, report: Callable[[float], object]) -> Tensor:
        values = make(rows, lambda done: report(done / 2)).numpy()
        asked = True if unknown is None else unknown[job.seeds.turns(rows, len(unknown))]
        return inpainting(rows, values, np.isnan(values) & asked, lambda done: report(0.5 + done / 2))

    return job.made_by(filled, "no gaps", *inputs)


def _fixed(
    model: BaseModel, table: Any, where: Mapping[str, Any], encoding: str | None
) -> tuple[Sheet | None, np.ndarray, np.ndarray]:
    """The table that was given, the values that it and `where` fix, and which cells are left to be sampled."""
    format = model.codec.format
    if len(format.data_shape) != 1:
        raise InputError(f"--where is for tables, and this model's examples have shape {format.data_shape}. Remove it.")
    model.require_denoiser("Fixing columns")
    schema, sheet = schema_of(format), None
    values = np.full((1, len(schema.columns)), np.nan)
    if table is not None:
        sheet = read_sheet(table, known_names=schema.names, keep_empty_rows=True, encoding=encoding, gaps=schema.gaps)
        if not any(found := sheet.names_for(schema.names)):
            raise InputError(f"The table that was given has none of the model's columns: {some(schema.names)}.")
        if others := [name for name in sheet.names if name not in found]:
            notify(f"The model does not know these columns, which are only copied: {some(others)}.")
        for note in sheet.notes:
            notify(f"--given: {note}.")
        values = schema.values(sheet, partial=True)
    unknown = np.isnan(values)
    for name, value in where.items():
        place = schema.find(str(name))
        if not unknown[:, place].all():
            raise InputError(f"The column '{schema.names[place]}' is fixed twice. Give it in one place.")
        values[:, place], unknown[:, place] = _parsed(schema, str(name), value), False
    if isinstance(format, TableCodec):
        _require_seen(format, values, ~unknown)
    elif (np.isnan(values) & ~unknown).any():
        raise InputError("This model's table had no gaps, so --where must give each column a value.")
    return sheet, values, unknown


def _parsed(schema: Schema, name: str, value: Any) -> float:
    """A value as its column will spell it, with a notice if that is less precise."""
    column, parsed = schema.columns[schema.find(name)], schema.parse(name, value)
    if not column.ordered or np.isnan(parsed):
        return parsed
    (spelt,) = column.spell(np.array([parsed]))
    loses_digits = spelt.isdecimal() and str(value).isdecimal() and int(spelt) != int(value)
    if (rounded := column.parse(spelt)) != parsed or loses_digits:
        notify(f"The column '{column.name}' cannot hold {value}, which is rounded to {spelt}. --given rounds nothing.")
    return rounded


def _require_seen(codec: TableCodec, values: np.ndarray, given: np.ndarray) -> None:
    new = codec.is_new(values).numpy() & given
    for place in np.flatnonzero(new.any(0)):
        column, row = codec.schema.columns[place], int(new[:, place].argmax())
        if np.isnan(values[row, place]):
            raise InputError(f"The column '{column.name}' had no gaps in training. Give it a value.")
        if isinstance(column, Category) and column.rare:
            notify(
                f"The model does not have every given value of '{column.name}' (--min-count), "
                "so those say nothing of their rows."
            )
            continue
        if not column.ordered and values[row, place] == UNSEEN:
            raise InputError(
                f"Row {row + 1:,} of the given table has a value of '{column.name}' that the model never saw. "
                f"It knows: {some(column.levels)}."
            )
        notify(
            f"The model never makes {column.spell(values[row, place : place + 1])[0]} for '{column.name}', so the "
            "other columns are sampled as for the nearest value that it does make."
        )
