"""Sampling the unknown part of examples, by the best method that a model has."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.resized import visible
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.measurement import Measurement
from sigmaspace.maths.solvers import DPMpp3M
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for
from sigmaspace.posterior.effort import for_restoring
from sigmaspace.posterior.job import MIN_NOISE, PosteriorJob
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.tables.model.preconditioning import FREE, GIVEN, PRESENT, columns_of


@dataclass(frozen=True)
class Inpainting:
    """A table's own design is told the known cells. For any other model they are a measurement, with a `posterior`.

    The prior does not know the cells, and an ODE would never forget that, so by default each step adds fresh noise.
    A job whose samples have been made once, and are now to be completed, runs `again` with other noise.
    """

    job: SamplingJob
    posterior: PosteriorJob | None = None
    again: bool = False

    @classmethod
    def of(cls, model: BaseModel, options: Any, job_for: Callable[[Any], SamplingJob]) -> Self:
        if columns_of(model.denoiser):
            if idle := [flag_for(name) for name in ("method", "step_size") if name in options]:
                raise InputError(
                    f"This model was trained to be given cells, and needs no method. Remove {' and '.join(idle)}."
                )
            chosen = any(options.get(key) for key in ("solver", "sampler", "paper", "s_churn"))
            fresh_noise = {"eta": 1.0} if hasattr(model.sampler.solver, "eta") and not chosen else {}
            return cls(job_for({**fresh_noise, **options, "tuned": False}))
        if not (model.codec.elementwise or isinstance(model.codec, Autoencoder)):
            raise InputError(f"Inpainting needs a codec that is elementwise, and {type(model.codec).__name__} is not.")
        posterior = PosteriorJob(model, for_restoring(model, options, math.prod(model.codec.shape) - 1), job_for)
        return cls(posterior.job, posterior)

    @property
    def settings(self) -> list[Any] | None:
        return self.posterior.settings if self.posterior else None

    def __call__(
        self,
        rows: slice,
        examples: np.ndarray,
        unknown: np.ndarray,
        report: Callable[[float], object],
        gaps: bool = False,
    ) -> Tensor:
        """These samples of the job: `examples`, with new values where `unknown`. Those may be gaps only if `gaps`."""
        job, codec = self.job, self.job.model.codec
        known = codec.format.channels_first(torch.tensor(~unknown))
        if isinstance(codec, TableCodec):
            known &= codec.is_informative(examples)
        if isinstance(codec, Autoencoder):
            y, known = codec.encode_known(examples, known)
        else:
            y = visible(codec.encode(examples if isinstance(codec, TableCodec) else np.nan_to_num(examples)), codec)
        y = y.where(known, 0)
        if self.posterior:
            states = self.posterior.states(rows, lambda: self._measurement(y, known), report)
        else:
            table = cast(TableCodec, codec)
            rest = torch.tensor([PRESENT if has_gaps and not gaps else FREE for has_gaps in table.has_gaps])
            cells = torch.stack([torch.where(known, GIVEN, rest).float(), y], dim=1)
            second_pass = DPMpp3M(eta=1.0) if self.again and not job.tuned else None
            states = job.integrate(rows, solver=second_pass, cells=cells, again=self.again, report=report)
            states = states if gaps else table.without_gaps(states)
        made = job.decoded(states, rows).numpy()
        return torch.from_numpy(np.where(unknown, made, np.where(unknown, 0, examples).astype(self.dtype(examples))))

    def _measurement(self, y: Tensor, known: Tensor) -> Measurement:
        """It has copies, since tensors that were made in inference mode cannot be differentiated through."""
        crop, device = partial(visible, codec=self.job.model.codec), self.job.model.device
        y, std, known = (one.to(device, copy=True) for one in (y, torch.tensor(MIN_NOISE), known))
        return Measurement(y, std, crop, crop, known, on_grid=True, symmetric=True)

    def dtype(self, examples: np.ndarray) -> np.dtype:
        """Floats keep their own width, so that no known value is rounded."""
        format = self.job.model.codec.format
        return np.result_type(format.dtype, examples.dtype) if format.bounds is None else np.dtype(format.dtype)


def require_imputable(model: BaseModel, columns: Any = True) -> None:
    """Only a table's own design can be told that a cell of these columns is no gap."""
    codec = model.codec
    if isinstance(codec, TableCodec) and np.any(np.array(codec.has_gaps) & columns):
        model.require("denoising", "Filling gaps")
        if not columns_of(model.denoiser):
            raise InputError(
                "This model learnt gaps as values of their own, and cannot fill them. Train one without --recipe, "
                "--net, --preconditioning, --objective, --schedule and --paper."
            )
