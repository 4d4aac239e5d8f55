"""One sampling job: seeds, classes, guidance and batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.statistics import require_finite_numbers
from sigmaspace.devices import autocast, batch_size, evaluating, find_precision
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Denoise, sigma_range_of
from sigmaspace.maths.driver import solve
from sigmaspace.maths.guidance import Autoguidance, ClassifierFree, Interval
from sigmaspace.maths.learned import Learned

if TYPE_CHECKING:
    from sigmaspace.models.model import Model

DEFAULT_COUNT = 16
SEEDS = 2**32  # torch's CPU generator ignores higher bits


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
        """An index for each sample, in proportion to `counts`."""
        weights = torch.tensor(counts, dtype=torch.float32)
        return torch.cat([torch.multinomial(weights, 1, generator=generator) for generator in self.generators])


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
        guidance: float | None = None,
        guide: "Model | None" = None,
        interval: tuple[float, float] | None = None,
        paper: bool = False,
        batch: int | None = None,
        precision: str | None = None,
        trajectory: bool = False,
        report: Callable[[float], object] = lambda fraction_done: None,
        **sampler_options: Any,
    ) -> None:
        require_positive(n=n, batch=batch)
        self.model, self.trajectory = model, trajectory
        self.starts = None if noise is None else _checked_starts(noise, model.codec.shape, n)
        count = n or (DEFAULT_COUNT if self.starts is None else len(self.starts))
        if not 0 <= seed <= SEEDS - count:
            raise InputError(f"Seeds run from 0 to {SEEDS - 1}, and {count} samples from seed {seed} do not fit.")
        self.seeds = range(seed, seed + count)
        self.labels = _label_indices(model, label, count)
        self.denoiser = _guided(model, guidance, guide, interval)
        self.modules = [model] if guide is None else [model, guide]
        base = model.paper_sampler if paper else model.sampler
        if base is None:
            raise InputError("This model follows no recipe, so it has no paper's sampler. Name a solver and a grid.")
        if sampler_options.get("clamp") and model.codec.bounds is None:
            raise InputError("Real-valued data has no bounds to clamp to. Leave out clamp.")
        if sampler_options.get("schedule") == "learned":
            if not isinstance(model.schedule, Learned):
                raise InputError("This model has no learned schedule. Name another, or train with the vdm recipe.")
            sampler_options["schedule"] = model.schedule
        self.sampler = base.changed(**sampler_options)
        self.sampler = replace(self.sampler, clamp=self.sampler.clamp and model.codec.bounds is not None)
        self.sigmas = self.sampler.sigmas.detach()
        _require_within(self.sigmas, self.denoiser)
        self.precision = find_precision(precision, model.device, model.codec.shape)
        if self.sampler.solver.cost is None and precision in (None, "auto"):
            self.precision = "float32"  # rounding noise would be taken for the solver's own error
        self.batch = batch or batch_size(model.device, model.codec.shape)
        self.report = report

    def __iter__(self) -> Iterator[Tensor]:
        codec = self.model.codec
        for rows in self._batches():
            states = self._solve(rows, self.sigmas, lambda unit: unit * self._start_std)
            if self.trajectory:
                yield torch.stack([codec.decode(state) for state in states])
            else:
                yield codec.decode(states)

    def invert(self, examples: Any) -> Tensor:
        if self.sampler.solver.stochastic:
            raise InputError("Inversion needs a deterministic solver, such as heun.")
        y = self.model.codec.encode(examples)
        rising = self.sigmas[:-1].flip(0)
        ends = [self._solve(rows, rising, lambda _, rows=rows: y[rows]).cpu() for rows in self._batches()]
        return torch.cat(ends, dim=1 if self.trajectory else 0) / self._start_std

    @property
    def _start_std(self) -> float:
        return math.hypot(float(self.sigmas[0]), self.model.sigma_data)

    def _batches(self) -> Iterator[slice]:
        count = len(self.seeds)
        return (slice(first, min(first + self.batch, count)) for first in range(0, count, self.batch))

    @torch.no_grad()
    def _solve(self, rows: slice, sigmas: Tensor, start: Callable[..., Tensor]) -> Tensor:
        model, sampler, seeds = self.model, self.sampler, self.seeds[rows]
        streams = SeededNoise(seeds)
        # The start and the class are drawn even when given, so that giving them changes no later noise.
        unit = streams(torch.empty(len(seeds), *model.codec.shape))
        if self.starts is not None:
            unit = torch.from_numpy(np.array(self.starts[rows], dtype=np.float32))
        condition = {}
        if model.classes:
            drawn = streams.choose(model.classes.counts)
            condition["label"] = (drawn if self.labels is None else self.labels[rows]).to(model.device)

        def denoise(x: Tensor, sigma: Tensor) -> Tensor:
            with autocast(model.device, self.precision):
                denoised = self.denoiser(x, sigma, **condition)
            return model.codec.clamp(denoised) if sampler.clamp else denoised

        fractions = iter(np.linspace(rows.start, rows.stop, len(sigmas))[1:] / len(self.seeds))
        with evaluating(*self.modules):
            result = solve(
                denoise,
                start(unit).to(model.device),
                sigmas,
                sampler.solver,
                sampler.schedule,
                noise=streams,
                callback=lambda x, sigma: self.report(next(fractions)),
                trajectory=self.trajectory,
            )
        if not result.isfinite().all():
            raise InputError(
                f"The samples of seeds {seeds[0]} to {seeds[-1]} are not finite. "
                "Try float32 precision, more steps or less guidance."
            )
        return result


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


def _label_indices(model: "Model", label: Any, count: int) -> Tensor | None:
    if label is None:
        return None
    names = np.asarray(label).reshape(-1).tolist()
    if len(names) not in (1, count):
        raise InputError(f"Give one class, or one for each of the {count} samples, not {len(names)}.")
    return torch.tensor([model.classes.index(name) for name in names]).expand(count)


def _guided(
    model: "Model", weight: float | None, guide: "Model | None", interval: tuple[float, float] | None
) -> Denoise:
    if weight is None and (guide is not None or interval is not None):
        raise InputError("A guide or an interval has no effect without a guidance weight. Give one, such as 2.")
    if weight is None or weight == 1:
        return model.denoiser
    if not math.isfinite(weight):
        raise InputError(f"The guidance weight must be finite, not {weight}.")
    guided: Denoise
    if guide is not None:
        if guide.codec != model.codec or list(guide.classes.names) != list(model.classes.names):
            raise InputError("The guide must be trained on the same data and classes as the model, and is not.")
        guided = Autoguidance(model.denoiser, weight, guide.denoiser)
    elif model.classes:
        guided = ClassifierFree(model.denoiser, weight, null={"label": len(model.classes)})
    else:
        raise InputError("This model has no classes to guide towards. Give a weaker model as its guide (--guide).")
    return guided if interval is None else Interval(guided, model.denoiser, *interval)


def _require_within(sigmas: Tensor, denoiser: Denoise) -> None:
    low, high = sigma_range_of(denoiser)
    most, least = float(sigmas[0]), float(sigmas[-2])
    # The slack admits the range as this message prints it.
    if least < low * 0.999 or most > high * 1.001:
        raise InputError(
            f"The levels run from {most:.4g} to {least:.4g}, but this model is valid only from {high:.4g} to {low:.4g}."
        )
