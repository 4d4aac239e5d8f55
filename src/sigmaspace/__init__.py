"""Diffusion models as one framework: any noise schedule, any prediction type, any sampler."""

import importlib
from typing import TYPE_CHECKING, Any

from sigmaspace.errors import InputError, Notice, Unfinished
from sigmaspace.registry import register

if TYPE_CHECKING:
    from sigmaspace import networks
    from sigmaspace.api.distill import distill
    from sigmaspace.api.loading import load
    from sigmaspace.api.model import Model
    from sigmaspace.api.train import train
    from sigmaspace.data import conditioners
    from sigmaspace.data.codec import Codec
    from sigmaspace.data.conditioners import Conditioner
    from sigmaspace.data.source import Source
    from sigmaspace.data.transform_codec import TransformCodec
    from sigmaspace.exporting.export import export
    from sigmaspace.maths import densities, preconditioning, priors, schedules, variational, weights
    from sigmaspace.maths.batch import Batch
    from sigmaspace.maths.denoiser import Denoiser
    from sigmaspace.maths.dynamics import Dynamics
    from sigmaspace.maths.ema import EMA
    from sigmaspace.maths.integration import solve
    from sigmaspace.maths.objectives import DenoisingLoss, Draws, Objective, TrainingState, VariationalBound
    from sigmaspace.maths.priors import Prior
    from sigmaspace.maths.schedules import Learned, Schedule
    from sigmaspace.maths.solvers import Solver
    from sigmaspace.mixture.exact import GaussianMixture
    from sigmaspace.mixture.parts import MixturePreconditioning, MixturePrior
    from sigmaspace.model.guidance import Guidance
    from sigmaspace.model.tuned_sampler import TunedSampler
    from sigmaspace.options.sampling import SampleOptions
    from sigmaspace.options.training import TrainOptions
    from sigmaspace.recipes import default_grids as grids
    from sigmaspace.recipes import default_solvers as solvers
    from sigmaspace.recipes.sampler import Sampler
    from sigmaspace.reports.report import report
    from sigmaspace.restoring.restoration import Restoration
    from sigmaspace.sampling import guidance
    from sigmaspace.scoring.evaluation import Evaluation, evaluate
    from sigmaspace.scoring.likelihood import Likelihood, likelihood
    from sigmaspace.scoring.memorising import Memorising
    from sigmaspace.studies.study import study
    from sigmaspace.tuning.tune import tune

__all__ = [
    "EMA",
    "Batch",
    "Codec",
    "Conditioner",
    "Denoiser",
    "DenoisingLoss",
    "Draws",
    "Dynamics",
    "Evaluation",
    "GaussianMixture",
    "Guidance",
    "InputError",
    "Learned",
    "Likelihood",
    "Memorising",
    "MixturePreconditioning",
    "MixturePrior",
    "Model",
    "Notice",
    "Objective",
    "Prior",
    "Restoration",
    "SampleOptions",
    "Sampler",
    "Schedule",
    "Solver",
    "Source",
    "TrainOptions",
    "TrainingState",
    "TransformCodec",
    "TunedSampler",
    "Unfinished",
    "VariationalBound",
    "conditioners",
    "densities",
    "distill",
    "evaluate",
    "export",
    "grids",
    "guidance",
    "likelihood",
    "load",
    "networks",
    "preconditioning",
    "priors",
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
    "mixture.parts": ["MixturePreconditioning", "MixturePrior"],
    "model.guidance": ["Guidance"],
    "model.tuned_sampler": ["TunedSampler"],
    "data.codec": ["Codec"],
    "data.conditioners": ["Conditioner"],
    "data.source": ["Source"],
    "data.transform_codec": ["TransformCodec"],
    "maths.batch": ["Batch"],
    "maths.denoiser": ["Denoiser"],
    "maths.dynamics": ["Dynamics"],
    "maths.ema": ["EMA"],
    "maths.integration": ["solve"],
    "mixture.exact": ["GaussianMixture"],
    "maths.objectives": ["DenoisingLoss", "Draws", "Objective", "TrainingState", "VariationalBound"],
    "maths.priors": ["Prior"],
    "maths.schedules": ["Learned", "Schedule"],
    "maths.solvers": ["Solver"],
    "exporting.export": ["export"],
    "api.loading": ["load"],
    "api.model": ["Model"],
    "options.sampling": ["SampleOptions"],
    "options.training": ["TrainOptions"],
    "recipes.sampler": ["Sampler"],
    "reports.report": ["report"],
    "restoring.restoration": ["Restoration"],
    "scoring.evaluation": ["Evaluation", "evaluate"],
    "scoring.likelihood": ["Likelihood", "likelihood"],
    "scoring.memorising": ["Memorising"],
    "studies.study": ["study"],
    "api.distill": ["distill"],
    "api.train": ["train"],
    "tuning.tune": ["tune"],
}
_MODULES = {
    "conditioners": "data.conditioners",
    "densities": "maths.densities",
    "grids": "recipes.default_grids",
    "guidance": "sampling.guidance",
    "networks": "networks",
    "preconditioning": "maths.preconditioning",
    "priors": "maths.priors",
    "schedules": "maths.schedules",
    "solvers": "recipes.default_solvers",
    "variational": "maths.variational",
    "weights": "maths.weights",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'sigmaspace' has no attribute '{name}'")
        importlib.import_module("sigmaspace.api.built_in")
        if name in _MODULES:
            return importlib.import_module(f"sigmaspace.{_MODULES[name]}")
        home = next(home for home, names in _HOMES.items() if name in names)
        return getattr(importlib.import_module(f"sigmaspace.{home}"), name)


def __dir__() -> list[str]:
    return __all__
