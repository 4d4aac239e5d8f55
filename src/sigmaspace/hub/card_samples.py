"""The samples on a model card."""

import math
from pathlib import Path

import numpy as np

from sigmaspace.arrays.modality import Arrays
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.errors import InputError, notify
from sigmaspace.hub.markdown import escape, table
from sigmaspace.modality import modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.options.sharing import MAX_SAMPLES, CardOptions
from sigmaspace.reading.for_sampling import read_inputs
from sigmaspace.registry import spell
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.modality import Vectors
from sigmaspace.tables.output import as_sheet

PICTURE_FILE = "samples.png"
MAX_COLUMNS = 30
MAX_PICTURE_SIDE = 1536
#: The options that give a condition other than the class.
CONDITION_OPTIONS = {"condition", "prompt", "prompts", "token_embeddings"}


def is_tabular(model: BaseModel) -> bool:
    """Return whether its samples are shown as rows. Those of any other kind are shown as their modality's preview."""
    return isinstance(modality_of(model), Vectors)


def card_job(model: BaseModel, options: CardOptions) -> SamplingJob | None:
    """The classes come in turn. Any other condition must be given, so that none comes from the training data."""
    count = options.get("n")
    if count == 0:
        return None
    if count is not None and not 0 < count <= MAX_SAMPLES:
        raise InputError(f"A card shows from 0 to {MAX_SAMPLES} samples, not {count}. Change -n.")
    needed = [name for name in model.conditioners.from_data if name != LABEL]
    if needed and not options.keys() & CONDITION_OPTIONS:
        flag = model.conditioners[needed[0]].flag
        notify(f"The card has no samples, since they need a condition. For some, pass {flag}.")
        return None

    job_options = read_inputs(model, only(JobOptions, options))
    if count is None:
        default_count = len(SamplingJob(model, **job_options).seeds)
        count = min(default_count, MAX_SAMPLES)
    if model.classes and "label" not in job_options:
        job_options["label"] = np.resize(np.array(model.classes.names, object), count).tolist()
    job = SamplingJob(model, count, **job_options)
    if "n" in options:
        job.require_every_condition()
    return job


def guidance_in_words(described: object) -> str:
    if described is None:
        return "none"
    if isinstance(described, list):
        return ", ".join(map(guidance_in_words, described))
    if isinstance(described, dict):
        return spell(described)
    return str(described)


def samples_section(job: SamplingJob | None, folder: Path) -> list[str]:
    """Sample, write any picture into the folder, and return the paragraphs."""
    if job is None:
        return []
    if is_tabular(job.model):
        return _rows_section(job)
    picture = modality_of(job.model).preview(job.samples().run().numpy(), job.model.codec.format)
    picture.thumbnail((MAX_PICTURE_SIDE, MAX_PICTURE_SIDE))
    picture.save(folder / PICTURE_FILE)
    return [_how_sampled(job), f"![Samples]({PICTURE_FILE})", *_legend(job)]


def _how_sampled(job: SamplingJob) -> str:
    sampler = str(job.sampler)
    if job.tuned:
        sampler = f"a sampler tuned for {job.tuned.evals} evaluations"
    sentence = f"These are {job.seeds}, with {sampler}"
    if job.guidance.wrappers:
        sentence += f", and guidance {guidance_in_words(job.guidance.described)}"
    return escape(f"{sentence}.")


def _conditions_in_words(job: SamplingJob) -> dict[str, list[str]]:
    """Return the class and the prompt of each sample, if it has them."""
    words = {}
    for name, given in job.conditioning.given.items():
        if name == LABEL or job.model.conditioners[name].pretrained:
            words[name] = [str(value) for value in np.resize(given, len(job.seeds))]
    return words


def _rows_section(job: SamplingJob) -> list[str]:
    samples = job.samples()
    sheet = as_sheet(samples, samples.run().numpy())
    conditions = _conditions_in_words(job)
    header = [*conditions, *sheet.names[:MAX_COLUMNS]]
    columns = [*conditions.values(), *(column.to_pylist() for column in sheet.texts()[:MAX_COLUMNS])]
    introduction = _how_sampled(job)
    if len(sheet.names) > MAX_COLUMNS:
        introduction += f" Only the first {MAX_COLUMNS} columns are shown."
    return [introduction, table(header, zip(*columns, strict=True))]


def _legend(job: SamplingJob) -> list[str]:
    """Return a table of the samples' conditions. Images are on a square sheet, so theirs is laid out alike."""
    conditions = _conditions_in_words(job)
    if not conditions:
        return []
    captions = ["; ".join(words) for words in zip(*conditions.values(), strict=True)]
    is_sheet = isinstance(modality_of(job.model), Arrays) and len(job.model.codec.format.shape) > 2
    if not is_sheet:
        return ["Each was asked to be:", table(["Sample", "Condition"], enumerate(captions, 1))]
    columns = math.ceil(math.sqrt(len(captions)))
    captions += [""] * (-len(captions) % columns)
    starts = range(0, len(captions), columns)
    rows = [[number, *captions[start : start + columns]] for number, start in enumerate(starts, 1)]
    return ["Each was asked to be:", table(["Row", *range(1, columns + 1)], rows)]
