"""The closed-form density as a preconditioning, and as a prior."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

from sigmaspace.devices import in_full_precision, send
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.capabilities import Capability
from sigmaspace.maths.grids import Geometric
from sigmaspace.maths.integration import solve
from sigmaspace.maths.preconditioning import Operator, Preconditioning
from sigmaspace.maths.priors import Isotropic, Prior
from sigmaspace.maths.tensors import batched_sigma, flat, is_per_value, per_example, to_like
from sigmaspace.mixture.conditional import ClosedForm, ConditionalDensity, of_sizes
from sigmaspace.mixture.fitting import fit_closed_form
from sigmaspace.mixture.search import MixtureLimits
from sigmaspace.mixture.shrinkage import Shrinkage
from sigmaspace.mixture.words import has_tokens
from sigmaspace.registry import describe, register, set_saved_option

DEFAULT_FLOPS = 2e7
#: The steps in which the prior follows the mixture's own ODE.
FLOW_STEPS = 32
#: Where a caption all but fixes the example, its Gaussian is far narrower than that of no caption. Guidance between the
#: two then overshoots further at each step, unless it is held to this share of the noise. Usually it is far below that.
MAX_PUSH = 0.5


class MixturePart(nn.Module):
    """A preconditioning or a prior that is made of a mixture. `sizes` gives the shapes of its saved tensors.

    Attributes:
        fitted: its own density, under the name that saved files have. It is None before fitting, and in a prior that
            `shares_mixture`. `density` gives the one in use.
    """

    kind: ClassVar[str]

    def __init__(
        self,
        components: int | None,
        rank: int | None,
        examples: int | None,
        flops: float | None,
        sizes: Mapping[str, Any] | None,
    ) -> None:
        super().__init__()
        require_positive(components=components, rank=rank, examples=examples, flops=flops)
        self.limits = MixtureLimits(flops or DEFAULT_FLOPS, components, rank)
        self.fitted: ClosedForm | None = None
        self.shrinkage: Shrinkage | None = None
        if sizes:
            self.fitted = of_sizes(sizes)
            if sizes.get("shrinkage"):
                self.shrinkage = Shrinkage()

    @property
    def density(self) -> ClosedForm:
        fitted = self.fitted
        if fitted is None:
            raise InputError(f"This {type(self).__name__} is not fitted yet. Use the result of its `fit`.")
        return fitted

    def fit(self, examples: Batch) -> Self:
        """Return it fitted to these encoded examples, which are in random order. The last tenth is held out."""
        return self.fit_stream([examples])

    def fit_stream(self, batches: Iterable[Batch]) -> Self:
        # For more examples than memory holds. The first batch should be the largest.
        stream = map(_on_host, batches)
        first = next(stream)
        part = self.changed(sizes=None)
        density = fit_closed_form(itertools.chain([first], stream), self.limits)
        part.adopt(density)
        return part.adopt(density, part._fit_shrinkage(first))

    def _fit_shrinkage(self, examples: Batch) -> Shrinkage | None:
        """A prior has no use for one."""
        return None

    def adopt(self, density: ClosedForm, shrinkage: Shrinkage | None = None) -> Self:
        """Take a density that is fitted already, and record its sizes among the options that are saved."""
        self.fitted = density
        self.shrinkage = shrinkage
        sizes = density.sizes
        if shrinkage:
            sizes["shrinkage"] = True
        set_saved_option(self, "sizes", sizes)
        return self

    def changed(self, **options: Any) -> Self:
        """A new part with other options, whose tensors are not yet fitted."""
        return type(self)(**describe(self)["options"] | options)

    def __str__(self) -> str:
        return self.summary()

    def summary(self) -> str:
        if self.fitted is None:
            return "mixture"
        sizes = self.fitted.sizes
        gaussians = "one Gaussian" if sizes["components"] == 1 else f"{sizes['components']} Gaussians"
        coordinates = "1 coordinate" if sizes["coordinates"] == 1 else f"{sizes['coordinates']:,} coordinates"
        text = f"{gaussians} of rank {sizes['rank']} in {coordinates}"
        if "regression" in sizes:
            text += ", whose mean follows the condition"
        return f"mixture ({text})"

    def denoised(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        """The exact denoiser M = x + sigma^2 score (Tweedie's formula)."""
        score = self._evaluate(self.density.score, x, sigma, **condition)
        return x.addcmul(per_example(sigma * sigma, x), score)

    def _evaluate(
        self, method: Callable[..., Tensor], x: Tensor, *arguments: Tensor | float, **condition: Tensor
    ) -> Tensor:
        """Call a method of the density, in its own precision and on its own device. The result is like x."""
        like = self.density.like
        converted = [_converted(argument, like) for argument in (x, *arguments)]
        condition = {name: send(values, like.device) for name, values in condition.items()}
        with in_full_precision(like.device):
            return to_like(method(*converted, **condition), x)


def _on_host(batch: Batch) -> Batch:
    return Batch(batch.y.float().cpu(), {name: values.cpu() for name, values in batch.condition.items()})


def _converted(argument: Tensor | float, like: Tensor) -> Tensor | float:
    """A tensor in the type and on the device of `like`, without waiting for a GPU."""
    if not isinstance(argument, Tensor) or (argument.dtype, argument.device) == (like.dtype, like.device):
        return argument
    if argument.is_cpu:
        return send(argument.to(like.dtype), like.device)
    return to_like(argument, like)


@register("mixture")
class MixturePreconditioning(MixturePart, Operator):
    """The network corrects the exact denoiser M of a Gaussian mixture that was fitted to the data.

        D(x; sigma) = M + c_out F((x - M) / sigma, M / sigma_data; c_noise)

    EDM's skip is M for one isotropic Gaussian. c_out is the error of denoising each frequency
    alone. Classes have their own means and weights of the components, and a vector, a paired image or
    a caption moves the mean by regression. With captions, M also has its detail shrunk where that is only
    noise. See Wang and Vastola 2024 (arXiv 2412.09726) for how much of a network's early training this replaces.

    Args:
        components: how many Gaussians. By default the held-out likelihood decides. Captions, and the windows of a
            series, get one.
        rank: the directions in which each has a variance of its own. By default up to 64.
        examples: how many training examples `train` fits it to. By default the budget decides.
        flops: the most operations in one evaluation. By default the budget decides.
        plain_input: whether the network sees c_in x alone, as under EDM's preconditioning.
        sizes: the sizes that fitting chose.
    """

    is_graph_safe = True
    takes_noise_maps = True

    def __init__(
        self,
        components: int | None = None,
        rank: int | None = None,
        examples: int | None = None,
        flops: float | None = None,
        plain_input: bool = False,
        sizes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(components, rank, examples, flops, sizes)
        self.plain_input = plain_input

    def refusal(self, capability: Capability) -> str | None:
        """Unlike other preconditionings, it allows a boost, which scales what the network adds to M."""
        return None

    @property
    def shows_skip(self) -> bool:
        return not self.plain_input

    @property
    def max_guidance_push(self) -> float | None:
        follows_words = isinstance(self.fitted, ConditionalDensity) and self.fitted.regression.words is not None
        return MAX_PUSH if follows_words else None

    def skip(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        if is_per_value(sigma):
            return self._skip_per_value(x, sigma, **condition)
        estimate = self.denoised(x, sigma, **condition)
        if self.shrinkage:
            estimate = estimate + self.shrinkage(estimate, sigma)
        return estimate

    def _skip_per_value(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        """M has no quick form here, so it is taken at the example's median noise level, and the network corrects that.

        Noisier values are first shrunk to that level, and cleaner ones then keep more of themselves.
        """
        median = flat(sigma).sort(1).values[:, sigma[0].numel() // 2]
        ratio = sigma / per_example(median, x)
        estimate = self.skip(x / ratio.clamp(min=1), median, **condition)
        return torch.lerp(x, estimate, ratio.clamp(max=1) ** 2)

    def _fit_shrinkage(self, examples: Batch) -> Shrinkage | None:
        """With captions there is one Gaussian, and the network spends most of its training at high noise levels."""
        is_wanted = has_tokens(examples.condition) and examples.y.ndim > 2
        if is_wanted:
            return Shrinkage.fit(self.denoised, examples)
        return None

    def network_input(self, x: Tensor, skip: Tensor, sigma: Tensor) -> Tensor:
        if self.plain_input:
            return super().network_input(x, skip, sigma)
        return torch.cat([(x - skip) / per_example(sigma, x), skip / self.sigma_data], dim=1)

    def c_out(self, sigma: Tensor) -> Tensor:
        density = self.density
        return to_like(density.gaussian_error(cast(Tensor, _converted(sigma, density.like))), sigma)


@register("mixture", context=["sigma_data", "sigma_max"])
class MixturePrior(MixturePart, Prior):
    """A Gaussian mixture with noise added, which lets sampling start at a low noise level.

    From `sigma_max` up, where noise hides the data, it is the isotropic prior. Below that, `sample`
    draws from the mixture exactly, and `from_noise` follows the mixture's own ODE down from
    `sigma_max`, so that one unit Gaussian still stands for one sample. A model with the mixture
    preconditioning lends it that mixture, unless it has been fitted itself.

    Args:
        components, rank, examples, flops, sizes: as in `MixturePreconditioning`.
        sigma_data: the root mean square of the standardised data.
        sigma_max: the noise level that hides the data.
    """

    is_rescaled_noise = False

    def __init__(
        self,
        components: int | None = None,
        rank: int | None = None,
        examples: int | None = None,
        flops: float | None = None,
        sigma_data: float = 0.5,
        sigma_max: float = 80.0,
        sizes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(components, rank, examples, flops, sizes)
        require_positive(sigma_max=sigma_max)
        self.isotropic = Isotropic(sigma_data)
        self.sigma_max = sigma_max
        # A list hides the preconditioning from torch, which would otherwise save its tensors twice.
        self._shares_with: list[MixturePart] = []

    def attach(self, preconditioning: Preconditioning | None) -> None:
        self._shares_with = [preconditioning] if isinstance(preconditioning, MixturePart) else []

    @property
    def shares_mixture(self) -> bool:
        """Whether it uses the preconditioning's mixture, having none of its own."""
        return self.fitted is None and bool(self._shares_with)

    @property
    def density(self) -> ClosedForm:
        if self.shares_mixture:
            return self._shares_with[0].density
        return super().density

    def at_level(self, sigma: float) -> Prior:
        if self.is_hidden(sigma):
            return self.isotropic
        return self

    def sample(
        self, noise: Tensor, sigma: float, randn_like: Callable[[Tensor], Tensor], **condition: Tensor
    ) -> Tensor:
        if self.is_hidden(sigma):
            return self.isotropic.sample(noise, sigma, randn_like)
        uniform = torch.special.ndtr(randn_like(noise.flatten(1)[:, :1]))[:, 0]
        return self._evaluate(self.density.sample, noise, sigma, uniform, **condition)

    def from_noise(
        self, noise: Tensor, sigma: float, randn_like: Callable[[Tensor], Tensor], **condition: Tensor
    ) -> Tensor:
        top = self._hiding_level(sigma)
        return self._flowed(self.isotropic.sample(noise, top, randn_like), top, sigma, condition)

    def to_noise(self, x: Tensor, sigma: float, **condition: Tensor) -> Tensor:
        top = self._hiding_level(sigma)
        return self.isotropic.to_noise(self._flowed(x, sigma, top, condition), top)

    def log_prob(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        if self.is_hidden(float(sigma.detach())):
            return self.isotropic.log_prob(x, sigma)
        return self._evaluate(self.density.log_prob, x, batched_sigma(sigma, x), **condition)

    def kl(self, y: Tensor, noise: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        if self.is_hidden(float(sigma.detach())):
            return self.isotropic.kl(y, noise, sigma)
        return super().kl(y, noise, sigma, **condition)

    def is_hidden(self, sigma: float) -> bool:
        """Whether this much noise hides the data, so that the prior is the isotropic one."""
        # The slack admits a noise level that was rounded to float32, or as it is printed.
        return sigma > 0.999 * self.sigma_max

    def _hiding_level(self, sigma: float) -> float:
        """The lowest noise level from `sigma` up that hides the data."""
        return sigma if self.is_hidden(sigma) else self.sigma_max

    def _flowed(self, x: Tensor, start: float, end: float, condition: Mapping[str, Tensor]) -> Tensor:
        """x, carried from one noise level to another by the mixture's probability-flow ODE."""
        if math.isclose(start, end):
            return x
        falling = Geometric()(FLOW_STEPS + 1, min(start, end), max(start, end))[:-1]
        sigmas = falling if start > end else falling.flip(0)
        return solve(lambda x, sigma: self.denoised(x, sigma, **condition), x, sigmas, "heun")
