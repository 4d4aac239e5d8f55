"""What a run's defaults depend on: its data, its options and its compute.

Compute is estimated from the device's nominal speed, and never measured, so the same command makes the same choices.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import Source, spread_crops
from sigmaspace.data.statistics import principal_std
from sigmaspace.devices import nominal_flops
from sigmaspace.errors import InputError
from sigmaspace.options.training import TrainOptions
from sigmaspace.recipes.design import sigma_max_for
from sigmaspace.training.plan import RunBudget

#: Five minutes on two cores have these FLOPs, and suit a network of this cost for each example.
REFERENCE_FLOPS = 4.8e13
REFERENCE_NETWORK_FLOPS = 8e7
#: A network that costs more than this for each value of the data only memorises it sooner.
MAX_FLOPS_PER_DATA_VALUE = 1000
EXAMPLES_FOR_STATISTICS = 1024


@dataclass(frozen=True)
class Compute:
    """What a budget buys on a device, by its nominal speed."""

    budget: RunBudget
    device: torch.device
    precision: str

    @property
    def devices(self) -> int:
        """How many devices to plan for. A budget in steps gives one plan for any count of processes."""
        return cluster.world_size() if self.budget.minutes else 1

    @property
    def seconds(self) -> float:
        return self.budget.nominal_seconds

    @property
    def flops(self) -> float:
        return nominal_flops(self.device, self.precision) * self.seconds * self.devices


@dataclass(frozen=True)
class Task:
    """The data that a model is to learn, and the compute that it has.

    Attributes:
        data: all of the data if it is in memory, and otherwise the first examples of its stream.
        training: the source of the examples that are not held out.
        codec, conditioners: those of the model.
        options: the options of `train`, with their declared defaults.
    """

    data: Dataset
    training: Source
    codec: BaseCodec
    conditioners: Conditioners
    options: TrainOptions
    compute: Compute

    @cached_property
    def typical_examples(self) -> Tensor:
        """Some examples in the model's space, [N, *shape], for statistics."""
        batch_codec = self.codec.for_batches
        if batch_codec is self.codec:
            examples = spread_crops(self.data, self.codec.format.data_shape, EXAMPLES_FOR_STATISTICS)
        else:
            examples = self.training.head(min(len(self.data), EXAMPLES_FOR_STATISTICS)).y
        y = batch_codec.encode(examples)
        if not y.square().sum().isfinite():
            raise InputError(
                "With this --mean and --std, the standardised data overflows. Correct them, or remove them."
            )
        return y

    @cached_property
    def data_sigma_max(self) -> float:
        """The noise level that hides the data."""
        # Stand-ins are independent of their examples, and so dilute the principal component.
        share_present = 1.0 if self.data.present is None else float(self.data.present.mean())
        return sigma_max_for(principal_std(self.typical_examples) / share_present)

    @property
    def network_flops(self) -> float:
        """What a new network should cost for each example. More compute is split evenly between size and examples."""
        affordable = REFERENCE_NETWORK_FLOPS * math.sqrt(self.compute.flops / REFERENCE_FLOPS)
        if self.training.example_count is None:  # a stream may have no end
            return affordable
        return min(affordable, MAX_FLOPS_PER_DATA_VALUE * self.data.examples.size)
