"""The parts of a model that are fitted to the data before training, and the check that they can be saved."""

from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn

from sigmaspace import registry
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource, Source, checked
from sigmaspace.data.statistics import spread_out
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.devices import CPU, seeded
from sigmaspace.errors import InputError
from sigmaspace.latents.sources import batch_codec
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.preconditioning import Operator
from sigmaspace.mixture import budget as mixture
from sigmaspace.mixture.parts import Fitted
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import build_model, describe_model
from sigmaspace.tables.model.preconditioning import columns_of
from sigmaspace.text.conditioners import Text
from sigmaspace.training.batches import encoded, for_denoiser
from sigmaspace.training.settings import Settings

MAX_EXAMPLES = 16384


def fitted_part(
    part: Any, training: Source, data: Dataset, codec: AnyCodec, conditioners: Conditioners, settings: Settings
) -> Any:
    """A preconditioning or a prior, fitted to as many training examples as are cheap to hold."""
    if isinstance(part, Fitted):
        return mixture.fitted(part, training, codec, conditioners, settings)
    count = len(spread_out(data.examples, MAX_EXAMPLES))
    if isinstance(training, ArraySource):
        count = min(getattr(part, "max_examples", count), len(training.rows))
    return registry.fitted(part, for_denoiser(encoded(training.head(count), codec, conditioners, CPU), conditioners))


def fit_again(model: BaseModel, training: Source, data: Dataset, settings: Settings) -> None:
    """A part that is a module keeps what it learnt in its buffers, which only a checkpoint holds."""
    for part in (model.prior, cast(Denoiser, model.denoiser).preconditioning):
        if isinstance(part, nn.Module) and hasattr(part, "fit") and part.state_dict():
            fit = fitted_part(part, training, data, model.codec, model.conditioners, settings)
            if isinstance(part, Fitted):
                part.adopt(fit.density, fit.shrinkage)  # whose sizes may differ, if this is another machine
            else:
                part.load_state_dict(fit.state_dict())


@torch.no_grad()
def require_savable(model: BaseModel, training: Source) -> None:
    """Refuse now, and not after training, a part that would forget what it learnt when the model is loaded."""
    remedy = (
        "Only a constructor's arguments and a module's buffers are saved, "
        "so `fit` should return a new object that has what it learnt among its arguments."
    )
    batch = checked(training.head(2))
    with seeded(0, CPU):
        expected = list(_outputs(model, batch))
    twin = build_model(BaseModel, describe_model(model), cast(Denoiser, model.denoiser).network)
    try:
        twin.load_state_dict(model.state_dict())
        with seeded(0, CPU):
            found = [values for _, values in _outputs(twin, batch)]
    except (AttributeError, TypeError, LookupError, RuntimeError) as error:
        raise InputError(f"This model would fail once it was saved and loaded: {error}. {remedy}") from error
    for (part, before), after in zip(expected, found, strict=True):
        if before.shape != after.shape or not torch.allclose(before, after.to(before), atol=1e-6, equal_nan=True):
            raise InputError(f"{type(part).__name__} would give other results once it was saved and loaded. {remedy}")


def _outputs(model: BaseModel, batch: Batch) -> Iterator[tuple[object, Tensor]]:
    yield model.codec, (y := batch_codec(model.codec).encode(as_tensor(batch.y))).nan_to_num()
    # A text encoder's last digits depend on its batch, and it has learnt nothing that could be lost.
    own = {name: one for name, one in batch.condition.items() if not isinstance(model.conditioners[name], Text)}
    for name, values in model.conditioners.encode(own).items():
        yield model.conditioners[name], values
    x, sigma, condition = torch.randn_like(y), torch.ones(len(y)), model.null_condition(len(y))
    yield model.prior, model.prior.sample(x, 1.0, torch.randn_like, **condition)
    operator = cast(Denoiser, model.denoiser).preconditioning
    if isinstance(operator, Operator) and not columns_of(model.denoiser):
        skip = operator.skip(x, sigma, **condition)
        yield operator, torch.cat([operator.network_input(x, skip, sigma), operator.output(x, skip, sigma)], dim=1)
