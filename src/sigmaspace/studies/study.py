"""`study`: run studies, and write each one's figure and numbers."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch

from sigmaspace.api.model import Model
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.devices import find_precision, inferring, nominal_flops
from sigmaspace.errors import InputError, notify
from sigmaspace.files.outputs import Output
from sigmaspace.latents.autoencoder import Autoencoder
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import digest, identify, same_codec
from sigmaspace.options.declaration import accepts, with_defaults
from sigmaspace.options.inputs import inputs_of
from sigmaspace.options.scoring import StudyOptions
from sigmaspace.progress import Progress
from sigmaspace.reading.for_model import read_for
from sigmaspace.registry import names_without_options
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.scoring.scored_data import MIN_IN_A_HALF, ScoredData, require_comparable
from sigmaspace.studies import bounds, convergence, processes, quality
from sigmaspace.studies.figures import Result
from sigmaspace.studies.study_folder import StudyFolder
from sigmaspace.studies.subject import Subject, example_mixture, mixture_model
from sigmaspace.tables.io.results import Row
from sigmaspace.text.prompts import conditions_in

NOMINAL_SECONDS = 240
FEWEST, MOST = 8, 4096
MAX_ELEMENTS = 2**24


class Study(NamedTuple):
    """`evaluations` is roughly what it spends on each sample of each model."""

    run: Callable[[Sequence[Subject]], Result]
    evaluations: int
    compares: bool = True


def _alone(run: Callable[[Subject], Result], evaluations: int) -> Study:
    return Study(lambda subjects: run(subjects[0]), evaluations, compares=False)


STUDIES = {
    "schedules": Study(processes.schedules, 0),
    "paths": _alone(processes.paths, 2),
    "decay": Study(lambda _: convergence.decay(), 0, compares=False),
    "solvers": _alone(convergence.solvers, 177),
    "rho": _alone(convergence.rho, 100),
    "loss": Study(quality.loss, 32),
    "terms": Study(bounds.terms, 0),
    "steps": Study(bounds.steps, 0),
    "quality": Study(quality.quality, 75),
    "churn": _alone(quality.churn, 527),
    "drift": _alone(quality.drift, 256),
}


@accepts(StudyOptions)
@torch.no_grad()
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
    data, labels = options.get("data"), options.get("labels")
    n, seed, precision = options.get("n"), options["seed"], options.get("precision")
    if n == 1:
        raise InputError("A distance between distributions needs more than one sample. Raise -n.")
    if isinstance(models, Mapping) and not models:
        raise InputError("There are no models to study. Give some, or None for an example mixture.")
    entries = models if isinstance(models, Mapping) else {"model": models} if models else {"mixture": example_mixture()}
    named = {name: mixture_model(one) if isinstance(one, GaussianMixture) else one for name, one in entries.items()}
    for model in named.values():
        model.require("denoising", "A study")
    chosen = _chosen(options.get("only"), named, data is not None)
    evaluations = sum(STUDIES[name].evaluations for name in chosen)
    count = n or affordable(list(named.values()), evaluations, precision, NOMINAL_SECONDS)
    first = next(iter(named.values()))
    dataset = _read(first, data, labels, conditions_in(first, options) or None)
    output = Output(Path(out), options["overwrite"], inputs_of(StudyOptions, options, named), is_folder=True)
    folder = StudyFolder(output, _identity(named, dataset, precision, chosen, count, seed))
    progress, done = Progress("Studying", options["quiet"]), 0
    with output.owned(), progress, inferring(*named.values()), folder.cache:
        results = folder.begin(chosen)
        dataset = dataset or _stand_in(first, count, seed, precision)
        subjects = [
            Subject.halving(name, ScoredData.of(model, dataset, precision), count, seed)
            for name, model in named.items()
        ]
        if results:
            progress.say(f"Going on from a study that was stopped. Already finished: {', '.join(results)}.")
            evaluations -= sum(STUDIES[name].evaluations for name in results)
        count = len(subjects[0].examples)
        progress.say(f"Distances compare {count:,} samples with as many examples. More (-n) lowers their floor.")

        def advance(examples: int) -> None:
            nonlocal done
            done += examples
            progress.update(done / (max(evaluations, 1) * count * len(subjects)), name)

        for subject in subjects:
            subject.on_evaluation = advance
        for name in chosen:
            if name not in results:
                folder.put(name, result := STUDIES[name].run(subjects))
                results[name] = result.rows
    return {name: results[name] for name in chosen}


def _chosen(only: Sequence[str] | None, models: Mapping[str, Model], has_data: bool) -> list[str]:
    first, *others = models.values()
    chosen = list(dict.fromkeys(only or (name for name, entry in STUDIES.items() if entry.compares or not others)))
    for name in chosen:
        if name not in STUDIES:
            raise InputError(f"There is no study named '{name}'. Choose from: {', '.join(STUDIES)}.")
        if others and not STUDIES[name].compares:
            raise InputError(f"The study '{name}' takes one model, and there are {len(models)}.")
    if others and not has_data:
        raise InputError("Models are compared on data. Give some, best held out from their training (--data).")
    if any(not same_codec(other, first) for other in others) and set(chosen) - {"schedules", "quality"}:
        raise InputError("These models standardise data differently, so their noise levels differ. Use --only quality.")
    return chosen


def affordable(models: Sequence[BaseModel], evaluations: int, precision: str | None, budget: float) -> int:
    """As many samples as take `budget` nominal seconds."""
    seconds = 1e-9
    for model in models:
        if isinstance(model.denoiser, Denoiser):
            rate = nominal_flops(model.device, find_precision(precision, model.device, model.codec.shape))
            decoding = model.codec.cost if isinstance(model.codec, Autoencoder) else 0
            seconds += (evaluations * model.cost() + decoding) / rate
    most = min(MOST, MAX_ELEMENTS // int(np.prod(models[0].codec.shape)))
    return max(int(min(budget / seconds, most)), FEWEST)


def _read(model: Model, data: Any, labels: Any, condition: Any) -> Dataset | None:
    if data is None and (set(model.conditioners.from_data) - {LABEL} or labels is not None or condition is not None):
        raise InputError("Labels and conditions need the data that they belong to (--data).")
    return None if data is None else read_for(model, data, labels, condition, resize=True)


def _stand_in(model: Model, count: int, seed: int, precision: str | None) -> Dataset:
    """Twice `count` samples, in place of real data."""
    require_comparable(count := max(count, MIN_IN_A_HALF), model.codec.format)
    if isinstance(model.denoiser, GaussianMixture):
        exact = model.denoiser.sample(2 * count, torch.Generator().manual_seed(seed + 1))
        return Dataset(exact.reshape(-1, *model.codec.shape).numpy())
    notify("No data was given (--data), so the model's own samples stand in for it.")
    labels, names = None, None
    if model.classes and not model.has_null_condition:
        labels = np.random.default_rng(seed).integers(len(model.classes), size=2 * count)
        names = [model.classes.names[index] for index in labels]
    job = SamplingJob(model, 2 * count, seed=seed, first=count, label=names, precision=precision or "auto")
    return Dataset(job.samples().run().numpy(), labels, model.classes)


def _identity(models: Mapping[str, Model], data: Dataset | None, precision: str | None, *choices: Any) -> str | None:
    known = [
        (name, identify(one), find_precision(precision, one.device, one.codec.shape)) for name, one in models.items()
    ]
    arrays = data and [data.examples, data.conditions_of(slice(None))]
    plugins = [names_without_options(kind) for kind in ("schedule", "solver")]
    return digest(known, arrays, plugins, choices) if all(identity for _, identity, _ in known) else None
