"""The second driver of the solvers, for when a diffusers pipeline owns the loop."""

import os
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from sigmaspace.errors import InputError, notify, require_extra
from sigmaspace.maths import grids, schedules
from sigmaspace.maths.calculus import interpolate
from sigmaspace.maths.driver import Noise, evaluation_levels, march
from sigmaspace.maths.sampler import Sampler
from sigmaspace.maths.solvers import Solver
from sigmaspace.maths.solvers.base import Evaluations
from sigmaspace.maths.tensors import at_least_float32, per_example
from sigmaspace.models.conventions import LAST_FLOW_TIME, convention, scheduler_name, stock
from sigmaspace.models.tuned import TunedSampler
from sigmaspace.registry import create

if not TYPE_CHECKING:
    require_extra("diffusers", "diffusers")

# diffusers loads a saved scheduler only if its module has the name SchedulerMixin.
from diffusers import ConfigMixin, SchedulerMixin
from diffusers.schedulers.scheduling_utils import SchedulerOutput
from diffusers.utils.torch_utils import randn_tensor

TUNED_FILE = "tuned.safetensors"


class DiffusersScheduler(SchedulerMixin, ConfigMixin):  # type: ignore[misc]
    """Any fixed-grid solver as a scheduler: `DiffusersScheduler.from_config(pipe.scheduler.config, solver=...)`.

    The pipeline's latent is kept as its network takes it, c_in x, since some pipelines never call
    `scale_model_input`. `solver` and `grid` are spelt as on the command line. By default a flow
    model keeps its pipeline's own shifted levels. `source` names the scheduler that `config` is from.
    """

    has_compatibles = False
    init_noise_sigma = 1.0
    _requests: Evaluations | None

    def __init__(
        self, solver: str = "unipc-auto", grid: str | None = None, source: str | None = None, **config: Any
    ) -> None:
        source = source or scheduler_name(config)
        config = {"num_train_timesteps": 1000} | {key: value for key, value in config.items() if key[0] != "_"}
        self.register_to_config(solver=solver, grid=grid, source=source, **config)
        self.convention = convention({**config, "_class_name": source})
        if isinstance(self.convention.schedule, schedules.VE):
            raise InputError("ScoreSdeVe's pipeline has a loop of its own. Open its checkpoint with sigmaspace.load.")
        self.is_flow = isinstance(self.convention.schedule, schedules.Flow)
        default = self.convention.sampler
        default = replace(default, schedule=self.convention.schedule) if self.is_flow else default
        self.untuned = default.changed(solver=solver, grid=create("grid", grid, schedule=self.convention.schedule))
        self.tuned: TunedSampler | None = None
        self.begin_index = 0
        self._prepare(self.untuned.solver, self.untuned.sigmas, None)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], return_unused_kwargs: bool = False, **options: Any) -> Any:
        scheduler = cls(**{**config, **options})
        return (scheduler, {}) if return_unused_kwargs else scheduler

    @classmethod
    def from_pretrained(cls, path: str | os.PathLike[str], subfolder: str | None = None, **options: Any) -> Self:
        scheduler = super().from_pretrained(path, subfolder, **options)
        if (file := Path(path, subfolder or "", TUNED_FILE)).exists():
            scheduler.tuned = TunedSampler.load(file)
        return scheduler

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        super().save_pretrained(save_directory, **options)
        Path(save_directory, TUNED_FILE).unlink(missing_ok=True)
        if self.tuned:
            self.tuned.save(Path(save_directory, TUNED_FILE))

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        timesteps: Sequence[float] | None = None,
        sigmas: Sequence[float] | None = None,
        mu: float | None = None,
    ) -> None:
        """`sigmas` are noise levels, except to a flow model, whose pipelines pass times that are yet to be shifted."""
        sampler = self._untuned_for(num_inference_steps, timesteps, sigmas, mu)
        if self.tuned:
            listed = timesteps is not None or (sigmas is not None and not self.is_flow)
            if self._tuned_fits(steps="listed levels" if listed else sampler.steps, mu=mu):
                sampler = self.tuned.sampler
        self._prepare(sampler.solver, sampler.sigmas, device)

    def set_begin_index(self, begin_index: int = 0) -> None:
        """Pipelines call this. `step` finds its start from its first timestep, since not every loop does."""
        self.begin_index = begin_index

    def scale_model_input(self, sample: Tensor, timestep: Any = None) -> Tensor:
        return sample

    def add_noise(self, original_samples: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        sigma = per_example(self._sigma_at(timesteps.to(noise.device)), noise)
        return (self.convention.preconditioning.c_in(sigma) * (original_samples + sigma * noise)).to(noise.dtype)

    def scale_noise(self, sample: Tensor, timestep: Tensor, noise: Tensor) -> Tensor:
        return self.add_noise(sample, noise, timestep)

    def step(
        self, model_output: Tensor, timestep: Any, sample: Tensor, generator: Any = None, return_dict: bool = True
    ) -> Any:
        """Answer the solver's request with the network's output, and return the point that it asks for next."""
        prediction, latent = (self._state(tensor) for tensor in (model_output[:, : sample.shape[1]], sample))
        if self._requests is None:
            # A pipeline never tells its scheduler of its guidance, so that is read from the caller.
            guidance = sys._getframe(1).f_locals.get("guidance_scale")
            self._requests = self._begin(timestep, latent, generator, guidance)
            _, self._sigma = next(self._requests)
        preconditioning = self.convention.preconditioning
        x = latent / preconditioning.c_in(self._sigma)
        try:
            x, self._sigma = self._requests.send((x, preconditioning.to_denoised(prediction, x, self._sigma)))
            x = x * preconditioning.c_in(self._sigma)
        except StopIteration as finished:
            x, self._requests = finished.value, None
        result = self._state(x).to(sample.dtype).contiguous()
        return SchedulerOutput(result) if return_dict else (result,)

    def _untuned_for(self, steps: int | None, timesteps: Any, sigmas: Any, mu: float | None) -> Sampler:
        if timesteps is not None:
            sigmas = self._sigma_at(torch.as_tensor(timesteps, dtype=torch.float64)).tolist()
        elif self.is_flow and self.config.grid:
            steps, sigmas = steps or len(sigmas), None
        elif self.is_flow:
            own = stock("FlowMatchEulerDiscrete", {"shift": self.config.get("flow_shift", 1.0), **self.config})
            own.set_timesteps(steps, sigmas=sigmas, mu=mu)
            sigmas = schedules.Flow().sigma(own.sigmas.double().clamp(max=LAST_FLOW_TIME)).tolist()
        return self.untuned.changed(steps=steps) if sigmas is None else self.untuned.changed(grid=grids.Listed(sigmas))

    def _prepare(self, solver: Solver, sigmas: Tensor, device: str | torch.device | None) -> None:
        levels = torch.tensor(evaluation_levels(sigmas, solver, self.untuned.schedule), dtype=torch.float64)
        low, high = self.convention.schedule.sigma_range
        if levels.max() > 1.001 * high:
            raise InputError(
                f"The levels reach {levels.max():.4g}, but this model is valid only up to {high:.4g}. "
                "Lower them, or with churn set s_tmax."
            )
        self.solver, self.order, self.num_inference_steps = solver, solver.cost or 1, len(sigmas) - 1
        self.sigmas, self._times = sigmas.float(), self.convention.preconditioning.c_noise(levels).float()
        self.timesteps = self._times.to(device)
        self._knots = torch.cat([levels, grids.Geometric()(4096, low, high)[:-1]]).float().unique().double()
        self._requests = None

    def _begin(self, timestep: Any, latent: Tensor, generator: Any, guidance: float | None) -> Evaluations:
        """A march from wherever the pipeline starts, which for img2img is part of the way down."""
        first, solver = int((self._times[:: self.order] - float(timestep)).abs().argmin()), self.solver
        if self.tuned and solver is self.tuned.sampler.solver:
            used = {"guidance": guidance} if guidance is not None else {}
            fits = self._tuned_fits(shape=list(latent.shape[1:]), first_step=first, **used)
            solver = solver if fits else self.untuned.solver
        noise = _noise(latent, generator) if solver.stochastic else torch.zeros_like
        return march(solver, latent, self.sigmas[first:], self.untuned.schedule, noise, self._arrive)

    def _arrive(self, x: Tensor, sigma: Tensor) -> None:
        pass

    def _tuned_fits(self, **purpose: Any) -> bool:
        if differences := self.tuned and self.tuned.differences(purpose):
            notify(f"The scheduler was tuned for {differences}, so {self.config.solver} is used instead.")
        return not differences

    def _sigma_at(self, timesteps: Tensor) -> Tensor:
        times = self.convention.preconditioning.c_noise(self._knots)
        return interpolate(at_least_float32(timesteps), times, self._knots.log()).exp()

    def _state(self, latent: Tensor) -> Tensor:
        """Flux packs its latent as [B, tokens, channels], and solvers want the channels first. Its own inverse."""
        return at_least_float32(latent.mT if self.is_flow and latent.ndim == 3 else latent)


def _noise(latent: Tensor, generator: Any) -> Noise:
    """Some pipelines pass no generator. Their first latent then seeds one, so that their own seed decides."""
    generator = generator or torch.Generator().manual_seed(zlib.crc32(latent.numpy(force=True).tobytes()))
    return lambda x: randn_tensor(x.shape, generator, x.device, x.dtype)
