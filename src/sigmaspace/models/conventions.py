"""What a diffusers scheduler's settings say that its network means."""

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
#: These need packages that diffusers does not install, and have the same noise levels as their stand-ins.
STAND_INS = {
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
# Cosine and zero-SNR tables climb into the thousands, where a noise estimate's error is multiplied by sigma.
HIGHEST_START = 160.0
#: Stands for the end of the straight path, where sigma is infinite.
LAST_FLOW_TIME = 0.9999
MOST_TIMESTEPS = 100_000


@register("diffusers-edm")
@dataclass(frozen=True)
class DiffusersEDM(preconditioning.EDM):
    """What diffusers calls v-prediction negates EDM's output. Its cosine scheduler tells the time as an angle."""

    negated: bool = False
    angle: bool = False

    def c_out(self, sigma: Tensor) -> Tensor:
        return -super().c_out(sigma) if self.negated else super().c_out(sigma)

    def c_noise(self, sigma: Tensor) -> Tensor:
        return sigma.atan() * 2 / math.pi if self.angle else super().c_noise(sigma)


@register("diffusers-ve")
@dataclass(frozen=True)
class DiffusersVE(Preconditioning):
    """F = the score of the unscaled state, and the network is told sigma itself."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma**2

    def c_noise(self, sigma: Tensor) -> Tensor:
        return sigma


class Convention(NamedTuple):
    """`paper_sampler` is the one that such networks were published with."""

    schedule: Schedule
    preconditioning: Preconditioning
    sigma_data: float
    paper_sampler: Sampler
    highest_start: float = HIGHEST_START

    @property
    def sampler(self) -> Sampler:
        low, high = self.schedule.sigma_range
        # VE networks see pixels from 0 to 1, for which the budget's grid stops too high.
        grid = grids.Karras() if isinstance(self.schedule, schedules.VE) else default_grids.Budget()
        return Sampler(default_solvers.UniPCAuto(), grid, schedules.EDM(), low, min(high, self.highest_start), steps=20)


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """diffusers checks few of its settings, so a wrong one can raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what}: {error}") from error


def stock_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of diffusers' own scheduler, with its name, even if they come from a `DiffusersScheduler`.

    A stock scheduler that was made from one of ours keeps our keys, which then say nothing about it.
    """
    name = config.get("_class_name")
    if "source" in config and name not in dir(require_extra("diffusers", "diffusers")):
        name = config["source"]
    settings = {key: value for key, value in config.items() if key not in ("solver", "grid", "source")}
    return settings | {"_class_name": name or _infer_name(config)}


def arguments(name: str) -> set[str]:
    """The settings that one of diffusers' schedulers takes."""
    return set(inspect.signature(getattr(require_extra("diffusers", "diffusers"), name)).parameters)


def _infer_name(config: Mapping[str, Any]) -> str:
    """A scheduler that was made in code leaves no name in its settings, but lists all its arguments, and first."""
    keys = [key for key in config if key[0] != "_"]
    taken = {
        name: arguments(name) for name in dir(require_extra("diffusers", "diffusers")) if name.endswith("Scheduler")
    }
    if not (fitting := [name for name in taken if taken[name] <= config.keys()]):
        raise InputError("These settings do not say which scheduler they are for. Add its name as _class_name.")
    leading = [name for name in fitting if taken[name] == {*keys[: len(taken[name])]}]
    return max(leading or fitting, key=lambda name: (len(taken[name]), name in READABLE, -len(name)))


def convention(settings: Mapping[str, Any]) -> Convention:
    """The family comes from the scheduler's class, since "epsilon" means one thing to VP and another to EDM."""
    if (name := settings["_class_name"]) not in READABLE:
        raise InputError(f"Checkpoints for {name} cannot be read as denoisers. These can: {', '.join(READABLE)}.")
    count = settings.get("num_train_timesteps", 1000)
    if not (isinstance(count, int) and 2 <= count <= MOST_TIMESTEPS):
        raise InputError(f"num_train_timesteps must be a whole number from 2 to {MOST_TIMESTEPS:,}, not {count!r}.")
    family = name.removesuffix("Scheduler")
    with refusing(f"The settings of this {name} cannot be read"):
        if family in FLOW or settings.get("prediction_type") == "flow_prediction":
            meaning = _flow(settings)
        elif family in EDM:
            meaning = _edm({**EDM[family], **settings}, angle=family.startswith("Cosine"))
        else:
            meaning = _vp(family, settings) if family in VP else _ve(settings)
        meaning.schedule.check()
    return meaning


def stock(settings: Mapping[str, Any]) -> Any:
    """diffusers' own scheduler. Its `from_config` would drop any setting that another class had left at a default."""
    family = settings["_class_name"].removesuffix("Scheduler")
    name, settings = f"{STAND_INS.get(family, family)}Scheduler", {**EDM.get(family, {}), **settings}
    scheduler = getattr(require_extra("diffusers", "diffusers"), name)
    with refusing(f"diffusers cannot build this {family}Scheduler"):
        return scheduler(**{key: settings[key] for key in arguments(name) if key in settings})


def keeps_latent_unscaled(scheduler: Any) -> bool:
    """Whether a stock scheduler's latent is x itself, as Euler's is. Otherwise it is c_in x, as DDIM's is."""
    return isinstance(getattr(type(scheduler), "init_noise_sigma", None), property)


def _vp(name: str, config: Mapping[str, Any]) -> Convention:
    # Each class has its own defaults for missing keys, so it is asked for its own table.
    scheduler = stock({**config, "use_beta_sigmas": False})  # those need SciPy, and leave the table as it is
    kind = config.get("prediction_type", "epsilon").removeprefix("original_")
    if kind not in PREDICTIONS or config.get("use_flow_sigmas"):
        raise InputError(f"The prediction type '{kind}' of this {name}Scheduler cannot be read on its levels.")
    signal = scheduler.alphas_cumprod.double()
    if scheduler.betas[-1] >= 1:
        if kind == "epsilon":
            raise InputError(
                "The checkpoint predicts noise on a table that ends at zero SNR, where noise says nothing about "
                "the data. Set rescale_betas_zero_snr to false if it was trained without it."
            )
        signal = signal[:-1]  # the last level is infinite
    table = schedules.Table((1 - signal / torch.cat([signal.new_ones(1), signal[:-1]])).tolist())
    continuous = kind == "v_prediction" and scheduler.config.get("timestep_type") == "continuous"
    ancestral = Sampler(solvers.DDPM(), grids.Uniform(table), table, *table.sigma_range, len(signal), clamp=True)
    meaning = Convention(table, PREDICTIONS[kind](table, None if continuous else 1), 1.0, ancestral)
    declared = [scheduler.config.get(end) for end in ("sigma_min", "sigma_max")]
    if not (continuous and any(declared)):
        return meaning
    # Told ln(sigma) / 4, the network is not bound to the table.
    low, high = (end or tabled for end, tabled in zip(declared, table.sigma_range, strict=True))
    euler = Sampler(solvers.Euler(), grids.Karras(), schedule := schedules.EDM(low, high), low, high, 25)
    return meaning._replace(schedule=schedule, paper_sampler=euler, highest_start=high)


def _edm(config: Mapping[str, Any], angle: bool) -> Convention:
    if (kind := config["prediction_type"]) not in ("epsilon", "v_prediction"):
        raise InputError(f"The prediction type '{kind}' has no meaning for an EDM scheduler.")
    schedule, sigma_data = schedules.EDM(config["sigma_min"], config["sigma_max"]), config["sigma_data"]
    heun = Sampler(solvers.Heun(), grids.Karras(config.get("rho", 7.0)), schedule, *schedule.sigma_range, 18)
    return Convention(schedule, DiffusersEDM(sigma_data, kind == "v_prediction", angle), sigma_data, heun)


def _flow(config: Mapping[str, Any]) -> Convention:
    if config.get("invert_sigmas"):
        raise InputError("This scheduler runs time backwards (invert_sigmas), which cannot be read.")
    count = config.get("num_train_timesteps", 1000)
    schedule = schedules.Flow(1 / count, LAST_FLOW_TIME)
    euler = Sampler(solvers.Euler(), grids.Uniform(schedule), schedule, *schedule.sigma_range, 100)
    return Convention(schedule, preconditioning.Flow(schedules.Flow(), count), 1.0, euler)


def _ve(config: Mapping[str, Any]) -> Convention:
    schedule = schedules.VE(config.get("sigma_min", 0.01) ** 2, config.get("sigma_max", 1348.0) ** 2)
    euler = Sampler(solvers.Euler(), grids.VE(), schedule, *schedule.sigma_range, 1000)
    return Convention(schedule, DiffusersVE(), 0.5, euler)
