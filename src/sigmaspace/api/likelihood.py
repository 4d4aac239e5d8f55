"""`likelihood`."""

from sigmaspace.scoring.likelihood import likelihood

__all__ = ["likelihood"]
