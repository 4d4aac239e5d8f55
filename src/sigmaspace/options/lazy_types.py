"""Types for the declarations, which must not import torch.

Editors and type checkers see the real ones. At run time each is an empty class of the same name.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Generator, Tensor
    from torch import device as Device
    from torch.nn import Module

    from sigmaspace.data.codec import Codec
    from sigmaspace.data.conditioners import Conditioner
    from sigmaspace.data.transform_codec import TransformCodec
    from sigmaspace.maths.coupling import Coupling
    from sigmaspace.maths.densities import Density
    from sigmaspace.maths.grids import Grid
    from sigmaspace.maths.objectives import Objective
    from sigmaspace.maths.preconditioning import Preconditioning
    from sigmaspace.maths.priors import Prior
    from sigmaspace.maths.schedules import Schedule
    from sigmaspace.maths.solvers import Solver
    from sigmaspace.maths.weights import Weight
    from sigmaspace.model.base import BaseModel as Model
    from sigmaspace.model.guidance import Guidance
    from sigmaspace.model.tuned_sampler import TunedSampler
    from sigmaspace.recipes.sampler import Sampler

__all__ = [
    "Codec",
    "Conditioner",
    "Coupling",
    "Density",
    "Device",
    "Generator",
    "Grid",
    "Guidance",
    "Model",
    "Module",
    "Objective",
    "Preconditioning",
    "Prior",
    "Sampler",
    "Schedule",
    "Solver",
    "Tensor",
    "TransformCodec",
    "TunedSampler",
    "Weight",
]

if not TYPE_CHECKING:
    globals().update({name: type(name, (), {"__module__": "builtins"}) for name in __all__})
