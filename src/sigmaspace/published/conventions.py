"""Translating a diffusers scheduler's settings into a noise schedule and a preconditioning."""

from typing import NamedTuple

import torch

from sigmaspace.errors import InputError
from sigmaspace.maths import grids, preconditioning, schedules, solvers
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.maths.schedules import Schedule
from sigmaspace.published.preconditionings import DiffusersEDM, DiffusersVE
from sigmaspace.published.schedulers import (
    EDM_SCHEDULERS,
    FLOW_SCHEDULERS,
    READABLE_SCHEDULERS,
    VP_SCHEDULERS,
    SchedulerSettings,
    StockScheduler,
    build_scheduler,
    refusing,
    with_edm_defaults,
)
from sigmaspace.recipes.grids import Budget
from sigmaspace.recipes.sampler import Sampler

#: What each `prediction_type` means for a scheduler with a table of betas.
VP_PREDICTIONS = {"epsilon": preconditioning.Epsilon, "v_prediction": preconditioning.V, "sample": preconditioning.X0}
#: Sampling starts no higher. Cosine and zero-SNR tables reach sigma in the thousands, and the error of an epsilon
#: prediction is multiplied by sigma.
SIGMA_MAX_CAP = 160.0
#: A stand-in for flow matching's t = 1, where sigma is infinite.
LAST_FLOW_TIME = 0.9999
MAX_TIMESTEPS = 100_000


class Convention(NamedTuple):
    """How to interpret a checkpoint's network. `paper_sampler` is the sampler that its family was published with."""

    schedule: Schedule
    preconditioning: Preconditioning
    sigma_data: float
    paper_sampler: Sampler
    highest_start: float = SIGMA_MAX_CAP

    @property
    def is_ve(self) -> bool:
        return isinstance(self.schedule, schedules.VE)

    @property
    def is_flow(self) -> bool:
        return isinstance(self.schedule, schedules.Flow)

    @property
    def sampler(self) -> Sampler:
        """Our own default sampler for such a network."""
        low, high = self.schedule.sigma_range
        # VE networks see pixels from 0 to 1, for which the budget grid's lowest noise level is too high.
        grid = grids.Karras() if self.is_ve else Budget()
        return Sampler(solvers.UniPCAuto(), grid, schedules.EDM(), low, min(high, self.highest_start), steps=20)


def convention_of(settings: SchedulerSettings) -> Convention:
    """Interpret a scheduler's settings by its class, since "epsilon" means different things to VP and to EDM."""
    name = settings["_class_name"]
    if name not in READABLE_SCHEDULERS:
        raise InputError(
            f"Checkpoints for {name} cannot be read as denoisers. "
            f"The supported schedulers are: {', '.join(READABLE_SCHEDULERS)}."
        )
    timesteps = settings.get("num_train_timesteps", 1000)
    if not (isinstance(timesteps, int) and 2 <= timesteps <= MAX_TIMESTEPS):
        raise InputError(f"num_train_timesteps must be a whole number from 2 to {MAX_TIMESTEPS:,}, not {timesteps!r}.")

    with refusing(f"The settings of this {name} cannot be read"):
        if name in FLOW_SCHEDULERS or settings.get("prediction_type") == "flow_prediction":
            convention = _flow_convention(settings, timesteps)
        elif name in EDM_SCHEDULERS:
            convention = _edm_convention(with_edm_defaults(settings))
        elif name in VP_SCHEDULERS:
            convention = _vp_convention(settings)
        else:
            convention = _ve_convention(settings)
        convention.schedule.check()
    return convention


def _vp_convention(settings: SchedulerSettings) -> Convention:
    # Each class has its own defaults for missing keys, so it is asked for its own table.
    # Beta sigmas need SciPy, and leave the table as it is.
    scheduler = build_scheduler({**settings, "use_beta_sigmas": False})
    prediction = settings.get("prediction_type", "epsilon").removeprefix("original_")
    if prediction not in VP_PREDICTIONS or settings.get("use_flow_sigmas"):
        raise InputError(
            f"The prediction type '{prediction}' of this {settings['_class_name']} cannot be read on its noise levels. "
            f"Set prediction_type to one of {', '.join(VP_PREDICTIONS)} without use_flow_sigmas, or to flow_prediction."
        )
    table = _table_of(scheduler, prediction)
    ancestral = Sampler(solvers.DDPM(), grids.Uniform(table), table, *table.sigma_range, len(table.betas), clamp=True)
    is_continuous = prediction == "v_prediction" and scheduler.config.get("timestep_type") == "continuous"
    if not is_continuous:
        return Convention(table, VP_PREDICTIONS[prediction](table, time_scale=1), 1.0, ancestral)

    # With c_noise = ln(sigma) / 4, the network is not restricted to the table's noise levels.
    continuous = preconditioning.V(table, time_scale=None)
    declared_low = scheduler.config.get("sigma_min")
    declared_high = scheduler.config.get("sigma_max")
    if not (declared_low or declared_high):
        return Convention(table, continuous, 1.0, ancestral)
    low = declared_low or table.sigma_range[0]
    high = declared_high or table.sigma_range[1]
    schedule = schedules.EDM(low, high)
    euler = Sampler(solvers.Euler(), grids.Karras(), schedule, low, high, steps=25)
    return Convention(schedule, continuous, 1.0, euler, highest_start=high)


def _table_of(scheduler: StockScheduler, prediction: str) -> schedules.Table:
    alpha_bars = scheduler.alphas_cumprod.double()
    if scheduler.betas[-1] >= 1:
        if prediction == "epsilon":
            raise InputError(
                "The checkpoint uses epsilon prediction on a schedule that ends at zero SNR, where epsilon says "
                "nothing about the data. Set rescale_betas_zero_snr to false if it was trained without it."
            )
        alpha_bars = alpha_bars[:-1]  # the last noise level is infinite
    previous = torch.cat([alpha_bars.new_ones(1), alpha_bars[:-1]])
    betas = 1 - alpha_bars / previous
    return schedules.Table(betas.tolist())


def _edm_convention(settings: SchedulerSettings) -> Convention:
    prediction = settings["prediction_type"]
    if prediction not in ("epsilon", "v_prediction"):
        raise InputError(
            f"The prediction type '{prediction}' has no meaning for an EDM scheduler. Set prediction_type to epsilon "
            "or v_prediction."
        )
    schedule = schedules.EDM(settings["sigma_min"], settings["sigma_max"])
    sigma_data = settings["sigma_data"]
    is_cosine = settings["_class_name"].startswith("Cosine")
    edm = DiffusersEDM(sigma_data, negated=prediction == "v_prediction", angle=is_cosine)
    heun = Sampler(solvers.Heun(), grids.Karras(settings.get("rho", 7.0)), schedule, *schedule.sigma_range, steps=18)
    return Convention(schedule, edm, sigma_data, heun)


def _flow_convention(settings: SchedulerSettings, timesteps: int) -> Convention:
    if settings.get("invert_sigmas"):
        raise InputError(
            "This scheduler runs time backwards (invert_sigmas), which cannot be read. Keep diffusers' own scheduler "
            "for this model."
        )
    schedule = schedules.Flow(1 / timesteps, LAST_FLOW_TIME)
    euler = Sampler(solvers.Euler(), grids.Uniform(schedule), schedule, *schedule.sigma_range, steps=100)
    return Convention(schedule, preconditioning.Flow(schedules.Flow(), timesteps), 1.0, euler)


def _ve_convention(settings: SchedulerSettings) -> Convention:
    sigma_min = settings.get("sigma_min", 0.01)
    sigma_max = settings.get("sigma_max", 1348.0)
    schedule = schedules.VE(sigma_min**2, sigma_max**2)  # whose time is the variance
    euler = Sampler(solvers.Euler(), grids.VE(), schedule, *schedule.sigma_range, steps=1000)
    return Convention(schedule, DiffusersVE(), 0.5, euler)
