"""`likelihood`: how many bits a model needs for some data, and how sure that figure is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.devices import batch_size, cuda_kernels, inferring, send
from sigmaspace.errors import InputError
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.model.identity import digest, identify
from sigmaspace.model.summary import some
from sigmaspace.options.declaration import accepts, flag_for, with_defaults
from sigmaspace.options.scoring import BoundOptions, LikelihoodOptions, ODEOptions
from sigmaspace.progress import Progress
from sigmaspace.reading.for_model import read_for
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.scoring.bound import Bound, choose_bound
from sigmaspace.scoring.ode import ODELikelihood
from sigmaspace.scoring.scored_data import ScoredData, as_model
from sigmaspace.tables.io.results import Row
from sigmaspace.tables.model.codec import TableCodec
from sigmaspace.text.prompts import conditions_in

CHUNK_ELEMENTS = 2**16
#: A variance is trusted once it rests on this many repeated draws.
MIN_REPEATS = 16
#: Examples can be ranked once each one's error is this small a share of their spread.
SHARE_OF_SPREAD = 0.25
MAX_DRAWS = {"elbo": 1024, "ode": 16}


@dataclass(frozen=True)
class Likelihood:
    """The result of `likelihood`, with its figures in bits per dimension. Print it for a summary.

    Attributes:
        method: "elbo" or "ode".
        bits_per_dim: the negative log-likelihood, averaged over the examples.
        standard_error: the Monte Carlo error of `bits_per_dim`, for these examples.
        sampling_error: how far the figure might move with other examples from the same source.
        terms: each term of the bound, as (mean, standard error).
        details: the decoder, the ends, the precision and the count of draws that were used.
        notes: what the figure should be read with.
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
        """All but `per_example`, as `--json` prints it."""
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


@accepts(LikelihoodOptions)
@torch.no_grad()
def likelihood(
    model: Model | Denoise, data: Any, method: str = "elbo", **options: Unpack[LikelihoodOptions]
) -> Likelihood:
    """Estimate the negative log-likelihood of some data, in bits per dimension.

    It is a code length if the data is quantised, and otherwise a density in the data's own units.
    If the call is stopped, the same call goes on.

    Args:
        model: a `Model`, or any denoiser, such as a mixture, which then scores the data as it is.
        data: a path, an array, or anything else that `train` reads. Of a folder with splits, the test split is scored,
            or else the validation split.
        method: "elbo" for the variational bound, or "ode" for the probability-flow ODE.
    """
    if method not in MAX_DRAWS:
        raise InputError(f"There is no method '{method}'. Choose from: {', '.join(MAX_DRAWS)}.")
    own, foreign = (BoundOptions, ODEOptions) if method == "elbo" else (ODEOptions, BoundOptions)
    if ignored := sorted(name for name in foreign.__annotations__ if options.get(name)):
        raise InputError(f"The method {method} has no use for {', '.join(map(flag_for, ignored))}. Remove it.")
    options = with_defaults(LikelihoodOptions, options)
    choices: dict[str, Any] = {name: one for name, one in options.items() if name in own.__annotations__}
    low, high, error, seed = options.get("sigma_min"), options.get("sigma_max"), options["error"], options["seed"]
    model, automatic = as_model(model, data), options.get("precision", "auto") == "auto"
    _require_density(model)
    # The adaptive solver would take rounding noise for its own error.
    precision = "float32" if automatic and method == "ode" else options.get("precision")
    given = options.get("labels"), conditions_in(model, options)
    dataset = read_for(
        model, data, *given, size=options.get("size"), splits="held-out", encoding=options.get("encoding")
    )
    examples = ScoredData.of(model, dataset, precision)
    notes = [*examples.data.notes, *_notes(examples)]

    with inferring(model), cuda_kernels(model.device, tf32=False), Progress("Scoring", options["quiet"]) as progress:
        estimator: Bound | ODELikelihood
        if method == "elbo":
            estimator = choose_bound(
                examples, seed=seed, check_precision=automatic, sigma_min=low, sigma_max=high, **choices
            )
        else:
            estimator = ODELikelihood(examples, *examples.sigma_range(low, high), **choices)
        aims = error, options["rank"], max(options.get("max_draws") or MAX_DRAWS[method], 2), seed
        with JobCache("likelihood", _identity(estimator, choices, low, high, aims)) as cache:
            draws = _draw_enough(estimator, *aims, progress, cache)

    means, variances = draws.means(), draws.variances()
    overall = [(float(mean), float(error)) for mean, error in zip(means.mean(0), draws.errors(), strict=True)]
    if estimator.examples.precision != examples.precision:
        notes.append(f"{examples.precision} biased the bound, so float32 was used.")
    if overall[0][1] > error:
        notes.append(f"The cap of {draws.count:,} draws was reached before the error fell to {error:g} (--max-draws).")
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
    """The running moments of independent draws. For each example, the columns are the total and then each term."""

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
    examples, process = estimator.examples, [cluster.rank(), cluster.world_size(), _chunk(estimator.examples)]
    data = [examples.data.examples, examples.data.conditions_of(slice(None))]
    model = identify(examples.model)
    return model and digest(model, data, examples.precision, estimator.details, choices, process)


def _chunk(examples: ScoredData) -> int:
    """How many examples are drawn for at a time. A GPU takes more, up to an eighth of its batch, for the float64."""
    shape = examples.model.codec.shape
    on_a_gpu = batch_size(examples.device, shape) // 8 if examples.device.type == "cuda" else 1
    return max(CHUNK_ELEMENTS // math.prod(shape), on_a_gpu, 1)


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
    count, device = len(estimator.examples), estimator.examples.device
    moments, chunk = RunningMoments(count, len(estimator.terms)), _chunk(estimator.examples)
    wanted = 1 if estimator.exact else min(1 + math.ceil(MIN_REPEATS / count), most)
    while moments.count < wanted:
        repeats = min(wanted - moments.count, max(moments.count, 2, chunk // count))
        content, saved = cache.read(name := f"draws-{moments.count}-{moments.count + repeats}")
        added, before = send(saved.get("sums", torch.zeros_like(moments.sums)), device), content.get("chunks", 0)
        starts = range(0, repeats * count, chunk)[cluster.rank() :: cluster.world_size()]
        for done, start in enumerate(starts[before:], before + 1):
            rows = torch.arange(start, min(start + chunk, repeats * count)) % count
            (state,) = np.random.SeedSequence([seed, moments.count, start]).generate_state(1).tolist()
            terms = estimator(rows, torch.Generator().manual_seed(state)) / math.log(2)
            values = torch.cat([terms.sum(1, keepdim=True), terms], dim=1)
            added.index_add_(1, send(rows, device), torch.stack([values, values**2]))
            cache.put(name, {"chunks": done}, {"sums": added})
            progress.update((moments.count + (start + len(rows)) / count) / wanted)
        if not (total := cluster.all_reduce(added.to("cpu", copy=True))).isfinite().all():
            raise InputError(
                "Some scores are not finite. Try --precision float32, or a narrower range of noise levels."
            )
        moments.sums, moments.count = moments.sums + total, moments.count + repeats
        if not estimator.exact and (moments.count - 1) * count >= MIN_REPEATS:
            wanted = moments.needed(error, rank, most)
    return moments


def _require_density(model: Model) -> None:
    model.require("denoising", "A likelihood")
    if isinstance(model.codec, Autoencoder):
        raise InputError(
            "An autoencoder loses detail, so a model of its latents gives pictures no likelihood. "
            "Judge it with `sigmaspace evaluate`, or train without --autoencoder."
        )
    if isinstance(codec := model.codec, TransformCodec):
        format, name = codec.format, type(codec).__name__
        if format.bounds or format.whole:
            raise InputError(f"Integers have no density under the codec {name}. Only real values can be scored.")
        if math.prod(codec.shape) != math.prod(format.shape) or not all(codec.latent.scale):
            raise InputError(f"The codec {name} is not one to one, so the model gives the data no likelihood.")


def _notes(examples: ScoredData) -> list[str]:
    model, format = examples.model, examples.model.codec.format
    constant = [index for index, scale in enumerate(format.scale) if not scale]
    if len(constant) == len(format.scale):
        raise InputError("This model's data was constant, so there is nothing to score.")
    notes = []
    if constant:
        names = ", ".join(format.columns[index] for index in constant)
        notes.append(f"Left out, since they were constant in training: {names}.")
    if names := ", ".join(format.columns[index] for index in _with_point_masses(format)):
        notes.append(
            f"Values that repeat exactly have no density, so the figure depends on --sigma-min. They are in: {names}."
        )
    if isinstance(format, TableCodec) and (new := format.is_new(examples.data.examples)).any():
        names = some([name for name, found in zip(format.names, new.any(0), strict=True) if found])
        notes.append(
            f"{int(new.any(1).sum()):,} rows hold a value or a gap that the model never makes, in: {names}. "
            "Each is scored as the nearest value that it does make, with a penalty."
        )
    if model.classes:
        notes.append(f"Each example is scored {'with no' if examples.data.labels is None else 'given its'} class.")
    return notes


def _with_point_masses(codec: Codec) -> list[int]:
    """The real-valued channels that have some. Integers are scored by their probability instead."""
    channels = set(codec.discrete.channels if codec.discrete else ())
    channels |= set(np.flatnonzero(codec.limits.gaps().any(0)).tolist() if codec.limits else ())
    channels -= {column for column, _, _ in codec.whole}
    return [] if codec.bounds else [channel for channel in sorted(channels) if codec.scale[channel]]
