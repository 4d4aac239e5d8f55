"""Noise schedules: the forward processes that turn data into noise."""

from sigmaspace.maths.schedules.base import Schedule
from sigmaspace.maths.schedules.learned import Learned
from sigmaspace.maths.schedules.published import EDM, IDDPM, VE, VP, Cosine, Flow, SubVP, Table

__all__ = ["EDM", "IDDPM", "VE", "VP", "Cosine", "Flow", "Learned", "Schedule", "SubVP", "Table"]
