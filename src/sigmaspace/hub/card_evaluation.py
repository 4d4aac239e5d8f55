"""The figures of `evaluate` on a model card."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sigmaspace.errors import InputError
from sigmaspace.hub.markdown import escape, number, table
from sigmaspace.modality.evaluation import Evaluation
from sigmaspace.options.scoring import measure_title
from sigmaspace.store.document import MALFORMED


class EvaluationSection(NamedTuple):
    paragraphs: list[str]
    found_copies: bool


def evaluation_section(evaluation: Evaluation | str | os.PathLike[str]) -> EvaluationSection:
    """The evaluation's notes are left out, since they may name files."""
    try:
        if isinstance(evaluation, str | os.PathLike):
            return _section(json.loads(Path(evaluation).read_bytes()))
        return _section(evaluation.as_json())
    except (OSError, *MALFORMED) as error:
        raise InputError(
            f"--evaluation must be the result of evaluate, or a file of what evaluate --json printed ({error!r})."
        ) from error


def _section(result: Mapping[str, Any]) -> EvaluationSection:
    extractor = _without_folders(result["extractor"])
    paragraphs = []
    standard = result.get("standard")
    if standard:
        headline = f"**{escape(standard['measure'])} {standard['value']:.2f}**, from {_counts(standard, extractor)}"
        paragraphs.append(" ".join([headline, *map(escape, standard["warnings"])]))

    floor = result["floor"]
    rows = [(measure_title(key), number(score), number(floor[key])) for key, score in result["scores"].items()]
    paragraphs.append(
        f"From {_counts(result, extractor)} Beside each figure is what as many other real examples score."
    )
    paragraphs.append(table(["Measure", "Model", "Real data"], rows))

    found_copies = bool(result["memorising"] and result["memorising"]["flagged"])
    if found_copies:
        paragraphs.append("The check for memorisation found copies of training examples.")
    return EvaluationSection(paragraphs, found_copies)


def _counts(result: Mapping[str, Any], extractor: str) -> str:
    return escape(f"{result['samples']:,} samples against {result['real_examples']:,} real examples, in {extractor}.")


def _without_folders(extractor: str) -> str:
    """An extractor may be a file or a folder of the user's, unless it is one of the published DINOv2 models."""
    if re.fullmatch(r"facebook/[\w.-]+ at \d+ pixels", extractor):
        return extractor
    without_final_slash = re.sub(r"[/\\]+ at ", " at ", extractor)
    return re.split(r"[/\\]", without_final_slash)[-1]
