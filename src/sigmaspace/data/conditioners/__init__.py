"""Conditioners: how each named condition is turned into an input of the network."""

from sigmaspace.data.conditioners.arrays import Augmentation, Fixed, Paired, Vector
from sigmaspace.data.conditioners.base import Conditioner
from sigmaspace.data.conditioners.classes import Classes
from sigmaspace.data.conditioners.convolutional import Convolutional
from sigmaspace.data.conditioners.learned import Learned
from sigmaspace.data.conditioners.perceptron import Perceptron

__all__ = [
    "Augmentation",
    "Classes",
    "Conditioner",
    "Convolutional",
    "Fixed",
    "Learned",
    "Paired",
    "Perceptron",
    "Vector",
]
