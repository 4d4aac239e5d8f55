"""Translating a diffusers scheduler's config into a noise schedule and a preconditioning."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sigmaspace.errors import InputError, require_extra
from sigmaspace.maths import grids, preconditioning, schedules, solvers
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.maths.schedules import Schedule
from sigmaspace.recipes import default_grids, default_solvers
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import register

VP: tuple[str, ...] = (
    "DDPM",
    "DDPMParallel",
    "DDIM",
    "DDIMParallel",
    "PNDM",
    "RePaint",
    "EulerDiscrete",
    "EulerAncestralDiscrete",
)
VP += ("HeunDiscrete", "LMSDiscrete", "KDPM2Discrete", "KDPM2AncestralDiscrete", "DEISMultistep", "UniPCMultistep")
VP += ("DPMSolverMultistep", "DPMSolverSinglestep", "DPMSolverSDE", "SASolver")
#: These need packages that diffusers does not install, and have the same noise levels as their substitutes.
SUBSTITUTES = {
    "LMSDiscrete": "EulerDiscrete",
    "DPMSolverSDE": "HeunDiscrete",
    "CosineDPMSolverMultistep": "EDMDPMSolverMultistep",
}
EDM_DEFAULTS = {"sigma_min": 0.002, "sigma_max": 80.0, "sigma_data": 0.5, "prediction_type": "epsilon"}
EDM = {
    "EDMEuler": EDM_DEFAULTS,
    "EDMDPMSolverMultistep": EDM_DEFAULTS,
    "CosineDPMSolverMultistep": {
        "sigma_min": 0.3,
        "sigma_max": 500.0,
        "sigma_data": 1.0,
        "sigma_schedule": "exponential",
        "prediction_type": "v_prediction",
    },
}
FLOW = ("FlowMatchEulerDiscrete", "FlowMatchHeunDiscrete")
READABLE = [f"{name}Scheduler" for name in (*VP, *EDM, *FLOW, "ScoreSdeVe")]
PREDICTIONS = {"epsilon": preconditioning.Epsilon, "v_prediction": preconditioning.V, "sample": preconditioning.X0}
# The cap on sigma_max for sampling. Cosine and zero-SNR tables reach sigma in the thousands, and the error of an
# epsilon prediction is multiplied by sigma.
SIGMA_MAX_CAP = 160.0
#: A stand-in for flow matching's t = 1, where sigma is infinite.
LAST_FLOW_TIME = 0.9999
MAX_TIMESTEPS = 100_000


@register("diffusers-edm")
@dataclass(frozen=True)
class DiffusersEDM(preconditioning.EDM):
    """EDM preconditioning as in diffusers, whose v-prediction negates c_out and whose cosine c_noise is an angle."""

    negated: bool = False
    angle: bool = False

    def c_out(self, sigma: Tensor) -> Tensor:
        return -super().c_out(sigma) if self.negated else super().c_out(sigma)

    def c_noise(self, sigma: Tensor) -> Tensor:
        return sigma.atan() * 2 / math.pi if self.angle else super().c_noise(sigma)


@register("diffusers-ve")
@dataclass(frozen=True)
class DiffusersVE(Preconditioning):
    """The preconditioning of diffusers' score SDE models: F is the score of the unscaled state, and c_noise = sigma."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma**2

    def c_noise(self, sigma: Tensor) -> Tensor:
        return sigma


class Convention(NamedTuple):
    """How to interpret a checkpoint's network. `paper_sampler` is the sampler that its family was published with."""

    schedule: Schedule
    preconditioning: Preconditioning
    sigma_data: float
    paper_sampler: Sampler
    highest_start: float = SIGMA_MAX_CAP

    @property
    def sampler(self) -> Sampler:
        low, high = self.schedule.sigma_range
        # VE networks see pixels from 0 to 1, for which the budget grid's lowest noise level is too high.
        grid = grids.Karras() if isinstance(self.schedule, schedules.VE) else default_grids.Budget()
        return Sampler(default_solvers.UniPCAuto(), grid, schedules.EDM(), low, min(high, self.highest_start), steps=20)


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turn any exception into `InputError`, since diffusers validates few settings and a bad one can raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {error}") from error


def stock_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stock scheduler's settings and class name, even from a `DiffusersScheduler` config.

    A stock scheduler that was built from such a config keeps its extra keys, which are then ignored.
    """
    name = config.get("_class_name")
    if "source" in config and name not in dir(require_extra("diffusers", "diffusers")):
        name = config["source"]
    settings = {key: value for key, value in config.items() if key not in ("solver", "grid", "source")}
    return settings | {"_class_name": name or _infer_name(config)}


def arguments(name: str) -> set[str]:
    """Return the names of the settings that a diffusers scheduler accepts."""
    return set(inspect.signature(getattr(require_extra("diffusers", "diffusers"), name)).parameters)


def _infer_name(config: Mapping[str, Any]) -> str:
    """Infer the class of a scheduler built in code, whose config has no name but starts with all its arguments."""
    keys = [key for key in config if key[0] != "_"]
    taken = {
        name: arguments(name) for name in dir(require_extra("diffusers", "diffusers")) if name.endswith("Scheduler")
    }
    if not (fitting := [name for name in taken if taken[name] <= config.keys()]):
        raise InputError("These settings do not say which scheduler they are for. Add its name as _class_name.")
    leading = [name for name in fitting if taken[name] == {*keys[: len(taken[name])]}]
    return max(leading or fitting, key=lambda name: (len(taken[name]), name in READABLE, -len(name)))


def convention(settings: Mapping[str, Any]) -> Convention:
    """Interpret a scheduler's settings by its class, since "epsilon" means different things to VP and to EDM."""
    if (name := settings["_class_name"]) not in READABLE:
        raise InputError(
            f"Checkpoints for {name} cannot be read as denoisers. The supported schedulers are: {', '.join(READABLE)}."
        )
    count = settings.get("num_train_timesteps", 1000)
    if not (isinstance(count, int) and 2 <= count <= MAX_TIMESTEPS):
        raise InputError(f"num_train_timesteps must be a whole number from 2 to {MAX_TIMESTEPS:,}, not {count!r}.")
    family = name.removesuffix("Scheduler")
    with refusing(f"The settings of this {name} cannot be read"):
        if family in FLOW or settings.get("prediction_type") == "flow_prediction":
            result = _flow(settings)
        elif family in EDM:
            result = _edm({**EDM[family], **settings}, angle=family.startswith("Cosine"))
        else:
            result = _vp(family, settings) if family in VP else _ve(settings)
        result.schedule.check()
    return result


def stock(settings: Mapping[str, Any]) -> Any:
    """Build the stock diffusers scheduler. `from_config` would drop settings that another class left at defaults."""
    family = settings["_class_name"].removesuffix("Scheduler")
    name, settings = f"{SUBSTITUTES.get(family, family)}Scheduler", {**EDM.get(family, {}), **settings}
    scheduler = getattr(require_extra("diffusers", "diffusers"), name)
    with refusing(f"diffusers cannot build this {family}Scheduler"):
        return scheduler(**{key: settings[key] for key in arguments(name) if key in settings})


def keeps_latent_unscaled(scheduler: Any) -> bool:
    """Return whether a stock scheduler's latent is x itself, as Euler's is, rather than c_in x, as DDIM's is."""
    return isinstance(getattr(type(scheduler), "init_noise_sigma", None), property)


def _vp(name: str, config: Mapping[str, Any]) -> Convention:
    # Each class has its own defaults for missing keys, so it is asked for its own table.
    scheduler = stock({**config, "use_beta_sigmas": False})  # those need SciPy, and leave the table as it is
    kind = config.get("prediction_type", "epsilon").removeprefix("original_")
    if kind not in PREDICTIONS or config.get("use_flow_sigmas"):
        raise InputError(
            f"The prediction type '{kind}' of this {name}Scheduler cannot be read on its noise levels. Set "
            f"prediction_type to one of {', '.join(PREDICTIONS)} without use_flow_sigmas, or to flow_prediction."
        )
    signal = scheduler.alphas_cumprod.double()
    if scheduler.betas[-1] >= 1:
        if kind == "epsilon":
            raise InputError(
                "The checkpoint uses epsilon prediction on a schedule that ends at zero SNR, where epsilon says "
                "nothing about the data. Set rescale_betas_zero_snr to false if it was trained without it."
            )
        signal = signal[:-1]  # the last noise level is infinite
    table = schedules.Table((1 - signal / torch.cat([signal.new_ones(1), signal[:-1]])).tolist())
    continuous = kind == "v_prediction" and scheduler.config.get("timestep_type") == "continuous"
    ancestral = Sampler(solvers.DDPM(), grids.Uniform(table), table, *table.sigma_range, len(signal), clamp=True)
    result = Convention(table, PREDICTIONS[kind](table, None if continuous else 1), 1.0, ancestral)
    declared = [scheduler.config.get(end) for end in ("sigma_min", "sigma_max")]
    if not (continuous and any(declared)):
        return result
    # With c_noise = ln(sigma) / 4, the network is not restricted to the table's noise levels.
    low, high = (end or tabled for end, tabled in zip(declared, table.sigma_range, strict=True))
    euler = Sampler(solvers.Euler(), grids.Karras(), schedule := schedules.EDM(low, high), low, high, 25)
    return result._replace(schedule=schedule, paper_sampler=euler, highest_start=high)


def _edm(config: Mapping[str, Any], angle: bool) -> Convention:
    if (kind := config["prediction_type"]) not in ("epsilon", "v_prediction"):
        raise InputError(
            f"The prediction type '{kind}' has no meaning for an EDM scheduler. Set prediction_type to epsilon or "
            "v_prediction."
        )
    schedule, sigma_data = schedules.EDM(config["sigma_min"], config["sigma_max"]), config["sigma_data"]
    heun = Sampler(solvers.Heun(), grids.Karras(config.get("rho", 7.0)), schedule, *schedule.sigma_range, 18)
    return Convention(schedule, DiffusersEDM(sigma_data, kind == "v_prediction", angle), sigma_data, heun)


def _flow(config: Mapping[str, Any]) -> Convention:
    if config.get("invert_sigmas"):
        raise InputError(
            "This scheduler runs time backwards (invert_sigmas), which cannot be read. Keep diffusers' own scheduler "
            "for this model."
        )
    count = config.get("num_train_timesteps", 1000)
    schedule = schedules.Flow(1 / count, LAST_FLOW_TIME)
    euler = Sampler(solvers.Euler(), grids.Uniform(schedule), schedule, *schedule.sigma_range, 100)
    return Convention(schedule, preconditioning.Flow(schedules.Flow(), count), 1.0, euler)


def _ve(config: Mapping[str, Any]) -> Convention:
    schedule = schedules.VE(config.get("sigma_min", 0.01) ** 2, config.get("sigma_max", 1348.0) ** 2)
    euler = Sampler(solvers.Euler(), grids.VE(), schedule, *schedule.sigma_range, 1000)
    return Convention(schedule, DiffusersVE(), 0.5, euler)
