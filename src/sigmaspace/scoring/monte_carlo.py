"""Averaging an estimator's random draws, for each example, until the mean is precise enough."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.devices import send
from sigmaspace.errors import InputError
from sigmaspace.progress import Progress
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.scoring.scored_data import ScoredData

#: A variance is trusted once it rests on this many repeated draws.
MIN_REPEATS = 16
#: Examples can be ranked once each one's error is this small a share of their spread.
RANKING_ERROR = 0.25

#: The choices that were made for an estimate, by name.
Details: TypeAlias = dict[str, str | float | None]


class Estimator(Protocol):
    """A random estimate of each example's -ln p(y), in nats per dimension, as a sum of `terms`."""

    @property
    def examples(self) -> ScoredData: ...

    @property
    def terms(self) -> tuple[str, ...]: ...

    @property
    def is_exact(self) -> bool:
        """Whether nothing in it is random, so that one draw is enough."""

    @property
    def details(self) -> Details: ...

    def __call__(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """One draw for each of these examples: [rows, terms]."""


class StoppingRule(NamedTuple):
    """Stop at `max_draws`, or once the mean has this standard `error` and, with `rank`, examples can be ranked."""

    error: float
    rank: bool
    max_draws: int


class RunningMoments:
    """The sums, and sums of squares, of `count` independent draws in bits: [2, examples, the total and each term]."""

    def __init__(self, examples: int, terms: int) -> None:
        self.sums = torch.zeros(2, examples, 1 + terms, dtype=torch.float64)
        self.count = 0

    def means(self) -> Tensor:
        return self.sums[0] / self.count

    def variances(self) -> Tensor:
        """The variance of each of the `means`."""
        return (self.sums[1] / self.count - self.means() ** 2).clamp(min=0) / max(self.count - 1, 1)

    def standard_errors(self) -> Tensor:
        """For the total and each term, the standard error of its mean over the examples."""
        return self.variances().sum(0).sqrt() / self.sums.shape[1]

    def draws_needed(self, rule: StoppingRule) -> int:
        """How many draws in all would meet the rule, given that an error falls as 1 / sqrt(draws)."""
        excess = float(self.standard_errors()[0]) / rule.error
        if rule.rank and self.sums.shape[1] > 1:
            spread = float(self.means()[:, 0].std())
            example_error = float(self.variances()[:, 0].mean().sqrt())
            excess = max(excess, example_error / max(RANKING_ERROR * spread, rule.error))
        return math.ceil(min(self.count * excess * excess, rule.max_draws))


@dataclass(frozen=True)
class MonteCarlo:
    """Draws in rounds, `chunk` examples at a time. Processes share each round's chunks.

    A resumed job replays every round from its saved sums, so that its processes stay in step.
    """

    estimator: Estimator
    chunk: int
    seed: int
    progress: Progress
    cache: JobCache

    def run(self, rule: StoppingRule) -> RunningMoments:
        size = len(self.estimator.examples)
        moments = RunningMoments(size, len(self.estimator.terms))
        wanted = 1
        if not self.estimator.is_exact:
            wanted = min(1 + math.ceil(MIN_REPEATS / size), rule.max_draws)
        while moments.count < wanted:
            # A round at most doubles the draws, unless that would not fill a chunk.
            repeats = min(wanted - moments.count, max(moments.count, 2, self.chunk // size))
            own_sums = self._own_share_of_round(moments, repeats, wanted)
            sums = cluster.all_reduce(own_sums.to("cpu", copy=True))
            if not sums.isfinite().all():
                raise InputError(
                    "Some scores are not finite. Try --precision float32, or a narrower range of noise levels."
                )
            moments.sums = moments.sums + sums
            moments.count += repeats
            if not self.estimator.is_exact and (moments.count - 1) * size >= MIN_REPEATS:
                wanted = moments.draws_needed(rule)
        return moments

    def _own_share_of_round(self, moments: RunningMoments, repeats: int, wanted: int) -> Tensor:
        """This process's part of the sums of `repeats` further draws for each example."""
        size = len(self.estimator.examples)
        device = self.estimator.examples.device
        name = f"draws-{moments.count}-{moments.count + repeats}"
        saved_counts, saved_tensors = self.cache.read(name)
        sums = send(saved_tensors.get("sums", torch.zeros_like(moments.sums)), device)
        finished = saved_counts.get("chunks", 0)

        starts = range(0, repeats * size, self.chunk)[cluster.rank() :: cluster.world_size()]
        for start in starts[finished:]:
            rows = torch.arange(start, min(start + self.chunk, repeats * size)) % size
            terms = self.estimator(rows, self._generator(moments.count, start)) / math.log(2)
            values = torch.cat([terms.sum(1, keepdim=True), terms], dim=1)
            sums.index_add_(1, send(rows, device), torch.stack([values, values**2]))
            finished += 1
            self.cache.put(name, {"chunks": finished}, {"sums": sums})
            self.progress.update((moments.count + (start + len(rows)) / size) / wanted)
        return sums

    def _generator(self, draws_before: int, start: int) -> torch.Generator:
        """A chunk's random numbers depend only on its place, and not on the process that draws them."""
        (state,) = np.random.SeedSequence([self.seed, draws_before, start]).generate_state(1).tolist()
        return torch.Generator().manual_seed(state)
