"""Diffusion models as one framework: any noise schedule, any prediction type, any sampler."""

import importlib
from typing import TYPE_CHECKING, Any

from sigmaspace.errors import InputError, Notice, Unfinished
from sigmaspace.registry import register

if TYPE_CHECKING:
    from sigmaspace import networks
    from sigmaspace.data.codec import Codec
    from sigmaspace.maths import densities, grids, preconditioning, schedules, solvers, variational, weights
    from sigmaspace.maths.denoiser import Denoiser
    from sigmaspace.maths.dynamics import Dynamics
    from sigmaspace.maths.ema import EMA
    from sigmaspace.maths.integration import solve
    from sigmaspace.maths.mixture import GaussianMixture
    from sigmaspace.maths.objectives import DenoisingLoss, Draws, VariationalBound
    from sigmaspace.maths.schedules import Learned, Schedule
    from sigmaspace.maths.solvers import Solver
    from sigmaspace.models.export import export
    from sigmaspace.models.loading import load
    from sigmaspace.models.model import Model
    from sigmaspace.reports.report import report
    from sigmaspace.scoring.evaluation import evaluate
    from sigmaspace.scoring.likelihood import likelihood
    from sigmaspace.studies.study import study
    from sigmaspace.training.launch import train
    from sigmaspace.tuning.tune import tune

__all__ = [
    "EMA",
    "Codec",
    "Denoiser",
    "DenoisingLoss",
    "Draws",
    "Dynamics",
    "GaussianMixture",
    "InputError",
    "Learned",
    "Model",
    "Notice",
    "Schedule",
    "Solver",
    "Unfinished",
    "VariationalBound",
    "densities",
    "evaluate",
    "export",
    "grids",
    "guidance",
    "likelihood",
    "load",
    "networks",
    "preconditioning",
    "register",
    "report",
    "schedules",
    "solve",
    "solvers",
    "study",
    "train",
    "tune",
    "variational",
    "weights",
]

# Each name is imported when first used, because importing torch takes seconds and `--help` should not.
_HOMES = {
    "data.codec": ["Codec"],
    "maths": ["densities", "preconditioning", "schedules", "variational", "weights"],
    "maths.denoiser": ["Denoiser"],
    "maths.integration": ["solve"],
    "maths.dynamics": ["Dynamics"],
    "maths.ema": ["EMA"],
    "maths.mixture": ["GaussianMixture"],
    "maths.objectives": ["DenoisingLoss", "Draws", "VariationalBound"],
    "maths.schedules": ["Learned"],
    "scoring.likelihood": ["likelihood"],
    "maths.schedules.base": ["Schedule"],
    "maths.solvers": ["Solver"],
    "models.export": ["export"],
    "reports.report": ["report"],
    "scoring.evaluation": ["evaluate"],
    "models.loading": ["load"],
    "models.model": ["Model"],
    "studies.study": ["study"],
    "training.launch": ["train"],
    "tuning.tune": ["tune"],
}


def __getattr__(name: str) -> Any:
    modules = {
        "networks": "networks",
        "grids": "recipes.default_grids",
        "solvers": "recipes.default_solvers",
        "guidance": "maths.guided_denoisers",
    }
    if name in __all__:
        importlib.import_module("sigmaspace.recipes")
    if name in modules:
        return importlib.import_module(f"sigmaspace.{modules[name]}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"sigmaspace.{home}"), name)
    raise AttributeError(f"module 'sigmaspace' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
