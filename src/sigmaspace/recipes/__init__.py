"""The published recipes, and the defaults that were chosen by measurement."""

from sigmaspace.recipes import default_grids, default_solvers

__all__ = ["default_grids", "default_solvers"]
