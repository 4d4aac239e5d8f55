"""The loss of an encoded batch. Training, validation and a user's own loop all take it from here."""

from contextlib import nullcontext
from typing import cast

from torch import Tensor

from sigmaspace.devices import evaluating
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.maths.objectives import Draws, Objective, TrainingState
from sigmaspace.model.base import BaseModel
from sigmaspace.training.batches import for_denoiser


def paired(model: BaseModel, batch: Batch, draws: Draws) -> Draws:
    """The draws, with the noise that the model's coupling gives each example."""
    if model.coupling is None:
        return draws
    noise = model.coupling.pair(batch, draws)
    if getattr(noise, "shape", None) != batch.y.shape:
        raise InputError(f"{type(model.coupling).__name__}.pair must return a tensor that is shaped like batch.y.")
    return draws._replace(noise=noise.to(draws.noise))


def loss_terms(
    model: BaseModel, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState
) -> dict[str, Tensor]:
    """Each term of the objective [B], for a form of the model's denoiser. Any learned conditioner runs here."""
    objective = cast(Objective, model.objective)
    # A teacher shares the conditioners, and knows only what they give without dropout.
    with evaluating(*model.conditioners.modules) if objective.needs_teacher else nullcontext():
        batch = for_denoiser(batch, model.conditioners)
    return objective(denoiser, batch, draws, state)
