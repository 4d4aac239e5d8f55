"""A diffusers scheduler that drives sigmaspace's solvers from inside a pipeline's own loop."""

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

from sigmaspace.errors import InputError, notify, require_extra, require_positive
from sigmaspace.files import atomic
from sigmaspace.interop import saving
from sigmaspace.interop.stock import Levels, Stock
from sigmaspace.interop.timetable import Timetable
from sigmaspace.interop.trajectory import Trajectory, WithEta
from sigmaspace.maths.integration import Noise
from sigmaspace.maths.solvers import Churn, Solver
from sigmaspace.maths.tensors import at_least_float32, per_example
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.published.conventions import READABLE, Convention, arguments, stock_settings
from sigmaspace.registry import create

if not TYPE_CHECKING:
    require_extra("diffusers", "diffusers")

import diffusers.pipelines
from diffusers import ConfigMixin, SchedulerMixin
from diffusers.schedulers.scheduling_utils import SchedulerOutput
from diffusers.utils.torch_utils import randn_tensor

# diffusers loads a saved component, from a folder or the Hub, if the name of its module is found here.
setattr(diffusers.pipelines, __name__, sys.modules[__name__])

#: Attributes of the noise schedule that pipelines read. They come from the stock scheduler, whatever the solver.
STOCK_ATTRIBUTES = ("betas", "alphas", "alphas_cumprod", "final_alpha_cumprod", "shift", "set_shift")


@dataclass
class StepOutput(SchedulerOutput):  # type: ignore[misc]
    """The result of a step: the next latent, and the x0 prediction."""

    prev_sample: Tensor
    pred_original_sample: Tensor | None = None


class DiffusersScheduler(SchedulerMixin, ConfigMixin):  # type: ignore[misc]
    """A diffusers scheduler that runs any of sigmaspace's fixed-grid solvers.

        pipe.scheduler = DiffusersScheduler.from_config(pipe.scheduler.config, solver="dpmpp-2m")

    Everything except the solver follows the stock diffusers scheduler that the config came from: the timesteps,
    `sigmas`, the scale of the latent, and clipping.

    Args:
        solver: The solver, written as on the command line, such as "ddim:eta=0.5".
        grid: A grid, written as on the command line, that replaces the stock scheduler's noise levels.
        source: The class name of the stock scheduler. By default it is inferred from the config.
        **config: The stock scheduler's settings.

    Attributes:
        tuned: The sampler that `tune_pipeline` fitted, or None.
    """

    has_compatibles = False
    tuned: TunedSampler | None = None
    #: The pipeline that it was tuned in, which is the only source of the current guidance scale.
    _pipeline: weakref.ref[Any] | None = None

    def __init__(
        self, solver: str = "unipc-auto", grid: str | None = None, source: str | None = None, **config: Any
    ) -> None:
        settings = stock_settings(config | ({"_class_name": source} if source else {}))
        self._stock = Stock(settings)
        # This lets a stock scheduler built from this config get the same settings as from the source's config.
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
        # Invalid settings are refused here, rather than later in the pipeline.
        steps = self.untuned.steps if grid else min(self.untuned.steps, self.config.num_train_timesteps - 1)
        self.set_timesteps(steps, mu=1.0)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], return_unused_kwargs: bool = False, **options: Any) -> Any:
        """Build a scheduler from any supported diffusers scheduler's config, with `options` as overrides."""
        if "source" in config and config.get("_class_name") in dir(diffusers):
            config = stock_settings(config)
        defaults = [key for key in config.get("_use_default_values", ()) if key not in options]
        scheduler = cls(**{**config, **options, "_use_default_values": defaults})
        unused = {key for key, value in options.items() if value} - scheduler._stock.scheduler.config.keys()
        for key in sorted(unused - {"solver", "grid", "source"}):
            if takers := [name for name in READABLE if key in arguments(name)]:
                raise InputError(
                    f"{scheduler.config.source} has no setting {key}. Remove {key}, or take the noise levels from a "
                    f"scheduler that has it, such as source='{takers[0]}'."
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
        """Load a scheduler, and its tuned sampler if it has one, from a folder or the Hugging Face Hub."""
        config, overrides = cls.load_config(path, subfolder=subfolder, return_unused_kwargs=True, **options)
        scheduler = cls.from_config(config, **overrides)
        scheduler.tuned = saving.read_tuned(config, path, subfolder, options)
        return (scheduler, {}) if return_unused_kwargs else scheduler

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """Save the config and any tuned sampler to a folder, replacing a tuned sampler saved there earlier."""
        folder = Path(save_directory)
        earlier = saving.saved_sampler(folder / self.config_name)
        saving.write_companions(folder, self.tuned)
        super().save_pretrained(save_directory, **options)
        if earlier and earlier.name != saving.file_name(self.tuned):
            earlier.unlink()

    def to_json_file(self, json_file_path: str | os.PathLike[str]) -> None:
        """Write the config atomically as JSON, including the name of the tuned sampler's file."""
        config = json.loads(self.to_json_string()) | {saving.TUNED_KEY: saving.file_name(self.tuned)}
        with atomic(Path(json_file_path)) as file:
            file.write(json.dumps(config, indent=2).encode())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock.scheduler, name) if name in STOCK_ATTRIBUTES else super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pipeline": None}

    @property
    def convention(self) -> Convention:
        """The noise schedule and preconditioning that the stock scheduler's config implies."""
        return self._stock.convention

    @property
    def step_index(self) -> int | None:
        """The index in `timesteps` of the next function evaluation, or None before the first step."""
        return self._step_index

    @property
    def solver(self) -> Solver:
        """The solver in use for the current timesteps, which is the tuned one where the tuning applies."""
        return self._table.solver

    @property
    def init_noise_sigma(self) -> float:
        """The standard deviation of the initial noise.

        Reading it, like calling `add_noise`, signals that the pipeline keeps its latent at the stock scheduler's scale.
        The DDPM and DiT pipelines do neither, and give the network unit-variance noise with any scheduler.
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
        """Set the timesteps for a sampling run, with the same arguments as the stock scheduler.

        `timesteps` then has one entry per function evaluation (NFE), which may be several per step.
        """
        require_positive(num_inference_steps=num_inference_steps)
        self._stock.follow(self.config)
        self._levels = self._untuned_levels(num_inference_steps, timesteps, sigmas, mu)
        self._stopped_at, self._step_index, self.begin_index = self._step_index, None, 0
        self._scales_input = False
        self._choose_table(timesteps is not None or (sigmas is not None and not self._stock.is_flow), mu)
        self.timesteps = self._table.timesteps.to(device, torch.float32 if self._is_tuned else None, copy=True)
        self.num_inference_steps = len(self._table.grid) - 1
        # A pipeline that lists its noise levels counts each timestep as a step when it finds where img2img starts.
        self.order = self._table.cost if timesteps is None and sigmas is None else 1

    def set_begin_index(self, begin_index: int = 0) -> None:
        """Set the index in `timesteps` at which sampling starts, as img2img (SDEdit) pipelines do."""
        self.begin_index, self._unscaled = begin_index, self._stock.unscaled
        # A refiner continues from where the last call stopped, on that call's noise levels.
        if begin_index and begin_index != self._stopped_at:
            self._leave_tuned_levels()

    def scale_model_input(self, sample: Tensor, timestep: Any = None) -> Tensor:
        """Scale the latent by c_in for the network, if the stock scheduler would."""
        if not self._stock.unscaled:
            return sample
        index, self._scales_input = self._index_of(timestep), True
        # A latent that is handed over midway is at the stock scheduler's scale too.
        self._unscaled |= index > 0 and not self._is_running
        return sample * self._table.c_in[index] if self._unscaled else sample

    def add_noise(self, original_samples: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """Add `noise` to clean samples at the noise levels of `timesteps`, following the forward process."""
        self._unscaled = self._stock.unscaled
        times = torch.as_tensor(timesteps).cpu().flatten()
        if not self._is_running and len(times.unique()) == 1 and self._table.lists(times[0]):
            times = self._start_img2img(times[0])
        sigma = per_example(self._sigma_at(times), noise)
        scale = torch.ones_like(sigma) if self._unscaled else self.convention.preconditioning.c_in(sigma)
        signal, spread = (weight.to(noise.dtype).to(noise.device) for weight in (scale, scale * sigma))
        return signal * original_samples + spread * noise

    def scale_noise(self, sample: Tensor, timestep: Tensor, noise: Tensor) -> Tensor:
        """Add noise as `add_noise` does, under the name and argument order of flow-matching schedulers."""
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
        """Pass the network's output to the solver, and return the latent at which to evaluate the network next.

        After the last timestep, the returned latent is the sample.

        Args:
            model_output: The network's output for `sample`, in its own prediction type.
            timestep: The current entry of `timesteps`.
            sample: The current latent.
            generator: The source of a stochastic solver's noise.
            return_dict: Whether to return an output object rather than a tuple.
            eta: DDIM's eta, which applies only if the stock scheduler is DDIM.
            use_clipped_model_output: Whether DDIM recomputes epsilon from the clipped x0 prediction.
            variance_noise: Noise to use instead of drawing from `generator`.
            **others: Other schedulers' arguments, which are refused unless they are None.

        Returns:
            The next latent, `prev_sample`, and the x0 prediction, `pred_original_sample`.
        """
        if refused := [name for name, value in others.items() if value is not None]:
            raise InputError(
                f"DiffusersScheduler does not support {', '.join(refused)}. Remove that argument, or keep the stock "
                "scheduler."
            )
        index, table = self._index_of(timestep), self._table
        prediction, latent = (self._state(tensor) for tensor in (model_output[:, : sample.shape[1]], sample))
        if self._unscaled and not (self._scales_input or self._is_running):
            self._check_scale(latent, index)
        # The solver gets a copy, since the pipeline may edit its latent in place.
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
                # By default, DDIM keeps the epsilon prediction from before clipping.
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
        """Handle a loop that skips `scale_model_input`: it has unit-variance noise, as DDPM's has, or a bug."""
        if index == 0 and float(latent.square().mean()) * self._table.c_in[0] < 1:
            self._unscaled = False
        else:
            notify(f"The latent is at {self._stock.name}'s scale, so the network needs scale_model_input(latent, t).")

    def _untuned_levels(self, steps: int | None, timesteps: Any, sigmas: Any, mu: float | None) -> Levels:
        # A flow-matching pipeline passes sigmas even if the user does not, so a grid replaces those too.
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
        """Switch to another grid. `timesteps` changes in place, since the pipeline already holds a slice of it."""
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
            # PNDM lists its second timestep twice, which delays the rest by a step. The lowest noise level is dropped.
            self._move_levels(torch.cat([sigmas[:1], sigmas[:2].mean()[None], sigmas[1:-2], sigmas[-1:]]))
            index = self.begin_index
        return self._table.timesteps[index, None]

    def _index_of(self, timestep: Any) -> int:
        """Find the evaluation's index by counting, since timesteps repeat. Only the first is looked up by timestep."""
        expected = self._step_index if self._step_index is not None and self._is_running else self.begin_index
        return expected if self._is_running or timestep is None else self._table.index(timestep, expected)

    def _sigma_at(self, timesteps: Tensor) -> Tensor:
        """Return each timestep's noise level, from the table if it is listed, since it may have been rounded."""
        table, times, expected = self._table, timesteps.cpu().flatten().double(), self._index_of(None)
        sigmas = self._stock.sigma_at(times) * self._levels.shift
        for time in filter(table.lists, times.unique()):
            sigmas[times == time] = table.sigmas[table.index(time, expected)]
        return sigmas

    def _begin(self, first: int, x: Tensor, eta: float | None) -> Trajectory:
        """Start a trajectory at step `first`, which for img2img is partway through the grid."""
        solver, sigmas = self.solver, self._table.grid[first:]
        if self._is_tuned and not self._fits(shape=list(x.shape[1:]), first_step=first, **self._guidance()):
            solver, self._is_tuned = self.untuned.solver, False
        if isinstance(solver, Churn):  # s_churn is divided among the steps, and the timesteps assume all of them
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
        """Check that the tuning applies. If the user `listed` noise levels, it must record those it replaced."""
        sigmas, replaced = self._levels.sigmas, tuned.purpose.get("sigmas")
        if not self._fits(steps="listed noise levels" if listed and not replaced else len(sigmas) - 1, mu=mu):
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
        """Return a source of noise. Without a generator the latent seeds one, so that the pipeline's seed decides."""

        def draw(x: Tensor) -> Tensor:
            if given is not None:
                return self._state(given)
            if not (generator or self._generator):
                self._generator = torch.Generator().manual_seed(zlib.crc32(latent.numpy(force=True).tobytes()))
            return randn_tensor(x.shape, generator or self._generator, x.device, x.dtype)

        return draw

    def _state(self, latent: Tensor) -> Tensor:
        """Convert between Flux's packed [B, tokens, channels] and the solvers' channels-first layout, either way."""
        return at_least_float32(latent.mT if self._stock.is_flow and latent.ndim == 3 else latent)
