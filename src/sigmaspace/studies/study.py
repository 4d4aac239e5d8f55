"""Running studies, and writing each one's figure and numbers."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch

from sigmaspace.data.dataset import Dataset
from sigmaspace.devices import find_precision, inferring, nominal_flops
from sigmaspace.errors import notify
from sigmaspace.files.outputs import Output
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.mixture.exact import GaussianMixture
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import digest, identify
from sigmaspace.options.scoring import StudyOptions
from sigmaspace.progress import Progress
from sigmaspace.registry import names_without_options
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.scoring.scored_data import MIN_SET_SIZE, ScoredData, require_room_to_compare
from sigmaspace.studies.catalogue import STUDIES
from sigmaspace.studies.study_folder import StudyFolder
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.io.results import Row

NOMINAL_SECONDS = 240
MIN_SAMPLES = 8
MAX_SAMPLES = 4096
MAX_ELEMENTS = 2**24


@torch.no_grad()
def run_studies(
    models: Mapping[str, BaseModel], data: Dataset | None, names: Sequence[str], output: Output, options: StudyOptions
) -> dict[str, Sequence[Row]]:
    """Write the files of each named study that a stopped job has not finished. The `options` have their defaults."""
    seed = options["seed"]
    precision = options.get("precision")
    all_models = list(models.values())
    count = options.get("n") or affordable_count(all_models, _evaluations(names), precision, NOMINAL_SECONDS)
    folder = StudyFolder(output, _identity(models, data, precision, [names, count, seed]))

    with output.owned(), Progress("Studying", options["quiet"]) as progress, inferring(*all_models), folder.cache:
        results = folder.begin(names)
        if data is None:
            data = _stand_in_data(all_models[0], count, seed, precision)
        subjects = [
            Subject.of(name, ScoredData.of(model, data, precision), count, seed) for name, model in models.items()
        ]
        if results:
            progress.say(f"Going on from a study that was stopped. Already finished: {', '.join(results)}.")
        unfinished = [name for name in names if name not in results]
        results |= _run_each(unfinished, subjects, folder, progress)
    return {name: results[name] for name in names}


def _run_each(
    names: Sequence[str], subjects: Sequence[Subject], folder: StudyFolder, progress: Progress
) -> dict[str, Sequence[Row]]:
    count = len(subjects[0].examples)
    progress.say(f"Distances compare {count:,} samples with as many examples. More (-n) lowers their floor.")
    total = max(_evaluations(names), 1) * count * len(subjects)
    done = 0

    def advance(examples: int) -> None:
        nonlocal done
        done += examples
        progress.update(done / total, name)

    for subject in subjects:
        subject.on_evaluation = advance
    results = {}
    for name in names:
        chart = STUDIES[name].run(subjects)
        folder.put(name, chart)
        results[name] = chart.rows
    return results


def _evaluations(names: Iterable[str]) -> int:
    return sum(STUDIES[name].evaluations for name in names)


def affordable_count(models: Sequence[BaseModel], evaluations: int, precision: str | None, seconds: float) -> int:
    """As many samples as take these nominal `seconds`, if each model spends these `evaluations` on each."""
    seconds_per_sample = 1e-9
    for model in models:
        if isinstance(model.denoiser, Denoiser):
            rate = nominal_flops(model.device, _precision_of(model, precision))
            seconds_per_sample += (evaluations * model.cost() + model.codec.cost) / rate
    limit = min(MAX_SAMPLES, MAX_ELEMENTS // math.prod(models[0].codec.shape))
    return max(int(min(seconds / seconds_per_sample, limit)), MIN_SAMPLES)


def _precision_of(model: BaseModel, precision: str | None) -> str:
    return find_precision(precision, model.device, model.codec.shape)


def _stand_in_data(model: BaseModel, count: int, seed: int, precision: str | None) -> Dataset:
    """Twice `count` samples, in place of real data."""
    count = max(count, MIN_SET_SIZE)
    require_room_to_compare(count, model.codec.format)
    if isinstance(model.denoiser, GaussianMixture):
        exact = model.denoiser.sample(2 * count, torch.Generator().manual_seed(seed + 1))
        return Dataset(exact.reshape(-1, *model.codec.shape).numpy())

    notify("No data was given (--data), so the model's own samples stand in for it.")
    labels = None
    class_names = None
    if model.classes and not model.can("unconditional"):
        labels = np.random.default_rng(seed).integers(len(model.classes), size=2 * count)
        class_names = [model.classes.names[label] for label in labels]
    # The studies make the first `count` samples of the seed themselves.
    job = SamplingJob(model, 2 * count, seed=seed, first=count, label=class_names, precision=precision or "auto")
    return Dataset(job.samples().run().numpy(), labels, model.classes)


def _identity(
    models: Mapping[str, BaseModel], data: Dataset | None, precision: str | None, choices: Sequence[object]
) -> str | None:
    """A hash of all that shapes the results. None if a model's code has no name."""
    described = []
    for name, model in models.items():
        identity = identify(model)
        if identity is None:
            return None
        described.append((name, identity, _precision_of(model, precision)))
    arrays = None
    if data is not None:
        arrays = [data.examples, data.conditions_of(slice(None))]
    plugins = [names_without_options("schedule"), names_without_options("solver")]
    return digest(described, arrays, plugins, choices)
