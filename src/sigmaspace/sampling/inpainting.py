"""Sampling the unknown part of examples, by the best method that a model has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.base_model import BaseModel
from sigmaspace.data.table_codec import TableCodec
from sigmaspace.data.tables import UNSEEN
from sigmaspace.errors import InputError, require_at_most, require_positive
from sigmaspace.maths import grids
from sigmaspace.maths.columns import FREE, GIVEN, PRESENT, columns_of
from sigmaspace.maths.grids import MOST_STEPS
from sigmaspace.maths.solvers import DPMpp3M
from sigmaspace.maths.solvers.inpainting import Langevin, Particles
from sigmaspace.sampling.guidance import Guiding
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.sampling.sampler_choice import calls_within

#: Vectors are cheap, and their statistics are what is wanted of them.
INPAINTING_EVALS = {"grid": 200, "vector": 2000}
MOST_INPAINTING_STEPS = 40


@dataclass(frozen=True)
class Inpainting:
    """A table's own design is told the known cells, and samples as usual. Any other takes `calls` of a special solver.

    The prior does not know the cells, and an ODE would never forget that, so by default each step adds fresh noise.
    A job whose samples have been made once, and are now to be completed, runs `again` with other noise.
    """

    job: SamplingJob
    calls: int | None = None
    again: bool = False

    @classmethod
    def of(cls, model: BaseModel, options: Any, job_for: Callable[[Any], SamplingJob]) -> Self:
        if columns_of(model.denoiser):
            chosen = any(options.get(key) for key in ("solver", "sampler", "paper", "s_churn"))
            fresh_noise = {"eta": 1.0} if hasattr(model.sampler.solver, "eta") and not chosen else {}
            return cls(job_for({**fresh_noise, **options, "tuned": False}))
        options, codec = dict(options), model.codec
        require_positive(evals=(evals := options.pop("evals", None)))
        require_at_most(MOST_STEPS, evals=evals)
        if ignored := [key for key in ("eta", "paper", "sampler", "solver", "steps") if options.get(key)]:
            raise InputError(f"Inpainting has a solver of its own. Remove {', '.join(ignored)}, and set evals.")
        if not codec.elementwise:
            raise InputError(f"Inpainting needs a codec that is elementwise, and {type(codec).__name__} is not.")
        on_grid = len(codec.shape) > 1
        passes = Guiding.of(options.get("guidance", model.guidance), None, None).passes
        calls = calls_within(evals or INPAINTING_EVALS["grid" if on_grid else "vector"], passes)
        steps = min(max(calls // 5, min(calls, 4)), MOST_INPAINTING_STEPS)
        job = job_for({"grid": grids.Karras(), **options, "steps": steps})
        if not on_grid:
            job.require_room_for_states(calls // steps, "Lower --evals or --batch.")
        return cls(job, calls // steps)

    def __call__(
        self,
        rows: slice,
        examples: np.ndarray,
        unknown: np.ndarray,
        report: Callable[[float], object],
        gaps: bool = False,
    ) -> Tensor:
        """These samples of the job: `examples`, with new values where `unknown`. Those may be gaps only if `gaps`."""
        job, codec, device = self.job, self.job.model.codec, self.job.model.device
        known = codec.format.channels_first(torch.tensor(~unknown))
        if isinstance(codec, TableCodec):  # an unseen category, or a gap where there was none, says nothing
            ordered = torch.tensor([column.ordered for column in codec.schema.columns])
            values = torch.tensor(examples)
            known &= ~(codec.is_new(values) & (values.isnan() | (~ordered & (values == UNSEEN))))
        y = codec.encode(examples if isinstance(codec, TableCodec) else np.nan_to_num(examples)).where(known, 0)
        if self.calls is None and isinstance(codec, TableCodec):
            rest = torch.tensor([PRESENT if has_gaps and not gaps else FREE for has_gaps in codec.has_gaps])
            cells = torch.stack([torch.where(known, GIVEN, rest).float(), y], dim=1)
            second_pass = DPMpp3M(eta=1.0) if self.again and not job.tuned else None
            states = job.integrate(rows, solver=second_pass, cells=cells, again=self.again, report=report)
            states = states if gaps else codec.without_gaps(states)
        else:
            y, known, calls = y.to(device), known.to(device), self.calls or 1
            solver = Langevin(y, known, calls - 1) if len(codec.shape) > 1 else Particles(y, known, calls)
            states = job.integrate(rows, solver=solver, report=report)
        made = job.decoded(states, rows).numpy()
        return torch.from_numpy(np.where(unknown, made, np.where(unknown, 0, examples).astype(self.dtype(examples))))

    def dtype(self, examples: np.ndarray) -> np.dtype:
        """Floats keep their own width, so that no known value is rounded."""
        format = self.job.model.codec.format
        return np.result_type(format.dtype, examples.dtype) if format.bounds is None else np.dtype(format.dtype)


def require_imputable(model: BaseModel, columns: Any = True) -> None:
    """Only a table's own design can be told that a cell of these columns is no gap."""
    codec = model.codec
    if isinstance(codec, TableCodec) and np.any(np.array(codec.has_gaps) & columns):
        model.require_denoiser("Filling gaps")
        if not columns_of(model.denoiser):
            raise InputError(
                "This model learnt gaps as values of their own, and cannot fill them. Train one without --recipe, "
                "--net, --preconditioning, --objective, --schedule and --paper."
            )
