"""Conditioners: how each named condition is turned into an input of the network."""

from sigmaspace.data.conditioners.arrays import Augmentation, Paired, Vector
from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.data.conditioners.classes import Classes

__all__ = ["Augmentation", "Classes", "Conditioner", "Paired", "Vector"]
