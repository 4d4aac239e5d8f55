"""The published recipes, and the defaults that were chosen by measurement."""

from sigmaspace.closed_form import parts
from sigmaspace.recipes import default_grids, default_solvers, distillation

__all__ = ["default_grids", "default_solvers", "distillation", "parts"]
