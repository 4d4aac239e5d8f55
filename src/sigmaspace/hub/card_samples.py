"""The samples on a model card."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from sigmaspace.arrays.pictures import channels_last, contact_sheet, stretched
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.errors import InputError, notify
from sigmaspace.hub.markdown import table, text
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import flag_for, only
from sigmaspace.options.sampling import JobOptions
from sigmaspace.options.sharing import MAX_SAMPLES, CardOptions
from sigmaspace.registry import spell
from sigmaspace.sampling.job import SamplingJob
from sigmaspace.tables.output import as_sheet
from sigmaspace.text.conditioners import Text, TokenEmbeddings

PICTURE = "samples.png"
MAX_COLUMNS, WIDEST = 30, 1536


def keyword_of(model: BaseModel, condition: str) -> str:
    """The option of `sample` that gives a condition."""
    return {Text: "prompt", TokenEmbeddings: "token_embeddings"}.get(type(model.conditioners[condition]), "condition")


def card_job(model: BaseModel, options: CardOptions) -> SamplingJob | None:
    """The classes come in turn. Any other condition must be given, so that none comes from the training data."""
    n, chosen = options.get("n"), only(JobOptions, options)
    if not 0 <= (n or 0) <= MAX_SAMPLES:
        raise InputError(f"A card shows from 0 to {MAX_SAMPLES} samples, not {n}. Change -n.")
    if n == 0:
        return None
    needed = [name for name in model.conditioners.from_data if name != LABEL]
    if needed and not chosen.keys() & {"condition", "prompt", "prompts", "token_embeddings"}:
        flag = flag_for(keyword_of(model, needed[0]))
        notify(f"The card has no samples, since they need a condition. For some, pass {flag}.")
        return None
    n = n or min(len(SamplingJob(model, **chosen).seeds), MAX_SAMPLES)
    if model.classes and "label" not in chosen:
        chosen["label"] = np.resize(np.array(model.classes.names, object), n).tolist()
    job = SamplingJob(model, n, **chosen)
    if "n" in options:
        job.require_every_condition()
    return job


def guidance_in_words(described: Any) -> str:
    if isinstance(described, list):
        return ", ".join(map(guidance_in_words, described))
    return spell(described) if isinstance(described, dict) else "none" if described is None else str(described)


def has_picture(job: SamplingJob) -> bool:
    return len(job.model.codec.format.shape) > 1


def samples_section(job: SamplingJob, folder: Path) -> list[str]:
    """Sample, write any picture into the folder, and return the paragraphs."""
    samples, count, format = job.samples(), len(job.seeds), job.model.codec.format
    values = samples.run()
    guidance = guidance_in_words(job.guiding.described)
    guided = f", and guidance {guidance}" if job.guiding.wrappers else ""
    sampler = f"a sampler tuned for {job.tuned.evals} evaluations" if job.tuned else job.sampler
    how = text(f"These are {job.seeds}, with {sampler}{guided}.")
    named = {
        name: [str(one) for one in np.resize(given, count)]
        for name, given in job.conditioning.given.items()
        if name == LABEL or isinstance(job.model.conditioners[name], Text)
    }
    if not has_picture(job):
        sheet = as_sheet(samples, values.numpy())
        cells = [column.to_pylist() for column in sheet.texts()[:MAX_COLUMNS]]
        rows = table([*named, *sheet.names[:MAX_COLUMNS]], zip(*named.values(), *cells, strict=True))
        return [how + f" Only the first {MAX_COLUMNS} columns are shown." * (len(sheet.names) > MAX_COLUMNS), rows]
    _draw(channels_last(values, format), format, folder / PICTURE)
    columns = math.ceil(math.sqrt(count))
    captions = ["; ".join(parts) for parts in zip(*named.values(), strict=True)]
    captions += [""] * (-count % columns)
    grid = [[start // columns + 1, *captions[start : start + columns]] for start in range(0, count, columns)]
    legend = ["Each was asked to be:", table(["Row", *range(1, columns + 1)], grid)] if named else []
    return [how, f"![Samples]({PICTURE})", *legend]


def _draw(values: np.ndarray, format: Codec, path: Path) -> None:
    """[N, *size, C] in a square grid: signals as lines, and volumes by their middle slice."""
    if values.ndim == 3:
        from matplotlib.figure import Figure

        columns, figure = math.ceil(math.sqrt(len(values))), Figure(figsize=(9, 6), layout="constrained")
        for index, signal in enumerate(values):
            figure.add_subplot(math.ceil(len(values) / columns), columns, index + 1).plot(signal[:, :4], linewidth=1)
        figure.savefig(path)
        return
    while values.ndim > 4:
        values = values[:, values.shape[1] // 2]
    sheet = contact_sheet(stretched(values if format.shape[0] in (3, 4) else values[..., :1], format))
    sheet.thumbnail((WIDEST, WIDEST))
    sheet.save(path)
