"""Queries to the stock diffusers scheduler, which decides everything except the solver."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sigmaspace.errors import InputError
from sigmaspace.maths import grids, schedules
from sigmaspace.maths.calculus import interpolate
from sigmaspace.maths.tensors import flat, per_example
from sigmaspace.published.conventions import convention, keeps_latent_unscaled, refusing, stock

#: A finite stand-in for pure noise. Its flow time is exact in float32, and a larger value would lose digits.
INFINITE_SIGMA = 4095.0
OWN_LOOPS = ("ScoreSdeVeScheduler", "RePaintScheduler")


class Levels(NamedTuple):
    """The noise levels and timesteps of n steps.

    Attributes:
        sigmas: The noise levels of x = y + sigma noise, [n + 1]. The last may be zero, or repeat the one before.
        timesteps: The network's timesteps, [n]. Some are rounded, so they need not match `sigmas` exactly.
        stated: The stock scheduler's own form of `sigmas`, [n + 1], which for flow matching is the time t.
        init_noise_sigma: The stock scheduler's value, if the noise levels are its own.
        shift: The ratio of the noise levels to those that the timesteps imply.
    """

    sigmas: Tensor
    timesteps: Tensor
    stated: Tensor
    init_noise_sigma: float | None = None
    shift: float = 1.0


class Stock:
    """A stock diffusers scheduler, which supplies the noise levels and never takes a step."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.name, self.convention = settings["_class_name"], convention(settings)
        if self.name in OWN_LOOPS:
            raise InputError(
                f"{self.name}'s pipeline has its own sampling loop, so its scheduler cannot be replaced. Open its "
                "checkpoint with sigmaspace.load."
            )
        self.scheduler, self._settings = stock(settings), dict(settings)
        self.is_flow = isinstance(self.convention.schedule, schedules.Flow)
        if self.is_flow and not (self.name.startswith("FlowMatch") or self.scheduler.config.get("use_flow_sigmas")):
            raise InputError(
                f"In a {self.name}, prediction_type 'flow_prediction' needs use_flow_sigmas. Set use_flow_sigmas=True."
            )
        self.is_ddim = self.name.startswith("DDIM")
        self.unscaled = keeps_latent_unscaled(self.scheduler)

    def follow(self, config: Mapping[str, Any]) -> None:
        """Apply later changes to the config, such as those that Stable Diffusion's constructor makes."""
        settings = {key: getattr(config, key) for key in self.scheduler.config if key in config and key[0] != "_"}
        if settings.get("prediction_type") != self.scheduler.config.get("prediction_type"):
            changed = Stock(self._settings | {"prediction_type": settings["prediction_type"]})
            if changed.is_flow != self.is_flow:
                raise InputError(
                    "prediction_type cannot change to or from flow matching. Make a new scheduler with from_config."
                )
            self.convention = changed.convention
        # PNDM's Runge-Kutta steps are part of its solver.
        self.scheduler.register_to_config(
            **settings | ({"skip_prk_steps": True} if "skip_prk_steps" in settings else {})
        )

    def levels(self, steps: int | None, timesteps: Any, sigmas: Any, mu: float | None) -> Levels:
        """Return the stock scheduler's noise levels. Listed values that it does not accept are converted here."""
        listed = {"timesteps": timesteps, "sigmas": sigmas}
        asked: dict[str, Any] = {
            name: np.array([float(value) for value in values]) for name, values in listed.items() if values is not None
        }
        scheduler = self.scheduler
        if not self._takes(asked):
            if not self.is_flow:
                own = self.sigma_at(torch.tensor(asked["timesteps"])) if "timesteps" in asked else asked["sigmas"]
                return self.own(torch.tensor([*grids.Listed(own.tolist()).sigmas, 0.0]))
            shift = {"shift": scheduler.config.get("flow_shift", 1.0)}
            scheduler = stock(shift | dict(scheduler.config) | {"_class_name": "FlowMatchEulerDiscreteScheduler"})
        if self.name == "EDMEulerScheduler" and asked:
            asked["sigmas"] = torch.tensor(asked["sigmas"])
        shifting = {"mu": mu} if scheduler.config.get("use_dynamic_shifting") else {}
        with refusing(f"{self.name} cannot set these timesteps"):
            scheduler.set_timesteps(**(asked or {"num_inference_steps": steps}), **shifting)
            levels = self._read(scheduler)
        drops = -levels.sigmas.diff()
        if not (levels.sigmas.isfinite().all() and (drops[:-1] > 0).all() and levels.sigmas[-1] >= 0):
            chosen = [key for key, value in scheduler.config.items() if key.startswith(("use_", "rescale")) and value]
            raise InputError(
                f"The {len(drops)} noise levels of this {' with '.join([self.name, *chosen])} are not strictly "
                "decreasing. Use fewer steps, change those settings, or give a grid."
            )
        return levels._replace(shift=self._shift(levels)) if self.is_flow and "timesteps" in asked else levels

    def own(self, sigmas: Tensor, shift: float = 1.0) -> Levels:
        """Express custom noise levels in the stock scheduler's timesteps and sigmas."""
        exact = sigmas.float().double()
        timesteps = self.convention.preconditioning.c_noise(exact[:-1] / shift)
        stated = schedules.Flow().time(exact) if self.is_flow else exact
        return Levels(exact.float(), timesteps.float(), stated.float(), shift=shift)

    def sigma_at(self, timesteps: Tensor) -> Tensor:
        """Return the noise level of each timestep, on the CPU. This inverts c_noise."""
        schedule, timesteps = self.convention.schedule, timesteps.cpu().double()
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

    def _takes(self, asked: Mapping[str, np.ndarray]) -> bool:
        if "sigmas" in asked and not self.is_flow and self.name != "EulerDiscreteScheduler":
            # EDMEuler's are a ramp that rises from 0 to 1.
            return self.name == "EDMEulerScheduler" and asked["sigmas"][0] < asked["sigmas"][-1]
        return asked.keys() <= inspect.signature(self.scheduler.set_timesteps).parameters.keys()

    def _read(self, scheduler: Any) -> Levels:
        """Read one noise level per step, without those that the stock solver adds for its intermediate stages."""
        timesteps = scheduler.timesteps[:: scheduler.order]
        if self.name == "PNDMScheduler":  # it lists its second timestep twice
            timesteps = torch.cat([timesteps[:1], timesteps[2:]])
        if hasattr(scheduler, "sigmas"):
            count = len(scheduler.timesteps)
            stated = torch.cat([scheduler.sigmas[: count : scheduler.order], scheduler.sigmas[count, None]])
        else:
            final = torch.as_tensor(getattr(scheduler, "final_alpha_cumprod", 1.0))
            stated = (1 / torch.cat([scheduler.alphas_cumprod[timesteps], final[None]]).double() - 1).sqrt()
        sigmas = schedules.Flow().sigma(stated.double()) if self.is_flow else stated.double()
        if self.is_flow or sigmas[0].isinf():
            sigmas[0] = sigmas[0].clamp(max=max(INFINITE_SIGMA, 2 * float(sigmas[1])))
        if self.name.startswith("Cosine"):  # its substitute scheduler has a different c_noise
            timesteps = self.own(sigmas).timesteps
        stated = stated if self.is_flow else sigmas
        return Levels(sigmas.float(), timesteps, stated.float(), float(getattr(scheduler, "init_noise_sigma", 1.0)))

    def _shift(self, levels: Levels) -> float:
        """Measure the shift of a model such as CogView4, whose network gets the timesteps from before the shift."""
        ratios = (levels.sigmas[:-1] / self.sigma_at(levels.timesteps))[levels.sigmas[:-1] < INFINITE_SIGMA]
        return float(ratios.median()) if len(ratios) else 1.0
