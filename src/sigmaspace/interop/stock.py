"""Queries to the stock diffusers scheduler, which decides everything except the solver."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths import grids, schedules
from sigmaspace.maths.calculus import interpolate
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.published.conventions import convention_of
from sigmaspace.published.schedulers import (
    SchedulerSettings,
    StockScheduler,
    build_scheduler,
    keeps_latent_unscaled,
    refusing,
)

#: A finite stand-in for pure noise. Its flow time is exact in float32, and a larger value would lose digits.
INFINITE_SIGMA = 4095.0
#: The pipelines of these schedulers do not call `step` once for each timestep.
WITH_OWN_LOOP = ("ScoreSdeVeScheduler", "RePaintScheduler")


class LevelRequest(NamedTuple):
    """The arguments of `set_timesteps`: a number of steps, or lists of levels, and a flow's dynamic shift `mu`."""

    steps: int | None
    timesteps: Sequence[float] | None
    sigmas: Sequence[float] | None
    mu: float | None

    @property
    def is_listed(self) -> bool:
        return self.timesteps is not None or self.sigmas is not None


class Levels(NamedTuple):
    """The noise levels and timesteps of n steps.

    Attributes:
        sigmas: The noise levels of x = y + sigma noise, [n + 1]. The last may be zero, or repeat the one before.
        timesteps: The network's timesteps, [n]. Some are rounded, so they need not match `sigmas` exactly.
        stock_sigmas: The stock scheduler's own form of `sigmas`, [n + 1], which for flow matching is the time t.
        init_noise_sigma: The stock scheduler's value if the noise levels are its own, and otherwise None.
        shift: The ratio of the noise levels to those that the timesteps imply.
    """

    sigmas: Tensor
    timesteps: Tensor
    stock_sigmas: Tensor
    init_noise_sigma: float | None = None
    shift: float = 1.0

    @property
    def are_stock(self) -> bool:
        return bool(self.init_noise_sigma)


class Stock:
    """A stock diffusers scheduler, which supplies the noise levels and never takes a step."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self.name: str = settings["_class_name"]
        self.convention = convention_of(settings)
        if self.name in WITH_OWN_LOOP:
            raise InputError(
                f"{self.name}'s pipeline has its own sampling loop, so its scheduler cannot be replaced. Open its "
                "checkpoint with sigmaspace.load."
            )
        self.scheduler = build_scheduler(settings)
        self.settings = dict(settings)
        self.is_flow = self.convention.is_flow
        self.is_ddim = self.name.startswith("DDIM")
        self.keeps_latent_unscaled = keeps_latent_unscaled(self.scheduler)
        if self.is_flow and not (self.name.startswith("FlowMatch") or self.scheduler.config.get("use_flow_sigmas")):
            raise InputError(
                f"In a {self.name}, prediction_type 'flow_prediction' needs use_flow_sigmas. Set use_flow_sigmas=True."
            )

    def follow(self, config: Mapping[str, Any]) -> None:
        """Apply later changes to the config, such as those that Stable Diffusion's constructor makes."""
        keys = [key for key in self.scheduler.config if key in config and not key.startswith("_")]
        settings = {key: getattr(config, key) for key in keys}
        if settings.get("prediction_type") != self.scheduler.config.get("prediction_type"):
            changed = Stock(self.settings | {"prediction_type": settings["prediction_type"]})
            if changed.is_flow != self.is_flow:
                raise InputError(
                    "prediction_type cannot change to or from flow matching. Make a new scheduler with from_config."
                )
            self.convention = changed.convention
        if "skip_prk_steps" in settings:
            settings["skip_prk_steps"] = True  # PNDM's Runge-Kutta steps are part of its solver
        self.scheduler.register_to_config(**settings)

    def levels(self, request: LevelRequest) -> Levels:
        """Return the stock scheduler's noise levels. Listed values that it does not accept are converted here."""
        lists = _lists_in(request)
        scheduler = self.scheduler
        if not self._accepts(lists):
            if not self.is_flow:
                return self._listed_levels(lists)
            scheduler = self._as_flow_euler()

        arguments = dict(lists) or {"num_inference_steps": request.steps}
        if self.name == "EDMEulerScheduler" and lists:
            arguments["sigmas"] = torch.tensor(lists["sigmas"])
        if scheduler.config.get("use_dynamic_shifting"):
            arguments["mu"] = request.mu
        with refusing(f"{self.name} cannot set these timesteps"):
            scheduler.set_timesteps(**arguments)
            levels = self._read_levels(scheduler)
        self._require_decreasing(levels.sigmas, scheduler)
        if self.is_flow and "timesteps" in lists:
            return levels._replace(shift=self._measure_shift(levels))
        return levels

    def custom_levels(self, sigmas: Tensor, shift: float = 1.0) -> Levels:
        """Express any noise levels in the stock scheduler's timesteps and sigmas."""
        sigmas = sigmas.float().double()
        timesteps = self.convention.preconditioning.c_noise(sigmas[:-1] / shift)
        stock_sigmas = schedules.Flow().time(sigmas) if self.is_flow else sigmas
        return Levels(sigmas.float(), timesteps.float(), stock_sigmas.float(), shift=shift)

    def sigma_at(self, timesteps: Tensor) -> Tensor:
        """Return the noise level of each timestep, on the CPU. This inverts c_noise."""
        schedule = self.convention.schedule
        timesteps = timesteps.cpu().double()
        if self.is_flow:
            return schedule.sigma(timesteps / self.scheduler.config.num_train_timesteps).clamp(max=INFINITE_SIGMA)
        if isinstance(schedule, schedules.Table):
            knots = schedule.sigmas
        else:
            knots = grids.Geometric()(4096, *schedule.sigma_range)[:-1].flip(0)
        return interpolate(timesteps, self.convention.preconditioning.c_noise(knots), knots.log()).exp()

    def clip(self, denoised: Tensor) -> Tensor:
        """Apply dynamic thresholding (Saharia et al. 2022, arXiv 2205.11487) or `clip_sample`, as configured."""
        config = self.scheduler.config
        if config.get("thresholding"):
            limits = flat(denoised).abs().quantile(config.dynamic_thresholding_ratio, dim=1)
            limits = per_example(limits.clamp(1, config.sample_max_value), denoised)
            return denoised.clamp(-limits, limits) / limits
        if config.get("clip_sample"):
            return denoised.clamp(-config.clip_sample_range, config.clip_sample_range)
        return denoised

    def _accepts(self, lists: Mapping[str, np.ndarray]) -> bool:
        """Return whether its `set_timesteps` takes these lists, and means by them what the pipeline does."""
        if "sigmas" in lists and not self.is_flow and self.name != "EulerDiscreteScheduler":
            is_rising = lists["sigmas"][0] < lists["sigmas"][-1]
            return self.name == "EDMEulerScheduler" and is_rising  # its "sigmas" are a ramp from 0 to 1
        return lists.keys() <= inspect.signature(self.scheduler.set_timesteps).parameters.keys()

    def _listed_levels(self, lists: Mapping[str, np.ndarray]) -> Levels:
        if "timesteps" in lists:
            sigmas = self.sigma_at(torch.tensor(lists["timesteps"])).tolist()
        else:
            sigmas = lists["sigmas"].tolist()
        return self.custom_levels(torch.tensor([*grids.Listed(sigmas).sigmas, 0.0]))

    def _as_flow_euler(self) -> StockScheduler:
        """Return the flow scheduler with the same shift, which takes any lists."""
        config = self.scheduler.config
        shift = config.get("flow_shift", 1.0)
        return build_scheduler({"shift": shift, **config, "_class_name": "FlowMatchEulerDiscreteScheduler"})

    def _read_levels(self, scheduler: StockScheduler) -> Levels:
        """Read one noise level per step, without those that the stock solver adds for its intermediate stages."""
        timesteps = scheduler.timesteps[:: scheduler.order]
        if self.name == "PNDMScheduler":  # it lists its second timestep twice
            timesteps = torch.cat([timesteps[:1], timesteps[2:]])
        stock_sigmas = _sigmas_of_steps(scheduler, timesteps)

        sigmas = stock_sigmas.double()
        if self.is_flow:
            sigmas = schedules.Flow().sigma(sigmas)
        if self.is_flow or sigmas[0].isinf():
            sigmas[0] = sigmas[0].clamp(max=max(INFINITE_SIGMA, 2 * float(sigmas[1])))
        if not self.is_flow:
            stock_sigmas = sigmas
        if self.name.startswith("Cosine"):  # its substitute scheduler has a different c_noise
            timesteps = self.custom_levels(sigmas).timesteps
        init_noise_sigma = float(getattr(scheduler, "init_noise_sigma", 1.0))
        return Levels(sigmas.float(), timesteps, stock_sigmas.float(), init_noise_sigma)

    def _require_decreasing(self, sigmas: Tensor, scheduler: StockScheduler) -> None:
        drops = -sigmas.diff()
        if sigmas.isfinite().all() and (drops[:-1] > 0).all() and sigmas[-1] >= 0:
            return
        switches = [key for key, value in scheduler.config.items() if key.startswith(("use_", "rescale")) and value]
        raise InputError(
            f"The {len(drops)} noise levels of this {' with '.join([self.name, *switches])} are not strictly "
            "decreasing. Use fewer steps, change those settings, or give a grid."
        )

    def _measure_shift(self, levels: Levels) -> float:
        """Measure the shift of a model such as CogView4, whose network gets the timesteps from before the shift."""
        sigmas = levels.sigmas[:-1]
        ratios = (sigmas / self.sigma_at(levels.timesteps))[sigmas < INFINITE_SIGMA]
        if len(ratios) == 0:
            return 1.0
        return float(ratios.median())


def _lists_in(request: LevelRequest) -> dict[str, Any]:
    """Return the lists that were given as arrays, by their names in `set_timesteps`."""
    lists = {}
    for name, values in (("timesteps", request.timesteps), ("sigmas", request.sigmas)):
        if values is not None:
            lists[name] = np.array([float(value) for value in values])
    return lists


def _sigmas_of_steps(scheduler: StockScheduler, timesteps: Tensor) -> Tensor:
    """Return the scheduler's own sigma at the start of each step, and at the end. Older ones have only alphas."""
    if hasattr(scheduler, "sigmas"):
        end = len(scheduler.timesteps)
        return torch.cat([scheduler.sigmas[: end : scheduler.order], scheduler.sigmas[end, None]])
    final_alpha_bar = torch.as_tensor(getattr(scheduler, "final_alpha_cumprod", 1.0))
    alpha_bars = torch.cat([scheduler.alphas_cumprod[timesteps], final_alpha_bar[None]])
    return (1 / alpha_bars.double() - 1).sqrt()
