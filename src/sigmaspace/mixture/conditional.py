"""A closed-form density whose mean follows a vector, a paired image or a caption."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from sigmaspace.maths.bands import Bands
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.tensors import per_example
from sigmaspace.mixture.density import ConstantModule, MixtureDensity
from sigmaspace.mixture.words import WordRegression, bag_of_words, has_tokens

#: A vector predicts at most this many coordinates, from the lowest frequency up.
MAX_PREDICTED = 1024
#: Conditions that are wider than this are left to the network.
MAX_VALUES = 1024
MAX_MAPS = 64


class Regression(ConstantModule):
    """The prediction of an example from the network's `maps`, `values` and `tokens`, by ridge regression.

    The channels of `maps` are mixed by one matrix in each band of spatial frequency, which can
    sharpen, smooth or colour them. `values` predict what then remains of the lowest frequencies, and
    `tokens` what remains after that.

    Attributes:
        filters: the matrix of each frequency, [frequencies, maps, channels].
        slopes: what each value adds to each predicted coordinate, [values, predicted].
        predicted: the indices of those coordinates.
        used: which values the examples had. An augmentation's labels are not among them.
        words: the regression on `tokens`, if there are any.
    """

    filters: Tensor
    slopes: Tensor
    predicted: Tensor
    used: Tensor

    def __init__(self, shape: Sequence[int], maps: int, values: int, words: Mapping[str, int] | None = None) -> None:
        super().__init__()
        self.shape = tuple(shape)
        self.maps = maps
        self.values = values
        self.register_buffer("predicted", self._basis(shape[0]).radius.argsort(stable=True)[:MAX_PREDICTED].clone())
        self.register_buffer("filters", torch.zeros(math.prod(shape[1:]), maps, shape[0]))
        self.register_buffer("slopes", torch.zeros(values, len(self.predicted)))
        self.register_buffer("used", torch.zeros(values, dtype=torch.bool))
        self.words = WordRegression(shape, **words) if words else None

    @property
    def sizes(self) -> dict[str, Any]:
        """The constructor's arguments, but for the shape."""
        sizes: dict[str, Any] = {"maps": self.maps, "values": self.values}
        if self.words:
            sizes["words"] = self.words.sizes
        return sizes

    @classmethod
    def fit(cls, examples: Batch) -> "Regression | None":
        """None if there is no condition that it can use."""
        y = examples.y
        condition = examples.condition
        regression = cls(y.shape[1:], _usable_maps(y, condition.get("maps")), _usable_values(condition.get("values")))
        if regression.maps:
            regression._fit_filters(y, condition["maps"])
        if regression.values:
            regression._fit_slopes(y - regression(y, **condition), condition["values"])
        if has_tokens(condition):
            regression.words = WordRegression.fit(y - regression(y, **condition), condition["tokens"])
        if regression.maps or regression.values or regression.words:
            return regression
        return None

    def _fit_filters(self, y: Tensor, maps: Tensor) -> None:
        """One matrix for all the frequencies of a band."""
        inputs = _centred(self._frequencies(maps))
        targets = _centred(self._frequencies(y))
        bands = self._basis(1).index
        for band in bands.unique():
            in_band = bands == band
            self.filters[in_band] = _ridge(inputs[:, in_band].flatten(0, 1), targets[:, in_band].flatten(0, 1))

    def _fit_slopes(self, remainder: Tensor, values: Tensor) -> None:
        self.used.copy_((values != 0).any(0))
        targets = self._basis(self.shape[0]).analyse(remainder)[:, self.predicted]
        self.slopes.copy_(_ridge(_centred(values.float()), _centred(targets)))

    def forward(
        self,
        x: Tensor,
        maps: Tensor | None = None,
        values: Tensor | None = None,
        tokens: Tensor | None = None,
        **others: Tensor,
    ) -> Tensor:
        """The prediction, shaped like x."""
        u = torch.zeros_like(x).flatten(1)
        if self.maps and maps is not None:
            u = torch.einsum("bfm,fmc->bcf", self._frequencies(maps.to(x)), self.filters).flatten(1)
        if self.values and values is not None:
            u = u.index_add(1, self.predicted, values.to(x) @ self.slopes)
        if self.words and tokens is not None:
            u = u.index_add(1, self.words.predicted, self.words(tokens.to(x)))
        return self._basis(self.shape[0]).synthesise(u)

    def is_given(
        self,
        x: Tensor,
        maps: Tensor | None = None,
        values: Tensor | None = None,
        tokens: Tensor | None = None,
        **others: Tensor,
    ) -> Tensor:
        """Whether each example has a condition, [B]. A null one is all zeros."""
        given = torch.zeros_like(x.flatten(1)[:, 0], dtype=torch.bool)
        if self.maps and maps is not None:
            given = given | (maps != 0).flatten(1).any(1)
        if self.values and values is not None:
            given = given | ((values != 0) & self.used).any(1)
        if self.words and tokens is not None:
            given = given | (bag_of_words(tokens) != 0).any(1)
        return given

    def _basis(self, channels: int) -> Bands:
        """A DCT along each spatial axis, with the channels left as they are."""
        return Bands((channels, *self.shape[1:]), torch.empty(0))

    def _frequencies(self, x: Tensor) -> Tensor:
        """[B, C, *size] -> [B, frequencies, C]."""
        return self._basis(x.shape[1]).analyse(x).unflatten(1, (x.shape[1], -1)).mT


def _usable_maps(y: Tensor, maps: Tensor | None) -> int:
    """The number of channels of `maps`, or 0 unless they lie on the examples' own grid and are few enough."""
    if maps is None or maps.ndim != y.ndim or maps.shape[2:] != y.shape[2:]:
        return 0
    limit = MAX_MAPS if y.ndim > 2 else MAX_VALUES
    if maps.shape[1] <= limit:
        return maps.shape[1]
    return 0


def _usable_values(values: Tensor | None) -> int:
    """The length of `values`, or 0 unless they are a vector that is short enough."""
    if values is None or values.ndim != 2 or values.shape[1] > MAX_VALUES:
        return 0
    return values.shape[1]


def _centred(rows: Tensor) -> Tensor:
    return rows - rows.mean(0)


def _ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    """The penalty is that of a prior under which the inputs together explain half of the targets."""
    gram = (inputs.T @ inputs).double()
    penalty = gram.trace() / len(inputs) + 1e-9
    return torch.linalg.solve(gram + penalty * torch.eye(len(gram)), (inputs.T @ targets).double()).float()


class ConditionalDensity(ConstantModule):
    """p(x | condition) is the `residual` density at x less the regression's prediction.

    Examples with a null condition have the `marginal` density.
    """

    def __init__(self, regression: Regression, residual: MixtureDensity, marginal: MixtureDensity) -> None:
        super().__init__()
        self.regression = regression
        self.residual = residual
        self.marginal = marginal

    @property
    def sizes(self) -> dict[str, Any]:
        return self.residual.sizes | {"regression": self.regression.sizes, "marginal": self.marginal.sizes}

    def score(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        mean = self.regression(x, **condition)
        given = self.residual.score(x - mean, sigma, **condition)
        return _either(self.regression.is_given(x, **condition), given, self.marginal.score(x, sigma, **condition))

    def log_prob(self, x: Tensor, sigma: Tensor, **condition: Tensor) -> Tensor:
        mean = self.regression(x, **condition)
        given = self.residual.log_prob(x - mean, sigma, **condition)
        return _either(self.regression.is_given(x, **condition), given, self.marginal.log_prob(x, sigma, **condition))

    def sample(self, noise: Tensor, sigma: float, uniform: Tensor, **condition: Tensor) -> Tensor:
        mean = self.regression(noise, **condition)
        given = mean + self.residual.sample(noise, sigma, uniform, **condition)
        null = self.marginal.sample(noise, sigma, uniform, **condition)
        return _either(self.regression.is_given(noise, **condition), given, null)

    @property
    def like(self) -> Tensor:
        return self.marginal.like

    def gaussian_error(self, sigma: Tensor) -> Tensor:
        return self.marginal.gaussian_error(sigma)


def _either(is_given: Tensor, given: Tensor, null: Tensor) -> Tensor:
    return given.where(per_example(is_given, given), null)


ClosedForm = MixtureDensity | ConditionalDensity


def of_sizes(sizes: Mapping[str, Any]) -> ClosedForm:
    """The density that has these `sizes`, ready for its saved tensors."""
    density = MixtureDensity(sizes["shape"], sizes["coordinates"], sizes["components"], sizes["rank"], sizes["classes"])
    if "regression" not in sizes:
        return density
    regression = Regression(sizes["shape"], **sizes["regression"])
    return ConditionalDensity(regression, density, MixtureDensity(**sizes["marginal"]))
