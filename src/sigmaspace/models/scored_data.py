"""Examples that a model is judged by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.model_data import labels_for
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset, read_dataset
from sigmaspace.data.layout import cut
from sigmaspace.data.statistics import chunks
from sigmaspace.devices import autocast, batch_size, find_precision, require_memory
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Condition, Denoise, sigma_range_of
from sigmaspace.maths.mixture import GaussianMixture
from sigmaspace.models.model import Model
from sigmaspace.sampling.job import SEEDS, Sampling

FEWEST_IN_A_HALF = 4
WIDEST_SPAN = (1e-4, 1e3)  # for a denoiser that is valid at every level
FARTHEST = 1e15
BYTES_FOR_A_VALUE, BYTES_FOR_PROJECTIONS = 32, 4096


def require_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be from 0 to 2^63 - 1, not {seed}. Give another with --seed.")


def require_comparable(count: int, codec: Codec) -> None:
    """Refuse more samples than memory holds, with as many examples, their features and their projections."""
    size = count * (BYTES_FOR_A_VALUE * math.prod(codec.shape) + BYTES_FOR_PROJECTIONS)
    require_memory(size, torch.device("cpu"), f"Comparing {count:,} samples", "Lower -n.")


def require_near(codec: Codec, examples: np.ndarray) -> None:
    """Refuse values so far from the model's own that their squares would overflow float32."""
    for _, chunk in chunks(examples) if examples.itemsize > 2 and examples.shape[1:] == codec.data_shape else ():
        if not codec.encode(chunk).abs().max() < FARTHEST:
            raise InputError(
                f"The data has values over {FARTHEST:g} standard deviations from the model's mean. "
                "Give it in the units that the model was trained in."
            )


def as_model(model: Model | Denoise, data: Any) -> Model:
    """A bare denoiser takes the data as it is, as real values."""
    if isinstance(model, Model):
        return model
    shape = read_dataset(data).examples.shape[1:]
    if isinstance(model, GaussianMixture):
        shape = tuple(model.means.shape[1:])
    return Model(model, Codec(shape or (1,)))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Examples:
    """Data that a model is to denoise, a batch at a time. Tensors come and go on the CPU."""

    model: Model
    data: Dataset
    labels: Tensor | None
    precision: str

    @classmethod
    def of(cls, model: Model, data: Dataset, precision: str | None = None) -> Self:
        require_near(model.codec, data.examples)
        return cls(model, data, labels_for(model, data), find_precision(precision, model.device, model.codec.shape))

    def __len__(self) -> int:
        return len(self.data.examples)

    def batch(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, Condition]:
        """Standardised examples, with constant channels at their constant, and their condition."""
        codec = self.model.codec
        y = codec.spread(codec.encode(self.data.examples[rows.numpy()]), generator)
        return y * codec.support.varying(y), self.condition(rows)

    def condition(self, rows: Tensor) -> Condition:
        condition = {} if self.labels is None else {"label": self.labels[rows]}
        if self.model.classes and self.labels is None:
            self.model.require_null_condition("Scoring without classes", "Give them with --labels.")
            condition["label"] = torch.full([len(rows)], len(self.model.classes))
        if self.model.given and self.data.given:
            condition |= self.model.given.condition(self.data.given.examples[rows.numpy()])
        return condition

    def steering(self, rows: Tensor) -> dict[str, Any]:
        """The options that make `sample` use these examples' conditions."""
        names = (
            None if self.labels is None else [self.model.classes.names[index] for index in self.labels[rows].tolist()]
        )
        return {"label": names, "given": self.data.given and self.data.given.examples[rows.numpy()]}

    @property
    def names(self) -> Sequence[str | int]:
        return range(len(self)) if self.data.files is None else [file.as_posix() for file in self.data.files]

    def subset(self, rows: Tensor, seed: int = 0) -> Self:
        """These rows alone. Examples that are larger than the model's give a random patch each."""
        data, chosen = self.data, rows.numpy()
        corners = np.random.default_rng(seed).random((len(chosen), data.examples.ndim - 1))
        part = Dataset(
            cut(data.examples, chosen, self.model.codec.data_shape, corners),
            files=data.files and [data.files[row] for row in chosen],
            given=data.given and Dataset(data.given.examples[chosen]),
        )
        return replace(self, data=part, labels=None if self.labels is None else self.labels[rows])

    def halves(self, count: int, seed: int) -> tuple[Self, Self]:
        """Two random sets of up to `count` examples that share none. Large examples may give many patches each."""
        if len(self) < 2 * FEWEST_IN_A_HALF and not self.oversized:
            raise InputError(f"This needs at least {2 * FEWEST_IN_A_HALF} examples, and the data has {len(self)}.")
        count = count if self.oversized else min(count, len(self) // 2)
        require_comparable(count, self.model.codec)
        rows = torch.from_numpy(np.resize(np.random.default_rng(seed).permutation(len(self)), 2 * count))
        return self.subset(rows[:count], seed), self.subset(rows[count:], seed + 1)

    @property
    def oversized(self) -> bool:
        return self.data.examples.shape[1:] != self.model.codec.data_shape

    def at(self, precision: str) -> Self:
        return replace(self, precision=precision)

    def sampling(self, count: int, seed: int, **options: Any) -> Sampling:
        """The job that samples under these examples' conditions, in turn."""
        steering = self.steering(torch.arange(count) % len(self))
        return Sampling(self.model, count, seed=seed, precision=self.precision, **steering, **options)

    def imitated(self, count: int, seed: int, **options: Any) -> Self:
        """The model's own samples in place of these examples, under the same conditions."""
        rows, sampling = torch.arange(count) % len(self), self.sampling(count, seed % (SEEDS - count + 1), **options)
        given = self.data.given and Dataset(self.data.given.examples[rows.numpy()])
        data = Dataset(torch.cat(list(sampling)).numpy(), given=given)
        return replace(self, data=data, labels=None if self.labels is None else self.labels[rows])

    def span(self, sigma_min: float | None, sigma_max: float | None) -> tuple[float, float]:
        """The given levels, or else the widest that the model is valid for."""
        require_positive(sigma_min=sigma_min, sigma_max=sigma_max)
        least, most = sigma_range_of(self.model.denoiser)
        low, high = sigma_min or least or WIDEST_SPAN[0], sigma_max or (most if most < np.inf else WIDEST_SPAN[1])
        if not least * 0.999 <= low < high <= most * 1.001:
            raise InputError(f"The ends {low:.4g} and {high:.4g} must rise, and lie within {least:.4g} to {most:.4g}.")
        return low, high

    def denoise(self, x: Tensor, sigma: Tensor, condition: Condition) -> Tensor:
        device, parts = self.model.device, []
        for rows in torch.arange(len(x)).split(batch_size(device, x.shape[1:])):
            given = {name: value[rows].to(device) for name, value in condition.items()}
            with autocast(device, self.precision):
                parts.append(self.model.denoiser(x[rows].to(device), sigma[rows].to(device), **given).cpu())
        return torch.cat(parts)

    def denoise_with_diagonal(
        self, x: Tensor, sigma: Tensor, condition: Condition, probes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """D, and the sum over probes e [P, B, ...] of e (e' dD/dx), whose elements add up to the trace."""
        parts = []
        for rows in torch.arange(len(x)).split(batch_size(self.model.device, x.shape[1:])):
            with torch.enable_grad():
                point = x[rows].requires_grad_()
                denoised = self.denoise(point, sigma[rows], {name: value[rows] for name, value in condition.items()})
                diagonal = torch.zeros_like(point)
                for probe in probes:
                    diagonal += probe[rows] * torch.autograd.grad(denoised, point, probe[rows], retain_graph=True)[0]
            parts.append(torch.stack([denoised.detach(), diagonal]))
        denoised, diagonal = torch.cat(parts, dim=1)
        return denoised, diagonal
