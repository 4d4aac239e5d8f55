"""The interface of a kind of data, and the defaults that it has for any array of numbers."""

from sigmaspace.modality.base import Modality, modality_of

__all__ = ["Modality", "modality_of"]
