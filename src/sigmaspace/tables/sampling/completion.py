"""Completing rows of typed columns, so that they keep their given cells, their ranges and the table's rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.devices import send
from sigmaspace.errors import InputError, notify
from sigmaspace.maths.solvers import Adams, DPMpp3M
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.posterior.inpainting import Completion, Inpainting
from sigmaspace.posterior.job import JobFactory
from sigmaspace.recipes.default_samplers import plain_sampler
from sigmaspace.sampling.reporting import Report
from sigmaspace.tables.columns.comparisons import Range
from sigmaspace.tables.model.codec import TableCodec, table_codec_of
from sigmaspace.tables.model.faults import Demands
from sigmaspace.tables.model.preconditioning import FREE, GIVEN, PRESENT, ColumnPreconditioning, columns_of
from sigmaspace.tables.model.row_decoder import Decoded
from sigmaspace.tables.sampling.ranges import RangedCells

TRIAL_ROWS = 32
QUICK_STEPS = 8
NO_SUCH_ROW = (
    "No row was found that keeps the table's rules and is as you ask. Widen --where, or train with --no-rules."
)


@dataclass(frozen=True)
class Imputation(Completion):
    """Completion by a table's own design, whose network was trained to be told the known cells.

    Attributes:
        is_second_pass: whether the job's samples have been made once, so that this needs other noise.
        is_present: the coordinates [B, K] of a batch that must not come out as gaps, if there are any.
    """

    is_second_pass: bool = False
    is_present: Tensor | None = None

    @classmethod
    def of(cls, model: BaseModel, options: Mapping[str, Any], job_for: JobFactory, is_quick: bool = False) -> Self:
        """It `is_quick` where most cells are given, which leaves the rest simple to sample."""
        unused = [flag_for(name) for name in ("method", "step_size") if name in options]
        if unused:
            raise InputError(
                f"This model was trained to be given cells, and needs no method. Remove {' and '.join(unused)}."
            )
        options = {**options, "tuned": False}
        # The prior does not know the cells, and an ODE never forgets its start. So that is moved, or steps add noise.
        is_solver_chosen = any(options.get(name) for name in ("solver", "sampler", "paper", "s_churn"))
        if not is_solver_chosen and "eta" not in options and isinstance(model.sampler.solver, Adams):
            steps = QUICK_STEPS if is_quick else model.sampler.steps
            options["sampler"] = model.sampler.changed(solver=Adams(recentres=True), steps=steps)
        elif hasattr(plain_sampler(model.sampler).solver, "eta") and not is_solver_chosen:
            options.setdefault("eta", 1.0)
        return cls(job_for(options))

    def states(self, rows: slice, y: Tensor, known: Tensor, report: Report) -> Tensor:
        codec = table_codec_of(self.job.model.codec)
        is_present = torch.zeros_like(known) if self.is_present is None else self.is_present
        status = torch.where(known, GIVEN, torch.where(is_present, PRESENT, FREE))
        cells = torch.stack([status.float(), y], dim=1)
        states = y.to(self.job.model.device, copy=True)
        (incomplete,) = (~known).any(1).nonzero(as_tuple=True)
        if len(incomplete):
            states[send(incomplete, states.device)] = self._sampled(rows, cells, incomplete, report)
        return torch.where(is_present, codec.without_gaps(states).cpu(), states.cpu())

    @torch.inference_mode(False)  # in which a reward could have no gradient
    @torch.no_grad()
    def _sampled(self, rows: slice, cells: Tensor, subset: Tensor, report: Report) -> Tensor:
        """The states of the samples that have the indices `subset` among the rows."""
        job = self.job
        solver = job.sampler.solver
        if self.is_second_pass and not job.tuned:
            solver = Adams(recentres=True) if isinstance(solver, Adams) else DPMpp3M(eta=1.0)
        x, denoiser, streams = job.start_batch(rows, inputs={"cells": cells}, fork_noise=self.is_second_pass).rows(
            subset
        )
        cast(ColumnPreconditioning, job.model.preconditioning).prepare(denoiser.condition["cells"])
        return job.run_solver(denoiser, x, streams, solver=solver, report=report)


@dataclass(frozen=True)
class RowCompletion(Completion):
    """Cells that have `ranges` are drawn first. The `method` then samples the coordinates that are still unknown.

    Attributes:
        allows_gaps: whether an unknown cell may come out as a gap.
        waives_gap_rules: whether a cell is filled even where a rule would leave it empty.
        may_change: the known cells [B, C] of a batch that give way if their row cannot keep the rules with them.
    """

    method: Completion
    allows_gaps: bool = False
    waives_gap_rules: bool = False
    ranges: Mapping[int, Range] = field(default_factory=dict)
    ranged: RangedCells | None = None
    may_change: np.ndarray | None = None

    @property
    def settings(self) -> list[object] | None:
        return self.method.settings

    def __call__(self, rows: slice, examples: np.ndarray, unknown: np.ndarray, report: Report) -> Tensor:
        codec = table_codec_of(self.job.model.codec)
        values, is_fixed = _known(codec, examples, unknown)
        coordinates = codec.book.encode(values.T).T
        is_given = is_fixed
        if self.ranged:
            coordinates, is_given = self.ranged.drawn(self.job, rows, coordinates, is_fixed)

        y = codec.encode_coordinates(coordinates.T).where(is_given, 0)
        method = self.method
        if isinstance(method, Imputation) and not self.allows_gaps:
            method = replace(method, is_present=self._present_coordinates(codec, unknown))
        states = method.states(rows, y, is_given, report)
        self.job.require_finite(states, rows)
        states = states.cpu().double().where(~is_given, y).T
        coordinates = torch.where(is_given.T, coordinates.T, codec.piece_map.decode(states))
        if not codec.book.rules:
            return torch.where(torch.tensor(unknown), coordinates.T, values)

        decoded = self._decoded(codec, states, coordinates, self._demands(codec, examples, unknown))
        if self.may_change is not None and decoded.is_faulty.any():
            is_in_a_rule = np.isin(np.arange(unknown.shape[1]), codec.book.involved)
            unknown = unknown | (self.may_change & is_in_a_rule & decoded.is_faulty.numpy()[:, None])
            decoded = self._decoded(codec, states, coordinates, self._demands(codec, examples, unknown))
        if decoded.is_faulty.any():
            notify("Some rows break a rule, since no way was found to keep it with the cells that were given.")
        return torch.where(torch.tensor(unknown), decoded.values.T, values)

    def _present_coordinates(self, codec: TableCodec, unknown: np.ndarray) -> Tensor:
        """Those of the unknown cells, unless a rule may yet leave one empty, for a reason that is unknown too."""
        is_present = unknown.copy()
        for rule in codec.book.rules:
            if rule.is_about_gaps and not self.waives_gap_rules:
                is_present[:, rule.subject] &= ~unknown[:, list(rule.right.places)].any(1)
        return torch.tensor(is_present[:, codec.book.owners]) & codec.carries_gaps

    def _demands(self, codec: TableCodec, examples: np.ndarray, unknown: np.ndarray) -> Demands:
        values, is_fixed = _known(codec, examples, unknown)
        is_present = torch.tensor(unknown) & (not self.allows_gaps)
        is_present[:, list(self.ranges)] = True
        known = is_fixed[:, : values.shape[1]]
        return Demands(values.T, known.T, is_present.T, is_fixed.T, self.ranges, self.waives_gap_rules)

    def _decoded(self, codec: TableCodec, states: Tensor, coordinates: Tensor, demands: Demands) -> Decoded:
        """A range is a demand on every row. Given cells may be dirty, and are kept all the same."""
        if self.ranges:  # a search that cannot succeed is long, so a few rows try first
            first = [tensor[:, :TRIAL_ROWS] for tensor in (states, coordinates)]
            trial = codec.row_decoder(first[0], first[1], demands.map(lambda tensor: tensor[:, :TRIAL_ROWS]))
            if trial.is_faulty.all():
                raise InputError(NO_SUCH_ROW)
        decoded = codec.row_decoder(states, coordinates, demands)
        if self.ranges and decoded.misses_demand.any():
            raise InputError(NO_SUCH_ROW)
        return decoded


def _known(codec: TableCodec, examples: np.ndarray, unknown: np.ndarray) -> tuple[Tensor, Tensor]:
    """The values [B, C], which are NaN where they are unknown, and which coordinates [B, K] the rest decide."""
    values = torch.tensor(np.where(unknown, np.nan, examples), dtype=torch.float64)
    _, is_fixed = codec.encode_known(values.numpy(), torch.tensor(~unknown))
    return values, is_fixed


def best_completion(
    model: BaseModel, options: Mapping[str, Any], job_for: JobFactory, allows_gaps: bool = False
) -> Completion:
    """A network that was not trained to be told the known cells takes them as a measurement."""
    method: Completion
    if columns_of(model.denoiser):
        method = Imputation.of(model, options, job_for, is_quick=not allows_gaps)
    else:
        method = Inpainting.of(model, options, job_for)
    if isinstance(model.codec, TableCodec):
        return RowCompletion(method.job, method, allows_gaps)
    return method
