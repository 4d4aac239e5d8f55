"""Predicting an example's mean from the words of its caption, so that words which were never seen together compose."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from sigmaspace.maths.bands import Bands
from sigmaspace.mixture.clustering import principal_components
from sigmaspace.mixture.density import ConstantModule
from sigmaspace.mixture.product import fit_product

#: The words are reduced to this many principal components, and predict about this many coordinates.
MAX_FEATURES = 256
MAX_PREDICTED = 1024
#: A component with less than this share of the words' variance is rounding.
MIN_VARIANCE_SHARE = 1e-5
MIN_CAPTIONS = 8
#: The ridge penalties that are tried. At 1, the words are expected to explain half of the variance.
PENALTIES = tuple(2.0**power for power in range(-4, 11))
#: A product whose interactions on the seen captions are under this share of its variance is not contradicted by them.
MIN_INTERACTION_SHARE = 1e-4


def has_tokens(condition: Mapping[str, Tensor]) -> bool:
    """A network of a user's own may take other `tokens` than embeddings, which are then left to it."""
    tokens = condition.get("tokens")
    return tokens is not None and tokens.ndim == 3 and tokens.shape[2] > 1 and tokens.is_floating_point()


def bag_of_words(tokens: Tensor) -> Tensor:
    """One vector [B, width] that is additive in the words of tokens [B, T, width + 1], and zero if there are none.

    A text encoder mixes each word into the other words' tokens. So a caption brings the sum of its words' own
    embeddings, as a last row of padding. Where there is no such row, the sum of the tokens stands in.
    """
    embeddings = tokens[..., :-1]
    is_token = tokens[..., -1:]
    brought = (1 - is_token[:, -1]) * embeddings[:, -1]
    summed = (is_token * embeddings).sum(1)
    return brought.where((brought != 0).any(1, keepdim=True), summed)


class WordRegression(ConstantModule):
    """The mean of an example's lowest frequencies, as a sum and a product of terms that are linear in the words f.

        mean[channel, frequency] = (f W)[channel, frequency] + (f A)[channel] (f S)[frequency]

    Under the sum, each word adds a picture of its own. Under the product, some words say where something is, and others
    what its channels hold. That is the separation of style and content of Tenenbaum and Freeman 2000. A sum alone
    cannot express it, and a network that is shown few captions learns each of them whole.

    Attributes:
        centre, basis: take a bag of words to its principal components, [width] and [width, features]. f is 1 and those.
        slopes: W, [1 + features, channels * frequencies].
        gains: A, [1 + features, channels].
        patterns: S, [1 + features, frequencies].
        predicted: where the predictions lie among the example's DCT coefficients, [channels * frequencies].
    """

    centre: Tensor
    basis: Tensor
    slopes: Tensor
    gains: Tensor
    patterns: Tensor
    predicted: Tensor

    def __init__(self, shape: Sequence[int], width: int, features: int) -> None:
        super().__init__()
        channels = shape[0]
        size = math.prod(shape[1:])
        radius = Bands((1, *shape[1:]), torch.empty(0)).radius
        lowest = radius.argsort(stable=True)[: max(MAX_PREDICTED // channels, 1)]
        self.register_buffer("predicted", (size * torch.arange(channels)[:, None] + lowest).flatten())
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(width, features))
        self.register_buffer("slopes", torch.zeros(1 + features, len(self.predicted)))
        self.register_buffer("gains", torch.zeros(1 + features, channels))
        self.register_buffer("patterns", torch.zeros(1 + features, len(lowest)))

    @property
    def sizes(self) -> dict[str, int]:
        width, features = self.basis.shape
        return {"width": width, "features": features}

    @classmethod
    def fit(cls, y: Tensor, tokens: Tensor) -> "WordRegression | None":
        """Fit to those of the examples y [N, C, ...] that have a caption. None if they are few, or all the same."""
        bags = bag_of_words(tokens.float())
        is_captioned = (bags != 0).any(1)
        bags = bags[is_captioned]
        if len(bags) < MIN_CAPTIONS or (bags == bags[0]).all():
            return None
        centre = bags.mean(0)
        basis = _principal_basis(bags - centre)
        regression = cls(y.shape[1:], *basis.shape)
        regression.centre.copy_(centre)
        regression.basis.copy_(basis)
        coefficients = Bands(y.shape[1:], torch.empty(0)).analyse(y)[:, regression.predicted][is_captioned]
        targets = coefficients.unflatten(1, (y.shape[1], -1))
        regression._fit_terms(regression._features(bags).double(), targets.double())
        return regression

    def forward(self, tokens: Tensor) -> Tensor:
        """The `predicted` coefficients, [B, channels * frequencies]."""
        f = self._features(bag_of_words(tokens))
        product = (f @ self.gains)[:, :, None] * (f @ self.patterns)[:, None]
        return f @ self.slopes + product.flatten(1)

    def _features(self, bags: Tensor) -> Tensor:
        """No caption counts as the average one."""
        components = (bags - self.centre) @ self.basis
        return functional.pad(components * (bags != 0).any(1, keepdim=True), (1, 0), value=1.0)

    def _fit_terms(self, f: Tensor, targets: Tensor) -> None:
        """The features f are [N, 1 + features], and the targets [N, channels, frequencies]."""
        penalty = _best_penalty(f[:, 1:], targets.flatten(1))
        if targets.shape[2] > 1:
            gains, patterns = fit_product(f, targets, penalty)
            product = (f @ gains)[:, :, None] * (f @ patterns)[:, None]
            share = _share_of_product(f, product.flatten(1), targets.flatten(1))
            self.gains.copy_(share * gains)
            self.patterns.copy_(patterns)
            targets = targets - share * product
        self.slopes.copy_(_ridge(f, targets.flatten(1), penalty))


def _principal_basis(centred: Tensor) -> Tensor:
    """The leading directions [width, features], scaled so that the variances along them add up to 1."""
    directions, variances = principal_components(centred, MAX_FEATURES, torch.Generator().manual_seed(0))
    total = variances.sum()
    return directions[variances > MIN_VARIANCE_SHARE * total].T / total.sqrt()


def _ridge(f: Tensor, targets: Tensor, penalty: float) -> Tensor:
    """Ridge regression on uncorrelated features. The first, a constant, has no penalty."""
    squares = f.square().sum(0)
    squares[1:] += penalty
    return f.T @ targets / squares[:, None]


def _best_penalty(components: Tensor, targets: Tensor) -> float:
    """The penalty of least error by generalised cross-validation, for uncorrelated components (Golub et al. 1979)."""
    centred = targets - targets.mean(0)
    squares = components.square().sum(0)
    explained = (components.T @ centred).square().sum(1) / squares
    kept = squares / (squares + squares.new_tensor(PENALTIES)[:, None])
    errors = centred.square().sum() - (kept * (2 - kept)) @ explained
    freedom = len(targets) - 1 - kept.sum(1)
    return PENALTIES[int((errors / freedom**2).argmin())]


def _share_of_product(f: Tensor, product: Tensor, targets: Tensor) -> float:
    """How much of the product's interactions the targets have, from 0 to 1. Words that only add have none."""
    interactions = product - f @ _ridge(f, product, 0.0)
    doubt = MIN_INTERACTION_SHARE * product.var(0).sum() * len(f) + 1e-30
    share = ((interactions * targets).sum() + doubt) / (interactions.square().sum() + doubt)
    return float(share.clamp(0, 1))
