"""Imputing the unknown cells of rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from sigmaspace.data.format import Format
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.wording import abbreviate
from sigmaspace.errors import InputError, notify
from sigmaspace.modality.jobs import Originals
from sigmaspace.model.base import BaseModel
from sigmaspace.posterior.inpainting import complete_each
from sigmaspace.tables.format import schema_of
from sigmaspace.tables.io.emptying import emptied_but_for
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.model.codec import TableCodec, table_codec_of
from sigmaspace.tables.model.preconditioning import columns_of
from sigmaspace.tables.output import SourceRows
from sigmaspace.tables.sampling.completion import best_completion

#: A gap may follow from another gap, and that from a third.
MAX_CHAIN_OF_GAPS = 3


def impute(model: BaseModel, examples: np.ndarray, unknown: np.ndarray, options: Mapping[str, Any]) -> PendingSamples:
    """`Modality.complete` for typed columns."""
    format = model.codec.format
    is_identifier = _identifiers(format)
    skipped = [format.names[place] for place in np.flatnonzero(unknown.any(0) & is_identifier)]
    if skipped:
        notify(f"Identifiers cannot be imputed, so the gaps in these columns are left: {abbreviate(skipped)}.")
    unknown = unknown & ~is_identifier
    require_empty_cells(unknown)
    codec = table_codec_of(model.codec)
    is_ruled = ruled_gaps(codec, examples, unknown)
    if is_ruled.any():
        names = abbreviate([format.names[place] for place in np.flatnonzero(is_ruled.any(0))])
        notify(f"{is_ruled.sum():,} cells stay empty, since the table's rules say that they are, in: {names}.")
        examples = np.where(is_ruled, np.nan, examples)
        unknown = unknown & ~is_ruled
    if (unknown.any(0) & codec.has_gaps[: len(format.names)]).any():
        require_gap_filling(model)
    return complete_each(best_completion, model, examples, unknown, options)


def ruled_gaps(codec: TableCodec, examples: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """The `unknown` cells [N, C] that must be gaps, by a rule and by cells that are known."""
    is_ruled = np.zeros_like(unknown)
    values = torch.tensor(np.where(unknown, np.nan, examples).T, dtype=torch.float64)
    is_informative = codec.is_informative(values.T.numpy()).numpy()
    for _ in range(MAX_CHAIN_OF_GAPS):
        is_known = (~unknown & is_informative) | is_ruled
        for place, keys, is_gap in codec.book.decided_gaps(values):
            is_ruled[:, place] |= unknown[:, place] & is_known[:, keys].all(1) & is_gap.numpy()
    return is_ruled


def require_empty_cells(unknown: np.ndarray) -> None:
    if not unknown.any():
        raise InputError("There is nothing to inpaint. Leave the cells to impute empty.")


def require_gap_filling(model: BaseModel) -> None:
    """Only a table's own design can be told that a cell is no gap."""
    model.require("denoising", "Filling gaps")
    if not columns_of(model.denoiser):
        raise InputError(
            "This model learnt gaps as values of their own, and cannot fill them. Train one without --recipe, "
            "--net, --preconditioning, --objective, --schedule and --paper."
        )


def source_rows(samples: PendingSamples, originals: Originals) -> SourceRows:
    """The rows that the results of an edit are written over."""
    names = samples.format.names
    data = originals.data
    repeats = len(samples) // len(data)
    if originals.unknown is None:
        sampled = np.ones(data.examples.shape, bool)
    else:
        sampled = originals.unknown & ~_identifiers(samples.format)

    table = originals.source
    if not isinstance(table, Sheet):
        return SourceRows(originals.read_numbers().reshape(sampled.shape), names, sampled, repeats)
    if originals.unknown is None and names:
        # A whole new row keeps only its conditions. Any other cell would still describe the original.
        condition_columns = [name for condition in data.conditions.values() for name in condition.names]
        table = emptied_but_for(table, [*names, *data.conditions, *condition_columns])
    return SourceRows(table, names or table.names, sampled, repeats)


def _identifiers(format: Format) -> np.ndarray:
    """Which columns are identifiers, [C]."""
    return np.array([column.type == "identifier" for column in schema_of(format).columns])
