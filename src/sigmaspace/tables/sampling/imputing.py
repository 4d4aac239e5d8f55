"""Imputing the unknown cells of rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.format import Format
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.wording import abbreviate
from sigmaspace.errors import InputError, notify
from sigmaspace.maths.solvers import DPMpp3M
from sigmaspace.modality.jobs import Originals
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.posterior.inpainting import Completion, Inpainting, complete_each
from sigmaspace.posterior.job import JobFactory
from sigmaspace.sampling.reporting import Report
from sigmaspace.tables.format import schema_of
from sigmaspace.tables.io.emptying import emptied_but_for
from sigmaspace.tables.io.sheet import Sheet
from sigmaspace.tables.model.codec import table_codec_of
from sigmaspace.tables.model.preconditioning import FREE, GIVEN, PRESENT, columns_of
from sigmaspace.tables.output import SourceRows


@dataclass(frozen=True)
class Imputation(Completion):
    """Completion by a table's own design, whose network was trained to be told the known cells.

    Attributes:
        allows_gaps: whether an unknown cell may come out as a gap.
        is_second_pass: whether the job's samples have been made once, so that this needs other noise.
    """

    allows_gaps: bool = False
    is_second_pass: bool = False

    @classmethod
    def of(cls, model: BaseModel, options: Mapping[str, Any], job_for: JobFactory, allows_gaps: bool = False) -> Self:
        unused = [flag_for(name) for name in ("method", "step_size") if name in options]
        if unused:
            raise InputError(
                f"This model was trained to be given cells, and needs no method. Remove {' and '.join(unused)}."
            )
        options = {**options, "tuned": False}
        # The prior does not know the cells, and an ODE would never forget that. So by default each step adds noise.
        is_solver_chosen = any(options.get(name) for name in ("solver", "sampler", "paper", "s_churn"))
        if hasattr(model.sampler.solver, "eta") and not is_solver_chosen:
            options.setdefault("eta", 1.0)
        return cls(job_for(options), allows_gaps)

    def states(self, rows: slice, y: Tensor, known: Tensor, report: Report) -> Tensor:
        codec = table_codec_of(self.job.model.codec)
        must_be_present = torch.tensor(codec.has_gaps) & (not self.allows_gaps)
        status = torch.where(known, GIVEN, torch.where(must_be_present, PRESENT, FREE))
        inputs = {"cells": torch.stack([status.float(), y], dim=1)}
        solver = self.job.sampler.solver
        if self.is_second_pass and not self.job.tuned:
            solver = DPMpp3M(eta=1.0)
        states = self.job.final_states(
            rows, solver=solver, inputs=inputs, fork_noise=self.is_second_pass, report=report
        )
        if self.allows_gaps:
            return states
        return codec.without_gaps(states)


def best_completion(
    model: BaseModel, options: Mapping[str, Any], job_for: JobFactory, allows_gaps: bool = False
) -> Completion:
    """A network that was not trained to be told the known cells takes them as a measurement."""
    if columns_of(model.denoiser):
        return Imputation.of(model, options, job_for, allows_gaps)
    return Inpainting.of(model, options, job_for)


def impute(model: BaseModel, examples: np.ndarray, unknown: np.ndarray, options: Mapping[str, Any]) -> PendingSamples:
    """`Modality.complete` for typed columns."""
    format = model.codec.format
    is_identifier = _identifiers(format)
    skipped = [format.names[place] for place in np.flatnonzero(unknown.any(0) & is_identifier)]
    if skipped:
        notify(f"Identifiers cannot be imputed, so the gaps in these columns are left: {abbreviate(skipped)}.")
    unknown = unknown & ~is_identifier
    require_empty_cells(unknown)
    if (unknown.any(0) & table_codec_of(model.codec).has_gaps).any():
        require_gap_filling(model)
    return complete_each(best_completion, model, examples, unknown, options)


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
