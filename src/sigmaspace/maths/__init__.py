"""The mathematics, which needs only torch. Importing it registers its built-in choices."""

from sigmaspace.maths import densities, grids, preconditioning, priors, schedules, solvers, variational, weights

__all__ = ["densities", "grids", "preconditioning", "priors", "schedules", "solvers", "variational", "weights"]
