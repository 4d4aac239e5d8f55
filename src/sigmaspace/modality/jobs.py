"""What the sampling members of `Modality` take and return."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sigmaspace.data.dataset import Dataset
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.sampling.job import SamplingJob


class SamplePlan(NamedTuple):
    """A job, the samples that it is yet to make, and the sentences that the command prints about how it does."""

    job: SamplingJob
    pending: PendingSamples
    notes: Sequence[str] = ()


class Originals(NamedTuple):
    """The examples of an edit.

    Attributes:
        source: what `Modality.open_to_edit` gave. None if the results keep nothing of it, as in an interpolation.
        data: the examples in the model's format, with their conditions.
        read_numbers: reads the source again as a plain array, with no conversion to that format.
        unknown: which of their values the edit replaces. None means that it makes whole new examples.
    """

    source: object
    data: Dataset
    read_numbers: Callable[[], np.ndarray]
    unknown: np.ndarray | None = None
