"""`Model.log_prob`: reading examples and their conditions, of which one may serve them all."""

from typing import Any

import numpy as np
from torch import Tensor

from sigmaspace.data.condition_option import by_name
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.gaps import as_entries
from sigmaspace.model.base import BaseModel
from sigmaspace.reading.conditions import read_condition
from sigmaspace.reading.for_model import read_for
from sigmaspace.scoring.density import log_densities
from sigmaspace.scoring.scored_data import ScoredData


def log_prob(model: BaseModel, examples: Any, condition: Any, label: Any, seed: int) -> Tensor:
    model.require("denoising", "A density")
    model.require("likelihood", "A density")
    given = by_name(condition, model.conditioners.from_data)
    label = given.pop(LABEL, label)
    model.conditioners.require_known(given)

    if given or label is not None:
        count = len(read_for(model, examples, conditions=False))
        given = {name: _for_each(_read(model, name, source), count) for name, source in given.items()}
        if label is not None:
            label = _for_each(Dataset(as_entries(label).reshape(-1)), count).examples
    data = read_for(model, examples, label, given or None)
    model.conditioners.notify_of_unusual({name: found.examples for name, found in data.conditions.items()})
    return log_densities(ScoredData.of(model, data, "float32"), seed)


def _read(model: BaseModel, name: str, source: Any) -> Dataset:
    return read_condition(name, source, model.conditioners[name])


def _for_each(conditions: Dataset, count: int) -> Dataset:
    """A lone condition serves every example."""
    if len(conditions) != 1:
        return conditions
    return Dataset(np.broadcast_to(conditions.examples, (count, *conditions.examples.shape[1:])))
