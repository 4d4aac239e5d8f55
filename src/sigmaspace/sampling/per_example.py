"""A job that makes several results from each of the user's examples."""

from collections.abc import Mapping
from typing import Any

from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.errors import require_positive
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob


def job_for_each(model: BaseModel, examples: int, options: Mapping[str, Any]) -> SamplingJob:
    """A job of `n` results for each of so many examples in turn. The options may hold `n` and `gradients`.

    No condition is drawn, since it might not suit its example. With no label, the model is told of no class.
    """
    require_positive(n=options.get("n"))
    n = options.get("n") or 1
    if LABEL in model.conditioners and options.get("label") is None:
        model.require("unconditional", "An edit with no class", "Name one with --class.")
    job_options = only(JobOptions, options)
    conditioning = Conditioning.of(model, job_options, repeats=n, draws=False)
    return SamplingJob(model, examples * n, conditioning, gradients=options.get("gradients", False), **job_options)
