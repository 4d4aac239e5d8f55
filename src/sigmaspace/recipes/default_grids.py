"""TEMPORARY: this is recipes.grids."""

from sigmaspace.recipes.grids import Budget as Budget
from sigmaspace.recipes.grids import Posterior as Posterior
