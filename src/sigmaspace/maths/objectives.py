"""Objectives: what training minimises."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths import densities, weights
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.calculus import derivative
from sigmaspace.maths.capabilities import Part
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.maths.priors import Isotropic, Prior
from sigmaspace.maths.schedules import Learned, Schedule
from sigmaspace.maths.support import Support
from sigmaspace.maths.tensors import at_least_float32, constant, per_example, working_type
from sigmaspace.maths.variational import step_kl, vdm_decoder
from sigmaspace.registry import create, register


class Draws(NamedTuple):
    """All of an objective's random numbers, which are passed in so that a run can be repeated exactly.

    Attributes:
        uniform: a number from 0 to 1 for each example [B], which picks its noise level.
        noise: unit Gaussian noise, shaped like the batch.
        extra: any more that the objective's `draw` added, by name, each [B, ...].
    """

    uniform: Tensor
    noise: Tensor
    extra: Mapping[str, Tensor] = MappingProxyType({})

    @classmethod
    def like(cls, batch: Tensor, generator: torch.Generator) -> "Draws":
        """Stratified draws for a batch: example j of n gets (u + j / n) mod 1, so a batch covers all noise levels."""
        dtype = working_type(batch)
        device = generator.device
        offset = torch.rand((), generator=generator, dtype=dtype, device=device)
        uniform = (offset + torch.arange(len(batch), dtype=dtype, device=device) / len(batch)) % 1
        noise = torch.randn(batch.shape, generator=generator, dtype=dtype, device=device)
        return cls(uniform.to(batch.device), noise.to(batch.device))

    def rows(self, index: slice | Tensor) -> "Draws":
        """The draws of the examples that a slice, or a tensor of indices, selects."""
        extra = {name: values[index] for name, values in self.extra.items()}
        return Draws(self.uniform[index], self.noise[index], extra)

    def adding(self, **extra: Tensor) -> "Draws":
        """These draws and some more, each [B, ...], which are moved to the batch's device."""
        on_device = {name: values.to(self.noise.device) for name, values in extra.items()}
        return self._replace(extra={**self.extra, **on_device})


class TrainingState(NamedTuple):
    """What an objective may use of the run, beside the denoiser that it trains.

    Attributes:
        ema: the denoiser with the EMA of the weights so far. Its weights take no gradient.
        teacher: the frozen denoiser that the run started from, if the objective sets `needs_teacher`.
        prior: the model's prior.
        progress: the fraction of the budget that is spent, from 0 to 1.
    """

    ema: Denoise
    teacher: Denoise | None = None
    prior: Prior | None = None
    progress: float = 0.0


def squared_error(denoiser: Denoise, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
    """(D(y + sigma noise; sigma) - y)^2 of any denoiser, shaped like y [B, ...]. sigma is [B], or like y."""
    y = at_least_float32(y)
    if isinstance(denoiser, Denoiser):
        return denoiser.squared_error(y, noise, sigma, **condition)
    return (denoiser(y + per_example(sigma, y) * noise, sigma, **condition) - y).square()


class Objective(Part, nn.Module):
    """A training loss. A subclass defines `loss`, and any parameters that it has are trained too.

    Called as `objective(denoiser, y, objective.draw(y, generator), **condition)`, it returns the named terms, of which
    "loss" is the one to minimise.
    """

    kind: ClassVar[str] = "objective"
    #: Whether `state.teacher` must be there. Training then needs a model to start from (`init`).
    needs_teacher: ClassVar[bool] = False
    #: Whether an example's noise depends on the example, so that only the ODE can sample. With None, `train` finds out.
    changes_coupling: ClassVar[bool | None] = None
    #: Whether its loss holds the network's derivative in the noise level. A built-in network then varies more slowly
    #: with that level, and a small one gets larger batches.
    differentiates_network: ClassVar[bool] = False
    #: The sampler that suits it, as options of `Model.sample`, such as {"solver": "heun", "steps": 8}.
    sampling: ClassVar[Mapping[str, Any]] = MappingProxyType({})

    def draw(self, y: Tensor, generator: torch.Generator) -> Draws:
        """The random numbers for a batch like y. For more, return `super().draw(y, generator).adding(name=...)`.

        Only the shape of y counts. Draw with this generator, on its device, so that a run resumes exactly.
        """
        return Draws.like(y, generator)

    def as_teacher(self, denoiser: nn.Module) -> nn.Module:
        """The `state.teacher`, from a copy of the denoiser that the run starts with. By default that is the copy."""
        return denoiser

    def extra_inputs(self, shape: Sequence[int]) -> Mapping[str, int]:
        """The width of the `extra_values` or `extra_maps` that it passes the denoiser, for examples of this shape.

        A built-in network is made that much wider, and takes zeros when it is called without them.
        """
        return {}

    def loss(
        self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState
    ) -> Tensor | Mapping[str, Tensor]:
        """The loss of each example, [B]. A mapping gives it as "loss", beside other terms [B] that are only logged."""
        raise NotImplementedError

    def forward(
        self,
        denoiser: Denoise,
        batch: Tensor | Batch,
        draws: Draws,
        training_state: TrainingState | None = None,
        **condition: Tensor,
    ) -> dict[str, Tensor]:
        if not isinstance(batch, Batch):
            batch = Batch(batch, condition)
        result = self.loss(denoiser, batch, draws, training_state or TrainingState(ema=denoiser))
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if "loss" not in terms or any(getattr(term, "shape", None) != batch.y.shape[:1] for term in terms.values()):
            raise InputError(
                f"{type(self).__name__}.loss must return one value for each example: a tensor of shape [B], or a "
                "mapping of such tensors with the key 'loss'. batch.mean(values) averages over the other axes."
            )
        return terms


@register("denoising", context=["density", "weight"])
class DenoisingLoss(Objective):
    """Denoising score matching: the weighted squared error of the denoiser, at random noise levels.

        lambda(sigma) |D(y + sigma noise; sigma) - y|^2 per element

    The defaults are EDM's (Karras et al. 2022, arXiv 2206.00364, equation 8). With a learned
    weight, the term "plain_loss" holds the loss under EDM's weight.

    Args:
        density: the distribution that sigma is drawn from.
        weight: lambda(sigma).
    """

    def __init__(
        self, density: densities.Density | str | None = None, weight: weights.Weight | str | None = None
    ) -> None:
        super().__init__()
        self.density: densities.Density = create("density", density or "log-normal")
        self.weight: weights.Weight = create("weight", weight or "edm")

    def loss(self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState) -> dict[str, Tensor]:
        sigma = self.density.quantile(draws.uniform)
        errors = squared_error(denoiser, batch.y, draws.noise, sigma, **batch.condition)
        return self.weighted(batch.mean(errors), sigma)

    def weighted(self, error: Tensor, sigma: Tensor) -> dict[str, Tensor]:
        """The terms of the loss, from each example's mean squared error and its noise level, both [B]."""
        weight = self.weight
        if isinstance(weight, weights.Learned):
            return {"loss": weight(sigma) * error + weight.uncertainty(sigma), "plain_loss": weight.base(sigma) * error}
        return {"loss": weight(sigma) * error}


@register("variational", context=["schedule", "support", "timesteps"])
class VariationalBound(Objective):
    """The negative evidence lower bound (ELBO), in bits per dimension (Kingma et al. 2021, arXiv 2107.00630).

    Its terms are "reconstruction", "prior" and "diffusion", and "loss" is their sum. With T
    `timesteps` the last is T (SNR(t - 1/T) - SNR(t)) (D - y)^2 / 2, and in continuous time it is
    -SNR'(t) (D - y)^2 / 2. Only a learned schedule's ends then move the mean, so its shape is
    given the gradient of the mean square instead, which lowers the variance.

    Args:
        schedule: the forward process, which may be learned.
        support: the values that the data can take, from `codec.support`.
        timesteps: T, or None for continuous time.
        sigma_data: that of the isotropic prior, which is used outside `train`.
    """

    def __init__(
        self, schedule: Schedule | str, support: Support, timesteps: int | None = None, sigma_data: float = 0.5
    ) -> None:
        super().__init__()
        require_positive(timesteps=timesteps)
        self.schedule: Schedule = create("schedule", schedule)
        self.support = support
        self.timesteps = timesteps
        self.sigma_data = sigma_data

    def loss(self, denoiser: Denoise, batch: Batch, draws: Draws, state: TrainingState) -> dict[str, Tensor]:
        if batch.mask is not None or batch.weight is not None:
            raise InputError("The variational bound needs every value. Use the denoising objective for masked data.")
        y = at_least_float32(batch.y)
        noise = draws.noise
        condition = batch.condition
        prior = state.prior or Isotropic(self.sigma_data)
        sigma, weight, shaping = self._noise_levels(draws.uniform)
        sigma_min, sigma_max = self._sigma(constant([0, 1], y))
        nats = {
            "reconstruction": vdm_decoder(y, noise, sigma_min, self.support),
            "prior": prior.kl(y, noise, sigma_max, **condition),
            "diffusion": per_example(weight, y) * squared_error(denoiser, y, noise, sigma, **condition),
        }
        terms = {name: self.support.per_dimension(term, y) / math.log(2) for name, term in nats.items()}
        twice = 2 * terms["diffusion"].detach()
        for tensor in shaping:
            tensor.register_hook(lambda gradient: twice * gradient)
        return {"loss": sum(terms.values(), y.new_zeros(())), **terms}

    def _sigma(self, fraction: Tensor) -> Tensor:
        return self.schedule.sigma(self.schedule.t_min + fraction * (self.schedule.t_max - self.schedule.t_min))

    def _noise_levels(self, uniform: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Each example's sigma, the weight on its squared error, and the tensors that lead only to the shape."""
        if self.timesteps:
            count = self.timesteps
            step = (uniform * count).floor().clamp(max=count - 1)
            sigma = self._sigma((step + 1) / count)
            previous = self._sigma(step / count)
            return sigma, count * step_kl(torch.ones_like(sigma), sigma, previous), []
        if not isinstance(self.schedule, Learned):
            sigma = self._sigma(uniform)
            return sigma, derivative(self._sigma, uniform) / sigma**3, []
        first, last = self.schedule.ends.to(uniform)
        shape = self.schedule.shape(uniform)
        slope = derivative(self.schedule.shape, uniform.clone().requires_grad_())
        sigma = (torch.lerp(first, last, shape) / 2).exp()
        shaping = [shape, slope] if shape.requires_grad else []
        return sigma, (last - first) * slope / (2 * sigma**2), shaping
