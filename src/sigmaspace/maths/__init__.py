"""The mathematics, which needs only torch. Importing it registers every built-in choice."""

from sigmaspace.maths import (
    densities,
    grids,
    guidance,
    learned,
    preconditioning,
    schedules,
    solvers,
    variational,
    weights,
)

__all__ = [
    "densities",
    "grids",
    "guidance",
    "learned",
    "preconditioning",
    "schedules",
    "solvers",
    "variational",
    "weights",
]
