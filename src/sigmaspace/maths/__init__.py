"""The mathematics, which needs only torch. Importing it registers every built-in choice."""

from sigmaspace.maths import densities, grids, guidance, preconditioning, schedules, solvers, weights

__all__ = ["densities", "grids", "guidance", "preconditioning", "schedules", "solvers", "weights"]
