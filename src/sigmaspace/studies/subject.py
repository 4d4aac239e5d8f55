"""What is studied: a model, and real examples to hold it against."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import torch
from torch import Tensor

from sigmaspace.maths.denoiser import Condition, sigma_range_of
from sigmaspace.maths.integration import solve
from sigmaspace.maths.solvers import Solver
from sigmaspace.model.base import BaseModel
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.scoring.wasserstein import distance


@dataclass
class Subject:
    """A named model with its real data, in two halves.

    Attributes:
        reference: the half that samples are measured against.
        rest: the other half, which gives the floor of a measure.
        on_evaluation: it is told how many examples each call of the denoiser had.
    """

    name: str
    reference: ScoredData
    rest: ScoredData
    seed: int
    on_evaluation: Callable[[int], object] = lambda count: None

    @classmethod
    def of(cls, name: str, examples: ScoredData, count: int, seed: int) -> Self:
        reference, rest = examples.halves(count, seed)
        return cls(name, reference, rest, seed)

    @property
    def model(self) -> BaseModel:
        return self.reference.model

    @cached_property
    def examples(self) -> Tensor:
        """The `reference` in the model's space: [count, *shape]."""
        return self.model.codec.encode(self.reference.data.examples)

    @cached_property
    def others(self) -> Tensor:
        """The `rest` in the model's space."""
        return self.model.codec.encode(self.rest.data.examples)

    @property
    def sigma_range(self) -> tuple[float, float]:
        """The noise levels between which the model is sampled."""
        return self.model.sampler.sigma_min, self.model.sampler.sigma_max

    @property
    def trained_range(self) -> tuple[float, float]:
        """The noise levels at which the denoiser is valid. Where it has no limit, the sampler's range sets one."""
        valid_min, valid_max = sigma_range_of(self.model.denoiser)
        sampled_min, sampled_max = self.sigma_range
        return valid_min or sampled_min, min(valid_max, 10 * sampled_max)

    def generator(self) -> torch.Generator:
        """The same stream each time, so that all settings and all models meet the same noise."""
        return torch.Generator().manual_seed(self.seed)

    def denoise(self, x: Tensor, sigma: Tensor, precision: str | None = None, **inputs: Tensor) -> Tensor:
        """Row i is denoised with the condition of example i. Tensors come and go on the CPU."""
        self.on_evaluation(len(x))
        evaluator = self.reference.with_precision(precision or self.reference.precision).evaluator
        return evaluator(x, sigma, **self._condition(len(x)), **inputs)

    def _condition(self, count: int) -> Condition:
        return self.reference.condition(torch.arange(count) % len(self.reference))

    def solve(
        self, count: int, sigmas: Tensor, solver: Solver | str, precision: str | None = None, trajectory: bool = False
    ) -> Tensor:
        """`sigmaspace.solve` for `count` samples, from the same starts each time."""
        generator = self.generator()

        def randn_like(x: Tensor) -> Tensor:
            return torch.randn(x.shape, generator=generator).to(x)

        noise = randn_like(self.examples.new_empty(count, *self.model.codec.shape))
        starts = self.model.prior.sample(noise, float(sigmas[0]), randn_like, **self._condition(count))
        denoise = partial(self.denoise, precision=precision)
        return solve(denoise, starts, sigmas, solver, noise=generator, trajectory=trajectory)

    def distance_to_data(self, samples: Tensor) -> float:
        """`samples` are in the model's space. They are clamped and rounded, as those that a user gets are."""
        codec = self.model.codec
        return distance(codec.encode(codec.decode(samples)), self.examples)

    @cached_property
    def floor(self) -> float:
        """What real data scores against itself, at this count."""
        return self.distance_to_data(self.others)
