"""`evaluate`."""

from sigmaspace.scoring.evaluation import evaluate

__all__ = ["evaluate"]
