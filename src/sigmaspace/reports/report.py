"""`report`: gather what a run has written, measure its model, and fill in the page."""

import base64
import io
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Unpack, cast

import jinja2
import numpy as np
import torch
from PIL import Image

from sigmaspace.api.loading import load
from sigmaspace.api.model import Model
from sigmaspace.arrays.metrics.features import VALUES, extractor
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.distillation.student import NoData
from sigmaspace.errors import InputError
from sigmaspace.files import atomic, not_ours
from sigmaspace.files.outputs import owned_file
from sigmaspace.options.common import EncoderOptions
from sigmaspace.options.declaration import accepts, only
from sigmaspace.options.inputs import inputs_of
from sigmaspace.options.scoring import ReportOptions
from sigmaspace.progress import Progress
from sigmaspace.reading.for_training import as_source, difference, identity_of, open_source, split
from sigmaspace.registry import load_plugins
from sigmaspace.reports import plots
from sigmaspace.reports.sharing import PathShortener, Shown
from sigmaspace.scoring.evaluation import Evaluation, compare
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.store.posthoc_ema import by_step, step_of
from sigmaspace.store.run_record import sources_of
from sigmaspace.studies import quality
from sigmaspace.studies.figures import Result
from sigmaspace.studies.study import affordable
from sigmaspace.studies.subject import Subject
from sigmaspace.tables.metrics.rows import Asked, as_values
from sigmaspace.tables.metrics.scores import TableScores
from sigmaspace.tables.model.codec import TableCodec, schema_of
from sigmaspace.tables.report import plots as table_plots
from sigmaspace.tables.report.page import MAX_COLUMNS, MAX_PAIRED, table_page
from sigmaspace.training.previews import picture
from sigmaspace.training.reproducing import command
from sigmaspace.training.run_folder import Run
from sigmaspace.training.settings import Settings, settings_from, spent
from sigmaspace.training.summary import choices

NOMINAL_SECONDS, EVALUATIONS_FOR_A_SAMPLE, MAX_IMAGES = 40, 48, 500
SIGNATURE = b" sigmaspace</title>"
#: The parts of a run's record that may hold paths.
NAMING_FILES = ("sources", "plugins", "asked", "settings", "encoders")
ON_A_SHEET, PREVIEWS, NEIGHBOURS = 36, 6, 8
#: Fewer held-out rows say less about the usual distance to a training row than the training rows do.
MIN_HELD_OUT = 30


@accepts(ReportOptions)
@torch.no_grad()
def report(
    run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, **options: Unpack[ReportOptions]
) -> Path:
    """Write one self-contained HTML page about a run, and return its path.

    The page is made to be shared. It names no folder, and shows no real example unless `real_examples` is true.

    Args:
        run: the run's folder. Training may still be going on.
        out: the page to write. The default is report.html in the run's folder.
    """
    load_plugins(options.get("plugin"))
    folder = Run(Path(run))
    if not folder.record.exists():
        raise InputError(f"{run} is not a run: it has no {folder.record.name}. Give the folder that train wrote.")
    path = Path(out or folder.folder / "report.html")
    if out is None and path.is_file() and SIGNATURE not in path.read_bytes():
        raise not_ours(path)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string((files("sigmaspace.reports") / "report.html").read_text("utf-8"))
    inputs = [*sources_of(folder.folder), *inputs_of(ReportOptions, options)]
    with owned_file(path, options.get("overwrite", False), inputs):
        page = template.render(_page(folder, options))
        with atomic(path) as file:
            file.write(page.encode("utf-8", "backslashreplace"))
    return path


def _page(folder: Run, options: ReportOptions) -> dict[str, Any]:
    data, n = options.get("data"), options.get("n")
    record, metrics = folder.stored(), folder.log.rows()
    settings = settings_from(record["asked"], record["settings"])
    last: Mapping[str, Any] = metrics[-1] if metrics else {"step": 0, "seconds": 0}
    previews = by_step(folder.previews, "png")
    shown = [
        previews[index] for index in np.unique(np.linspace(0, len(previews) - 1, PREVIEWS * bool(previews)).astype(int))
    ]
    page: dict[str, Any] = {
        "name": folder.folder.resolve().name,
        "steps": int(last["step"]),
        "minutes": last["seconds"] / 60,
        "spent": 1.0 if folder.checkpoints.stopped_early() else spent(settings, last["step"], last["seconds"]),
        "previews": [(step_of(file), _embedded(file.read_bytes())) for file in shown],
        "losses": metrics and _embedded(plots.losses(metrics)),
        "notes": [],
    }
    if not folder.model.exists():
        page["notes"].append("The run has not saved a model yet.")
    else:
        model = load(
            folder.folder, network=options.get("network"), device=options.get("device"), **only(EncoderOptions, options)
        )
        page |= {
            "settings": choices(model, settings),
            "schedule": model.schedule and _embedded(plots.schedule(model.schedule)),
        }
        asked = Asked(options.get("target"), features=options.get("features")).checked(model.codec.format)
        if (source := _training_data(record, data, model, page["notes"])) is not None:
            asked = replace(asked, held_out=_held_out(source, model, settings))
            with Progress("Measuring", options.get("quiet", False)) as progress:
                examples = ScoredData.of(model, source.dataset())
                page |= _measured(examples, asked, n, progress, page["notes"], options.get("real_examples", False))
    shorten = PathShortener.of(folder.folder.absolute(), options, [record.get(part) for part in NAMING_FILES])
    page["command"] = command(shorten(record), Path(shorten(str(folder.folder.absolute()))))
    page |= {key: shorten(page.get(key)) for key in ("notes", "settings", "heading", "remarks")}
    return page


def _training_data(record: Mapping[str, Any], data: Any, model: Model, notes: list[str]) -> Source | None:
    """Data that was asked for must be readable. The rest of a page is worth having without what the run remembers."""
    sources, asked = record["sources"], record["asked"]
    try:
        if data is None and not (data_path := record.get("source") or sources["data"]):
            raise InputError("It came from memory.")
        if data is None and isinstance(as_source(data_path), NoData):
            raise InputError("The run had none.")
        start = model if "init" in asked else None
        given = data_path if data is None else data, sources.get("labels"), sources.get("condition")
        source = open_source(*given, asked, start, record["data"], model.codec)
        if set(model.conditioners.from_data) - {LABEL, *source.dataset().conditions}:
            raise InputError("Its conditions came from memory.")
        identity = identity_of(source) | {"labels": record["data"].get("labels")}
        if record["data"] != NoData().identity() and (found := difference(record["data"], identity)):
            raise InputError(f"The run was trained on other data: {found}.")
    except InputError as error:
        if data is not None:
            raise
        notes.append(f"Nothing is measured, since the training data is not at hand (--data). {error}")
        return None
    return source


def _held_out(source: Source, model: Model, settings: Settings) -> np.ndarray | None:
    """A mask of the examples that the run did not train on, if there are enough and they are like the rest."""
    held = split(source, model.codec.format, settings, model.device)[1] if isinstance(source, ArraySource) else None
    if not isinstance(held, ArraySource) or len(held.rows) < MIN_HELD_OUT or not held.holds_out_typical_rows:
        return None
    return np.isin(np.arange(len(held.data)), held.rows)


def _measured(
    examples: ScoredData, asked: Asked, n: int | None, progress: Progress, notes: list[str], shows_real: bool
) -> dict[str, Any]:
    model, codec, features = examples.model, examples.model.codec.format, asked.features
    try:
        extract = extractor(features, codec, model.device)
    except InputError as error:
        if features is not None:
            raise
        notes.append(f"Pixels stand in for DINOv2's features. {error}")
        extract = extractor(VALUES, codec, model.device)
    most = MAX_IMAGES if len(codec.shape) > 1 else math.inf
    count = n or int(min(affordable([model], EVALUATIONS_FOR_A_SAMPLE, None, NOMINAL_SECONDS), most))
    try:
        result = compare(examples, None, extract, count, progress, {}, asked)
    except InputError as error:
        notes.append(f"Nothing is measured. {error}")
        return {}
    page: dict[str, Any] = {"evaluation": result, "heading": result.heading, "remarks": " ".join(result.notes)}
    if model.can("denoising"):
        page["loss_by_level"] = _embedded(quality.loss([Subject.halving("this run", examples, max(count // 2, 4), 0)]))
    shown = _shown(result, codec, shows_real, notes)
    if not shown.samples:
        page["previews"] = []
    return page | (_of_table(result, examples, asked, shown) if result.table else _of_arrays(result, examples, shown))


def _shown(result: Evaluation, codec: Codec, shows_real: bool, notes: list[str]) -> Shown:
    if shows_real:
        return Shown(samples=True, real=True)
    if isinstance(codec, TableCodec) and not codec.is_protected:
        notes.append("No values are shown, since this model may hold real names. --real-examples shows them.")
        return Shown(samples=False, real=False, values=False)
    if _copies(result):
        notes.append("No samples are shown, since some are copies of training examples. --real-examples shows them.")
        return Shown(samples=False, real=False)
    return Shown(samples=True, real=False)


def _copies(result: Evaluation) -> bool:
    exactly = result.table is not None and result.table.closest.too_many_copies
    return exactly or (result.memorising is not None and result.memorising.flagged)


def _of_table(result: Evaluation, examples: ScoredData, asked: Asked, shown: Shown) -> dict[str, Any]:
    codec = examples.model.codec.format
    samples, real, data = map(as_values, (result.samples, result.reference, examples.data.examples))
    if not shown.real and isinstance(codec, TableCodec):
        real = codec.round(torch.from_numpy(real)).numpy()  # so that no axis ends at an extreme value
    rows = np.arange(len(data)) if asked.held_out is None else np.flatnonzero(~asked.held_out)
    table, drawn = table_page(schema_of(codec), cast(TableScores, result.table), samples, real, data[rows], rows, shown)
    return {"table": table, "columns": {title: _embedded(figure) for title, figure in drawn.items()}}


def _of_arrays(result: Evaluation, examples: ScoredData, shown: Shown) -> dict[str, Any]:
    codec = examples.model.codec.format
    page: dict[str, Any] = {"memorising": result.memorising}
    if shown.real:
        page["neighbours"] = _neighbours(result, examples)
    if len(codec.shape) > 1:
        sets = [("Samples", result.samples, shown.samples), ("Real data", result.reference, shown.real)]
        return page | {"sheets": {title: _sheet(one[:ON_A_SHEET], codec) for title, one, show in sets if show}}
    columns, samples, real = schema_of(codec).columns, as_values(result.samples), as_values(result.reference)
    figures = {"Histograms": table_plots.histograms(columns[:MAX_COLUMNS], samples, real)}
    if shown.samples:
        figures["Pairs of columns"] = table_plots.pairs(columns[:MAX_PAIRED], samples, real, shown.real)
    return page | {"columns": {title: _embedded(figure) for title, figure in figures.items()}}


def _neighbours(result: Evaluation, examples: ScoredData) -> list[dict[str, Any]]:
    """The samples that come nearest to a training example, each with that example."""
    if not (found := result.memorising):
        return []
    format, names, entries = examples.model.codec.format, examples.names, []
    for index in found.distances.argsort()[:NEIGHBOURS].tolist():
        row = int(found.rows[index])
        pair = np.stack([result.samples[index], examples.data.examples[row]])
        shown = {"picture": _sheet(pair, format)} if len(format.shape) > 1 else {"rows": pair[:, :8].tolist()}
        entries.append(
            {"name": names[row], "distance": float(found.distances[index]), "columns": format.columns[:8], **shown}
        )
    return entries


def _sheet(examples: np.ndarray, format: Codec) -> str:
    return _embedded(picture(torch.from_numpy(examples.astype(format.dtype)), format))


def _embedded(content: Result | Image.Image | bytes) -> str:
    if isinstance(content, Image.Image):
        content.save(file := io.BytesIO(), "PNG")
        content = file.getvalue()
    return (
        "data:image/png;base64," + base64.b64encode(content if isinstance(content, bytes) else content.png()).decode()
    )
