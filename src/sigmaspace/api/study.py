"""`study`: the framework's claims as figures, for an exact mixture or for any models."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.errors import InputError
from sigmaspace.files.outputs import Output
from sigmaspace.maths.objectives import DenoisingLoss
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.options.declaration import accepts, with_defaults
from sigmaspace.options.scoring import StudyOptions
from sigmaspace.reading.for_model import read_for
from sigmaspace.reading.for_sampling import condition_sources
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.studies.catalogue import choose_studies
from sigmaspace.studies.study import run_studies
from sigmaspace.tables.io.results import Row


@accepts(StudyOptions)
def study(
    models: Mapping[str, Model | GaussianMixture] | Model | GaussianMixture | None,
    out: str | os.PathLike[str],
    **options: Unpack[StudyOptions],
) -> dict[str, Sequence[Row]]:
    """Draw what schedules, solvers and churn do, or compare models, and return each study's rows of numbers.

    If the call is stopped, the same call goes on, and keeps the finished figures.

    Args:
        models: a model, a mixture, several by name to be compared, or None for an example mixture.
        out: the folder for each study's NAME.png and NAME.csv.
    """
    options = with_defaults(StudyOptions, options)
    if options.get("n") == 1:
        raise InputError("A distance between distributions needs more than one sample. Raise -n.")
    if models is None:
        models = {"mixture": _example_mixture()}
    elif not isinstance(models, Mapping):
        models = {"model": models}
    if not models:
        raise InputError("There are no models to study. Give some, or None for an example mixture.")
    named = {name: _as_model(model) for name, model in models.items()}
    for model in named.values():
        model.require("denoising", "A study")

    all_models = list(named.values())
    studies = choose_studies(options.get("only"), all_models, has_data=options.get("data") is not None)
    data = _read(all_models[0], options)
    output = Output(Path(out), options["overwrite"], inputs_of(StudyOptions, options, named), is_folder=True)
    return run_studies(named, data, studies, output, options)


def _example_mixture() -> GaussianMixture:
    """Four clusters of unequal weight and width in the plane, with a root mean square near 0.5."""
    means = [[-0.9, -0.15], [-0.2, 0.45], [0.3, -0.4], [0.85, 0.2]]
    return GaussianMixture(means, stds=[0.05, 0.12, 0.08, 0.03], weights=[0.25, 0.3, 0.25, 0.2])


def _as_model(model: Model | GaussianMixture) -> Model:
    if not isinstance(model, GaussianMixture):
        return model
    shape = tuple(model.means.shape[1:]) or (1,)
    return Model(model, Codec(shape), objective=DenoisingLoss())


def _read(model: Model, options: StudyOptions) -> Dataset | None:
    labels = options.get("labels")
    conditions = condition_sources(model, options)
    if options.get("data") is not None:
        return read_for(model, options["data"], labels, conditions or None, resize=True)
    needs_conditions = model.conditioners.has_more_than_classes
    if needs_conditions or conditions or labels is not None:
        raise InputError("Labels and conditions need the data that they belong to (--data).")
    return None
