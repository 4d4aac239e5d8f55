"""Reading what an edit is given: its examples, their conditions, and a mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sigmaspace.arrays.items import holds_items
from sigmaspace.data.conditioners.base import TEXT
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.errors import InputError, notify
from sigmaspace.modality.jobs import Originals
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.for_sampling import condition_sources, read_inputs
from sigmaspace.reading.kinds import sampling_modality
from sigmaspace.reading.masks import read_mask
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.per_example import job_for_each
from sigmaspace.tables.io.reading import read_sheet
from sigmaspace.tables.io.sources import library_of
from sigmaspace.text.prompts import prompts_in, takes_captions


def read_originals(
    model: BaseModel, source: object, options: Mapping[str, Any], has_gaps: bool = False, keep_source: bool = True
) -> Originals:
    """The examples at the model's size, with their conditions.

    Args:
        has_gaps: whether values may be missing.
        keep_source: whether the results are written over the source, and so keep what the model does not make.
    """
    format = model.codec.format
    encoding = options.get("encoding")
    kept = None
    if keep_source:
        kept = source = sampling_modality(model).open_to_edit(format, source, encoding, has_gaps)
    model.require("denoising", "Editing")
    data = read_for(
        model,
        source,
        condition=condition_sources(model, options),
        resize=True,
        classes=False,
        missing=has_gaps,
        captions=takes_captions(options),
        encoding=encoding,
    )
    for note in data.plain_notes:
        notify(f"{note}.")

    def read_numbers() -> np.ndarray:
        columns = format.names if holds_items(source) else None
        return read_dataset(source, columns=columns, missing=True).examples

    return Originals(kept, data, read_numbers)


def read_unknown(mask: object, data: Dataset, format: Format) -> np.ndarray:
    """Which values of the examples are missing or masked. A DataFrame marks cells by their columns' names."""
    if library_of(mask) and format.names:
        mask = read_sheet(mask, known_names=format.names).numbers(format.names).values
    return read_mask(mask, data, format)


def read_edit_inputs(model: BaseModel, data: Dataset, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`read_inputs` for a job on these examples. They bring their own conditions, but prompts replace captions."""
    conditions = {name: condition.examples for name, condition in data.conditions.items()}
    prompts = prompts_in(model, options)
    if prompts is not None:
        if len(prompts) not in (1, len(data)):
            raise InputError(f"Give one prompt, or one for each of the {len(data):,} examples, not {len(prompts):,}.")
        conditions[TEXT] = prompts
    return read_inputs(model, options, conditions)


def job_for_examples(model: BaseModel, data: Dataset, options: Mapping[str, Any]) -> SamplingJob:
    """A job of `n` results for each of these examples in turn, from the options as the user gave them."""
    return job_for_each(model, len(data), read_edit_inputs(model, data, options))
