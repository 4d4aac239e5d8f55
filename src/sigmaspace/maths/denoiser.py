"""A network and a preconditioning, joined into the denoiser D(x; sigma)."""

import math
from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor, nn

from sigmaspace.errors import InputError
from sigmaspace.maths.preconditioning import Operator, Preconditioning
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.shared_levels import shared
from sigmaspace.maths.support import FourierFeatures
from sigmaspace.maths.tensors import (
    as_type,
    at_least_float32,
    batched_sigma,
    first_parameter,
    is_per_value,
    joined,
    per_example,
)
from sigmaspace.registry import create

#: Any callable (x [B, ...], sigma [B] or like x, **condition) -> the estimate of clean data, shaped like x.
Denoise: TypeAlias = Callable[..., Tensor]
#: The keyword arguments of a denoiser, each [B, ...].
Condition: TypeAlias = dict[str, Tensor]

#: The keywords by which an objective or a solver adds to an argument of the network, after any conditions in it.
EXTRA_INPUTS = {"extra_values": "values", "extra_maps": "maps"}
#: The noise level that stands for zero, in a denoiser that has no lowest one.
KNOWN_SIGMA = 0.002


class Denoiser(nn.Module):
    """A network with a preconditioning, which together estimate clean data from noisy data.

        D(x; sigma) = c_skip x + c_out F(c_in x; c_noise)

    That is for scalar coefficients. An `Operator` preconditioning, which `train` usually chooses, replaces c_skip x by
    the exact denoiser of a simple distribution that was fitted to the data, so the network learns only a correction.

    Call it as `denoiser(x, sigma, **condition)`, with x [B, ...] and sigma [B]. The coefficients
    stay in float32 or better, whatever the network computes in.

    sigma may also give each value a noise level of its own, with the axes of x. c_noise is then shaped like x. A value
    whose sigma is zero is known: the network is told the lowest noise level, and D returns it as it is.

    The keywords `extra_values` and `extra_maps` are appended to the network's `values` and `maps`.

    Args:
        network: the module F, which is called as `network(x, c_noise, **condition)`.
        preconditioning: what the network predicts, such as "edm", "epsilon", "x0" or "v".
        sigma_range: the noise levels that the network is valid for, or a learned schedule that sets them.
        features: extra input channels, which reach the network at the start of its `maps` argument.
    """

    def __init__(
        self,
        network: nn.Module,
        preconditioning: Preconditioning | str = "edm",
        sigma_range: tuple[float, float] | Schedule | str = (0.002, 80.0),
        features: FourierFeatures | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.preconditioning: Preconditioning = create("preconditioning", preconditioning)
        # Saved files hold a learned schedule's parameters under the name `span`.
        self.span: tuple[float, float] | Schedule = create("schedule", sigma_range)
        self.features = features

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The lowest and the highest noise level that it is valid for."""
        if isinstance(self.span, Schedule):
            return self.span.sigma_range
        return self.span

    def with_network(self, network: nn.Module) -> "Denoiser":
        """The same preconditioning round another form of its network, such as a compiled one."""
        return Denoiser(network, self.preconditioning, self.span, self.features)

    def forward(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        sigma = batched_sigma(sigma, x)
        if not is_per_value(sigma):
            return self._denoised(x, sigma, condition)
        return self._denoised(x, self._above_zero(sigma), condition).where(sigma > 0, x)

    def predict(self, x: Tensor, sigma: Tensor | float, **condition: Tensor) -> Tensor:
        """The network's own output F, at the unscaled state x."""
        return self._prediction_and_skip(x, self._above_zero(batched_sigma(sigma, x)), condition)[0]

    def squared_error(self, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        """(D(y + sigma noise; sigma) - y)^2 for each element.

        With scalar coefficients it is computed as c_out^2 (F - target)^2, which keeps its precision at small sigma.
        An `Operator` computes its own `error`.
        """
        sigma = batched_sigma(sigma, y)
        if is_per_value(sigma):
            return (self(y + sigma * noise, sigma, **condition) - y).square()
        x = y + per_example(sigma, y) * noise
        preconditioning = self.preconditioning
        if isinstance(preconditioning, Operator):
            return preconditioning.error(*self._prediction_and_skip(x, sigma, condition), y, sigma)
        error = self.predict(x, sigma, **condition) - preconditioning.target(y, noise, sigma)
        return (per_example(preconditioning.c_out(sigma), y) * error).square()

    def _above_zero(self, sigma: Tensor) -> Tensor:
        """With the lowest noise level for each value that is known."""
        if not is_per_value(sigma):
            return sigma
        if not self.preconditioning.takes_noise_maps:
            raise InputError(
                f"The preconditioning {type(self.preconditioning).__name__} takes one noise level for each example. "
                "For one for each value, train with another, such as edm or factors."
            )
        return sigma.where(sigma > 0, self.sigma_range[0] or KNOWN_SIGMA)

    def _denoised(self, x: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        prediction, skip = self._prediction_and_skip(x, sigma, condition)
        preconditioning = self.preconditioning
        if isinstance(preconditioning, Operator):
            return preconditioning.output(prediction, skip, sigma)
        return preconditioning.to_denoised(prediction, x, sigma)

    def _prediction_and_skip(self, x: Tensor, sigma: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        """An operator's skip may be costly, so it is computed once. Scalar coefficients need only x."""
        preconditioning = self.preconditioning
        extras = {EXTRA_INPUTS[name]: values for name, values in condition.items() if name in EXTRA_INPUTS}
        condition = {name: values for name, values in condition.items() if name not in EXTRA_INPUTS}
        maps = []
        if self.features:
            maps.append(self.features(x, sigma))
        if isinstance(preconditioning, Operator):
            skip = preconditioning.skip(x, sigma, **condition)
            scaled, extra = preconditioning.network_input(x, skip, sigma).tensor_split([x.shape[1]], dim=1)
            if extra.shape[1]:
                maps.append(extra)
        else:
            skip = x
            scaled = per_example(preconditioning.c_in(sigma), x) * x
        if "maps" in condition:
            maps.append(condition["maps"])
        if maps:
            condition["maps"] = joined(maps, dim=1)
        for name, values in extras.items():
            earlier = [condition[name]] if name in condition else []
            condition[name] = joined([*earlier, values], dim=1)
        return self._run_network(scaled, sigma, condition), skip

    def _run_network(self, scaled: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        """x goes in as the type of the network's weights, and the output comes back in float32 or better."""
        network = self.network
        if vars(type(network)).get("broadcasts_noise_level"):  # which a subclass must say again
            sigma = shared(sigma)
        c_noise = self.preconditioning.c_noise(sigma)
        weights = first_parameter(network)
        if weights is None:
            weights = scaled
        if c_noise.itemsize > weights.itemsize:
            c_noise = c_noise.float()
        return at_least_float32(network(as_type(scaled, weights.dtype), c_noise, **condition))


class ExactDenoiser(nn.Module):
    """The ideal denoiser of a known distribution. It has no network, and nothing to train."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example."""
        raise NotImplementedError

    def defining_tensors(self) -> tuple[Tensor, ...] | None:
        """The tensors that fix all that it computes, or None if there are none such."""
        return None


def sigma_range_of(denoiser: Denoise) -> tuple[float, float]:
    """The noise levels that a denoiser is valid for. A bare function is taken to be valid for all."""
    return getattr(denoiser, "sigma_range", (0.0, math.inf))
