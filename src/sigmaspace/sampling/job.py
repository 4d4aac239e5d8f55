"""A sampling job. `SamplingJob.make` takes one batch along the whole path:

`start_batch`   each sample's seed gives its noise, which the prior turns into a state at the highest noise level
`run_solver`    the solver steps down the grid of noise levels to zero, and calls the guided denoiser on the way
`decode`        the codec turns the final states into examples in the data's own units
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.spooling import PendingSamples
from sigmaspace.devices import cuda_kernels, find_precision, inferring, require_memory, send
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Condition, Denoise
from sigmaspace.maths.integration import Noise, solve
from sigmaspace.maths.solvers import Solver
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import digest, identify
from sigmaspace.options.declaration import with_defaults
from sigmaspace.options.sampling import JobOptions
from sigmaspace.registry import describe
from sigmaspace.sampling.conditioning import ConditionedDenoiser, Conditioning
from sigmaspace.sampling.execution import expecting, guided_evaluator, is_gradient_free, wanted_precision
from sigmaspace.sampling.guidance_stack import GuidanceStack
from sigmaspace.sampling.noise import SeededNoise, checked_noise, checked_seeds
from sigmaspace.sampling.reporting import Report, no_report, part_of
from sigmaspace.sampling.sampler_choice import choose_sampler, require_suited
from sigmaspace.sampling.stored_samplers import purpose_of

DEFAULT_COUNT = 16
#: A solver holds at least this many tensors of the state's size.
STATES_HELD = 8
#: The size of the random generator that each sample has.
GENERATOR_BYTES = 5000

#: Replaces the prior: it makes the first states from unit noise and the denoiser's keyword arguments.
Initialiser = Callable[[Tensor, Condition], Tensor]
#: Makes the decoded samples of some rows of a job.
MakeBatch = Callable[[slice, Report], Tensor]


class StartedBatch(NamedTuple):
    """What a solver needs: the first states, their denoiser, and each sample's stream of further noise."""

    x: Tensor
    denoiser: ConditionedDenoiser
    streams: SeededNoise

    def rows(self, index: Tensor) -> "StartedBatch":
        """The samples at these indices."""
        x = self.x[send(index, self.x.device)]
        return StartedBatch(x, self.denoiser.rows(index), self.streams.rows(index.tolist()))


class SamplingJob:
    """It checks its options at once, and does no work until it is asked for samples.

    Its methods take `rows`, a slice of the job's samples that is at most a batch.

    Args:
        n: how many samples. The default is one for each given noise or condition, or else 16.
        conditioning: the samples' conditions, in place of the options `condition` and `label`.
        keep_sigma_max: whether to start at the sampler's highest noise level, unless it takes four steps or fewer.
        gradients: whether the caller will differentiate the denoiser, which needs smaller batches.
        options: `condition` maps names to arrays, and `noise` is an array.

    Attributes:
        chosen: the sampler that the options ask for, and `tuned`, the tuned sampler that it came from, if any.
        sampler: the chosen one, on the range of noise levels that suits its number of steps.
        batch: how many samples are made at a time.
    """

    def __init__(
        self,
        model: BaseModel,
        n: int | None = None,
        conditioning: Conditioning | None = None,
        keep_sigma_max: bool = False,
        gradients: bool = False,
        **options: Unpack[JobOptions],
    ) -> None:
        require_positive(n=n)
        self.model = model
        self.report = options.get("progress") or no_report
        # A user who says where to start means to make only some of the samples.
        self.is_partial = options.get("first") is not None
        options = with_defaults(JobOptions, options)

        self.given_noise = checked_noise(options.get("noise"), model.codec.shape, n)
        self.conditioning = conditioning or Conditioning.of(model, options)
        self.seeds = checked_seeds(options.get("seed", 0), options["first"], n or self._default_count())
        self.conditioning.require_count(len(self.seeds))

        self.guidance = GuidanceStack.of(model, options)
        if "guidance" in options and self.guidance.is_classifier_free:
            self.conditioning.require_guidance_target()

        self.chosen, self.tuned = choose_sampler(model, options, self.guidance, lambda: self.purpose)
        self.sampler = self.chosen.narrowed(keep_sigma_max or self.given_noise is not None or self.guidance.is_active)
        self.sigmas = self.sampler.sigmas.detach()
        require_suited(model, self.sampler.solver)

        precision = wanted_precision(model, self.sampler, options)
        self.precision = find_precision(precision, model.device, model.codec.shape)
        self.tf32 = precision == "auto"
        self.evaluator = guided_evaluator(
            model, self.sampler, self.sigmas, self.guidance, len(self.seeds), self.precision, gradients, options
        )
        self.batch = self.evaluator.batch
        self.require_room_for_states(1, "Lower --batch.")

    def _default_count(self) -> int:
        if self.given_noise is not None:
            return len(self.given_noise)
        return self.conditioning.count or DEFAULT_COUNT

    def samples(self) -> PendingSamples:
        return self.lazy_samples(self.make)

    def make(self, rows: slice, report: Report, trajectory: bool = False) -> Tensor:
        states = self.final_states(rows, trajectory=trajectory, report=report)
        return self.decode(states, rows, trajectory)

    @torch.inference_mode(False)  # in which a reward could have no gradient
    @torch.no_grad()
    def final_states(
        self,
        rows: slice,
        sigmas: Tensor | None = None,
        solver: Solver | None = None,
        *,
        start: Initialiser | None = None,
        inputs: Condition | None = None,
        fork_noise: bool = False,
        trajectory: bool = False,
        report: Report = no_report,
    ) -> Tensor:
        """The samples in the model's space. `start_batch` and `run_solver` describe the arguments."""
        x, denoiser, streams = self.start_batch(rows, sigmas, start=start, inputs=inputs, fork_noise=fork_noise)
        run = partial(self.run_solver, denoiser, x, streams, sigmas, solver, trajectory=trajectory, report=report)
        if not is_gradient_free(self.model, solver or self.sampler.solver, self.guidance):
            return run()
        # Both make a small model's steps quicker.
        with torch.inference_mode(), expecting(self.model, self._or_own(sigmas)):
            states = run()
        return states.clone()

    def start_batch(
        self,
        rows: slice,
        sigmas: Tensor | None = None,
        *,
        start: Initialiser | None = None,
        inputs: Condition | None = None,
        fork_noise: bool = False,
    ) -> StartedBatch:
        """Draw the noise, the conditions and the first states of these samples.

        Args:
            sigmas: the noise levels that they will be solved on, if those are not the job's own.
            start: what makes the first states, in place of the prior.
            inputs: further keyword arguments of the denoiser, with an entry for each sample.
            fork_noise: whether to take other noise and keep the conditions, for a second pass over the same samples.
        """
        device = self.model.device
        streams = self.streams(rows)
        noise = self._unit_noise(rows, streams)
        condition = self.conditioning.arguments(self.seeds, rows, streams)
        if inputs:
            condition |= {name: send(values, device) for name, values in inputs.items()}
        if fork_noise:
            streams = streams.forked()
            noise = streams(noise)

        sigma_max = float(self._or_own(sigmas)[0])
        if start:
            x = start(noise, condition)
        elif self.given_noise is None:
            x = self.model.prior.sample(noise, sigma_max, streams, **condition)
        else:
            x = self.model.prior.from_noise(noise, sigma_max, streams, **condition)
        return StartedBatch(send(x, device), ConditionedDenoiser(self.evaluator, condition, len(noise)), streams)

    def streams(self, rows: slice) -> SeededNoise:
        return SeededNoise(self.seeds.numbers[rows], self.seeds.seed)

    def _unit_noise(self, rows: slice, streams: SeededNoise) -> Tensor:
        model = self.model
        # It is drawn even when it is given, so that giving it changes no later noise.
        noise = streams(torch.empty(len(streams.generators), *model.codec.shape, device=model.device))
        if self.given_noise is not None:
            noise = torch.from_numpy(np.array(self.given_noise[rows], dtype=np.float32))
        return send(noise, model.device)

    def run_solver(
        self,
        denoiser: Denoise,
        x: Tensor,
        noise: Noise,
        sigmas: Tensor | None = None,
        solver: Solver | None = None,
        *,
        trajectory: bool = False,
        report: Report,
    ) -> Tensor:
        """Carry x down the noise levels. Those and the solver are the job's own, unless they are given."""
        sigmas = self._or_own(sigmas)
        steps = len(sigmas) - 1
        fractions_done = (step / steps for step in range(1, steps + 1))

        def clamped(x: Tensor, sigma: Tensor, **inputs: Tensor) -> Tensor:
            return self.model.codec.clamp(denoiser(x, sigma, **inputs))

        denoise = clamped if self.sampler.clamp else denoiser
        with self.running():
            return solve(
                denoise,
                x,
                sigmas,
                solver or self.sampler.solver,
                self.sampler.schedule,
                noise=noise,
                callback=lambda x, sigma: report(next(fractions_done)),
                trajectory=trajectory,
                host_sigma=True,
            )

    def _or_own(self, sigmas: Tensor | None) -> Tensor:
        return self.sigmas if sigmas is None else sigmas

    @contextmanager
    def running(self) -> Iterator[None]:
        """Put the networks and the device in the modes in which the job's denoiser is called."""
        with inferring(self.model, *self.guidance.models), cuda_kernels(self.model.device, tf32=self.tf32):
            yield

    def decode(self, states: Tensor, rows: slice, trajectory: bool = False) -> Tensor:
        """States in the model's space as examples, on the CPU. A trajectory has a first axis of noise levels."""
        self.require_finite(states, rows)
        codec = self.model.codec
        if not trajectory:
            return codec.decode(states)
        noisy = [codec.decode(state, noisy=True) for state in states[:-1]]
        return torch.stack([*noisy, codec.decode(states[-1])])

    def require_finite(self, states: Tensor, rows: slice) -> None:
        if not states.isfinite().all():
            raise InputError(
                f"The values of {self.seeds[rows]} are not finite. Try float32 precision, more steps or less guidance."
            )

    def batches(self, indices: range | None = None) -> Iterator[slice]:
        """The rows of each batch, among all of the job's samples or those at these indices."""
        if indices is None:
            indices = range(len(self.seeds))
        for first in indices[:: self.batch]:
            yield slice(first, min(first + self.batch, indices.stop))

    def lazy_samples(self, make: MakeBatch, *inputs: object) -> PendingSamples:
        """Samples whose batches come from `make`, which depends on this job's settings and on `inputs`."""

        def make_batches(indices: range) -> Iterator[Tensor]:
            for rows in self.batches(indices):
                before = rows.start - indices.start
                yield make(rows, part_of(self.report, before, rows.stop - rows.start, len(indices)))

        return PendingSamples(
            self.model.codec.format, self.seeds, self.batch, make_batches, lambda: self._identity(inputs)
        )

    @cached_property
    def purpose(self) -> dict[str, Any]:
        """What a tuned sampler must have been fitted for, to serve this job."""
        return purpose_of(self.model, self.guidance)

    def _identity(self, inputs: Sequence[object]) -> str | None:
        """A hash of all that decides the sample of each number, but for the device, the precision and the batch.

        It is None if some part has no registered name, since nothing then says what that part computes.
        """
        guidance = self.guidance
        given = self.conditioning.given
        models = [identify(model) for model in (self.model, *guidance.models)]
        if not (all(models) and guidance.is_named):
            return None
        try:
            sampler = self._described_sampler()
        except InputError:
            return None
        settings = [sampler, guidance.described, guidance.interval, given, self.given_noise, inputs]

        # Which of several inputs a sample takes depends on where its job starts.
        takes_turns = inputs or self.given_noise is not None or any(len(values) > 1 for values in given.values())
        first = self.seeds.numbers.start
        place = [first, len(self.seeds)] if takes_turns and first else None
        return digest(models, settings, self.seeds.seed, place)

    def _described_sampler(self) -> object:
        if self.tuned and self.tuned.path:
            return self.tuned.path.read_bytes().hex()
        return describe(self.sampler)

    def require_every_condition(self) -> None:
        """Refuse a count that would leave some of the given conditions or noise unused."""
        for plural, count in self.conditioning.turns():
            self.require_turn_for(count, plural)
        if self.given_noise is not None and len(self.given_noise) > len(self.seeds):
            raise InputError(
                f"The noise holds {len(self.given_noise):,} starts, and {len(self.seeds):,} samples would leave some "
                "out. Remove -n, or give fewer."
            )

    def require_turn_for(self, count: int, plural: str) -> None:
        """Refuse to make fewer samples than there are things for them to take in turn."""
        if count > len(self.seeds) and not self.is_partial:
            raise InputError(
                f"There are {count:,} {plural}, and {len(self.seeds):,} samples would leave some out. "
                f"Raise -n to {count:,}, or add --first 0 to take only the first ones."
            )

    def require_room_for_states(self, copies: int, remedy: str) -> None:
        """Refuse a batch that would not fit in memory, if it held so many `copies` of what a solver does."""
        batch = min(self.batch, len(self.seeds))
        state_bytes = torch.float32.itemsize * math.prod(self.model.codec.shape)
        size = batch * (STATES_HELD * copies * state_bytes + GENERATOR_BYTES)
        require_memory(size, self.model.device, f"A batch of {batch:,}", remedy)
