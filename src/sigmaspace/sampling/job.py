"""One sampling job: its sampler, seeds, conditions and batches."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.core.compiling import quickest
from sigmaspace.core.identity import digest, identify
from sigmaspace.data.given import read_given
from sigmaspace.data.spooling import Job
from sigmaspace.data.statistics import require_finite_numbers
from sigmaspace.devices import autocast, batch_size, evaluating, find_precision, require_memory
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Condition, Denoise, sigma_range_of
from sigmaspace.maths.guided_denoisers import Interval
from sigmaspace.maths.integration import solve
from sigmaspace.maths.schedules import Learned
from sigmaspace.maths.solvers import Solver
from sigmaspace.maths.tensors import levels_for
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import describe
from sigmaspace.sampling import guidance as steering
from sigmaspace.sampling.tuned import TunedSampler, first_that_fits, stored_for, weights_fingerprint

if TYPE_CHECKING:
    from sigmaspace.models.model import Model

DEFAULT_COUNT, MOST_SAMPLES = 16, 10**8
SEEDS = 2**32  # torch's CPU generator ignores higher bits
#: At the least, a solver holds this many tensors of the state's size, and each sample has a generator of this size.
STATES_HELD, GENERATOR_BYTES = 8, 5000


class SeededNoise:
    """A random stream for each sample, on the CPU, so that neither its batch nor its device changes it."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, like: Tensor) -> Tensor:
        noise = torch.empty(like.shape, pin_memory=like.is_cuda)
        for row, generator in zip(noise, self.generators, strict=True):
            row.normal_(generator=generator)
        return noise.to(like, non_blocking=like.is_cuda)

    def choose(self, counts: Sequence[int]) -> Tensor:
        """An index for each sample, in proportion to `counts`: the winner of a race of exponential clocks.

        This is `torch.multinomial`'s own method, whose random numbers differ between releases of torch.
        """
        weights = torch.tensor(counts, dtype=torch.float32)
        uniforms = (torch.rand(len(counts), generator=generator, dtype=torch.float64) for generator in self.generators)
        return torch.stack([(weights / -torch.log1p(-uniform).float()).argmax() for uniform in uniforms])


class Sampling:
    """Checks its options at once, and yields decoded batches when iterated. `Model.sample` lists the options."""

    def __init__(
        self,
        model: "Model",
        n: int | None = None,
        *,
        seed: int = 0,
        noise: Any = None,
        label: str | int | Sequence[str | int] | None = None,
        given: Any = None,
        guidance: float | None = None,
        guide: "Model | None" = None,
        interval: tuple[float, float] | None = None,
        sampler: TunedSampler | str | os.PathLike[str] | None = None,
        tuned: bool = True,
        paper: bool = False,
        batch: int | None = None,
        precision: str | None = None,
        compile: bool | None = None,
        trajectory: bool = False,
        report: Callable[[float], object] = lambda fraction_done: None,
        **sampler_options: Any,
    ) -> None:
        require_positive(n=n, batch=batch)
        self.model, self.trajectory, self.report = model, trajectory, report
        self.guidance, self.guide, self.interval = None if guidance == 1 else guidance, guide, interval
        self.starts = None if noise is None else _checked_starts(noise, model.codec.shape, n)
        self.given = read_given(model.given, given)
        count = n or next((len(rows) for rows in (self.starts, self.given) if rows is not None), DEFAULT_COUNT)
        if count > MOST_SAMPLES:
            raise InputError(f"One job makes at most {MOST_SAMPLES:,} samples, not {count:,}. Lower -n.")
        if not 0 <= seed <= SEEDS - count:
            raise InputError(f"Seeds run from 0 to {SEEDS - 1}, and {count:,} samples from seed {seed} do not fit.")
        self.seeds = range(seed, seed + count)
        self.labels = steering.label_indices(model, label, count)
        sampler_options = {name: value for name, value in sampler_options.items() if value is not None}
        self.tuned = self._tuned(sampler, tuned, {**sampler_options, **({"paper": True} if paper else {})})
        if sampler is not None and not self.tuned:
            sampler_options["evals"] = _loaded(sampler).evals
        self.sampler = self.tuned.sampler if self.tuned else _sampler(model, paper, sampler_options)
        self.sigmas = self.sampler.sigmas.detach()
        self.precision = find_precision(precision, model.device, model.codec.shape)
        if self.sampler.solver.cost is None and precision in (None, "auto"):
            self.precision = "float32"  # rounding noise would be taken for the solver's own error
        self.batch = batch or batch_size(model.device, model.codec.shape)
        self.require_room_for_states(len(self.sigmas) if trajectory else 1, "Lower --batch.")
        evaluations = count * self.sampler.steps * (self.sampler.solver.cost or 1)
        denoiser = quickest(model, self.precision, evaluations, compile)
        self.denoiser = steering.guided(model, denoiser, guidance, guide, interval)
        _require_within(self.sigmas, self.denoiser)

    @cached_property
    def purpose(self) -> dict[str, Any]:
        """What a tuned sampler must have been fitted for, to serve this job."""
        return {
            "weights": weights_fingerprint(self.model.denoiser),
            "ema": self.model.ema,
            "shape": list(self.model.codec.shape),
            "guidance": self.guidance,
            "guide": self.guide and weights_fingerprint(self.guide.denoiser),
            "interval": self.interval and list(self.interval),
        }

    def __iter__(self) -> Iterator[Tensor]:
        return self.part(range(len(self.seeds)))

    def part(self, indices: range) -> Iterator[Tensor]:
        """Only these samples, as one process of several makes them."""
        return self.job.part(indices)

    @property
    def job(self) -> Job:
        def make(rows: slice, span: Sequence[float]) -> Tensor:
            return self.decoded(self.solve(rows, self.sigmas, self.sampler.solver, None, self.trajectory, span), rows)

        return self.job_of(make)

    def job_of(self, make: Callable[[slice, Sequence[float]], Tensor], *inputs: Any) -> Job:
        """A job whose batches come from `make(rows, span)`, which depends on these settings and on `inputs`."""

        def part(indices: range) -> Iterator[Tensor]:
            return (make(rows, self.span(rows, indices)) for rows in self.batches(indices))

        return Job(self.model.codec, self.seeds, self.batch, part, lambda: self._job_identity(inputs))

    def _job_identity(self, inputs: Sequence[Any]) -> str | None:
        """A hash of all that decides a seed's sample, but for the device, the precision and the batch."""
        models = [identify(model) for model in (self.model, self.guide) if model]
        try:
            sampler = self.tuned.path.read_bytes().hex() if self.tuned and self.tuned.path else describe(self.sampler)
        except InputError:
            return None
        labels = self.labels if self.labels is None or self.labels.stride(0) else int(self.labels[0])
        by_place = inputs or any(isinstance(one, np.ndarray | Tensor) for one in (self.starts, self.given, labels))
        settings = [sampler, self.guidance, self.interval, labels, self.starts, self.given, inputs]
        return digest(models, settings, self.seeds[0] if by_place else None) if all(models) else None

    def require_room_for_states(self, copies: int, remedy: str) -> None:
        size = (
            STATES_HELD * 4 * copies * (batch := min(self.batch, len(self.seeds))) * math.prod(self.model.codec.shape)
        )
        require_memory(size + GENERATOR_BYTES * batch, self.model.device, f"A batch of {batch:,}", remedy)

    def invert(self, examples: Any) -> Tensor:
        if self.sampler.solver.stochastic:
            raise InputError("Inversion needs a deterministic solver, such as heun.")
        y, rising = self.model.codec.encode(examples), self.sigmas[:-1].flip(0)
        ends = [self.solve(rows, rising, self.sampler.solver, y[rows], self.trajectory) for rows in self.batches()]
        return torch.cat(ends, dim=1 if self.trajectory else 0).cpu() / self.start_std

    def batches(self, indices: range | None = None) -> Iterator[slice]:
        indices = range(len(self.seeds)) if indices is None else indices
        return (slice(first, min(first + self.batch, indices.stop)) for first in indices[:: self.batch])

    def span(self, rows: slice, indices: range | None = None) -> list[float]:
        """The fractions of the job at which a batch starts and ends."""
        indices = indices or range(len(self.seeds))
        return [(row - indices.start) / len(indices) for row in (rows.start, rows.stop)]

    def decoded(self, states: Tensor, rows: slice) -> Tensor:
        if not states.isfinite().all():
            seeds = self.seeds[rows]
            raise InputError(
                f"The samples of seeds {seeds[0]} to {seeds[-1]} are not finite. "
                "Try float32 precision, more steps or less guidance."
            )
        decode = self.model.codec.decode
        if not self.trajectory:
            return decode(states)
        return torch.stack([*(decode(state, noisy=True) for state in states[:-1]), decode(states[-1])])

    @torch.no_grad()
    def solve(
        self,
        rows: slice,
        sigmas: Tensor,
        solver: Solver,
        start: Tensor | Callable[[Tensor], Tensor] | None = None,
        trajectory: bool = False,
        progress: Sequence[float] = (),
    ) -> Tensor:
        """The standardised states of these samples. `start` is their first, or a function of their unit noise.

        `progress` is the span of the whole job that they stand for.
        """
        model, streams = self.model, SeededNoise(self.seeds[rows])
        # The start and the class are drawn even when given, so that giving them changes no later noise.
        unit = streams(torch.empty(len(streams.generators), *model.codec.shape))
        if self.starts is not None:
            unit = torch.from_numpy(np.array(self.starts[rows], dtype=np.float32))
        start = unit * self._start_std(sigmas) if start is None else start(unit) if callable(start) else start
        condition, clamp = self._condition(rows, streams), self.sampler.clamp

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            # A solver may evaluate several particles for each sample.
            parts, own = [], {name: rows.repeat_interleave(len(x) // len(rows), 0) for name, rows in condition.items()}
            for part in self.batches(range(len(x))):
                levels = sigma[part] if sigma.ndim else sigma
                # An interval decides on the host, so that a GPU is never waited for.
                levels = levels if isinstance(self.denoiser, Interval) else levels_for(levels, x[part])
                with autocast(model.device, self.precision):
                    parts.append(self.denoiser(x[part], levels, **{k: v[part] for k, v in own.items()}))
            return model.codec.clamp(torch.cat(parts)) if clamp else torch.cat(parts)

        fractions = iter(np.linspace(progress[0], progress[1], len(sigmas))[1:] if progress else ())
        with evaluating(model, *filter(None, [self.guide])):
            return solve(
                denoise,
                start.to(model.device),
                sigmas,
                solver,
                self.sampler.schedule,
                noise=streams,
                callback=(lambda x, sigma: self.report(next(fractions))) if progress else None,
                trajectory=trajectory,
                host_sigma=True,
            )

    @property
    def start_std(self) -> float:
        return self._start_std(self.sigmas)

    def _start_std(self, sigmas: Tensor) -> float:
        return math.hypot(float(sigmas[0]), self.model.sigma_data)

    def _condition(self, rows: slice, streams: SeededNoise) -> Condition:
        model, condition = self.model, Condition()
        if model.classes:
            drawn = streams.choose(model.classes.counts)
            condition["label"] = drawn if self.labels is None else self.labels[rows]
        if model.given and self.given is not None:
            condition |= model.given.condition(self.given[np.arange(rows.start, rows.stop) % len(self.given)])
        return {name: value.to(model.device) for name, value in condition.items()}

    def _tuned(self, sampler: Any, look: bool, options: dict[str, Any]) -> TunedSampler | None:
        """The given sampler, or else one that is stored with the model, if it was fitted for this job."""
        evals, others = options.get("evals"), sorted(options.keys() - {"evals"})
        if sampler is None:
            candidates = stored_for(self.model, evals) if look and evals and not others else []
        elif others:
            raise InputError(f"A tuned sampler makes every choice itself. Leave out {', '.join(others)}.")
        elif (candidates := [_loaded(sampler)])[0].evals > (evals or math.inf):
            raise InputError(f"The sampler was tuned for {candidates[0].evals} evaluations, which is over {evals}.")
        return first_that_fits(candidates, self.purpose) if candidates else None


def _loaded(sampler: Any) -> TunedSampler:
    return sampler if isinstance(sampler, TunedSampler) else TunedSampler.load(sampler)


def _sampler(model: "Model", paper: bool, options: dict[str, Any]) -> Sampler:
    base = model.paper_sampler if paper else model.sampler
    if base is None:
        raise InputError("This model follows no recipe, so it has no paper's sampler. Name a solver and a grid.")
    if options.get("clamp") and not model.codec.bounded:
        raise InputError("This model's data has no bounds to clamp to. Remove --clamp, or train with --bounds.")
    if options.get("schedule") == "learned":
        if not isinstance(model.schedule, Learned):
            raise InputError("This model has no learned schedule. Name another, or train with the vdm recipe.")
        options = {**options, "schedule": model.schedule}
    sampler = base.changed(**options)
    return replace(sampler, clamp=sampler.clamp and model.codec.bounded)


def _checked_starts(noise: Any, shape: tuple[int, ...], count: int | None) -> np.ndarray:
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


def _require_within(sigmas: Tensor, denoiser: Denoise) -> None:
    low, high = sigma_range_of(denoiser)
    most, least = float(sigmas[0]), float(sigmas[-2])
    # The slack admits the range as this message prints it.
    if least < low * 0.999 or most > high * 1.001:
        raise InputError(
            f"The levels run from {most:.4g} to {least:.4g}, but this model is valid only from {high:.4g} to {low:.4g}."
        )
