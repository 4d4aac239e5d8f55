"""How many bits a model needs for some data, and how sure that figure is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sigmaspace import cluster
from sigmaspace.devices import batch_size, cuda_kernels, inferring
from sigmaspace.model.identity import digest, identify
from sigmaspace.options.scoring import LikelihoodOptions
from sigmaspace.progress import Progress
from sigmaspace.sampling.job_cache import JobCache
from sigmaspace.scoring.bound import Bound
from sigmaspace.scoring.bound_choice import BoundRequest, choose_bound
from sigmaspace.scoring.monte_carlo import Details, Estimator, MonteCarlo, RunningMoments, StoppingRule
from sigmaspace.scoring.ode import ODELikelihood
from sigmaspace.scoring.scored_data import ScoredData

CHUNK_ELEMENTS = 2**16
#: For each method, the default limit on the draws for each example.
MAX_DRAWS = {"elbo": 1024, "ode": 16}
METHOD_TITLES = {"elbo": "the variational bound", "ode": "the probability-flow ODE"}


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
        per_example: a row for each example, with its name, figure and standard error, and whatever its kind adds.
    """

    method: str
    bits_per_dim: float
    standard_error: float
    sampling_error: float | None
    terms: dict[str, tuple[float, float]]
    details: Details
    notes: Sequence[str]
    per_example: Sequence[Mapping[str, Any]]

    def as_json(self) -> dict[str, Any]:
        """All but `per_example`, as `--json` prints it."""
        terms = {name: {"bits_per_dim": mean, "standard_error": error} for name, (mean, error) in self.terms.items()}
        return {
            "method": self.method,
            "bits_per_dim": self.bits_per_dim,
            "standard_error": self.standard_error,
            "sampling_error": self.sampling_error,
            "terms": terms,
            **self.details,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        title = METHOD_TITLES[self.method]
        lines = [f"{self.bits_per_dim:.4f} +- {self.standard_error:.4f} bits per dimension, by {title}."]
        lines += [f"  {name:<15}{mean:8.4f} +- {error:.4f}" for name, (mean, error) in self.terms.items()]
        details = [_phrase(name, value) for name, value in self.details.items() if value is not None]
        lines.append(f"With {', '.join(details)}.")
        if self.sampling_error is not None:
            lines.append(f"Other examples from the same source would move it by about {self.sampling_error:.4f}.")
        return "\n".join([*lines, *self.notes])


def _phrase(name: str, value: str | float) -> str:
    if isinstance(value, float):
        return f"{name} {value:.4g}"
    return f"{name} {value}"


@torch.no_grad()
def estimate_likelihood(
    examples: ScoredData, method: str, options: LikelihoodOptions, notes: Sequence[str] = ()
) -> Likelihood:
    """Score the examples by one of the methods. The `options` have their defaults, and `notes` go into the result."""
    model = examples.model
    seed = options["seed"]
    max_draws = max(options.get("max_draws") or MAX_DRAWS[method], 2)
    rule = StoppingRule(options["error"], options["rank"], max_draws)

    with inferring(model), cuda_kernels(model.device, tf32=False), Progress("Scoring", options["quiet"]) as progress:
        estimator = _bound(examples, options) if method == "elbo" else _ode(examples, options)
        chunk = _chunk(estimator.examples)
        with JobCache("likelihood", _identity(estimator, options, rule, chunk)) as cache:
            moments = MonteCarlo(estimator, chunk, seed, progress, cache).run(rule)

    notes = list(notes)
    if estimator.examples.precision != examples.precision:
        notes.append(f"{examples.precision} biased the bound, so float32 was used.")
    if float(moments.standard_errors()[0]) > rule.error:
        notes.append(
            f"The cap of {moments.count:,} draws was reached before the error fell to {rule.error:g} (--max-draws)."
        )
    return _result(method, estimator, moments, notes)


def _bound(examples: ScoredData, options: LikelihoodOptions) -> Bound:
    request = BoundRequest(
        paper=options.get("paper", False),
        steps=options.get("steps"),
        decoder=options.get("decoder"),
        decoder_std=options.get("decoder_std"),
        sigma_min=options.get("sigma_min"),
        sigma_max=options.get("sigma_max"),
    )
    is_automatic = options.get("precision", "auto") == "auto"
    return choose_bound(examples, request, options["seed"], check_precision=is_automatic)


def _ode(examples: ScoredData, options: LikelihoodOptions) -> ODELikelihood:
    low, high = examples.sigma_range(options.get("sigma_min"), options.get("sigma_max"))
    return ODELikelihood(examples, low, high, options.get("hutchinson_vectors"), options["tolerance"])


def _chunk(examples: ScoredData) -> int:
    """How many examples are drawn for at a time. A GPU takes more, up to an eighth of its batch, for the float64."""
    shape = examples.model.codec.shape
    size = max(CHUNK_ELEMENTS // math.prod(shape), 1)
    if examples.device.type == "cuda":
        return max(size, batch_size(examples.device, shape) // 8)
    return size


def _identity(estimator: Estimator, options: LikelihoodOptions, rule: StoppingRule, chunk: int) -> str | None:
    """A hash of all that shapes this process's share of the draws. None for a model whose code has no name."""
    examples = estimator.examples
    model = identify(examples.model)
    if model is None:
        return None
    data = [examples.data.examples, examples.data.conditions_of(slice(None))]
    choices = [options.get(name) for name in ("paper", "hutchinson_vectors", "sigma_min", "sigma_max", "seed")]
    process = [cluster.rank(), cluster.world_size(), chunk]
    return digest(model, data, examples.precision, estimator.details, choices, list(rule), process)


def _result(method: str, estimator: Estimator, moments: RunningMoments, notes: Sequence[str]) -> Likelihood:
    examples = estimator.examples
    means = moments.means()
    total, *term_means = means.mean(0).tolist()
    total_error, *term_errors = moments.standard_errors().tolist()
    # A lone term would only repeat the total.
    names = estimator.terms if len(estimator.terms) > 1 else ()
    terms = {name: (term_means[index], term_errors[index]) for index, name in enumerate(names)}

    sampling_error = None
    if len(examples) > 1:
        sampling_error = float(means[:, 0].std()) / math.sqrt(len(examples))

    per_example = []
    variances = moments.variances()[:, 0].tolist()
    for example, (bits, *term_bits), variance in zip(examples.names, means.tolist(), variances, strict=True):
        row = {"example": example, "bits_per_dim": bits, "standard_error": variance**0.5}
        per_example.append(row | dict(zip(names, term_bits, strict=False)))

    details = {**estimator.details, "precision": examples.precision, "examples": len(examples), "draws": moments.count}
    return Likelihood(method, total, total_error, sampling_error, terms, details, notes, per_example)
