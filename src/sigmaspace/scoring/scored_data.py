"""The data that a model is scored on, or compared with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.statistics import chunks
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.devices import CPU, find_precision, require_memory, send
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Condition, Denoise, sigma_range_of
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.model.base import BaseModel
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.options.sampling import JobOptions
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.model.codec import TableCodec

MIN_IN_A_HALF = 4
WIDEST_RANGE = (1e-4, 1e3)  # for a denoiser that is valid at every noise level
FARTHEST = 1e15
BYTES_FOR_A_VALUE, BYTES_FOR_PROJECTIONS = 32, 4096


def require_comparable(count: int, codec: Codec) -> None:
    """Refuse more samples than memory holds, with as many examples, their features and their projections."""
    size = count * (BYTES_FOR_A_VALUE * math.prod(codec.shape) + BYTES_FOR_PROJECTIONS)
    require_memory(size, CPU, f"Comparing {count:,} samples", "Lower -n.")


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
class ScoredData:
    """Data that a model is to denoise, with its conditions."""

    model: BaseModel
    data: Dataset
    precision: str

    @classmethod
    def of(cls, model: BaseModel, data: Dataset, precision: str | None = None) -> Self:
        require_near(model.codec.format, data.examples)
        if LABEL not in model.conditioners:
            data = replace(data, labels=None)
        elif data.labels is not None:
            model.conditioners[LABEL].encode(np.array(data.classes.names))  # refuses a class that the model lacks
        return cls(model, data, find_precision(precision, model.device, model.codec.shape))

    def __len__(self) -> int:
        return len(self.data.examples)

    @property
    def evaluator(self) -> Evaluator:
        return Evaluator.of(self.model, self.precision)

    @property
    def device(self) -> torch.device:
        """Where a likelihood is summed. That takes float64, which MPS lacks."""
        return self.model.device if self.model.device.type == "cuda" else CPU

    def batch(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, Condition]:
        """Encoded examples on `device`, with constant channels at their constant, and the denoiser's arguments."""
        codec = self.model.codec
        y = codec.dequantise(codec.encode(self.data.examples[rows.numpy()]), generator)
        condition = {name: send(values, self.device) for name, values in self.condition(rows).items()}
        return send(y * codec.support.varying(y), self.device), condition

    def condition(self, rows: Tensor) -> Condition:
        conditioners = self.model.conditioners
        if LABEL in conditioners and self.data.labels is None:
            self.model.require_null_condition("Scoring without classes", "Give them with --labels.")
        return conditioners.arguments(conditioners.encode(self.data.conditions_of(rows.numpy())), len(rows), CPU)

    def log_det(self, rows: Tensor, y: Tensor) -> Tensor:
        """What a codec's transform adds to the log-density of each example y from `batch`, for each dimension."""
        if isinstance(codec := self.model.codec, TableCodec):
            return send(codec.support.mean(codec.log_det(self.data.examples[rows.numpy()], y)), self.device)
        if not isinstance(codec, TransformCodec):
            return torch.zeros(len(rows), device=self.device)
        values = codec.values(self.data.examples[rows.numpy()])
        return send(codec.log_det(values) / values[0].numel(), self.device)

    @property
    def names(self) -> Sequence[str | int]:
        return range(len(self)) if self.data.files is None else [file.as_posix() for file in self.data.files]

    def subset(self, rows: Tensor, seed: int = 0) -> Self:
        """These rows alone. Examples that are larger than the model's give a random patch each."""
        data, chosen = self.data, rows.numpy()
        corners = np.random.default_rng(seed).random((len(chosen), data.examples.ndim - 1))
        examples, conditions = data.crops(chosen, self.model.codec.format.data_shape, corners)
        part = data.with_examples(examples, chosen, conditions)
        return replace(self, data=replace(part, files=data.files and [data.files[row] for row in chosen]))

    def halves(self, count: int, seed: int) -> tuple[Self, Self]:
        """Two random sets of up to `count` examples that share none. Large examples may give many patches each."""
        if len(self) < 2 * MIN_IN_A_HALF and not self.oversized:
            raise InputError(f"This needs at least {2 * MIN_IN_A_HALF} examples, and the data has {len(self)}.")
        count = count if self.oversized else min(count, len(self) // 2)
        require_comparable(count, self.model.codec.format)
        rows = torch.from_numpy(np.resize(np.random.default_rng(seed).permutation(len(self)), 2 * count))
        return self.subset(rows[:count], seed), self.subset(rows[count:], seed + 1)

    @property
    def oversized(self) -> bool:
        return self.data.examples.shape[1:] != self.model.codec.format.data_shape

    def at(self, precision: str) -> Self:
        return replace(self, precision=precision)

    def sampling(self, count: int, **options: Unpack[JobOptions]) -> SamplingJob:
        """The job that samples under these examples' conditions, in turn."""
        conditioning = Conditioning(self.model, self.data.conditions_of(np.arange(count) % len(self)))
        options["precision"] = self.precision
        return SamplingJob(self.model, count, conditioning, **options)

    def imitated(self, count: int, seed: int, evals: int, tuned: bool = True) -> Self:
        """The model's own samples in place of these examples, under the same conditions."""
        samples = self.sampling(count, seed=seed, evals=evals, tuned=tuned).samples().run()
        return replace(self, data=self.data.with_examples(samples.numpy(), np.arange(count) % len(self)))

    def sigma_range(self, sigma_min: float | None, sigma_max: float | None) -> tuple[float, float]:
        """The given noise levels, or else the widest that the model is valid for."""
        require_positive(sigma_min=sigma_min, sigma_max=sigma_max)
        least, most = sigma_range_of(self.model.denoiser)
        low, high = sigma_min or least or WIDEST_RANGE[0], sigma_max or (most if most < np.inf else WIDEST_RANGE[1])
        if not least * 0.999 <= low < high <= most * 1.001:
            raise InputError(
                f"sigma_min and sigma_max, {low:.4g} and {high:.4g}, must rise, "
                f"and lie within {least:.4g} to {most:.4g}."
            )
        return low, high
