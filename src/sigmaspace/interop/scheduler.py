"""A diffusers scheduler that drives sigmaspace's solvers from inside a pipeline's own loop."""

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
from sigmaspace.interop import fallback, saving
from sigmaspace.interop.config import DEFAULTED_KEY, check_overrides, stock_config
from sigmaspace.interop.stock import LevelRequest, Levels, Stock
from sigmaspace.interop.timetable import Timestep, Timetable
from sigmaspace.interop.trajectory import Trajectory, WithEta
from sigmaspace.maths.integration import Noise
from sigmaspace.maths.solvers import Churn, Solver
from sigmaspace.maths.tensors import at_least_float32, per_example
from sigmaspace.model.tuned_sampler import TunedSampler
from sigmaspace.published.conventions import Convention
from sigmaspace.published.schedulers import stock_settings
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create
from sigmaspace.store import migrations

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

#: One generator for the batch, or one for each sample.
Generators = torch.Generator | list[torch.Generator]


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
        if source:
            config["_class_name"] = source
        self._stock = Stock(stock_settings(config))
        settings = stock_config(self._stock, config)
        name = type(self).__name__
        self.register_to_config(solver=solver, grid=grid, source=self._stock.name, **settings, _class_name=name)
        self.untuned = self._untuned_sampler(solver, grid)
        #: Whether the pipeline's latent is x itself, rather than c_in x. Only the calls that it makes show which.
        self._is_latent_unscaled = False
        self._has_scaled_input = False
        self._step_index: int | None = None
        self._trajectory: Trajectory | None = None
        self._own_generator: torch.Generator | None = None

        # Invalid settings are refused here, rather than later in the pipeline.
        steps = self.untuned.steps
        if not grid:
            steps = min(steps, self.config.num_train_timesteps - 1)
        self.set_timesteps(steps, mu=1.0)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], return_unused_kwargs: bool = False, **options: Any) -> Any:
        """Build a scheduler from any supported diffusers scheduler's config, with `options` as overrides."""
        if "source" in config and config.get("_class_name") in dir(diffusers):
            config = stock_settings(config)
        defaulted = [key for key in config.get(DEFAULTED_KEY, ()) if key not in options]
        scheduler = cls(**{**config, **options, DEFAULTED_KEY: defaulted})
        check_overrides(scheduler._stock, options)
        if return_unused_kwargs:
            return scheduler, {}
        return scheduler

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
        config = migrations.scheduler_config(config)
        scheduler = cls.from_config(config, **overrides)
        scheduler.tuned = saving.read_tuned(config, path, subfolder, options)
        if return_unused_kwargs:
            return scheduler, {}
        return scheduler

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """Save the config and any tuned sampler to a folder, replacing a tuned sampler saved there earlier."""
        folder = Path(save_directory)
        earlier = saving.saved_sampler(folder / self.config_name)
        saving.write_companions(folder, self.tuned)
        super().save_pretrained(save_directory, **options)
        if earlier and earlier.name != saving.tuned_file_name(self.tuned):
            earlier.unlink()

    def to_json_file(self, json_file_path: str | os.PathLike[str]) -> None:
        """Write the config atomically as JSON, including the name of the tuned sampler's file."""
        config = json.loads(self.to_json_string())
        config[saving.TUNED_KEY] = saving.tuned_file_name(self.tuned)
        config["_format_version"] = migrations.VERSION
        with atomic(Path(json_file_path)) as file:
            file.write(json.dumps(config, indent=2).encode())

    def __getattr__(self, name: str) -> Any:
        if name in STOCK_ATTRIBUTES:
            return getattr(self._stock.scheduler, name)
        return super().__getattr__(name)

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
        self._is_latent_unscaled = self._stock.keeps_latent_unscaled
        starts_as_stock = not self._is_tuned and self._table.sigmas[0] == self._levels.sigmas[0]
        if starts_as_stock and self._levels.init_noise_sigma:
            return self._levels.init_noise_sigma
        if self._is_latent_unscaled:
            return 1 / self._table.c_in[0]
        return 1.0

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
        request = LevelRequest(num_inference_steps, timesteps, sigmas, mu)
        self._levels = self._untuned_levels(request)
        self._stopped_at = self._step_index
        self._step_index = None
        self._has_scaled_input = False
        self.begin_index = 0

        self._choose_table(request)
        dtype = torch.float32 if self._is_tuned else None
        self.timesteps = self._table.timesteps.to(device, dtype, copy=True)
        self.num_inference_steps = len(self._table.grid) - 1
        # A pipeline that lists its noise levels counts each timestep as a step when it finds where img2img starts.
        self.order = 1 if request.is_listed else self._table.cost

    def set_begin_index(self, begin_index: int = 0) -> None:
        """Set the index in `timesteps` at which sampling starts, as img2img (SDEdit) pipelines do."""
        self.begin_index = begin_index
        self._is_latent_unscaled = self._stock.keeps_latent_unscaled
        # A refiner continues from where the last call stopped, on that call's noise levels.
        if begin_index and begin_index != self._stopped_at:
            self._leave_tuned_levels()

    def scale_model_input(self, sample: Tensor, timestep: Timestep | None = None) -> Tensor:
        """Scale the latent by c_in for the network, if the stock scheduler would."""
        if not self._stock.keeps_latent_unscaled:
            return sample
        index = self._index_of(timestep)
        self._has_scaled_input = True
        if index > 0 and not self._is_running:  # a latent that is handed over midway is at the stock scheduler's scale
            self._is_latent_unscaled = True
        if self._is_latent_unscaled:
            return sample * self._table.c_in[index]
        return sample

    def add_noise(self, original_samples: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """Add `noise` to clean samples at the noise levels of `timesteps`, following the forward process."""
        self._is_latent_unscaled = self._stock.keeps_latent_unscaled
        timesteps = torch.as_tensor(timesteps).cpu().flatten()
        if not self._is_running and len(timesteps.unique()) == 1 and self._table.lists(timesteps[0]):
            timesteps = self._start_img2img(timesteps[0])
        sigma = per_example(self._sigma_at(timesteps), noise)
        if self._is_latent_unscaled:
            scale = torch.ones_like(sigma)
        else:
            scale = self.convention.preconditioning.c_in(sigma)
        signal_weight = scale.to(noise.dtype).to(noise.device)
        noise_weight = (scale * sigma).to(noise.dtype).to(noise.device)
        return signal_weight * original_samples + noise_weight * noise

    def scale_noise(self, sample: Tensor, timestep: Tensor, noise: Tensor) -> Tensor:
        """Add noise as `add_noise` does, under the name and argument order of flow-matching schedulers."""
        return self.add_noise(sample, noise, timestep)

    def step(
        self,
        model_output: Tensor,
        timestep: Timestep,
        sample: Tensor,
        generator: Generators | None = None,
        return_dict: bool = True,
        *,
        eta: float | None = 0.0,
        use_clipped_model_output: bool | None = False,
        variance_noise: Tensor | None = None,
        **others: object,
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
        refused = [name for name, value in others.items() if value is not None]
        if refused:
            raise InputError(
                f"DiffusersScheduler does not support {', '.join(refused)}. Remove that argument, or keep the stock "
                "scheduler."
            )
        index = self._index_of(timestep)
        table = self._table
        prediction = self._swap_layout(model_output[:, : sample.shape[1]])  # without any variances
        latent = self._swap_layout(sample)
        x = self._to_state(latent, index)

        if not self._is_running:
            self._trajectory = None
            self._own_generator = None
        if self._trajectory is None and index % table.cost == 0:
            self._trajectory = self._begin_trajectory(index // table.cost, x, eta)

        unclipped = self.convention.preconditioning.to_denoised(prediction, x, table.sigmas[index])
        denoised = self._clip(unclipped)
        if self._trajectory is None:  # img2img began between the stages of a step, so DDIM's step leads to the next
            x = denoised + table.sigmas[index + 1] / table.sigmas[index] * (x - denoised)
        else:
            if denoised is not unclipped and self._takes_ddim_steps and not use_clipped_model_output:
                x = x + denoised - unclipped  # which keeps the epsilon prediction from before clipping, as DDIM does
            x = self._trajectory.advance(x, denoised, self._noise_source(latent, generator, variance_noise))
        self._step_index = index + 1

        latent = self._to_latent(x, index + 1)
        results = [self._swap_layout(tensor).to(sample.dtype, copy=True).contiguous() for tensor in (latent, denoised)]
        if return_dict:
            return StepOutput(*results)
        return tuple(results)

    # Choosing the noise levels.

    def _untuned_sampler(self, solver: str, grid: str | None) -> Sampler:
        schedule = self.convention.schedule
        sampler = self.convention.sampler
        if self._stock.is_flow:
            sampler = replace(sampler, schedule=schedule)
        sampler = sampler.changed(solver=solver, grid=create("grid", grid, schedule=schedule))
        if sampler.solver.passes_inputs:
            raise InputError(
                f"The solver {solver} passes its network further inputs, which a pipeline cannot. Use another."
            )
        return sampler

    def _untuned_levels(self, request: LevelRequest) -> Levels:
        if self.config.grid and not request.is_listed:
            return self._stock.custom_levels(self.untuned.changed(steps=request.steps).sigmas)
        # A flow-matching pipeline passes sigmas even if the user does not, so a grid replaces those too.
        if self.config.grid and self._stock.is_flow and request.sigmas is not None:
            shift = 1.0
            if request.timesteps is not None:
                shift = self._stock.levels(request).shift
            return self._stock.custom_levels(self.untuned.changed(steps=len(request.sigmas)).sigmas, shift)
        return self._stock.levels(request)

    def _choose_table(self, request: LevelRequest) -> None:
        if self.tuned and self._tuning_suits_levels(self.tuned, request):
            self._use_table(self.tuned.sampler.solver, self.tuned.sampler.sigmas, is_tuned=True)
        else:
            self._use_table(self.untuned.solver, self._levels.sigmas, is_tuned=False)

    def _use_table(self, solver: Solver, grid: Tensor, is_tuned: bool) -> None:
        self._table = Timetable(self._stock, self._levels, solver, grid, self.untuned.schedule)
        self._is_tuned = is_tuned
        self.sigmas = self._table.stock_sigmas

    def _move_levels(self, grid: Tensor) -> None:
        """Switch to another grid. `timesteps` changes in place, since the pipeline already holds a slice of it."""
        self._use_table(self.untuned.solver, grid, is_tuned=False)
        self.timesteps.copy_(self._table.timesteps)

    def _start_img2img(self, timestep: Tensor) -> Tensor:
        """Move the start to where the stock scheduler's would be, and return its timestep."""
        index = self._table.index(timestep, self.begin_index)
        self._leave_tuned_levels()
        is_pndm = self._stock.name == "PNDMScheduler" and self.config.skip_prk_steps and self._levels.are_stock
        if is_pndm and self.begin_index >= 2 * self._table.cost:
            # PNDM lists its second timestep twice, which delays the rest by a step. The lowest noise level is dropped.
            sigmas = self._levels.sigmas
            self._move_levels(torch.cat([sigmas[:1], sigmas[:2].mean()[None], sigmas[1:-2], sigmas[-1:]]))
            index = self.begin_index
        return self._table.timesteps[index, None]

    def _sigma_at(self, timesteps: Tensor) -> Tensor:
        """Return each timestep's noise level, from the table if it is listed, since it may have been rounded."""
        timesteps = timesteps.double()
        expected = self._index_of(None)
        sigmas = self._stock.sigma_at(timesteps) * self._levels.shift
        for timestep in filter(self._table.lists, timesteps.unique()):
            sigmas[timesteps == timestep] = self._table.sigmas[self._table.index(timestep, expected)]
        return sigmas

    # Falling back from a tuning that was made for another job.

    def _tuning_suits_levels(self, tuned: TunedSampler, request: LevelRequest) -> bool:
        mismatch = fallback.mismatch_of_levels(tuned, request, self._levels, self._stock.is_flow)
        if mismatch is None and self.untuned.solver.cost != 1:  # it could not fall back on the same timesteps
            mismatch = fallback.mismatch_of(tuned, solver=self.config.solver)
        if mismatch:
            self._notify_of_fallback(mismatch)
        return mismatch is None

    def _tuning_suits_run(self, tuned: TunedSampler, first_step: int, x: Tensor) -> bool:
        mismatch = fallback.mismatch_of_run(tuned, first_step, x, self._guidance_scale())
        if mismatch:
            self._notify_of_fallback(mismatch)
        return mismatch is None

    def _guidance_scale(self) -> object:
        """Return the current scale of the pipeline that it was tuned in, if it is still that one's scheduler."""
        if self._pipeline is None:
            return None
        pipe = self._pipeline()
        if pipe is None or pipe.scheduler is not self:
            return None
        return getattr(pipe, "guidance_scale", None)

    def _leave_tuned_levels(self) -> None:
        if self._is_tuned:
            self._notify_of_fallback("to start from pure noise")
            self._move_levels(self._levels.sigmas)

    def _notify_of_fallback(self, purpose: str) -> None:
        notify(f"The scheduler was tuned {purpose}, so {self.config.solver} is used instead.")

    # Stepping.

    @property
    def _is_running(self) -> bool:
        return self._step_index is not None and self._step_index < len(self._table.timesteps)

    @property
    def _takes_ddim_steps(self) -> bool:
        return self._stock.is_ddim and self.solver.order == 1 and not self._is_tuned

    def _index_of(self, timestep: Timestep | None) -> int:
        """Find the evaluation's index by counting, since timesteps repeat. Only the first is looked up by timestep."""
        if self._step_index is not None and self._is_running:
            return self._step_index
        if timestep is None:
            return self.begin_index
        return self._table.index(timestep, self.begin_index)

    def _swap_layout(self, latent: Tensor) -> Tensor:
        """Convert between Flux's packed [B, tokens, channels] and the solvers' channels-first layout, either way."""
        if self._stock.is_flow and latent.ndim == 3:
            latent = latent.mT
        return at_least_float32(latent)

    def _to_state(self, latent: Tensor, index: int) -> Tensor:
        """Return the unscaled state x. It is always a copy, since the pipeline may edit its latent in place."""
        if self._is_latent_unscaled and not (self._has_scaled_input or self._is_running):
            # A loop that skips `scale_model_input` has unit-variance noise, as DDPM's has, or else a bug.
            if index == 0 and float(latent.square().mean()) * self._table.c_in[0] < 1:
                self._is_latent_unscaled = False
            else:
                name = self._stock.name
                notify(f"The latent is at {name}'s scale, so the network needs scale_model_input(latent, t).")
        if self._is_latent_unscaled:
            return latent.clone()
        return latent / self._table.c_in[index]

    def _to_latent(self, x: Tensor, index: int) -> Tensor:
        """Return a state at the pipeline's scale. The last is at the stock scheduler's."""
        is_unscaled = self._is_latent_unscaled if self._is_running else self._stock.keeps_latent_unscaled
        if is_unscaled:
            return x
        return x * self._table.c_in[index]

    def _begin_trajectory(self, first_step: int, x: Tensor, eta: float | None) -> Trajectory:
        """Start a trajectory at `first_step`, which for img2img is partway through the grid."""
        solver = self.solver
        sigmas = self._table.grid[first_step:]
        if self._is_tuned and self.tuned and not self._tuning_suits_run(self.tuned, first_step, x):
            solver = self.untuned.solver
            self._is_tuned = False
        if isinstance(solver, Churn):  # s_churn is divided among the steps, and the timesteps assume all of them
            solver = replace(solver, s_churn=solver.s_churn * (len(sigmas) - 1) / self.num_inference_steps)
        if eta and self._stock.is_ddim:
            solver = WithEta.of(solver, eta)
        elif eta:
            notify(f"{self._stock.name} ignores the pipeline's eta, and so does this. Give solver='ddim:eta={eta}'.")
        return Trajectory(solver, sigmas, self.untuned.schedule, x)

    def _clip(self, denoised: Tensor) -> Tensor:
        if self._is_tuned and self.tuned and not self.tuned.purpose.get("clipping"):
            return denoised  # as it was while the tuning was fitted
        return self._stock.clip(denoised)

    def _noise_source(self, latent: Tensor, generator: Generators | None, given: Tensor | None) -> Noise:
        """Without a generator the latent seeds one, so that the pipeline's seed still decides the result."""

        def draw(x: Tensor) -> Tensor:
            if given is not None:
                return self._swap_layout(given)
            if not (generator or self._own_generator):
                seed = zlib.crc32(latent.numpy(force=True).tobytes())
                self._own_generator = torch.Generator().manual_seed(seed)
            return randn_tensor(x.shape, generator or self._own_generator, x.device, x.dtype)

        return draw
