"""All that is random about a step: its noise, dequantisation, flips, and the dropping of conditions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from sigmaspace.maths.batch import Batch
from sigmaspace.maths.objectives import Draws, Objective
from sigmaspace.maths.tensors import per_example
from sigmaspace.model.base import BaseModel
from sigmaspace.training.batches import flipped
from sigmaspace.training.losses import paired
from sigmaspace.training.plan import Plan


@dataclass(frozen=True)
class StepRandomness:
    """A step's `generator`, and the rows `share` that this rank has of the `batch_size` of all ranks.

    Draw for the whole batch, and then take the share. An example's draws then do not depend on the count of ranks.
    """

    generator: torch.Generator
    batch_size: int
    share: slice

    def whole(self, y: Tensor) -> Tensor:
        """A view with the shape of the whole batch, for drawing random numbers like it."""
        return y[:1].expand(self.batch_size, *y.shape[1:])


#: Changes an encoded batch and its draws before the loss sees them. A condition that it adds goes to the denoiser.
Transform = Callable[[Batch, Draws, StepRandomness], tuple[Batch, Draws]]


class Randomiser:
    """Turns an encoded batch into that of one step, with its draws. `loss_terms` takes both."""

    def __init__(self, model: BaseModel, plan: Plan, transforms: Sequence[Transform] = ()) -> None:
        self.model = model
        self.transforms = transforms
        self.label_dropout = plan.label_dropout
        # With any other codec, the source mirrors the examples before it encodes them.
        self.flips = plan.flip and model.codec.elementwise
        conditioners = model.conditioners
        self.nulls = {name: conditioners[name].null().to(model.device) for name in conditioners.from_data}

    def __call__(self, batch: Batch, randomness: StepRandomness) -> tuple[Batch, Draws]:
        generator = randomness.generator
        draws = cast(Objective, self.model.objective).draw(randomness.whole(batch.y), generator).rows(randomness.share)
        uniform = torch.rand(2, randomness.batch_size, generator=generator, device=generator.device)
        for_dropout, for_flips = uniform[:, randomness.share]

        if self.model.codec.dequantises:
            batch = self._dequantised(batch, randomness)
        if self.flips:
            batch = flipped(batch, self.model.conditioners, for_flips < 0.5)
        batch = self._without_conditions(batch, for_dropout < self.label_dropout)
        for transform in self.transforms:
            batch, draws = transform(batch, draws, randomness)
        return batch, paired(self.model, batch, draws)

    def _dequantised(self, batch: Batch, randomness: StepRandomness) -> Batch:
        """The other ranks' rows are padded in, so that the codec draws for the whole batch."""
        whole = randomness.whole(batch.y)
        share = randomness.share
        padded = torch.cat([whole[: share.start], batch.y, whole[share.stop :]])
        return batch._replace(y=self.model.codec.dequantise(padded, randomness.generator)[share])

    def _without_conditions(self, batch: Batch, is_dropped: Tensor) -> Batch:
        """Classifier-free guidance needs a network that has also learnt the data with no condition."""
        condition = {
            name: torch.where(per_example(is_dropped, values), self.nulls[name], values)
            for name, values in batch.condition.items()
        }
        return batch._replace(condition=condition)
