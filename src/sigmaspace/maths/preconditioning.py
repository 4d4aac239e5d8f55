"""Prediction types: what a network's output means.

With x = y + sigma noise, every type is D(x; sigma) = c_skip x + c_out F(c_in x; c_noise) (Karras et
al. 2022, arXiv 2206.00364, equation 7). This is the only place where one is converted to another.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from sigmaspace.errors import require_positive
from sigmaspace.maths import schedules
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import Capability, Part
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.tensors import batched_sigma, per_example
from sigmaspace.registry import create_named_fields, register

__all__ = [
    "EDM",
    "X0",
    "Epsilon",
    "Flow",
    "FlowToData",
    "Operator",
    "Preconditioning",
    "ScaledScore",
    "Score",
    "V",
]

NO_BOOST = "needs a preconditioning that is a fitted denoiser itself, and this model has none. Remove --boost."


class Preconditioning(Part):
    """A prediction type, given by four coefficients that are elementwise functions of sigma.

        D(x; sigma) = c_skip x + c_out F(c_in x; c_noise)

    A subclass defines `c_out`, and any of the others that it changes. For a preconditioning that
    acts on x as a whole, subclass `Operator`.
    """

    kind: ClassVar[str] = "preconditioning"
    #: Whether it never reads from the device, so that a CUDA graph can record it. A subclass must say so again.
    is_graph_safe: ClassVar[bool] = False
    #: Whether sigma may be shaped like x, with a noise level for each value.
    takes_noise_maps: ClassVar[bool] = True

    @property
    def shows_skip(self) -> bool:
        """Whether the network is given a multiple of the skip, as the channels that follow those of x."""
        return False

    def c_skip(self, sigma: Tensor) -> Tensor:
        """The factor on x in the skip connection. The default is 1."""
        return torch.ones_like(sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        """The factor on the network's output."""
        raise NotImplementedError

    def c_in(self, sigma: Tensor) -> Tensor:
        """The factor on the network's input. The default is 1."""
        return torch.ones_like(sigma)

    def c_noise(self, sigma: Tensor) -> Tensor:
        """The number that tells the network the noise level. The default is ln(sigma) / 4."""
        return sigma.log() / 4

    def to_denoised(self, prediction: Tensor, x: Tensor, sigma: Tensor | float) -> Tensor:
        """D = c_skip x + c_out F. `prediction` and the unscaled `x` are [B, ...]; sigma is [B]."""
        sigma = per_example(batched_sigma(sigma, x), x)
        return self.c_skip(sigma) * x + self.c_out(sigma) * prediction

    def from_denoised(self, denoised: Tensor, x: Tensor, sigma: Tensor | float) -> Tensor:
        """F = (D - c_skip x) / c_out: any denoiser's output, read as this type."""
        sigma = per_example(batched_sigma(sigma, x), x)
        return (denoised - self.c_skip(sigma) * x) / self.c_out(sigma)

    def target(self, y: Tensor, noise: Tensor, sigma: Tensor) -> Tensor:
        """The F that gives D = y at x = y + sigma noise, computed without subtracting x from y."""
        sigma = per_example(sigma, y)
        skip = self.c_skip(sigma)
        return ((1 - skip) * y - skip * sigma * noise) / self.c_out(sigma)

    def refusal(self, capability: Capability) -> str | None:
        return NO_BOOST if capability == "boost" else None

    def working_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a plain example that takes as much memory to denoise as one of `shape` does here."""
        return shape

    @property
    def max_guidance_push(self) -> float | None:
        """How far classifier-free guidance may move D, as a share of the noise, if it needs a limit."""
        return None


@register("edm")
@dataclass(frozen=True)
class EDM(Preconditioning):
    """EDM's preconditioning, which gives the network's input and target unit variance (Karras et al. 2022).

    `sigma_data` is the root mean square of the standardised data.
    """

    sigma_data: float = 0.5

    is_graph_safe = True

    def __post_init__(self) -> None:
        require_positive(sigma_data=self.sigma_data)

    def c_skip(self, sigma: Tensor) -> Tensor:
        return self.sigma_data**2 / (sigma**2 + self.sigma_data**2)

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma * self.sigma_data * self.c_in(sigma)

    def c_in(self, sigma: Tensor) -> Tensor:
        return (sigma**2 + self.sigma_data**2).rsqrt()


class Operator(Preconditioning):
    """A preconditioning made of operators on x, which may hold tensors and may be fitted to the data.

        skip = skip(x, sigma)        D = output(F(network_input(x, skip, sigma); c_noise), skip, sigma)

    The defaults are EDM's, so a subclass overrides only what differs. For example, `skip` can be
    the exact denoiser of a Gaussian, which leaves the network to learn the rest. Tensors are
    [B, C, ...] in the model's space. sigma is [B], or may be shaped like x if a subclass sets `takes_noise_maps`.
    """

    takes_noise_maps = False
    #: The root mean square of the standardised data, for the default coefficients.
    sigma_data: float = 0.5

    def fit(self, examples: Batch) -> "Operator":
        """Return the preconditioning to use for these encoded training examples. By default that is this one."""
        return self

    def skip(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        """The estimate of the clean data before the network has any say. It is computed once in an evaluation."""
        return per_example(self.c_skip(sigma), x) * x

    def network_input(self, x: Tensor, skip: Tensor, sigma: Tensor) -> Tensor:
        """What the network sees. Channels beyond those of x reach it through its `maps` argument."""
        return per_example(self.c_in(sigma), x) * x

    def output(self, prediction: Tensor, skip: Tensor, sigma: Tensor) -> Tensor:
        """The denoised output D, from the network's output."""
        return skip.addcmul(per_example(self.c_out(sigma), skip), prediction)

    def error(self, prediction: Tensor, skip: Tensor, y: Tensor, sigma: Tensor) -> Tensor:
        """The training error of each element, which the loss weight multiplies. The default is (D - y)^2."""
        return (self.output(prediction, skip, sigma) - y).square()

    def c_skip(self, sigma: Tensor) -> Tensor:
        return EDM(self.sigma_data).c_skip(sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        return EDM(self.sigma_data).c_out(sigma)

    def c_in(self, sigma: Tensor) -> Tensor:
        return EDM(self.sigma_data).c_in(sigma)

    def to_denoised(self, prediction: Tensor, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        """Pass the denoiser's `condition` here, to `from_denoised` and to `target`, since `skip` may depend on it."""
        sigma = batched_sigma(sigma, x)
        return self.output(prediction, self.skip(x, sigma, **condition), sigma)

    def from_denoised(self, denoised: Tensor, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        sigma = batched_sigma(sigma, x)
        return (denoised - self.skip(x, sigma, **condition)) / per_example(self.c_out(sigma), x)

    def target(self, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        return self.from_denoised(y, y + per_example(sigma, y) * noise, sigma, **condition)


@register("scaled-score", context=["schedule"])
@dataclass(frozen=True)
class ScaledScore(Preconditioning):
    """The network predicts sigma times the score of the unscaled state, as VE networks do.

    The schedule gives only the scale of its input.
    """

    schedule: Schedule = field(default_factory=schedules.VE)

    def __post_init__(self) -> None:
        create_named_fields(self)

    def c_in(self, sigma: Tensor) -> Tensor:
        return self.schedule.scale(sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma

    def c_noise(self, sigma: Tensor) -> Tensor:
        return (sigma / 2).log()


@dataclass(frozen=True)
class OnSchedule(Preconditioning):
    """A type whose network sees the state of the process that it was trained on: c_in = s.

    c_noise is `time_scale` times that process's time, or ln(sigma) / 4 if there is no `time_scale`.
    """

    schedule: Schedule = field(default_factory=schedules.VP)
    time_scale: float | None = None

    def __post_init__(self) -> None:
        create_named_fields(self)

    def c_in(self, sigma: Tensor) -> Tensor:
        return self.schedule.scale(sigma)

    def c_noise(self, sigma: Tensor) -> Tensor:
        if self.time_scale is None:
            return super().c_noise(sigma)
        return self.time_scale * self.schedule.timestep(sigma)


@register("x0", context=["schedule"])
class X0(OnSchedule):
    """x0 prediction: the network predicts the clean data y. diffusers calls this "sample"."""

    def c_skip(self, sigma: Tensor) -> Tensor:
        return torch.zeros_like(sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        return torch.ones_like(sigma)


@register("epsilon", context=["schedule"])
class Epsilon(OnSchedule):
    """Epsilon prediction: the network predicts the noise (Ho et al. 2020, arXiv 2006.11239)."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return -sigma


@register("score", context=["schedule"])
class Score(OnSchedule):
    """The network predicts the score of the scaled state s x, which by Tweedie's formula is (D - x) / (s sigma^2)."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return self.schedule.scale(sigma) * sigma**2


@register("v", context=["schedule"])
class V(OnSchedule):
    """v prediction: F = c noise - sigma c y, with c = 1 / sqrt(1 + sigma^2) (Salimans and Ho 2022).

    The schedule gives only the time.
    """

    def c_skip(self, sigma: Tensor) -> Tensor:
        return 1 / (1 + sigma**2)

    def c_out(self, sigma: Tensor) -> Tensor:
        return -sigma * self.c_in(sigma)

    def c_in(self, sigma: Tensor) -> Tensor:
        return (1 + sigma**2).rsqrt()


@register("flow", context=["schedule"])
@dataclass(frozen=True)
class Flow(OnSchedule):
    """Flow matching: the network predicts the velocity noise - y. The schedule gives only the time."""

    schedule: Schedule = field(default_factory=schedules.Flow)

    def c_skip(self, sigma: Tensor) -> Tensor:
        return 1 / (1 + sigma)

    def c_out(self, sigma: Tensor) -> Tensor:
        return -sigma / (1 + sigma)

    def c_in(self, sigma: Tensor) -> Tensor:
        return 1 / (1 + sigma)


@register("flow-to-data", context=["schedule"])
class FlowToData(Flow):
    """Flow matching with time running from noise to data: the network predicts y - noise."""

    def c_out(self, sigma: Tensor) -> Tensor:
        return sigma / (1 + sigma)
