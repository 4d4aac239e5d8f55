"""Reading data in order to judge a model by it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.codec import Codec
from sigmaspace.data.conforming import read_like
from sigmaspace.data.dataset import Dataset, is_table, read_dataset
from sigmaspace.data.given import read_given
from sigmaspace.devices import autocast, batch_size
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Condition, Denoise, sigma_range_of
from sigmaspace.maths.mixture import GaussianMixture
from sigmaspace.models.model import Model

WIDEST_SPAN = (1e-4, 1e3)  # for a denoiser that is valid at every level


def read_for(model: Model, source: Any, labels: Any = None, given: Any = None, **options: Any) -> Dataset:
    """Examples of the model's own shape and depth. Sub-folders are classes only if the model has classes.

    A table that the model is conditioned on some columns of supplies those too.
    """
    if labels is not None and not model.classes:
        raise InputError("This model has no classes, so it cannot use labels. Leave them out.")
    data = read_like(model.codec, source, labels, classes=bool(model.classes or model.given), **options)
    if given is None and model.given:
        given = source if is_table(source) else data.given and data.given.examples
    conditions = read_given(model.given, given, data)
    data.given = None if conditions is None else Dataset(conditions)
    return data


def labels_for(model: Model, data: Dataset) -> Tensor | None:
    """The data's labels as the model's own indices, or None if either has no classes."""
    if data.labels is None or not model.classes:
        return None
    return torch.tensor([model.classes.index(name) for name in data.classes.names])[data.labels]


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
    def read(cls, model: Model, source: Any, precision: str, **options: Any) -> Self:
        data = read_for(model, source, **options)
        return cls(model, data, labels_for(model, data), precision)

    def __len__(self) -> int:
        return len(self.data.examples)

    def batch(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, Condition]:
        """Standardised examples, with constant channels at their constant, and their condition."""
        codec = self.model.codec
        y = codec.spread(codec.encode(self.data.examples[rows.numpy()]), generator)
        return y * codec.support.varying(y), self.condition(rows)

    def condition(self, rows: Tensor) -> Condition:
        condition = {} if self.labels is None else {"label": self.labels[rows]}
        if self.model.given and self.data.given:
            condition |= self.model.given.condition(self.data.given.examples[rows.numpy()])
        return condition

    def steering(self, rows: Tensor) -> dict[str, Any]:
        """The options that make `sample` use these examples' conditions."""
        names = None if self.labels is None else [self.model.classes.names[index] for index in self.labels[rows]]
        return {"label": names, "given": self.data.given and self.data.given.examples[rows.numpy()]}

    @property
    def names(self) -> Sequence[str | int]:
        return range(len(self)) if self.data.files is None else [file.as_posix() for file in self.data.files]

    def at(self, precision: str) -> Self:
        return replace(self, precision=precision)

    def imitated(self, count: int, seed: int) -> Self:
        """The model's own samples in place of these examples, under the same conditions."""
        rows = torch.arange(count) % len(self)
        steering = self.steering(rows)
        samples = self.model.sample(count, seed=seed, evals=20, tuned=False, precision=self.precision, **steering)
        data = Dataset(samples.numpy(), given=self.data.given and Dataset(steering["given"]))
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
        return denoise_in_batches(self.model, x, sigma, condition, self.precision)

    def denoise_with_diagonal(
        self, x: Tensor, sigma: Tensor, condition: Condition, probes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """D, and the sum over probes e [P, B, ...] of e (e' dD/dx), whose elements add up to the trace."""
        parts = []
        for rows in torch.arange(len(x)).split(batch_size(self.model.device, x.shape[1:])):
            with torch.enable_grad():
                point = x[rows].requires_grad_()
                denoised = self.denoise(point, sigma[rows], {name: value[rows] for name, value in condition.items()})
                products = [e * torch.autograd.grad(denoised, point, e, retain_graph=True)[0] for e in probes[:, rows]]
            parts.append(torch.stack([denoised.detach(), torch.stack(products).sum(0)]))
        denoised, diagonal = torch.cat(parts, dim=1)
        return denoised, diagonal


def denoise_in_batches(model: Model, x: Tensor, sigma: Tensor, condition: Condition, precision: str) -> Tensor:
    device, parts = model.device, []
    for rows in torch.arange(len(x)).split(batch_size(device, x.shape[1:])):
        given = {name: value[rows].to(device) for name, value in condition.items()}
        with autocast(device, precision):
            parts.append(model.denoiser(x[rows].to(device), sigma[rows].to(device), **given).cpu())
    return torch.cat(parts)
