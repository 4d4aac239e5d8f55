"""Refusing before training, and not after it, a user's part that would forget its fit when the model is loaded."""

from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor

from sigmaspace.data.codec import as_tensor
from sigmaspace.data.source import Source, checked
from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.preconditioning import Operator
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import build_model, describe_model

REMEDY = (
    "Only a constructor's arguments and a module's buffers are saved, "
    "so `fit` should return a new object that has what it learnt among its arguments."
)


@torch.no_grad()
def require_savable(model: BaseModel, training: Source) -> None:
    """Compare each part with that of a twin, which is built as `load` would build it."""
    try:
        description = describe_model(model)
    except InputError:  # a part has no name, which is refused where the model is saved, if it ever is
        return
    batch = checked(training.head(2))
    with seeded(0, CPU):
        expected = list(_outputs(model, batch))
    twin = build_model(BaseModel, description, cast(Denoiser, model.denoiser).network)
    try:
        twin.load_state_dict(model.state_dict())
        with seeded(0, CPU):
            found = [values for _, values in _outputs(twin, batch)]
    except (AttributeError, TypeError, LookupError, RuntimeError) as error:
        raise InputError(f"This model would fail once it was saved and loaded: {error}. {REMEDY}") from error
    for (part, before), after in zip(expected, found, strict=True):
        if before.shape != after.shape or not torch.allclose(before, after.to(before), atol=1e-6, equal_nan=True):
            raise InputError(f"{type(part).__name__} would give other results once it was saved and loaded. {REMEDY}")


def _outputs(model: BaseModel, batch: Batch) -> Iterator[tuple[object, Tensor]]:
    """Each part that may have been fitted, with something that it computes."""
    y = model.codec.for_batches.encode(as_tensor(batch.y))
    yield model.codec, y.nan_to_num()

    for name, values in batch.condition.items():
        conditioner = model.conditioners[name]
        # A pretrained encoder's last digits depend on its batch, and it has learnt nothing that could be lost.
        if conditioner.pretrained is None:
            yield conditioner, conditioner.encode(values)

    x = torch.randn_like(y)
    condition = model.null_condition(len(y))
    yield model.prior, model.prior.sample(x, 1.0, torch.randn_like, **condition)

    operator = model.preconditioning
    if isinstance(operator, Operator) and not type(operator).__module__.startswith("sigmaspace."):
        sigma = torch.ones(len(y))
        skip = operator.skip(x, sigma, **condition)
        yield operator, torch.cat([operator.network_input(x, skip, sigma), operator.output(x, skip, sigma)], dim=1)
