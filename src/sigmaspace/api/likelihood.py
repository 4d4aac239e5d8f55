"""`likelihood`: how many bits a model needs for some data."""

from dataclasses import replace
from typing import Any, Unpack

import torch

from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.modality import modality_of
from sigmaspace.options.declaration import accepts, flag_for, with_defaults
from sigmaspace.options.scoring import BoundOptions, LikelihoodOptions, ODEOptions
from sigmaspace.reading.dataset import read_dataset
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.for_sampling import condition_sources
from sigmaspace.scoring.likelihood import Likelihood, estimate_likelihood
from sigmaspace.scoring.scored_data import ScoredData

#: Each method, and the options that only the other one takes.
UNUSED_OPTIONS = {"elbo": ODEOptions, "ode": BoundOptions}


@accepts(LikelihoodOptions)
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
    _require_method(method, options)
    options = with_defaults(LikelihoodOptions, options)
    if not isinstance(model, Model):
        model = _model_of_denoiser(model, data)
    model.require("denoising", "A likelihood")
    model.require("likelihood", "A likelihood")

    dataset = read_for(
        model,
        data,
        options.get("labels"),
        condition_sources(model, options),
        size=options.get("size"),
        splits="held-out",
        encoding=options.get("encoding"),
    )
    precision = options.get("precision", "auto")
    if method == "ode" and precision == "auto":
        precision = "float32"  # the adaptive solver would take rounding noise for its own error
    examples = ScoredData.of(model, dataset, precision)
    result = estimate_likelihood(examples, method, options, _notes(examples))
    with torch.no_grad():
        further = modality_of(model).example_scores(examples, options["seed"])
    rows = [
        {**row, **{name: column[index] for name, column in further.items()}}
        for index, row in enumerate(result.per_example)
    ]
    return replace(result, per_example=rows)


def _require_method(method: str, options: LikelihoodOptions) -> None:
    if method not in UNUSED_OPTIONS:
        raise InputError(f"There is no method '{method}'. Choose from: {', '.join(UNUSED_OPTIONS)}.")
    unused = sorted(name for name in UNUSED_OPTIONS[method].__annotations__ if options.get(name))
    if unused:
        raise InputError(f"The method {method} has no use for {', '.join(map(flag_for, unused))}. Remove it.")


def _model_of_denoiser(denoiser: Denoise, data: Any) -> Model:
    """A bare denoiser takes the data as it is, as real values."""
    if isinstance(denoiser, GaussianMixture):
        shape = tuple(denoiser.means.shape[1:])
    else:
        shape = read_dataset(data).examples.shape[1:]
    return Model(denoiser, Codec(shape or (1,)))  # type: ignore[arg-type]


def _notes(examples: ScoredData) -> list[str]:
    model = examples.model
    notes = [*examples.data.notes, *modality_of(model).likelihood_notes(examples.data.examples, model.codec)]
    if model.classes:
        which = "with no" if examples.data.labels is None else "given its"
        notes.append(f"Each example is scored {which} class.")
    return notes
