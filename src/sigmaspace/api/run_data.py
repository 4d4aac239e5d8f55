"""The data that a run was trained on, and the examples of it that the run held out."""

from contextlib import suppress
from typing import Any

import numpy as np

from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import ArraySource, Fetching, Source
from sigmaspace.distillation.no_data import NoData
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.for_training import as_source, difference, identity_of, open_source
from sigmaspace.registry import describe
from sigmaspace.store.run_record import RunRecord
from sigmaspace.training.plan import Plan

#: Fewer held-out examples say less about the usual distance to a training example than the training examples do.
MIN_HELD_OUT = 30


def training_data(model: BaseModel, record: RunRecord, data: Any) -> Source:
    """Open `data`, or else what the run remembers, as training did. Refuse it if the run was trained on other data."""
    if data is None:
        data = record.source or record.sources["data"]
        if not data:
            raise InputError("It came from memory.")
        if isinstance(as_source(data), NoData):
            raise InputError("The run had none.")
    start = model if "init" in record.asked else None
    labels = record.sources.get("labels")
    condition = record.sources.get("condition")
    source = open_source(
        data, labels, condition, record.asked, start, resumed=model, ignores_layout=record.ignores_layout
    )
    if set(model.conditioners.from_data) - {LABEL, *source.dataset().conditions}:
        raise InputError("Its conditions came from memory.")
    if record.data != NoData().identity():
        change = difference(record.data, identity_of(source) | {"labels": record.data.get("labels")})
        if change:
            raise InputError(f"The run was trained on other data: {change}.")
    return source


def held_out_mask(model: BaseModel, source: Source, plan: Plan) -> np.ndarray | None:
    """The examples that the run did not train on, if there are enough and they are like the rest."""
    if not isinstance(source, ArraySource):
        return None
    as_in_training = source.fetched_as(Fetching(model.codec.format.data_shape))
    _, held_out = as_in_training.split(plan.holdout, plan.max_held_out)
    if held_out is None or len(held_out.rows) < MIN_HELD_OUT or not held_out.holds_out_typical_examples:
        return None
    return np.isin(np.arange(len(held_out.data)), held_out.rows)


def held_out_of_run(model: BaseModel, data: Any, examples: np.ndarray) -> np.ndarray | None:
    """`held_out_mask` for the `examples` that were read from `data`, if they are those of the model's run."""
    folder = model.samplers_folder
    record = RunRecord.find(folder.parent) if folder else None
    if record is None or record.model.get("codec") != describe(model.codec):
        return None
    source = _source_of(model, record, data, examples)
    mask = held_out_mask(model, source, Plan.of(record.settings)) if source is not None else None
    if mask is None or len(mask) != len(examples):  # as when the data has a validation split of its own
        return None
    return mask


def _source_of(model: BaseModel, record: RunRecord, data: Any, examples: np.ndarray) -> Source | None:
    """The run's data, if `data` is that, or holds the same examples without their names and conditions."""
    with suppress(InputError):
        return training_data(model, record, data)
    with suppress(InputError):
        remembered = training_data(model, record, None)
        if np.array_equal(remembered.dataset().examples, examples, equal_nan=True):
            return remembered
    return None
