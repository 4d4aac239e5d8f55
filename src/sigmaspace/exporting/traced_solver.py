"""A solver's steps on one grid, traced into tables of coefficients, so that one loop in a graph can replay them.

A graph that is unrolled holds the network once for each function evaluation, and takes that much longer to write and to
open. But a solver only adds up multiples of earlier states, x0 predictions and noise. So running it on unit vectors
shows every coefficient, and nothing here knows any solver's formula.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sigmaspace.errors import InputError
from sigmaspace.maths.bands import Bands
from sigmaspace.maths.integration import Noise, evaluation_levels, solve, solver_requests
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
        noise_weights, noise_indices: each c that is not zero, and its m, [N + 1, most in one state].
        offsets: [N + 1, 1 or d].
    """

    def __init__(self, sampler: Sampler, shape: tuple[int, ...]) -> None:
        super().__init__()
        _require_fixed_steps(sampler)
        self.bands: Bands | None = None
        test_shape = tuple(min(side, 4) for side in shape)
        if isinstance(sampler.solver, Tuned):
            self.bands = sampler.solver.bands
            test_shape = shape
        try:
            evaluation_levels(sampler.sigmas, sampler.solver, sampler.schedule)  # which refuses a bad grid
            self._trace(sampler, len(shape))
            is_faithful = self._agrees_with(sampler, test_shape)
        except (RuntimeError, IndexError):  # a solver of one's own may need examples of their real shape
            is_faithful = False
        if not is_faithful:
            raise InputError(
                f"The solver {type(sampler.solver).__name__} cannot be exported, since its steps are not weighted sums "
                "of states, x0 predictions and noise. Take another --solver, or export without --with-sampler."
            )

    def begin(self, start: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first state to evaluate, and the history [window, B, d]. The noise is [B, draws, d]."""
        newest = self._analyse(start)[None]
        older = torch.zeros_like(newest).expand(self.weights.shape[1] - 1, -1, -1)
        history = torch.cat([newest, older])
        index = torch.zeros(1, dtype=torch.long)
        return self._state(index, history, noise).reshape(start.shape), history

    def advance(
        self, index: Tensor, x: Tensor, denoised: Tensor, history: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the next state and the history, after the evaluation that `index` [1] numbers."""
        window = history.shape[0]
        history = torch.cat([self._analyse(x)[None], self._analyse(denoised)[None], history])[:window]
        return self._state(index + 1, history, noise).reshape(x.shape), history

    def _state(self, index: Tensor, history: Tensor, noise: Tensor) -> Tensor:
        """Return x_i, for the i in `index` [1]."""

        def row(table: Tensor) -> Tensor:
            return table.index_select(0, index)[0]

        weights = row(self.weights)
        if self.bands:
            weights = weights.index_select(2, self.band_of)
        state = (weights * history).sum(0) + row(self.offsets)
        if self.draws:
            draws = noise.index_select(1, row(self.noise_indices))
            state = state + (row(self.noise_weights)[:, None] * draws).sum(1)
        if self.bands:
            return self.bands.synthesise(state)
        return state

    def _analyse(self, x: Tensor) -> Tensor:
        if self.bands:
            return self.bands.analyse(x)
        return x.flatten(1)

    def _trace(self, sampler: Sampler, rank: int) -> None:
        bands = self.bands or Bands((1,) * rank, torch.empty(0))
        coefficients = _measure_coefficients(sampler, bands)
        self.draws = coefficients.on_noise.shape[1]
        self.sigmas = nn.Buffer(coefficients.sigmas)
        self.band_of = nn.Buffer(bands.index)

        # State i follows pair i, which is rolled to the front. Pairs that are yet to come go last, and are zero.
        newest_first = [pairs.flip(0).roll(i + 1, 0) for i, pairs in enumerate(coefficients.on_pairs)]
        weights = torch.stack(newest_first).flatten(1, 2)
        is_used = weights.abs().amax((0, 2)) > NEGLIGIBLE
        window = int(is_used.nonzero()[-1]) + 1
        self.weights = nn.Buffer(weights[:, :window, None].float())
        self.offsets = nn.Buffer(coefficients.offsets.float())

        on_noise = coefficients.on_noise
        most_draws = int((on_noise.abs() > NEGLIGIBLE).sum(1).max())
        indices = on_noise.abs().topk(most_draws, dim=1).indices
        self.noise_weights = nn.Buffer(on_noise.gather(1, indices).float())
        self.noise_indices = nn.Buffer(indices)

    def _agrees_with(self, sampler: Sampler, shape: Sequence[int]) -> bool:
        """Return whether the tables and the solver itself evaluate the same states, on random x0 predictions."""
        generator = torch.Generator().manual_seed(0)
        start, *draws = torch.randn(1 + self.draws, 2, *shape, generator=generator)
        noise = torch.stack([*draws, start], dim=1).flatten(2)  # the start only keeps it from being empty
        evaluations = []

        given_inputs = []

        def denoise(x: Tensor, sigma: Tensor, **inputs: Tensor) -> Tensor:
            denoised = torch.randn(x.shape, generator=generator)
            given_inputs.append(inputs)
            evaluations.append((x, float(sigma[0]), denoised))
            return denoised

        sigmas = sampler.sigmas.detach()
        end = solve(denoise, start, sigmas, sampler.solver, sampler.schedule, noise=lambda _: draws.pop(0))
        self._keep_inputs(given_inputs, sampler)
        x, history = self.begin(start, noise)
        for index, (state, sigma, denoised) in enumerate(evaluations):
            if not (_is_near(x, state) and sigma == float(self.sigmas[index])):
                return False
            x, history = self.advance(torch.tensor([index]), state, denoised, history, noise)
        return _is_near(x, end)

    def _keep_inputs(self, given: Sequence[Mapping[str, Tensor]], sampler: Sampler) -> None:
        """Tabulate the further inputs of each evaluation of two random samples, which must have the same ones."""
        self.input_names = list(given[0])
        for inputs in given:
            if list(inputs) != self.input_names or not all(torch.equal(*pair) for pair in inputs.values()):
                raise InputError(
                    f"The solver {type(sampler.solver).__name__} cannot be exported, since it passes the network "
                    "inputs that depend on the sample. Take another --solver, or export without --with-sampler."
                )
        for name in self.input_names:
            self.register_buffer(f"input_{name}", torch.stack([inputs[name][0] for inputs in given]))

    def inputs(self, index: Tensor, x: Tensor) -> dict[str, Tensor]:
        """The denoiser's further keywords for a batch x, in the evaluation that `index` [1] numbers."""
        rows = {name: self.get_buffer(f"input_{name}").index_select(0, index) for name in self.input_names}
        return {name: row.expand(x.shape[0], *row.shape[1:]) for name, row in rows.items()}


def _require_fixed_steps(sampler: Sampler) -> None:
    if sampler.solver.cost is None:
        raise InputError(
            "An adaptive solver chooses its steps as it runs, so it cannot be exported. "
            "Take one with fixed steps, such as --solver heun."
        )
    evaluations = sampler.steps * sampler.solver.cost
    if evaluations > MAX_EVALUATIONS:
        raise InputError(
            f"An exported sampler takes at most {MAX_EVALUATIONS:,} function evaluations, not {evaluations:,}. "
            "Lower --evals or --steps."
        )


def _is_near(found: Tensor, wanted: Tensor) -> bool:
    return bool((found - wanted).abs().max() <= 1e-4 * (1 + wanted.abs().max()))


class LinearSteps(NamedTuple):
    """Every coefficient of a solver that makes N evaluations.

    Attributes:
        sigmas: the noise level of each evaluation, [N].
        on_pairs: (a_ik, b_ik) for the start and each evaluation k, [N + 1, N + 1, 2, bands].
        on_noise: c_im, [N + 1, draws].
        offsets: [N + 1, d].
    """

    sigmas: Tensor
    on_pairs: Tensor
    on_noise: Tensor
    offsets: Tensor


def _measure_coefficients(sampler: Sampler, bands: Bands) -> LinearSteps:
    """Run the solver on a batch in which each example follows one term: it is one there, and zero in all others."""
    unit = bands.synthesise(torch.ones(1, len(bands.index), dtype=torch.float64))
    draws = []

    def record_draw(x: Tensor) -> Tensor:
        draws.append(x)
        return x

    sigmas = _drive(sampler, unit, lambda _: (unit, unit), record_draw).sigmas
    pair_terms = 2 * (len(sigmas) + 1)
    examples = pair_terms + len(draws) + 1  # the last is zero in every term, and so shows the offset

    def probe(term: int) -> Tensor:
        is_its_example = torch.arange(examples) == term
        return is_its_example.reshape(-1, *[1] * len(bands.shape)) * unit

    def reply(evaluation: int) -> tuple[Tensor, Tensor]:
        return probe(2 * evaluation + 2), probe(2 * evaluation + 3)

    noise_probes = map(probe, range(pair_terms, examples))
    states = _drive(sampler, probe(0), reply, lambda _: next(noise_probes)).states

    one_of_each_band = [int((bands.index == band).nonzero()[0]) for band in bands.index.unique()]
    offsets = torch.stack([bands.analyse(state[-1:])[0] for state in states])
    on_terms = torch.stack([bands.analyse(state[:-1] - state[-1:])[:, one_of_each_band] for state in states])
    on_pairs = on_terms[:, :pair_terms].unflatten(1, (-1, 2))
    return LinearSteps(torch.stack(sigmas), on_pairs, on_terms[:, pair_terms:, 0], offsets)


class SolverRequests(NamedTuple):
    """The noise level of each evaluation that a solver asked for. `states` has their states, and then the last."""

    sigmas: list[Tensor]
    states: list[Tensor]


def _drive(
    sampler: Sampler, start: Tensor, reply_to: Callable[[int], tuple[Tensor, Tensor]], noise: Noise
) -> SolverRequests:
    """Run the solver, and answer evaluation k with the state and the x0 prediction `reply_to(k)`."""
    grid = sampler.sigmas.detach().float()  # as in sampling
    requests = solver_requests(sampler.solver, start, grid, sampler.schedule, noise, lambda *_: None)
    sigmas: list[Tensor] = []
    states: list[Tensor] = []
    try:
        x, sigma, *_ = next(requests)
        while True:
            sigmas.append(sigma.detach().float())
            states.append(x)
            x, sigma, *_ = requests.send(reply_to(len(states) - 1))
    except StopIteration as finished:
        return SolverRequests(sigmas, [*states, finished.value])
