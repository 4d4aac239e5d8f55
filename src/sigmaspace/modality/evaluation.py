"""The result of `evaluate`."""

from sigmaspace.scoring.evaluation import Evaluation

__all__ = ["Evaluation"]
