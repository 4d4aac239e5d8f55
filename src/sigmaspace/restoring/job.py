"""The job that restores measurements of one size."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.base_model import BaseModel
from sigmaspace.core.model_data import conditions_for
from sigmaspace.core.resized import original_of
from sigmaspace.data.autoencoder import Autoencoder
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.table_codec import TableCodec
from sigmaspace.errors import InputError, notify
from sigmaspace.restoring.forward_model import ForwardModel
from sigmaspace.restoring.observations import Observations, sized_for
from sigmaspace.sampling.editing import job_for_each
from sigmaspace.sampling.effort import for_restoring
from sigmaspace.sampling.posterior import PosteriorJob
from sigmaspace.sampling.prompts import conditions_in, require_text_to_decode
from sigmaspace.sampling.sizes import in_turn, read_whole_for, with_conditions

DEFAULT_COUNT = 8


def restoring_jobs(model: BaseModel, source: Any, options: Mapping[str, Any]) -> list["RestoringJob"]:
    """A job for each run of measurements that share a size. All that is wrong with any of them is refused here."""
    model.require_denoiser("Restoring")
    if isinstance(model.codec, Autoencoder):
        raise InputError(
            "Restoring needs a model of pixels, since latents have lost the detail that a measurement holds. "
            "Train one without --autoencoder, or inpaint with `sigmaspace edit`."
        )
    if isinstance(model.codec, TableCodec):
        raise InputError(
            "A table's cells are imputed with `edit`. To restore rows of numbers, train with --codec affine."
        )
    require_text_to_decode(model, options, source)
    options, format = {"n": DEFAULT_COUNT, **options}, model.codec.format
    forward, runs = ForwardModel.of(options, format), []
    for data in read_whole_for(model, source, options, converts=not forward.function):
        for note in data.plain_notes:
            notify(f"{note}.")
        runs.append(with_conditions(sized_for(model, data, forward, options.get("size")), options, data))
    return [RestoringJob(run.model, run.data, forward, run.options) for run in in_turn(runs, options["n"])]


class RestoringJob:
    """It makes `n` samples for each measurement in turn, as states in the model's space."""

    def __init__(self, model: BaseModel, data: Any, forward: ForwardModel, options: Mapping[str, Any]) -> None:
        self.model, self.options, self.n = model, options, options["n"]
        conditions = conditions_for(model, data, conditions_in(model, options), encoding=options.get("encoding"))
        self.data: Dataset = replace(data, conditions=conditions)
        self.observations = Observations(model, self.data, forward, options)
        measured = max(one.size - int(one.sum()) for one in self.observations.unknown)
        is_only_noise = self.observations.noise_level > 0
        self.posterior = self._posterior(options if is_only_noise else for_restoring(model, options, measured))

    def _posterior(self, options: Mapping[str, Any]) -> PosteriorJob:
        level = self.observations.noise_level
        return PosteriorJob(self.model, options, lambda chosen: job_for_each(self.model, self.data, chosen), level)

    def identity(self) -> str | None:
        """A hash of its settings and its measurements. It does not cover what a user's operator computes."""
        return self._states().identity()

    def states(self) -> PendingSamples:
        states = replace(self._states(), codec=Codec(self.model.codec.shape))
        # Nothing says what a user's function computes, so its samples are always made again.
        return replace(states, identity=lambda: None) if self.observations.forward.function else states

    def _states(self) -> PendingSamples:
        observations, forward = self.observations, self.observations.forward

        def make(rows: slice, report: Callable[[float], object]) -> Tensor:
            sources = np.arange(rows.start, rows.stop) // self.n
            return self.posterior.states(rows, lambda: observations.measurement(sources), report).cpu()

        measured = self.data.examples, observations.unknown, observations.noise_std
        operators = forward.kernel, forward.factor, forward.fourier
        return self.posterior.job.made_by(make, "restore", *measured, *operators, self.n, self.posterior.settings)

    @property
    def has_centres(self) -> bool:
        """DPS is to be as its paper has it."""
        return self.posterior.method != "dps"

    def centres(self, rows: slice, report: Callable[[float], object]) -> Tensor:
        """For these measurements, the ends of trajectories that have no noise. Each costs what a sample does."""
        sources = np.arange(rows.start, rows.stop)
        return self._one_for_each.states(rows, lambda: self.observations.measurement(sources), report, central=True)

    @cached_property
    def _one_for_each(self) -> PosteriorJob:
        method = self.posterior.method if self.posterior.method == "wiener" else "mmps"  # particles need their noise
        return self._posterior({**self.options, "n": 1, "method": method})

    @cached_property
    def format(self) -> Codec:
        """The samples have the depth of a measurement that is an image file, and otherwise of the model's data."""
        own, dtype = self.model.codec.format, self.data.examples.dtype
        is_like_a_sample = not self.observations.forward.function and dtype.kind in "buif"
        keeps_depth = self.data.form in ("images", "volumes") or (dtype.kind == "f" and own.bounds is None)
        return replace(own, dtype=dtype.name) if is_like_a_sample and keeps_depth else own

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.format.dtype)

    def values(self, states: Tensor, sources: np.ndarray) -> np.ndarray:
        """States of these measurements as float64, in the data's units and layout, and not yet rounded."""
        is_ours = isinstance(original_of(self.model).codec, Codec)
        with torch.no_grad():
            values = self.model.codec.to_data(states.cpu().double() if is_ours else states.to(self.model.device))
        return self.with_known(values.cpu().double().numpy(), sources)

    def with_known(self, values: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """What was measured directly and without noise comes back as it was."""
        unknown = self.observations.unknown[sources]
        return np.where(unknown, values, self.data.examples[sources]) if self.observations.is_exact else values
