"""Fitting a product of two linear functions of the same features, by alternating least squares."""

from typing import NamedTuple

import torch
from torch import Tensor

from sigmaspace.mixture.clustering import principal_components

#: The gains are few, and this many examples and principal patterns tell them.
MAX_EXAMPLES = 2048
MAX_PATTERNS = 24
#: The error has local minima. So several starts get a few rounds each, and the best one gets more.
TRIAL_ROUNDS = 8
FINAL_ROUNDS = 40
#: There are as many random starts as have this many features in all, up to a limit.
FEATURES_IN_STARTS = 1024
MAX_RANDOM_STARTS = 32
#: Few captions can be fitted by products that are wild between them. This least penalty per example tames them.
MIN_PENALTY = 2e-3


class ProductTrial(NamedTuple):
    """The gains that one start led to, and their penalised error."""

    gains: Tensor
    error: float


def fit_product(f: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """The gains A [F, C] and patterns S [F, P] in targets[n, c, p] = constant[c, p] + (f A)[n, c] (f S)[n, p].

    The features f are [N, F], and the first is 1. The targets are [N, C, P], and p = 0 is each channel's mean.
    """
    generator = torch.Generator().manual_seed(0)
    # The channels' means do not shape the gains, since a background that follows the caption adds to them.
    reduced = _reduced(targets[:MAX_EXAMPLES, :, 1:], generator)
    features = f[:MAX_EXAMPLES]
    gains_penalty = max(penalty, MIN_PENALTY * len(features))
    starts = _starts(features, reduced, generator)
    trials = [_improved(features, reduced, start, gains_penalty, TRIAL_ROUNDS) for start in starts]
    best = min(trials, key=lambda trial: trial.error)
    gains = _improved(features, reduced, best.gains, gains_penalty, FINAL_ROUNDS).gains
    return gains, _factor(f, targets - targets.mean(0), f @ gains, penalty)


def _reduced(targets: Tensor, generator: torch.Generator) -> Tensor:
    """The centred targets, along their principal patterns."""
    centred = targets - targets.mean(0)
    patterns, _ = principal_components(centred.flatten(0, 1).float(), MAX_PATTERNS, generator)
    return centred @ patterns.T.to(centred)


def _starts(f: Tensor, centred: Tensor, generator: torch.Generator) -> Tensor:
    """Gains [starts, F, C]: the channels' principal direction, those of the principal pattern, and random ones."""
    count = min(FEATURES_IN_STARTS // f.shape[1], MAX_RANDOM_STARTS)
    starts = torch.randn(2 + count, f.shape[1], centred.shape[1], generator=generator).to(f)
    direction, _ = principal_components(centred.mT.flatten(0, 1).float(), 1, generator)
    starts[0] = 0
    starts[0, 0] = direction[0]
    starts[1] = f.T @ centred[:, :, 0] / len(f)
    return starts


def _improved(f: Tensor, centred: Tensor, gains: Tensor, penalty: float, rounds: int) -> ProductTrial:
    """Fit the patterns to the gains and the gains to the patterns, in turn."""
    for _ in range(rounds):
        patterns = _factor(f, centred, f @ gains, penalty)
        gains = _factor(f, centred.mT, f @ patterns, penalty)
    gain = f @ gains
    pattern = f @ patterns
    product = gain[:, :, None] * pattern[:, None]
    error = (centred - product + product.mean(0)).square().sum()
    # Of products that fit alike, the penalties prefer the one that changes least with the features.
    sizes = _mean_square(gain) * patterns.square().sum() + _mean_square(pattern) * gains.square().sum()
    return ProductTrial(gains, float(error + penalty * sizes))


def _factor(f: Tensor, centred: Tensor, known: Tensor, penalty: float) -> Tensor:
    """X [F, J] in centred[n, i, j] = constant[i, j] + known[n, i] (f X)[n, j], by ridge regression."""
    sums = f.T @ known
    gram = (f.T * known.square().sum(1)) @ f - sums @ sums.T / len(f)
    gram.diagonal().add_(penalty * _mean_square(known) + 1e-30)
    return torch.linalg.solve(gram, f.T @ (known[:, :, None] * centred).sum(1))


def _mean_square(rows: Tensor) -> Tensor:
    return rows.square().sum(1).mean()
