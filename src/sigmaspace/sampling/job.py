"""One sampling job, which joins a sampler, conditions and guidance, and makes its samples a batch at a time."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace.arrays.formats.array_files import read_array
from sigmaspace.arrays.resized import Resized, original_of
from sigmaspace.data.conditioners.base import LABEL, TEXT
from sigmaspace.data.seeds import Seeds
from sigmaspace.data.spooling import PendingSamples
from sigmaspace.data.statistics import require_finite_numbers
from sigmaspace.devices import cuda_kernels, find_precision, inferring, require_memory, send
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Condition, Denoise, sigma_range_of
from sigmaspace.maths.integration import Noise, solve
from sigmaspace.maths.solvers import Solver
from sigmaspace.mixture.parts import boosted
from sigmaspace.model.base import BaseModel
from sigmaspace.model.compiling import quickest
from sigmaspace.model.evaluator import Evaluator
from sigmaspace.model.graphs import GraphedDenoiser, suits_a_graph
from sigmaspace.model.identity import digest, identify
from sigmaspace.options.declaration import with_defaults
from sigmaspace.options.sampling import JobOptions
from sigmaspace.registry import describe
from sigmaspace.sampling.conditioning import Conditioning
from sigmaspace.sampling.guidance import CFG, Guiding
from sigmaspace.sampling.noise import TORCH_SEEDS, SeededNoise
from sigmaspace.sampling.sampler_choice import choose_sampler
from sigmaspace.sampling.stored_samplers import purpose_of
from sigmaspace.text.prompts import conditions_in, prompts_in

DEFAULT_COUNT, MAX_SAMPLES = 16, 10**8
#: At the least, a solver holds this many tensors of the state's size, and each sample has a generator of this size.
STATES_HELD, GENERATOR_BYTES = 8, 5000
MIN_CALLS_FOR_A_GRAPH = 40

#: Makes the first state of some samples, from their unit noise and their denoiser's keyword arguments.
Start = Callable[[Tensor, Condition], Tensor]
#: Makes the decoded samples of some rows, and calls its second argument with the fraction that is done.
Make = Callable[[slice, Callable[[float], object]], Tensor]


@dataclass(frozen=True)
class Conditioned:
    """The denoiser of `count` samples, under their conditions. A solver may evaluate several particles for each."""

    evaluator: Evaluator
    condition: Condition
    count: int

    def __call__(self, x: Tensor, sigma: Tensor) -> Tensor:
        condition, particles = self.condition, len(x) // self.count
        if particles > 1:
            condition = {name: values.repeat_interleave(particles, 0) for name, values in condition.items()}
        return self.evaluator(x, sigma, **condition)

    def rows(self, index: Tensor) -> "Conditioned":
        """That of the samples at these indices, which may repeat."""
        condition = {name: values[index.to(values.device)] for name, values in self.condition.items()}
        return Conditioned(self.evaluator, condition, len(index))


class SamplingJob:
    """It checks its options at once, and does no work until it is asked for samples.

    Its `sampler` is the `chosen` one on the range that suits its steps. An inversion asks to `keep_sigma_max`, and
    a job that will differentiate its denoiser asks for `gradients`.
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
        #: Whether the user said where it starts, and so means it to be only some of the samples.
        self.is_a_part = options.get("first") is not None
        options = with_defaults(JobOptions, options)
        self.model, self.report = model, options.get("progress") or (lambda done: None)
        self.starts = _checked_starts(options["noise"], model.codec.shape, n) if "noise" in options else None
        self.conditioning = conditioning or Conditioning.of(
            model,
            options.get("label"),
            conditions_in(model, options, prompts_in(model, options)),
            encoding=options.get("encoding"),
        )
        count = n or (self.conditioning.count if self.starts is None else len(self.starts)) or DEFAULT_COUNT
        self.seeds = _seeds(options.get("seed", 0), options["first"], count)
        self.conditioning.require_count(count)
        if options.get("cuda_graphs") and model.device.type != "cuda":
            raise InputError(f"CUDA graphs need a CUDA device, and this is {model.device.type}. Remove --cuda-graphs.")

        self.guiding = Guiding.of(
            options.get("guidance", model.guidance),
            options.get("guide"),
            options.get("interval"),
            options.get("negative_prompt"),
        )
        if "guidance" in options and self.conditioning.lacks_its_prompt and CFG in map(type, self.guiding.wrappers):
            raise InputError(
                "Guidance needs a text to guide towards. Give --prompt or --prompts, or remove --guidance."
            )
        self.chosen, self.tuned = choose_sampler(model, options, self.guiding.passes, lambda: self.purpose)
        self.sampler = self.chosen.narrowed(keep_sigma_max or self.starts is not None or bool(self.guiding.wrappers))
        self.sigmas, cost = self.sampler.sigmas.detach(), self.sampler.solver.cost
        precision = options.get("precision", "auto")
        # An adaptive solver would take rounding noise for its own error, and only a network can bear such noise.
        if precision == "auto" and (cost is None or not hasattr(original_of(model).denoiser, "network")):
            precision = "float32"
        self.precision, self.tf32 = find_precision(precision, model.device, model.codec.shape), precision == "auto"
        original, tiles = original_of(model), model.tiles if isinstance(model, Resized) else 1
        calls, gradients = count * tiles * self.sampler.steps * (cost or 1), gradients or self.guiding.passes > 1
        denoiser = boosted(quickest(original, self.precision, calls, options.get("compile")), self.sampler.boost)
        self.evaluator = Evaluator.of(model, self.precision, options.get("batch"), gradients=gradients)
        if self.guiding.wrappers and "batch" not in options and model.device.type != "cpu":
            self.evaluator = replace(self.evaluator, batch=max(self.evaluator.batch // 2, 1))  # guidance may double it
        #: How many samples are made at a time.
        self.batch = self.evaluator.batch
        batch = min(self.batch, count)
        repeated = count // batch * self.sampler.steps >= MIN_CALLS_FOR_A_GRAPH
        graphs = options.get("cuda_graphs", None if repeated and cost else False)
        if model.device.type == "cuda" and (suits_a_graph(model, self.precision, batch) if graphs is None else graphs):
            denoiser = GraphedDenoiser(denoiser)
        if isinstance(model, Resized):  # an ODE needs a denoiser that is continuous in sigma
            denoiser = model.tiled(denoiser, gradients, shifts=self.sampler.solver.stochastic)
        guided = self.guiding.guided(denoiser, model)
        self.evaluator = replace(self.evaluator, denoiser=guided)
        self.require_room_for_states(1, "Lower --batch.")
        for one in (denoiser, guided):
            _require_within(self.sigmas, *sigma_range_of(one))

    @cached_property
    def purpose(self) -> dict[str, Any]:
        return purpose_of(self.model, self.guiding)

    def samples(self, trajectory: bool = False) -> PendingSamples:
        return self.made_by(partial(self.make, trajectory=trajectory))

    def make(self, rows: slice, report: Callable[[float], object], trajectory: bool = False) -> Tensor:
        return self.decoded(self.integrate(rows, trajectory=trajectory, report=report), rows, trajectory)

    def made_by(self, make: Make, *inputs: Any) -> PendingSamples:
        """Samples whose batches come from `make`, which depends on this job's settings and on `inputs`."""

        def part(indices: range) -> Iterator[Tensor]:
            for rows in self.batches(indices):
                before, size = rows.start - indices.start, rows.stop - rows.start
                yield make(rows, lambda done: self.report((before + done * size) / len(indices)))  # noqa: B023 (used at once)

        return PendingSamples(self.model.codec.format, self.seeds, self.batch, part, lambda: self._identity(inputs))

    def batches(self, indices: range | None = None) -> Iterator[slice]:
        indices, size = range(len(self.seeds)) if indices is None else indices, self.batch
        return (slice(first, min(first + size, indices.stop)) for first in indices[::size])

    def require_every_condition(self) -> None:
        """Refuse a count that would leave some of the given conditions or noise unused."""
        for name, values in self.conditioning.given.items():
            if name != LABEL:
                self.require_turn_for(len(values), "prompts" if name == TEXT else "conditions")
        if self.starts is not None and len(self.starts) > len(self.seeds):
            raise InputError(
                f"The noise holds {len(self.starts):,} starts, and {len(self.seeds):,} samples would leave some out. "
                "Remove -n, or give fewer."
            )

    def require_turn_for(self, count: int, what: str) -> None:
        if count > len(self.seeds) and not self.is_a_part:
            raise InputError(
                f"There are {count:,} {what}, and {len(self.seeds):,} samples would leave some out. "
                f"Raise -n to {count:,}, or add --first 0 to take only the first ones."
            )

    def streams(self, rows: slice) -> SeededNoise:
        return SeededNoise(self.seeds.numbers[rows], self.seeds.seed)

    @torch.inference_mode(False)  # in which a reward could have no gradient
    @torch.no_grad()
    def integrate(
        self,
        rows: slice,
        sigmas: Tensor | None = None,
        solver: Solver | None = None,
        *,
        start: Start | None = None,
        cells: Tensor | None = None,
        again: bool = False,
        trajectory: bool = False,
        report: Callable[[float], object] = lambda done: None,
    ) -> Tensor:
        """The final states of these samples, in the model's space. What is not given is the job's own."""
        x, denoise, streams = self.started(rows, sigmas, start=start, cells=cells, again=again)
        return self.solved(denoise, x, streams, sigmas, solver, trajectory=trajectory, report=report)

    def started(
        self,
        rows: slice,
        sigmas: Tensor | None = None,
        *,
        start: Start | None = None,
        cells: Tensor | None = None,
        again: bool = False,
    ) -> tuple[Tensor, Conditioned, SeededNoise]:
        """The first states of these samples, their denoiser under their conditions, and their streams of noise.

        `cells` says what is known of a table's rows. Samples that are made `again` keep their conditions, but not
        their noise.
        """
        model, streams = self.model, self.streams(rows)
        # The noise is drawn even when it is given, so that giving it changes no later noise.
        noise = streams(torch.empty(len(streams.generators), *model.codec.shape, device=model.device))
        noise = noise if self.starts is None else torch.from_numpy(np.array(self.starts[rows], dtype=np.float32))
        noise, condition = send(noise, model.device), self.conditioning.arguments(self.seeds, rows, streams)
        condition |= {} if cells is None else {"cells": send(cells, model.device)}
        if again:
            noise = (streams := streams.forked())(noise)
        begin = model.prior.sample if self.starts is None else model.prior.from_noise
        first = float((self.sigmas if sigmas is None else sigmas)[0])
        x = start(noise, condition) if start else begin(noise, first, streams, **condition)
        return send(x, model.device), Conditioned(self.evaluator, condition, len(noise)), streams

    @contextmanager
    def running(self) -> Iterator[None]:
        """The modes of the networks and of the device in which its denoiser is called."""
        guides = filter(None, [self.guiding.guide])
        with inferring(self.model, *guides), cuda_kernels(self.model.device, tf32=self.tf32):
            yield

    def solved(
        self,
        denoise: Denoise,
        x: Tensor,
        noise: Noise,
        sigmas: Tensor | None = None,
        solver: Solver | None = None,
        *,
        trajectory: bool = False,
        report: Callable[[float], object],
    ) -> Tensor:
        model, sigmas = self.model, self.sigmas if sigmas is None else sigmas
        fractions = iter(np.linspace(0, 1, len(sigmas))[1:].tolist())
        with self.running():
            return solve(
                (lambda x, sigma: model.codec.clamp(denoise(x, sigma))) if self.sampler.clamp else denoise,
                x,
                sigmas,
                solver or self.sampler.solver,
                self.sampler.schedule,
                noise=noise,
                callback=lambda x, sigma: report(next(fractions)),
                trajectory=trajectory,
                host_sigma=True,
            )

    def decoded(self, states: Tensor, rows: slice, trajectory: bool = False) -> Tensor:
        if not states.isfinite().all():
            raise InputError(
                f"The values of {self.seeds[rows]} are not finite. Try float32 precision, more steps or less guidance."
            )
        decode = self.model.codec.decode
        if not trajectory:
            return decode(states)
        return torch.stack([*(decode(state, noisy=True) for state in states[:-1]), decode(states[-1])])

    def require_room_for_states(self, copies: int, remedy: str) -> None:
        batch = min(self.batch, len(self.seeds))
        size = batch * (STATES_HELD * 4 * copies * math.prod(self.model.codec.shape) + GENERATOR_BYTES)
        require_memory(size, self.model.device, f"A batch of {batch:,}", remedy)

    def _identity(self, inputs: Sequence[Any]) -> str | None:
        """A hash of all that decides the sample of each number, but for the device, the precision and the batch."""
        guiding, given = self.guiding, self.conditioning.given
        models = [identify(model) for model in (self.model, guiding.guide) if model]
        try:
            sampler = self.tuned.path.read_bytes().hex() if self.tuned and self.tuned.path else describe(self.sampler)
        except InputError:
            return None
        by_place = inputs or self.starts is not None or any(len(values) > 1 for values in given.values())
        settings = [sampler, guiding.described, guiding.interval, given, self.starts, inputs]
        if not (all(models) and guiding.is_named):
            return None
        first = self.seeds.numbers.start
        place = [first, len(self.seeds)] if by_place and first else None
        return digest(models, settings, self.seeds.seed, place)


def _seeds(seed: int, first: int, count: int) -> Seeds:
    if count > MAX_SAMPLES:
        raise InputError(f"One job makes at most {MAX_SAMPLES:,} samples, not {count:,}. Lower -n.")
    if not 0 <= first <= TORCH_SEEDS - count:
        raise InputError(
            f"A seed has {TORCH_SEEDS:,} samples, too few for {count:,} from number {first:,}. Lower --first."
        )
    return Seeds(seed, range(first, first + count))


def _checked_starts(noise: Any, shape: tuple[int, ...], count: int | None) -> np.ndarray:
    noise = read_array(Path(noise)) if isinstance(noise, str | os.PathLike) else noise
    starts = noise.numpy(force=True) if isinstance(noise, Tensor) else np.asarray(noise)
    if starts.shape[1:] != shape or not len(starts) or starts.dtype.kind != "f":
        raise InputError(
            f"The noise must be unit Gaussian floats of shape [N, {', '.join(map(str, shape))}], "
            f"not {starts.dtype} of shape {list(starts.shape)}."
        )
    if count and count > len(starts):
        raise InputError(f"The noise holds {len(starts)} starts, too few for {count} samples.")
    require_finite_numbers(starts)
    return starts


def _require_within(sigmas: Tensor, low: float, high: float) -> None:
    most, least = float(sigmas[0]), float(sigmas[-2])
    # The slack admits the range as this message prints it.
    if least < low * 0.999 or most > high * 1.001:
        raise InputError(
            f"The noise levels run from {most:.4g} to {least:.4g}, "
            f"but this model is valid only from {high:.4g} to {low:.4g}. Change --sigma-max or --sigma-min."
        )
