"""What is studied: a model, and real examples to hold it against."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.maths.denoiser import sigma_range_of
from sigmaspace.maths.integration import solve
from sigmaspace.maths.objectives import DenoisingLoss
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.model.base import BaseModel
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.scoring.wasserstein import distance


def example_mixture() -> GaussianMixture:
    """Four clusters of unequal weight and width in the plane, with a root mean square near 0.5."""
    means = [[-0.9, -0.15], [-0.2, 0.45], [0.3, -0.4], [0.85, 0.2]]
    return GaussianMixture(means, stds=[0.05, 0.12, 0.08, 0.03], weights=[0.25, 0.3, 0.25, 0.2])


def mixture_model(mixture: GaussianMixture) -> Model:
    return Model(mixture, Codec(tuple(mixture.means.shape[1:]) or (1,)), objective=DenoisingLoss())


@dataclass
class Subject:
    """`source` and `rest` are two halves of the real data. `on_evaluation` is told how many examples each call had."""

    name: str
    source: ScoredData
    rest: ScoredData
    seed: int
    on_evaluation: Callable[[int], object] = lambda count: None

    @classmethod
    def halving(cls, name: str, examples: ScoredData, count: int, seed: int) -> "Subject":
        return cls(name, *examples.halves(count, seed), seed)

    @property
    def model(self) -> BaseModel:
        return self.source.model

    @cached_property
    def examples(self) -> Tensor:
        """Standardised: [count, *shape]."""
        return self.model.codec.encode(self.source.data.examples)

    @cached_property
    def others(self) -> Tensor:
        return self.model.codec.encode(self.rest.data.examples)

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The noise levels between which the model is sampled."""
        return self.model.sampler.sigma_min, self.model.sampler.sigma_max

    @property
    def trained_range(self) -> tuple[float, float]:
        low, high = sigma_range_of(self.model.denoiser)
        return low or self.sigma_range[0], min(high, 10 * self.sigma_range[1])

    def generator(self) -> torch.Generator:
        """The same stream each time, so that all settings and all models meet the same noise."""
        return torch.Generator().manual_seed(self.seed)

    def denoise(self, x: Tensor, sigma: Tensor, precision: str | None = None) -> Tensor:
        """Row i is denoised with the condition of example i. Tensors come and go on the CPU."""
        self.on_evaluation(len(x))
        condition = self.source.condition(torch.arange(len(x)) % len(self.source))
        return self.source.at(precision or self.source.precision).evaluator(x, sigma, **condition)

    def solve(self, count: int, sigmas: Tensor, *choices: Any, precision: str | None = None, **options: Any) -> Tensor:
        """`sigmaspace.solve` from the same starts each time."""
        generator = self.generator()
        starts = torch.randn(count, *self.model.codec.shape, generator=generator).to(self.examples)

        def randn_like(x: Tensor) -> Tensor:
            return torch.randn(x.shape, generator=generator).to(x)

        condition = self.source.condition(torch.arange(count) % len(self.source))
        starts = self.model.prior.sample(starts, float(sigmas[0]), randn_like, **condition)
        return solve(
            lambda x, sigma: self.denoise(x, sigma, precision), starts, sigmas, *choices, noise=generator, **options
        )

    def distance_to_data(self, samples: Tensor) -> float:
        """`samples` are standardised. They are clamped and rounded, as those that a user gets are."""
        codec = self.model.codec
        return distance(codec.encode(codec.decode(samples)), self.examples)

    @cached_property
    def floor(self) -> float:
        """What real data scores against itself, at this count."""
        return self.distance_to_data(self.others)
