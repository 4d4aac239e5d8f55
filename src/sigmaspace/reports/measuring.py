"""Sampling a run's model, and measuring the samples against its training data, for a page."""

import io
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from sigmaspace.errors import InputError
from sigmaspace.modality import modality_of
from sigmaspace.modality.evaluation import Evaluation
from sigmaspace.modality.exhibits import Exhibits
from sigmaspace.modality.extractors import VALUES, FeatureChoice
from sigmaspace.model.base import BaseModel
from sigmaspace.options.scoring import ReportOptions
from sigmaspace.progress import Progress
from sigmaspace.reports import plots
from sigmaspace.scoring.comparison import comparing
from sigmaspace.scoring.features import Extractor
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.studies.study import affordable_count

NOMINAL_SECONDS = 40
EVALUATIONS_PER_SAMPLE = 48
EXAMPLES_ON_A_SHEET = 36
NEIGHBOURS = 8


class Neighbour(NamedTuple):
    """The training example that is nearest to a sample, with a PNG file of the two."""

    name: str | int
    distance: float
    picture: bytes


@dataclass
class Findings:
    """What a page says of the model's samples. The pictures are the bytes of PNG files."""

    evaluation: Evaluation
    exhibits: Exhibits
    loss_by_level: bytes | None = None
    sheets: dict[str, bytes] = field(default_factory=dict)
    neighbours: list[Neighbour] = field(default_factory=list)


@torch.no_grad()
def measure_run(
    examples: ScoredData, held_out_mask: np.ndarray | None, options: ReportOptions, notes: list[str]
) -> Findings | None:
    """`examples` are all of the run's data. What is left out, or cannot be measured, is explained in `notes`."""
    model = examples.model
    modality = modality_of(model)
    extractor = _extractor(model, options.get("features"), notes)
    count = options.get("n") or _default_count(model)
    with Progress("Measuring", options.get("quiet", False)) as progress:
        try:
            attacks = modality.measures_membership
            with comparing(
                examples, count, {}, progress, held_out_mask=held_out_mask, for_membership=attacks
            ) as comparison:
                evaluation = modality.evaluate(comparison, extractor, options.get("target"))
        except InputError as error:
            notes.append(f"Nothing is measured. {error}")
            return None
        evaluation = replace(evaluation, notes=[*examples.data.plain_notes, *evaluation.notes])
        findings = Findings(evaluation, modality.exhibits(comparison, evaluation, options.get("real_examples", False)))
        if model.can("denoising"):
            findings.loss_by_level = plots.loss_by_level(examples, count // 2)

    if findings.exhibits.disclosure.reason:
        notes.append(findings.exhibits.disclosure.reason)
    if findings.exhibits.shows_previews:
        _add_previews(findings, examples)
    return findings


def _default_count(model: BaseModel) -> int:
    affordable = affordable_count([model], EVALUATIONS_PER_SAMPLE, None, NOMINAL_SECONDS)
    fewest, most = modality_of(model).report_counts
    return min(max(affordable, fewest), most)


def _extractor(model: BaseModel, choice: FeatureChoice, notes: list[str]) -> Extractor:
    """Features that were asked for must load. The default ones may need a download, and the page can do without."""
    modality = modality_of(model)
    try:
        return modality.extractor(choice, model.codec, model.device)
    except InputError as error:
        if choice is not None:
            raise
        notes.append(f"The values stand in for the default features. {error}")
        return modality.extractor(VALUES, model.codec, model.device)


def _add_previews(findings: Findings, examples: ScoredData) -> None:
    model = examples.model
    evaluation = findings.evaluation
    disclosure = findings.exhibits.disclosure
    if disclosure.samples:
        findings.sheets["Samples"] = _preview(model, evaluation.samples[:EXAMPLES_ON_A_SHEET])
    if not disclosure.real:
        return
    findings.sheets["Real data"] = _preview(model, evaluation.reference[:EXAMPLES_ON_A_SHEET])
    search = evaluation.memorising
    if search is None:
        return
    names = examples.names
    for index in search.distances.argsort()[:NEIGHBOURS].tolist():
        row = int(search.rows[index])
        pair = np.stack([evaluation.samples[index], examples.data.examples[row]])
        findings.neighbours.append(Neighbour(names[row], float(search.distances[index]), _preview(model, pair)))


def _preview(model: BaseModel, examples: np.ndarray) -> bytes:
    format = model.codec.format
    image = modality_of(model).preview(examples.astype(format.dtype), format)
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
