"""The published recipes, and the defaults that were chosen by measurement."""

from sigmaspace.recipes import grids  # noqa: F401 (a `Sampler` can then name any of them)
