"""Membership inference: whether someone who holds a real row can tell that the model was trained on it.

An attack gives each row a score, which is higher the more it looks like a member. Rows that were held out show what
the scores of others are (Shokri et al. 2017; Carlini et al. 2022).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from sigmaspace.devices import inferring
from sigmaspace.maths.tensors import batched_sigma
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.tables.metrics.chance import critical, shares_beaten
from sigmaspace.tables.metrics.records import Space

#: So many rows of each kind are attacked.
MAX_ATTACKED = 2000
MIN_ATTACKED = 10
FALSE_POSITIVE_RATE = 0.1
#: An attack whose AUC is surely above chance, but under this, says little of any one person.
SLIGHT_AUC = 0.6
#: The loss is measured at these noise levels, with so many draws of each.
SIGMAS = (0.1, 0.2, 0.4, 0.8)
DRAWS = 6
#: Added to each distance, so that rows which are equal by chance tie.
MIN_DISTANCE = 0.002

Target = Literal["samples", "weights"]


class Attack(NamedTuple):
    """How well one attack did.

    Attributes:
        on: what the attacker has.
        key: the column whose members are sought, such as the customers, or None for single rows.
        auc: the chance that it scores a member above another, which is a half for a guess.
        error: the standard error of that.
        true_positives: the share of the members that it finds, when it wrongly names a tenth of the others.
        counts: how many members were attacked, and how many others.
    """

    on: Target
    key: str | None
    auc: float
    error: float
    true_positives: float
    counts: tuple[int, int]

    @property
    def z(self) -> float:
        return (self.auc - 0.5) / self.error

    @property
    def title(self) -> str:
        return f"{self.on}, by row" if self.key is None else f"{self.on}, by '{self.key}'"

    def as_json(self) -> dict[str, Any]:
        members, others = self.counts
        return {
            "on": self.on,
            "key": self.key,
            "auc": self.auc,
            "standard_error": self.error,
            "true_positives_at_10_percent": self.true_positives,
            "members": members,
            "non_members": others,
        }


@dataclass(frozen=True)
class Membership:
    """The results of the `attacks`, of which there is at least one."""

    attacks: Sequence[Attack]

    def succeeds(self, attack: Attack) -> bool:
        return attack.z > critical(len(self.attacks))

    @property
    def successful(self) -> list[Attack]:
        return [attack for attack in self.attacks if self.succeeds(attack)]

    @property
    def strongest(self) -> Attack:
        """Of those that beat chance, the one with the highest AUC. If none does, the best on rows."""
        on_rows = [attack for attack in self.attacks if attack.key is None]
        return max(self.successful or on_rows, key=lambda attack: attack.auc)

    @property
    def leaks(self) -> bool:
        return self.succeeds(self.strongest)

    @property
    def samples_leak(self) -> bool:
        """Whether the samples alone say much of who was in the data."""
        return any(
            attack.on == "samples" and self.succeeds(attack) and attack.auc >= SLIGHT_AUC for attack in self.attacks
        )

    @property
    def headline(self) -> str:
        attack = self.strongest
        if not self.leaks:
            return "No attack that was tried tells who was in the training data better than guessing does."
        degree = "a little" if attack.auc < SLIGHT_AUC else "clearly"
        source = "the samples" if attack.on == "samples" else "the model's file"
        return f"Someone who has {source} can tell who was in the training data, {degree} better than by guessing."

    @property
    def explanation(self) -> str:
        attack = self.strongest
        who = "rows" if attack.key is None else f"values of '{attack.key}'"
        text = (
            f"The strongest attack finds {attack.true_positives:.0%} of the training {who} when it wrongly names "
            f"{FALSE_POSITIVE_RATE:.0%} of the others, where guessing finds {FALSE_POSITIVE_RATE:.0%}."
        )
        if self.leaks:
            return text
        unseen = min(0.5 + critical(len(self.attacks)) * attack.error, 1)
        _, held_out = attack.counts
        return f"{text} With {held_out:,} held-out rows, a leak with an AUC under {unseen:.2f} could go unseen."


class Candidates(NamedTuple):
    """Some `rows` of real `data`, with the number of each row's member of each key, in which 0 is a gap."""

    data: ScoredData
    rows: np.ndarray
    values: np.ndarray
    keys: Mapping[str, np.ndarray]

    def at_most(self, count: int, random: np.random.Generator) -> "Candidates":
        return self.part(np.sort(random.permutation(len(self.rows))[:count]))

    def part(self, chosen: np.ndarray) -> "Candidates":
        keys = {name: numbers[chosen] for name, numbers in self.keys.items()}
        return Candidates(self.data, self.rows[chosen], self.values[chosen], keys)


def attack_membership(
    members: Candidates, others: Candidates, samples: np.ndarray, ordered: Sequence[bool], has_weights: bool
) -> Membership | None:
    """The values of the candidates and of the `samples` are [N, C]. None if there are too few rows of either kind."""
    if min(len(members.rows), len(others.rows)) < MIN_ATTACKED:
        return None
    trained_keys = members.keys
    random = np.random.default_rng(0)
    members = members.at_most(MAX_ATTACKED, random)
    others = others.at_most(MAX_ATTACKED, random)
    scores: dict[Target, np.ndarray] = {"samples": _nearness(np.r_[members.values, others.values], samples, ordered)}
    if has_weights:
        scores["weights"] = -np.r_[_losses(members), _losses(others)]

    attacks = []
    for target, both in scores.items():
        of_members, of_others = np.split(both, [len(members.rows)])
        clusters = [(members.keys[name], others.keys[name]) for name in members.keys.keys() & others.keys.keys()]
        attacks.append(_attack(target, None, of_members, of_others, clusters))
        for name, numbers in others.keys.items():
            is_new = ~np.isin(numbers, trained_keys[name])
            by_key = [_means(of_members, members.keys[name]), _means(of_others[is_new], numbers[is_new])]
            if min(map(len, by_key)) >= MIN_ATTACKED:
                attacks.append(_attack(target, name, by_key[0], by_key[1], []))
    return Membership(attacks)


def _nearness(rows: np.ndarray, samples: np.ndarray, ordered: Sequence[bool]) -> np.ndarray:
    """How much nearer each row is to a sample than to another real row, which allows for how crowded its place is.

    This is the density ratio of DOMIAS (van Breugel et al. 2023), by nearest neighbours.
    """
    space = Space(rows, ordered)
    to_samples, _ = space.nearest(rows, samples)
    to_rows, _ = space.nearest(rows, rows, left_out=np.arange(len(rows)))
    return np.log(to_rows + MIN_DISTANCE) / 2 - np.log(to_samples + MIN_DISTANCE)


def _losses(candidates: Candidates) -> np.ndarray:
    """The logarithm of each row's denoising error, which training lowers most for the rows that it saw."""
    data = candidates.data
    model = data.model
    generator = torch.Generator().manual_seed(0)
    y, condition = data.batch(torch.from_numpy(candidates.rows), generator)
    errors = torch.zeros(len(SIGMAS), len(y), dtype=torch.float64)
    with inferring(model):
        for level, sigma in enumerate(SIGMAS):
            for _ in range(DRAWS):
                noise = torch.randn(y.shape, generator=generator).to(y)
                denoised = data.evaluator(y + sigma * noise, batched_sigma(torch.tensor(sigma), y), **condition)
                errors[level] += model.codec.support.mean((denoised - y).square()).cpu()
    return errors.clamp(min=1e-12).log().mean(0).numpy()


def _means(scores: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The mean score of each member of a key."""
    _, members = np.unique(numbers[numbers != 0], return_inverse=True)
    return np.bincount(members, scores[numbers != 0]) / np.bincount(members)


def _attack(
    on: Target,
    key: str | None,
    members: np.ndarray,
    others: np.ndarray,
    clusters: Sequence[tuple[np.ndarray, np.ndarray]],
) -> Attack:
    """The rows of one of the `clusters`, such as a customer's, may score alike, which widens the error.

    The variance is DeLong's, summed by cluster (Obuchowski 1997), and at least that of a guess.
    """
    wins = shares_beaten(members, others)
    losses = shares_beaten(others, members)
    variance = (1 / len(members) + 1 / len(others)) / 12
    for of_members, of_others in clusters:
        variance = max(variance, _variance_of_mean(wins, of_members) + _variance_of_mean(losses, of_others))
    counts = (len(members), len(others))
    return Attack(on, key, float(wins.mean()), math.sqrt(variance), true_positives(members, others), counts)


def _variance_of_mean(shares: np.ndarray, numbers: np.ndarray) -> float:
    alone = -1 - np.arange(len(numbers))
    _, clusters = np.unique(np.where(numbers == 0, alone, numbers), return_inverse=True)
    return float(np.square(np.bincount(clusters, shares - shares.mean())).sum() / len(shares) ** 2)


def true_positives(members: np.ndarray, others: np.ndarray) -> float:
    """The ROC curve at `FALSE_POSITIVE_RATE`. Ties are broken at random, so that equal scores give that rate."""
    threshold = np.sort(others)[math.ceil((1 - FALSE_POSITIVE_RATE) * len(others)) - 1]
    share_of_ties = (FALSE_POSITIVE_RATE - (others > threshold).mean()) / (others == threshold).mean()
    return float((members > threshold).mean() + share_of_ties * (members == threshold).mean())
