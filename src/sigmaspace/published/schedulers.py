"""diffusers' own ("stock") schedulers: which of them can be read, and building one from its settings."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from sigmaspace.errors import InputError, require_extra

#: A scheduler's config, with the name of its class under "_class_name".
SchedulerSettings: TypeAlias = Mapping[str, Any]
#: diffusers' schedulers share no typed interface.
StockScheduler: TypeAlias = Any

#: Those whose noise levels come from a table of betas.
VP_SCHEDULERS = (
    "DDPMScheduler",
    "DDPMParallelScheduler",
    "DDIMScheduler",
    "DDIMParallelScheduler",
    "PNDMScheduler",
    "RePaintScheduler",
    "EulerDiscreteScheduler",
    "EulerAncestralDiscreteScheduler",
    "HeunDiscreteScheduler",
    "LMSDiscreteScheduler",
    "KDPM2DiscreteScheduler",
    "KDPM2AncestralDiscreteScheduler",
    "DEISMultistepScheduler",
    "UniPCMultistepScheduler",
    "DPMSolverMultistepScheduler",
    "DPMSolverSinglestepScheduler",
    "DPMSolverSDEScheduler",
    "SASolverScheduler",
)
_EDM_DEFAULTS = {"sigma_min": 0.002, "sigma_max": 80.0, "sigma_data": 0.5, "prediction_type": "epsilon"}
#: Those with EDM's preconditioning, each with its default settings.
EDM_SCHEDULERS = {
    "EDMEulerScheduler": _EDM_DEFAULTS,
    "EDMDPMSolverMultistepScheduler": _EDM_DEFAULTS,
    "CosineDPMSolverMultistepScheduler": {
        "sigma_min": 0.3,
        "sigma_max": 500.0,
        "sigma_data": 1.0,
        "sigma_schedule": "exponential",
        "prediction_type": "v_prediction",
    },
}
FLOW_SCHEDULERS = ("FlowMatchEulerDiscreteScheduler", "FlowMatchHeunDiscreteScheduler")
READABLE_SCHEDULERS = (*VP_SCHEDULERS, *EDM_SCHEDULERS, *FLOW_SCHEDULERS, "ScoreSdeVeScheduler")
#: These need packages that diffusers does not install, and have the same noise levels as their substitutes.
SUBSTITUTES = {
    "LMSDiscreteScheduler": "EulerDiscreteScheduler",
    "DPMSolverSDEScheduler": "HeunDiscreteScheduler",
    "CosineDPMSolverMultistepScheduler": "EDMDPMSolverMultistepScheduler",
}
#: The keys that a `DiffusersScheduler` adds to the config of the stock scheduler that it replaces.
OWN_KEYS = ("solver", "grid", "source")


@contextmanager
def refusing(failure: str) -> Iterator[None]:
    """Turn any exception into `InputError`, since diffusers validates few settings and a bad one can raise anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{failure}: {error}") from error


def stock_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stock scheduler's settings and class name, even from a `DiffusersScheduler` config.

    A stock scheduler that was built from such a config keeps its extra keys, which are then ignored.
    """
    name = config.get("_class_name")
    if "source" in config and name not in dir(_diffusers()):
        name = config["source"]
    settings = {key: value for key, value in config.items() if key not in OWN_KEYS}
    settings["_class_name"] = name or _infer_name(config)
    return settings


@cache
def accepted_settings(name: str) -> frozenset[str]:
    """Return the names of the settings that a stock scheduler's class accepts."""
    return frozenset(inspect.signature(getattr(_diffusers(), name)).parameters)


def with_edm_defaults(settings: SchedulerSettings) -> dict[str, Any]:
    """Fill in an EDM scheduler's own defaults, which its substitute may not share."""
    return {**EDM_SCHEDULERS.get(settings["_class_name"], {}), **settings}


def build_scheduler(settings: SchedulerSettings) -> StockScheduler:
    """Build the stock scheduler. Its `from_config` would drop settings that another class left at their defaults."""
    name: str = settings["_class_name"]
    built_name = SUBSTITUTES.get(name, name)
    accepted = accepted_settings(built_name)
    arguments = {key: value for key, value in with_edm_defaults(settings).items() if key in accepted}
    with refusing(f"diffusers cannot build this {name}"):
        return getattr(_diffusers(), built_name)(**arguments)


def keeps_latent_unscaled(scheduler: StockScheduler) -> bool:
    """Return whether a stock scheduler's latent is x itself, as Euler's is, rather than c_in x, as DDIM's is."""
    return isinstance(getattr(type(scheduler), "init_noise_sigma", None), property)


def _diffusers() -> Any:
    return require_extra("diffusers", "diffusers")


def _infer_name(config: Mapping[str, Any]) -> str:
    """Infer the class of a scheduler built in code, whose config has no name but starts with all its arguments."""
    keys = [key for key in config if not key.startswith("_")]
    accepted = {name: accepted_settings(name) for name in dir(_diffusers()) if name.endswith("Scheduler")}
    candidates = [name for name in accepted if accepted[name] <= config.keys()]
    if not candidates:
        raise InputError("These settings do not say which scheduler they are for. Add its name as _class_name.")

    def likelihood(name: str) -> tuple[bool, int, bool, int]:
        count = len(accepted[name])
        config_starts_with_them = accepted[name] == set(keys[:count])
        return config_starts_with_them, count, name in READABLE_SCHEDULERS, -len(name)

    return max(candidates, key=likelihood)
