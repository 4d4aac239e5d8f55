"""A solver's steps on one grid, traced into tables of coefficients, so that one loop in a graph can replay them.

A graph that is unrolled holds the network once for each function evaluation, and takes that much longer to write and to
open. But a solver only adds up multiples of earlier states, x0 predictions and noise. So running it on unit vectors
shows every coefficient, and nothing here knows any solver's formula.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.integration import Noise, evaluation_levels, integrate, solve
from sigmaspace.maths.solvers.banded import Tuned
from sigmaspace.recipes.sampler import Sampler

#: A smaller coefficient is what rounding left of terms that cancel.
NEGLIGIBLE = 1e-12
#: Tracing takes memory in proportion to the square of this.
MAX_EVALUATIONS = 2000


class TracedSolver(nn.Module):
    """With x_k and D_k the state and the x0 prediction of evaluation k, and z_m the solver's draws of noise,

        x_i = sum_(k < i) (a_ik x_k + b_ik D_k) + sum_m c_im z_m + offset_i

    The state after the last evaluation is the sample. The start counts as the state of an evaluation before the first.
    A tuned solver's sum is taken in its `bands`, where each coordinate has its own coefficients.

    Attributes:
        sigmas: the noise level of each evaluation, [N].
        draws: how many times the solver draws noise.
        weights: a and b for the latest evaluations, newest first, [N + 1, window, 1, 1 or bands].
        noise_weights, noise_indices: each c that is not zero, and its m, [N + 1, most].
        offsets: [N + 1, 1 or d].
    """

    def __init__(self, sampler: Sampler, shape: tuple[int, ...]) -> None:
        super().__init__()
        if sampler.solver.cost is None:
            raise InputError(
                "An adaptive solver chooses its steps as it runs, so it cannot be exported. "
                "Take one with fixed steps, such as --solver heun."
            )
        if (evaluations := sampler.steps * sampler.solver.cost) > MAX_EVALUATIONS:
            raise InputError(
                f"An exported sampler takes at most {MAX_EVALUATIONS:,} function evaluations, not {evaluations:,}. "
                "Lower --evals or --steps."
            )
        self.bands = sampler.solver.bands if isinstance(sampler.solver, Tuned) else None
        try:
            evaluation_levels(sampler.sigmas, sampler.solver, sampler.schedule)  # which refuses a bad grid
            self._trace(sampler, len(shape))
            is_faithful = self._agrees_with(sampler, shape if self.bands else [min(side, 4) for side in shape])
        except (RuntimeError, IndexError):  # a solver of one's own may need examples of their real shape
            is_faithful = False
        if not is_faithful:
            raise InputError(
                f"The solver {type(sampler.solver).__name__} cannot be exported, since its steps are not weighted sums "
                "of states, x0 predictions and noise. Take another --solver, or export without --with-sampler."
            )

    def begin(self, start: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The first state to evaluate, and the history [window, B, d]. The noise is [B, draws, d]."""
        newest = self._analyse(start)[None]
        history = torch.cat([newest, torch.zeros_like(newest).expand(self.weights.shape[1] - 1, -1, -1)])
        return self._state(torch.zeros(1, dtype=torch.long), history, noise).reshape(start.shape), history

    def advance(
        self, index: Tensor, x: Tensor, denoised: Tensor, history: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next state and the history, after the evaluation that `index` [1] numbers."""
        history = torch.cat([self._analyse(x)[None], self._analyse(denoised)[None], history])[: history.shape[0]]
        return self._state(index + 1, history, noise).reshape(x.shape), history

    def _state(self, index: Tensor, history: Tensor, noise: Tensor) -> Tensor:
        weights, offset, scales, drawn = (
            table.index_select(0, index)[0]
            for table in (self.weights, self.offsets, self.noise_weights, self.noise_indices)
        )
        total = ((weights.index_select(2, self.band_of) if self.bands else weights) * history).sum(0) + offset
        if self.draws:
            total = total + (scales[:, None] * noise.index_select(1, drawn)).sum(1)
        return self.bands.synthesise(total) if self.bands else total

    def _analyse(self, x: Tensor) -> Tensor:
        return self.bands.analyse(x) if self.bands else x.flatten(1)

    def _trace(self, sampler: Sampler, rank: int) -> None:
        """Each example of one batch follows one term: it is one in that term, and zero in all the others."""
        bands = self.bands or Bands((1,) * rank, torch.empty(0))
        unit = bands.synthesise(torch.ones(1, len(bands.index), dtype=torch.float64))
        drawn = itertools.count()
        sigmas = _run(sampler, unit, lambda _: (unit, unit), lambda x: next(drawn) * x)[0]
        self.draws, terms = next(drawn), 2 * (len(sigmas) + 1)
        count = terms + self.draws + 1  # the last example is zero in every term, and so shows the offset

        def probe(term: int) -> Tensor:
            return (torch.arange(count) == term).reshape(-1, *[1] * rank) * unit

        noises = map(probe, range(terms, count))
        states = _run(sampler, probe(0), lambda k: (probe(2 * k + 2), probe(2 * k + 3)), lambda _: next(noises))[1]
        one_of_each_band = [int((bands.index == band).nonzero()[0]) for band in bands.index.unique()]
        offsets = torch.stack([bands.analyse(state[-1:])[0] for state in states])
        found = torch.stack([bands.analyse(state[:-1] - state[-1:])[:, one_of_each_band] for state in states])

        # State i follows pair i, which is rolled to the front. Pairs that are yet to come go last, and are zero.
        pairs = found[:, :terms].unflatten(1, (-1, 2))
        weights = torch.stack([row.flip(0).roll(i + 1, 0) for i, row in enumerate(pairs)]).flatten(1, 2)
        window = int((weights.abs().amax((0, 2)) > NEGLIGIBLE).nonzero()[-1]) + 1
        on_noise = found[:, terms:, 0]
        indices = on_noise.abs().topk(int((on_noise.abs() > NEGLIGIBLE).sum(1).max()), dim=1).indices
        self.sigmas, self.band_of = nn.Buffer(torch.stack(sigmas)), nn.Buffer(bands.index)
        self.weights, self.offsets = nn.Buffer(weights[:, :window, None].float()), nn.Buffer(offsets.float())
        self.noise_weights, self.noise_indices = nn.Buffer(on_noise.gather(1, indices).float()), nn.Buffer(indices)

    def _agrees_with(self, sampler: Sampler, shape: Sequence[int]) -> bool:
        """Whether the tables and the solver itself evaluate the same states, on random x0 predictions."""
        generator = torch.Generator().manual_seed(0)
        start, *noises = torch.randn(1 + self.draws, 2, *shape, generator=generator)
        evaluations, noise = [], torch.stack([*noises, start], dim=1).flatten(2)

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            evaluations.append((x, float(sigma[0]), torch.randn(x.shape, generator=generator)))
            return evaluations[-1][2]

        sigmas = sampler.sigmas.detach()
        end = solve(denoise, start, sigmas, sampler.solver, sampler.schedule, noise=lambda _: noises.pop(0))
        x, history = self.begin(start, noise)
        for index, (state, sigma, denoised) in enumerate(evaluations):
            if not (_is_near(x, state) and sigma == float(self.sigmas[index])):
                return False
            x, history = self.advance(torch.tensor([index]), state, denoised, history, noise)
        return _is_near(x, end)


def _is_near(found: Tensor, wanted: Tensor) -> bool:
    return bool((found - wanted).abs().max() <= 1e-4 * (1 + wanted.abs().max()))


def _run(
    sampler: Sampler, start: Tensor, answer: Callable[[int], tuple[Tensor, Tensor]], noise: Noise
) -> tuple[list[Tensor], list[Tensor]]:
    """The noise level and the state of each evaluation, and then the last state. sigma is float32, as in sampling."""
    grid = sampler.sigmas.detach().float()
    requests = integrate(sampler.solver, start, grid, sampler.schedule, noise, lambda *_: None)
    sigmas: list[Tensor] = []
    states: list[Tensor] = []
    reply: Any = None
    while True:
        try:
            x, sigma = requests.send(reply)
        except StopIteration as finished:
            return sigmas, [*states, finished.value]
        reply = answer(len(sigmas))
        sigmas.append(sigma.detach().float())
        states.append(x)
