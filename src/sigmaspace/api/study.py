"""`study`."""

from sigmaspace.studies.study import study

__all__ = ["study"]
