"""`likelihood`: how many bits a model needs for some data, and how sure that figure is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.core.identity import digest, identify
from sigmaspace.core.model_data import read_for
from sigmaspace.data.codec import Codec
from sigmaspace.data.csv_writer import Row
from sigmaspace.devices import evaluating
from sigmaspace.errors import InputError, require_positive
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.models.job_cache import JobCache
from sigmaspace.models.model import Model
from sigmaspace.models.scored_data import Examples, as_model, require_seed
from sigmaspace.progress import Progress
from sigmaspace.scoring.bound import Bound, choose_bound
from sigmaspace.scoring.ode import ODELikelihood

CHUNK_ELEMENTS = 2**16
#: A variance is trusted once it rests on this many repeated draws.
FEWEST_REPEATS = 16
#: Examples can be ranked once each one's error is this small a share of their spread.
SHARE_OF_SPREAD = 0.25
MOST_DRAWS = {"elbo": 1024, "ode": 16}


@dataclass(frozen=True)
class Likelihood:
    """Figures are in bits per dimension.

    Attributes:
        standard_error: the Monte Carlo error of `bits_per_dim`, for these examples.
        sampling_error: how far the figure might move with other examples from the same source.
        terms: each term of the bound, as (mean, standard error).
        details: the decoder, the ends, the precision and the count of draws that were used.
        per_example: a row for each example, with its name, figure and standard error.
    """

    method: str
    bits_per_dim: float
    standard_error: float
    sampling_error: float | None
    terms: dict[str, tuple[float, float]]
    details: dict[str, Any]
    notes: Sequence[str]
    per_example: Sequence[Row]

    def as_json(self) -> dict[str, Any]:
        headline = {
            name: getattr(self, name) for name in ("method", "bits_per_dim", "standard_error", "sampling_error")
        }
        terms = {name: {"bits_per_dim": mean, "standard_error": error} for name, (mean, error) in self.terms.items()}
        return {**headline, "terms": terms, **self.details, "notes": self.notes}

    def __str__(self) -> str:
        what = {"elbo": "the variational bound", "ode": "the probability-flow ODE"}[self.method]
        lines = [f"{self.bits_per_dim:.4f} +- {self.standard_error:.4f} bits per dimension, by {what}."]
        lines += [f"  {name:<15}{mean:8.4f} +- {error:.4f}" for name, (mean, error) in self.terms.items()]
        given = {name: f"{value:.4g}" if isinstance(value, float) else value for name, value in self.details.items()}
        lines.append("With " + ", ".join(f"{name} {value}" for name, value in given.items() if value is not None) + ".")
        if self.sampling_error is not None:
            lines.append(f"Other examples from the same source would move it by about {self.sampling_error:.4f}.")
        return "\n".join([*lines, *self.notes])


@torch.no_grad()
def likelihood(
    model: Model | Denoise,
    data: Any,
    method: str = "elbo",
    *,
    labels: Any = None,
    given: Any = None,
    size: int | str | None = None,
    error: float = 0.01,
    most_draws: int | None = None,
    rank: bool = False,
    seed: int = 0,
    precision: str | None = None,
    quiet: bool = False,
    **options: Any,
) -> Likelihood:
    """The negative log-likelihood of `data`: a code length if it is quantised, or else a density in its own units.

    `model` may be any denoiser, such as a mixture, which then scores the data as it is. Each example
    is drawn again until the Monte Carlo error is under `error`, or `most_draws` times. With `rank`,
    drawing goes on until each example's own error is small enough to rank them by. The options are
    the flags of `sigmaspace likelihood`: sigma_min and sigma_max; paper, steps, decoder and
    decoder_std for the "elbo"; probes and tolerance for the "ode". If it is stopped, the same call goes on.
    """
    if method not in MOST_DRAWS:
        raise InputError(f"There is no method '{method}'. Choose from: {', '.join(MOST_DRAWS)}.")
    require_positive(error=error, most_draws=most_draws)
    require_seed(seed)
    options = {name: value for name, value in options.items() if value is not None and value is not False}
    foreign = {"probes", "tolerance"} if method == "elbo" else {"paper", "steps", "decoder", "decoder_std"}
    if ignored := sorted(foreign & options.keys()):
        raise InputError(f"The method {method} has no use for {', '.join(ignored)}. Leave that out.")
    model, automatic = as_model(model, data), precision in (None, "auto")
    # The adaptive solver would take rounding noise for its own error.
    precision = "float32" if automatic and method == "ode" else precision
    examples = Examples.of(model, read_for(model, data, labels, given, size=size), precision)
    notes = [*examples.data.notes, *_notes(examples)]
    with evaluating(model), Progress("Scoring", quiet) as progress:
        estimator: Bound | ODELikelihood
        if method == "elbo":
            estimator = choose_bound(examples, seed=seed, check_precision=automatic, **options)
        else:
            span = examples.span(options.pop("sigma_min", None), options.pop("sigma_max", None))
            estimator = ODELikelihood(examples, *span, **options)
        aims = error, rank, max(most_draws or MOST_DRAWS[method], 2), seed
        with JobCache("likelihood", _identity(estimator, options, aims)) as cache:
            draws = _draw_enough(estimator, *aims, progress, cache)
    means, variances = draws.means(), draws.variances()
    overall = [(float(mean), float(error)) for mean, error in zip(means.mean(0), draws.errors(), strict=True)]
    if estimator.examples.precision != examples.precision:
        notes.append(f"{examples.precision} biased the bound, so float32 was used.")
    if overall[0][1] > error:
        notes.append(f"The cap of {draws.count:,} draws was reached before the error fell to {error:g} (--most-draws).")
    terms = estimator.terms if method == "elbo" else ()
    return Likelihood(
        method,
        *overall[0],
        float(means[:, 0].std()) / math.sqrt(len(means)) if len(means) > 1 else None,
        dict(zip(terms, overall[1:], strict=False)),
        {**estimator.details, "precision": estimator.examples.precision, "examples": len(means), "draws": draws.count},
        notes,
        [
            {
                "example": name,
                "bits_per_dim": total,
                "standard_error": variance**0.5,
                **dict(zip(terms, parts, strict=False)),
            }
            for name, (total, *parts), variance in zip(
                examples.names, means.tolist(), variances[:, 0].tolist(), strict=True
            )
        ],
    )


class RunningMoments:
    """Running sums of independent draws. For each example, the columns are the total and then each term."""

    def __init__(self, examples: int, terms: int) -> None:
        self.sums, self.count = torch.zeros(2, examples, 1 + terms, dtype=torch.float64), 0

    def means(self) -> Tensor:
        return self.sums[0] / self.count

    def variances(self) -> Tensor:
        """Of each mean."""
        return (self.sums[1] / self.count - self.means() ** 2).clamp(min=0) / max(self.count - 1, 1)

    def errors(self) -> Tensor:
        """Of each column's mean over the examples."""
        return self.variances().sum(0).sqrt() / self.sums.shape[1]

    def needed(self, error: float, rank: bool, most: int) -> int:
        """How many draws would bring the mean's error to `error`, and, if asked, let the examples be ranked."""
        spread = float(self.means()[:, 0].std()) if rank and self.sums.shape[1] > 1 else math.inf
        each = float(self.variances()[:, 0].mean().sqrt())
        excess = max(float(self.errors()[0]) / error, each / max(SHARE_OF_SPREAD * spread, error))
        return math.ceil(min(self.count * excess * excess, most))


def _identity(estimator: Bound | ODELikelihood, *choices: Any) -> str | None:
    """Each process keeps its own share of the draws."""
    examples, process = estimator.examples, [cluster.rank(), cluster.world_size()]
    data = [examples.data.examples, examples.labels, examples.data.given and examples.data.given.examples]
    model = identify(examples.model)
    return model and digest(model, data, examples.precision, estimator.details, choices, process)


def _draw_enough(
    estimator: Bound | ODELikelihood,
    error: float,
    rank: bool,
    most: int,
    seed: int,
    progress: Progress,
    cache: JobCache,
) -> RunningMoments:
    """Draws come in rounds. A resumed job replays them all from its saved sums, so its processes stay in step."""
    count, shape = len(estimator.examples), estimator.examples.model.codec.shape
    moments, chunk = RunningMoments(count, len(estimator.terms)), max(CHUNK_ELEMENTS // math.prod(shape), 1)
    wanted = 1 if estimator.exact else min(1 + math.ceil(FEWEST_REPEATS / count), most)
    while moments.count < wanted:
        repeats = min(wanted - moments.count, max(moments.count, 2, chunk // count))
        content, saved = cache.read(name := f"draws-{moments.count}-{moments.count + repeats}")
        added, before = saved.get("sums", torch.zeros_like(moments.sums)), content.get("chunks", 0)
        starts = range(0, repeats * count, chunk)[cluster.rank() :: cluster.world_size()]
        for done, start in enumerate(starts[before:], before + 1):
            rows = torch.arange(start, min(start + chunk, repeats * count)) % count
            (state,) = np.random.SeedSequence([seed, moments.count, start]).generate_state(1).tolist()
            terms = estimator(rows, torch.Generator().manual_seed(state)) / math.log(2)
            values = torch.cat([terms.sum(1, keepdim=True), terms], dim=1)
            added.index_add_(1, rows, torch.stack([values, values**2]))
            cache.put(name, {"chunks": done}, {"sums": added})
            progress.update((moments.count + (start + len(rows)) / count) / wanted)
        if not (total := cluster.all_reduce(added.clone())).isfinite().all():
            raise InputError(
                "Some scores are not finite. Try --precision float32, or a narrower range of noise levels."
            )
        moments.sums, moments.count = moments.sums + total, moments.count + repeats
        if not estimator.exact and (moments.count - 1) * count >= FEWEST_REPEATS:
            wanted = moments.needed(error, rank, most)
    return moments


def _notes(examples: Examples) -> list[str]:
    model = examples.model
    constant = [index for index, scale in enumerate(model.codec.scale) if not scale]
    if len(constant) == len(model.codec.scale):
        raise InputError("This model's data was constant, so there is nothing to score.")
    notes = []
    if constant:
        names = ", ".join(model.codec.columns[index] for index in constant)
        notes.append(f"Left out, since they were constant in training: {names}.")
    if names := ", ".join(model.codec.columns[index] for index in _with_point_masses(model.codec)):
        notes.append(
            f"Values that repeat exactly have no density, so the figure depends on --sigma-min. They are in: {names}."
        )
    if model.classes:
        notes.append("Each example is scored " + ("with no class." if examples.labels is None else "given its class."))
    return notes


def _with_point_masses(codec: Codec) -> list[int]:
    """The real-valued channels that have some. Integers are scored by their probability instead."""
    channels = set(codec.discrete.channels if codec.discrete else ())
    channels |= set(np.flatnonzero(codec.limits.gaps().any(0)).tolist() if codec.limits else ())
    channels -= {column for column, _, _ in codec.whole}
    return [] if codec.bounds else [channel for channel in sorted(channels) if codec.scale[channel]]
