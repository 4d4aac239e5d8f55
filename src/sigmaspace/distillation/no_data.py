"""What a model is distilled on when it is given no data."""

import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np
import torch

from sigmaspace.data.gaps import as_entries
from sigmaspace.data.source import Source
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.model.base import BaseModel
from sigmaspace.registry import register


@register("no-data")
class NoData(Source):
    """A model's conditions, drawn as in sampling. The examples are all the data's mean, and only give the shape."""

    def __init__(self) -> None:
        self.model: BaseModel | None = None

    def of(self, model: BaseModel) -> Self:
        """The source for this model, all of whose conditions must be drawable."""
        for name in model.conditioners.from_data:
            conditioner = model.conditioners[name]
            if conditioner.is_blank(None):  # so it would draw only empty prompts
                raise InputError("A model of captions is distilled on its prompts. Give the DATA, with its captions.")
            if conditioner.example(torch.Generator()) is None:
                raise InputError(f"The condition '{name}' cannot be drawn. Give the DATA, with its --condition.")
        source = type(self)()
        source.model = model
        return source

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Batch]:
        model = self.model
        if model is None:
            raise InputError("Only `distill` can do without data. Give the data to train on.")
        mean = model.codec.for_batches.decode(torch.zeros(1, *model.codec.shape, device=model.device))
        examples = mean.expand(size, *mean.shape[1:])
        conditioners = model.conditioners
        for step in itertools.count(first_step):
            step_seed = np.random.SeedSequence([seed, 3, step]).generate_state(1).item()
            generators = [torch.Generator().manual_seed(step_seed)] * size
            conditions = {name: as_entries(conditioners[name].examples(generators)) for name in conditioners.from_data}
            yield Batch(examples, conditions).rows(share)

    def identity(self) -> dict[str, int]:
        return {"count": 0}
