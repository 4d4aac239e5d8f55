"""What a family of published models must say about itself."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, NotRequired, TypedDict

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.conditioners import Conditioner
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.schedules import Schedule
from sigmaspace.published.checkpoint import PipelineFolder
from sigmaspace.recipes.sampler import Sampler


class ModelParts(TypedDict):
    """The arguments of `Model` for a published pipeline."""

    denoiser: Denoiser
    codec: BaseCodec
    conditioners: NotRequired[Mapping[str, Conditioner]]
    sigma_data: float
    sampler: Sampler
    paper_sampler: Sampler
    schedule: Schedule


class Family(NamedTuple):
    """Pipelines that are read alike.

    Attributes:
        description: its components in words, to follow "pipelines of".
        components: the names that such a pipeline's index may list.
        read: the function that reads one.
    """

    description: str
    components: frozenset[str]
    read: Callable[[PipelineFolder], ModelParts]
