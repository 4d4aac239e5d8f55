"""The data that a model is scored on, or compared with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.format import Format
from sigmaspace.data.statistics import chunks
from sigmaspace.devices import CPU, find_precision, require_memory, send
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Condition, sigma_range_of
from sigmaspace.model.base import BaseModel
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.options.sampling import JobOptions
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.job import SamplingJob

#: The fewest examples in each of two sets that are compared.
MIN_SET_SIZE = 4
#: The range of noise levels for a denoiser that is valid at all of them.
DEFAULT_SIGMA_MIN = 1e-4
DEFAULT_SIGMA_MAX = 1e3
MAX_STANDARDISED_VALUE = 1e15
BYTES_PER_VALUE = 32
BYTES_OF_PROJECTIONS = 4096


def require_room_to_compare(count: int, format: Format) -> None:
    """Refuse more samples than memory holds, with as many examples, their features and their projections."""
    bytes_per_sample = BYTES_PER_VALUE * math.prod(format.shape) + BYTES_OF_PROJECTIONS
    require_memory(count * bytes_per_sample, CPU, f"Comparing {count:,} samples", "Lower -n.")


def require_model_units(codec: BaseCodec, examples: np.ndarray) -> None:
    """Refuse values so far from the model's own that their squares would overflow float32."""
    if examples.itemsize <= 2 or examples.shape[1:] != codec.format.data_shape:
        return
    for _, chunk in chunks(examples):
        if not codec.standardise(chunk).abs().max() < MAX_STANDARDISED_VALUE:
            raise InputError(
                f"The data has values over {MAX_STANDARDISED_VALUE:g} standard deviations from the model's mean. "
                "Give it in the units that the model was trained in."
            )


@dataclass(frozen=True)
class ScoredData:
    """Examples and their conditions, with the model that is to denoise them and the precision that it runs in."""

    model: BaseModel
    data: Dataset
    precision: str

    @classmethod
    def of(cls, model: BaseModel, data: Dataset, precision: str | None = None) -> Self:
        require_model_units(model.codec, data.examples)
        if LABEL not in model.conditioners:
            data = replace(data, labels=None)
        elif data.labels is not None:
            model.conditioners[LABEL].encode(np.array(data.classes.names))  # refuses a class that the model lacks
        return cls(model, data, find_precision(precision, model.device, model.codec.shape))

    def __len__(self) -> int:
        return len(self.data.examples)

    @property
    def names(self) -> Sequence[str | int]:
        """Each example's file, or else its index."""
        if self.data.files is None:
            return range(len(self))
        return [file.as_posix() for file in self.data.files]

    @property
    def is_oversized(self) -> bool:
        """Whether the examples are larger than the model's, so that patches of them are compared."""
        return self.data.examples.shape[1:] != self.model.codec.format.data_shape

    @property
    def evaluator(self) -> Evaluator:
        return Evaluator.of(self.model, self.precision)

    @property
    def device(self) -> torch.device:
        """Where a likelihood is summed. That takes float64, which MPS lacks."""
        return self.model.device if self.model.device.type == "cuda" else CPU

    def with_precision(self, precision: str) -> Self:
        return replace(self, precision=precision)

    def batch(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, Condition]:
        """Encoded examples on `device`, with constant channels at their constant, and the denoiser's arguments."""
        codec = self.model.codec
        y = codec.encode(self.data.examples[rows.numpy()])
        y = codec.dequantise(y, generator)
        condition = {name: send(values, self.device) for name, values in self.condition(rows).items()}
        return send(y * codec.support.varying(y), self.device), condition

    def condition(self, rows: Tensor) -> Condition:
        """The denoiser's keyword arguments for these examples, on the CPU."""
        conditioners = self.model.conditioners
        if LABEL in conditioners and self.data.labels is None:
            self.model.require("unconditional", "Scoring without classes", "Give them with --labels.")
        encoded = conditioners.encode(self.data.conditions_of(rows.numpy()))
        return conditioners.arguments(encoded, len(rows), CPU)

    def log_det(self, rows: Tensor, y: Tensor) -> Tensor:
        """What the codec adds to the log-density of each example y from `batch`, per dimension: [B]."""
        return send(self.model.codec.log_det_per_dimension(self.data.examples[rows.numpy()], y), self.device)

    def halves(self, count: int, seed: int) -> tuple[Self, Self]:
        """Two disjoint random sets of up to `count` examples each. An oversized example may give many patches."""
        if not self.is_oversized:
            if len(self) < 2 * MIN_SET_SIZE:
                raise InputError(f"This needs at least {2 * MIN_SET_SIZE} examples, and the data has {len(self)}.")
            count = min(count, len(self) // 2)
        require_room_to_compare(count, self.model.codec.format)
        rows = self.shuffled_rows(2 * count, seed)
        return self._subset(rows[:count], seed), self._subset(rows[count:], seed + 1)

    def shuffled_rows(self, count: int, seed: int) -> np.ndarray:
        """`count` indices of examples in a random order, which starts again if it runs out."""
        return np.resize(np.random.default_rng(seed).permutation(len(self)), count)

    def _subset(self, rows: np.ndarray, seed: int) -> Self:
        """These examples alone. Oversized ones give a random patch each."""
        corners = np.random.default_rng(seed).random((len(rows), self.data.examples.ndim - 1))
        examples, conditions = self.data.crops(rows, self.model.codec.format.data_shape, corners)
        return replace(self, data=self.data.with_examples(examples, rows, conditions))

    def sampling_job(self, rows: np.ndarray, **options: Unpack[JobOptions]) -> SamplingJob:
        """The job that makes one sample under the conditions of each of these examples."""
        conditioning = Conditioning(self.model, self.data.conditions_of(rows))
        options["precision"] = self.precision
        return SamplingJob(self.model, len(rows), conditioning, **options)

    def replaced_by_samples(self, count: int, seed: int, evals: int, tuned: bool = True) -> Self:
        """The model's own samples in place of these examples, under the same conditions."""
        rows = np.arange(count) % len(self)
        samples = self.sampling_job(rows, seed=seed, evals=evals, tuned=tuned).samples().run()
        return replace(self, data=self.data.with_examples(samples.numpy(), rows))

    def sigma_range(self, sigma_min: float | None, sigma_max: float | None) -> tuple[float, float]:
        """The given noise levels, or else the widest that the model is valid for."""
        require_positive(sigma_min=sigma_min, sigma_max=sigma_max)
        valid_min, valid_max = sigma_range_of(self.model.denoiser)
        low = sigma_min or valid_min or DEFAULT_SIGMA_MIN
        high = sigma_max or valid_max
        if not sigma_max and math.isinf(valid_max):
            high = DEFAULT_SIGMA_MAX
        # The slack admits the range as the message prints it.
        if not valid_min * 0.999 <= low < high <= valid_max * 1.001:
            raise InputError(
                f"sigma_min and sigma_max, {low:.4g} and {high:.4g}, must rise, "
                f"and lie within {valid_min:.4g} to {valid_max:.4g}."
            )
        return low, high
