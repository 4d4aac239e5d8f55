"""Adapters that run sigmaspace's solvers inside diffusers pipelines. They need the diffusers extra."""

from sigmaspace.interop.pipelines import tune_pipeline
from sigmaspace.interop.scheduler import DiffusersScheduler

__all__ = ["DiffusersScheduler", "tune_pipeline"]
