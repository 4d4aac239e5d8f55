"""The second driver of the solvers, for when a diffusers pipeline owns the loop."""

import difflib
import json
import os
import sys
import weakref
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sigmaspace.core.tuned_sampler import TunedSampler
from sigmaspace.errors import InputError, notify, require_extra, require_positive
from sigmaspace.files import atomic
from sigmaspace.interop import saving
from sigmaspace.interop.stock import Levels, Stock
from sigmaspace.interop.timetable import Timetable
from sigmaspace.interop.trajectory import Trajectory, WithEta
from sigmaspace.maths.integration import Noise
from sigmaspace.maths.solvers import Churn, Solver
from sigmaspace.maths.tensors import at_least_float32, per_example
from sigmaspace.models.conventions import READABLE, Convention, arguments, stock_settings
from sigmaspace.registry import create

if not TYPE_CHECKING:
    require_extra("diffusers", "diffusers")

import diffusers.pipelines
from diffusers import ConfigMixin, SchedulerMixin
from diffusers.schedulers.scheduling_utils import SchedulerOutput
from diffusers.utils.torch_utils import randn_tensor

# diffusers loads a saved component, from a folder or the Hub, if the name of its module is found here.
setattr(diffusers.pipelines, __name__, sys.modules[__name__])

#: What pipelines use of a scheduler's process, which the solver has no part in.
STOCK_ATTRIBUTES = ("betas", "alphas", "alphas_cumprod", "final_alpha_cumprod", "shift", "set_shift")


@dataclass
class StepOutput(SchedulerOutput):  # type: ignore[misc]
    prev_sample: Tensor
    pred_original_sample: Tensor | None = None


class DiffusersScheduler(SchedulerMixin, ConfigMixin):  # type: ignore[misc]
    """Any fixed-grid solver as a scheduler: `DiffusersScheduler.from_config(pipe.scheduler.config, solver=...)`.

    Everything but the solver is as in the stock scheduler that `config` is from, which `source` names:
    the timesteps, `sigmas`, the scale of the latent, and clipping. `grid` replaces its noise levels.
    `solver` and `grid` are spelt as on the command line.
    """

    has_compatibles = False
    tuned: TunedSampler | None = None
    #: The pipeline that it was tuned in, which alone knows the guidance.
    _pipeline: weakref.ref[Any] | None = None

    def __init__(
        self, solver: str = "unipc-auto", grid: str | None = None, source: str | None = None, **config: Any
    ) -> None:
        settings = stock_settings(config | ({"_class_name": source} if source else {}))
        self._stock = Stock(settings)
        # A stock scheduler that is made from this config then gets what it would have got from the source's.
        defaults = {*config.get("_use_default_values", ()), *(self._stock.scheduler.config.keys() - config.keys())}
        settings = {key: value for key, value in {**self._stock.scheduler.config, **settings}.items() if key[0] != "_"}
        hidden = {"_class_name": type(self).__name__, "_use_default_values": sorted(defaults & settings.keys())}
        self.register_to_config(solver=solver, grid=grid, source=self._stock.name, **settings, **hidden)
        default = self.convention.sampler
        default = replace(default, schedule=self.convention.schedule) if self._stock.is_flow else default
        self.untuned = default.changed(solver=solver, grid=create("grid", grid, schedule=self.convention.schedule))
        self._unscaled = self._scales_input = False
        self._step_index: int | None = None
        self._trajectory: Trajectory | None = None
        self._generator: torch.Generator | None = None
        # Settings that cannot work are refused here, rather than in the pipeline.
        steps = self.untuned.steps if grid else min(self.untuned.steps, self.config.num_train_timesteps - 1)
        self.set_timesteps(steps, mu=1.0)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], return_unused_kwargs: bool = False, **options: Any) -> Any:
        if "source" in config and config.get("_class_name") in dir(diffusers):
            config = stock_settings(config)
        defaults = [key for key in config.get("_use_default_values", ()) if key not in options]
        scheduler = cls(**{**config, **options, "_use_default_values": defaults})
        unused = {key for key, value in options.items() if value} - scheduler._stock.scheduler.config.keys()
        for key in sorted(unused - {"solver", "grid", "source"}):
            if takers := [name for name in READABLE if key in arguments(name)]:
                raise InputError(
                    f"{scheduler.config.source} has no setting {key}. Leave it out, or take the noise levels "
                    f"from a scheduler that has, such as source='{takers[0]}'."
                )
            if meant := difflib.get_close_matches(key, ["solver", "grid", *scheduler._stock.scheduler.config], 1, 0.8):
                notify(f"DiffusersScheduler has no option {key}, and ignores it. Did you mean {meant[0]}?")
        return (scheduler, {}) if return_unused_kwargs else scheduler

    @classmethod
    def from_pretrained(
        cls,
        path: str | os.PathLike[str],
        subfolder: str | None = None,
        return_unused_kwargs: bool = False,
        **options: Any,
    ) -> Any:
        config, overrides = cls.load_config(path, subfolder=subfolder, return_unused_kwargs=True, **options)
        scheduler = cls.from_config(config, **overrides)
        scheduler.tuned = saving.read_tuned(config, path, subfolder, options)
        return (scheduler, {}) if return_unused_kwargs else scheduler

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        folder = Path(save_directory)
        earlier = saving.saved_sampler(folder / self.config_name)
        saving.write_companions(folder, self.tuned)
        super().save_pretrained(save_directory, **options)
        if earlier and earlier.name != saving.file_name(self.tuned):
            earlier.unlink()

    def to_json_file(self, json_file_path: str | os.PathLike[str]) -> None:
        config = json.loads(self.to_json_string()) | {saving.TUNED_KEY: saving.file_name(self.tuned)}
        with atomic(Path(json_file_path)) as file:
            file.write(json.dumps(config, indent=2).encode())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock.scheduler, name) if name in STOCK_ATTRIBUTES else super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pipeline": None}

    @property
    def convention(self) -> Convention:
        return self._stock.convention

    @property
    def step_index(self) -> int | None:
        """The index in `timesteps` of the next evaluation, once there has been one."""
        return self._step_index

    @property
    def solver(self) -> Solver:
        return self._table.solver

    @property
    def init_noise_sigma(self) -> float:
        """Asking for this, like `add_noise`, shows that the pipeline keeps its latent at the stock scheduler's scale.

        DDPM's and DiT's pipelines do neither. They hand unit noise to the network, whatever the scheduler.
        """
        self._unscaled = self._stock.unscaled
        if self._levels.init_noise_sigma and not self._is_tuned and self._table.sigmas[0] == self._levels.sigmas[0]:
            return self._levels.init_noise_sigma
        return 1 / self._table.c_in[0] if self._unscaled else 1.0

    def set_timesteps(
        self,
        num_inference_steps: int | None = None,
        device: str | torch.device | None = None,
        timesteps: Sequence[float] | None = None,
        sigmas: Sequence[float] | None = None,
        mu: float | None = None,
    ) -> None:
        """The arguments mean what they mean to the stock scheduler."""
        require_positive(num_inference_steps=num_inference_steps)
        self._stock.follow(self.config)
        self._levels = self._untuned_levels(num_inference_steps, timesteps, sigmas, mu)
        self._stopped_at, self._step_index, self.begin_index = self._step_index, None, 0
        self._scales_input = False
        self._choose_table(timesteps is not None or (sigmas is not None and not self._stock.is_flow), mu)
        self.timesteps = self._table.timesteps.to(device, torch.float32 if self._is_tuned else None, copy=True)
        self.num_inference_steps = len(self._table.grid) - 1
        # A pipeline that lists its levels takes each timestep for a step, when it works out where img2img starts.
        self.order = self._table.cost if timesteps is None and sigmas is None else 1

    def set_begin_index(self, begin_index: int = 0) -> None:
        self.begin_index, self._unscaled = begin_index, self._stock.unscaled
        # A refiner goes on from where the last call stopped, on that call's levels.
        if begin_index and begin_index != self._stopped_at:
            self._leave_tuned_levels()

    def scale_model_input(self, sample: Tensor, timestep: Any = None) -> Tensor:
        if not self._stock.unscaled:
            return sample
        index, self._scales_input = self._index_of(timestep), True
        # A latent that is handed over midway is at the stock scheduler's scale too.
        self._unscaled |= index > 0 and not self._is_running
        return sample * self._table.c_in[index] if self._unscaled else sample

    def add_noise(self, original_samples: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        self._unscaled = self._stock.unscaled
        times = torch.as_tensor(timesteps).cpu().flatten()
        if not self._is_running and len(times.unique()) == 1 and self._table.lists(times[0]):
            times = self._start_img2img(times[0])
        sigma = per_example(self._sigma_at(times), noise)
        scale = torch.ones_like(sigma) if self._unscaled else self.convention.preconditioning.c_in(sigma)
        signal, spread = (weight.to(noise.dtype).to(noise.device) for weight in (scale, scale * sigma))
        return signal * original_samples + spread * noise

    def scale_noise(self, sample: Tensor, timestep: Tensor, noise: Tensor) -> Tensor:
        return self.add_noise(sample, noise, timestep)

    def step(
        self,
        model_output: Tensor,
        timestep: Any,
        sample: Tensor,
        generator: Any = None,
        return_dict: bool = True,
        *,
        eta: float | None = 0.0,
        use_clipped_model_output: bool | None = False,
        variance_noise: Tensor | None = None,
        **others: Any,
    ) -> Any:
        """Answer the solver's request with the network's output, and return the point that it asks for next."""
        if refused := [name for name, value in others.items() if value is not None]:
            raise InputError(f"DiffusersScheduler cannot honour {', '.join(refused)}. Keep the stock scheduler.")
        index, table = self._index_of(timestep), self._table
        prediction, latent = (self._state(tensor) for tensor in (model_output[:, : sample.shape[1]], sample))
        if self._unscaled and not (self._scales_input or self._is_running):
            self._check_scale(latent, index)
        # The solver's tensors are never the pipeline's, which may be edited in place.
        x = latent.clone() if self._unscaled else latent / table.c_in[index]
        if not self._is_running:
            self._trajectory = self._generator = None
        if self._trajectory is None and index % table.cost == 0:
            self._trajectory = self._begin(index // table.cost, x, eta)
        unclipped = self.convention.preconditioning.to_denoised(prediction, x, table.sigmas[index])
        denoised = self._clip(unclipped)
        if self._trajectory is None:  # img2img began between the stages of a step
            x = denoised + table.sigmas[index + 1] / table.sigmas[index] * (x - denoised)
        else:
            if denoised is not unclipped and self._stock.is_ddim and self.solver.order == 1 and not self._is_tuned:
                # Unless told otherwise, DDIM keeps its estimate of the noise from before clipping.
                x = x if use_clipped_model_output else x + denoised - unclipped
            x = self._trajectory.advance(x, denoised, self._noise(latent, generator, variance_noise))
        self._step_index = index + 1
        if not (self._unscaled if self._is_running else self._stock.unscaled):
            x = x * table.c_in[index + 1]
        results = tuple(self._state(tensor).to(sample.dtype, copy=True).contiguous() for tensor in (x, denoised))
        return StepOutput(*results) if return_dict else results

    @property
    def _is_running(self) -> bool:
        return self._step_index is not None and self._step_index < len(self._table.timesteps)

    def _check_scale(self, latent: Tensor, index: int) -> None:
        """A loop that skips `scale_model_input` has either unit noise, as DDPM's pipeline does, or a fault."""
        if index == 0 and float(latent.square().mean()) * self._table.c_in[0] < 1:
            self._unscaled = False
        else:
            notify(f"The latent is at {self._stock.name}'s scale, so the network needs scale_model_input(latent, t).")

    def _untuned_levels(self, steps: int | None, timesteps: Any, sigmas: Any, mu: float | None) -> Levels:
        # A flow's pipeline lists sigmas whether or not the user does, so a grid replaces those too.
        if self.config.grid and self._stock.is_flow and sigmas is not None:
            shift = 1.0 if timesteps is None else self._stock.levels(steps, timesteps, sigmas, mu).shift
            return self._stock.own(self.untuned.changed(steps=len(sigmas)).sigmas, shift)
        if self.config.grid and timesteps is None and sigmas is None:
            return self._stock.own(self.untuned.changed(steps=steps).sigmas)
        return self._stock.levels(steps, timesteps, sigmas, mu)

    def _choose_table(self, listed: bool, mu: float | None) -> None:
        if self.tuned and self._is_tuned_for_levels(self.tuned, listed, mu):
            self._use(self.tuned.sampler.solver, self.tuned.sampler.sigmas, tuned=True)
        else:
            self._use(self.untuned.solver, self._levels.sigmas)

    def _use(self, solver: Solver, grid: Tensor, tuned: bool = False) -> None:
        self._table = Timetable(self._stock, self._levels, solver, grid, self.untuned.schedule)
        self.sigmas, self._is_tuned = self._table.stated, tuned

    def _move_levels(self, grid: Tensor) -> None:
        """`timesteps` changes in place, since the pipeline already holds its slice of it."""
        self._use(self.untuned.solver, grid)
        self.timesteps.copy_(self._table.timesteps)

    def _leave_tuned_levels(self) -> None:
        if self._is_tuned:
            notify(f"The scheduler was tuned to start from pure noise, so {self.config.solver} is used instead.")
            self._move_levels(self._levels.sigmas)

    def _start_img2img(self, timestep: Tensor) -> Tensor:
        """Move the start to where the stock scheduler's would be, and return its timestep."""
        index, sigmas = self._table.index(timestep, self.begin_index), self._levels.sigmas
        self._leave_tuned_levels()
        repeats = self._stock.name == "PNDMScheduler" and self.config.skip_prk_steps and self._levels.init_noise_sigma
        if repeats and self.begin_index >= 2 * self._table.cost:
            # PNDM lists its second timestep twice, so each later one comes a step late. The least noisy makes way.
            self._move_levels(torch.cat([sigmas[:1], sigmas[:2].mean()[None], sigmas[1:-2], sigmas[-1:]]))
            index = self.begin_index
        return self._table.timesteps[index, None]

    def _index_of(self, timestep: Any) -> int:
        """Steps are counted, since timesteps repeat. Not every loop says where it begins, but its timestep does."""
        expected = self._step_index if self._step_index is not None and self._is_running else self.begin_index
        return expected if self._is_running or timestep is None else self._table.index(timestep, expected)

    def _sigma_at(self, timesteps: Tensor) -> Tensor:
        """The level of a listed timestep, which may have been rounded, or else the level that it stands for."""
        table, times, expected = self._table, timesteps.cpu().flatten().double(), self._index_of(None)
        sigmas = self._stock.sigma_at(times) * self._levels.shift
        for time in filter(table.lists, times.unique()):
            sigmas[times == time] = table.sigmas[table.index(time, expected)]
        return sigmas

    def _begin(self, first: int, x: Tensor, eta: float | None) -> Trajectory:
        """A trajectory from wherever the pipeline starts, which for img2img is part of the way down."""
        solver, sigmas = self.solver, self._table.grid[first:]
        if self._is_tuned and not self._fits(shape=list(x.shape[1:]), first_step=first, **self._guidance()):
            solver, self._is_tuned = self.untuned.solver, False
        if isinstance(solver, Churn):  # it is shared out over the steps, and the timesteps were listed for all of them
            solver = replace(solver, s_churn=solver.s_churn * (len(sigmas) - 1) / self.num_inference_steps)
        if eta and self._stock.is_ddim:
            solver = WithEta.of(solver, eta)
        elif eta:
            notify(f"{self._stock.name} ignores the pipeline's eta, and so does this. Give solver='ddim:eta={eta}'.")
        return Trajectory(solver, sigmas, self.untuned.schedule, x)

    def _clip(self, denoised: Tensor) -> Tensor:
        fitted_without = self._is_tuned and self.tuned and not self.tuned.purpose.get("clipping")
        return denoised if fitted_without else self._stock.clip(denoised)

    def _is_tuned_for_levels(self, tuned: TunedSampler, listed: bool, mu: float | None) -> bool:
        """Levels that the user `listed` rule out a tuning that does not record which levels it replaced."""
        sigmas, replaced = self._levels.sigmas, tuned.purpose.get("sigmas")
        if not self._fits(steps="listed levels" if listed and not replaced else len(sigmas) - 1, mu=mu):
            return False
        if replaced and not torch.allclose(sigmas, torch.tensor(replaced), rtol=1e-3):
            notify(f"The scheduler was tuned for other noise levels, so {self.config.solver} is used instead.")
            return False
        return self.untuned.solver.cost == 1 or self._fits(solver=self.config.solver)

    def _fits(self, **purpose: Any) -> bool:
        if differences := self.tuned and self.tuned.differences(purpose):
            notify(f"The scheduler was tuned for {differences}, so {self.config.solver} is used instead.")
        return not differences

    def _guidance(self) -> dict[str, float]:
        pipe = self._pipeline and self._pipeline()
        guidance = getattr(pipe, "guidance_scale", None) if getattr(pipe, "scheduler", None) is self else None
        known = self.tuned and self.tuned.purpose.get("guidance") is not None
        return {"guidance": guidance} if known and isinstance(guidance, int | float) else {}

    def _noise(self, latent: Tensor, generator: Any, given: Tensor | None) -> Noise:
        """Some pipelines pass no generator. Their latent then seeds one, so that their own seed decides."""

        def draw(x: Tensor) -> Tensor:
            if given is not None:
                return self._state(given)
            if not (generator or self._generator):
                self._generator = torch.Generator().manual_seed(zlib.crc32(latent.numpy(force=True).tobytes()))
            return randn_tensor(x.shape, generator or self._generator, x.device, x.dtype)

        return draw

    def _state(self, latent: Tensor) -> Tensor:
        """Flux packs its latent as [B, tokens, channels], and solvers want the channels first. Its own inverse."""
        return at_least_float32(latent.mT if self._stock.is_flow and latent.ndim == 3 else latent)
