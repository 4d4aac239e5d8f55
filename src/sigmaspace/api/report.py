"""`report`: gather what a run has written, measure its model, and write the page."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sigmaspace.api.loading import load
from sigmaspace.api.run_data import held_out_mask, training_data
from sigmaspace.errors import InputError
from sigmaspace.files import atomic, not_ours
from sigmaspace.files.outputs import owned_file
from sigmaspace.modality import modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.options.common import EncoderOptions
from sigmaspace.options.declaration import accepts, only
from sigmaspace.options.scoring import ReportOptions
from sigmaspace.planning.summary import choices
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.registry import load_plugins
from sigmaspace.reports.measuring import Findings, measure_run
from sigmaspace.reports.page import SIGNATURE, ReportPage
from sigmaspace.reports.sharing import PathShortener
from sigmaspace.scoring.scored_data import ScoredData
from sigmaspace.store.posthoc_ema import by_step, step_of
from sigmaspace.store.run_record import RunRecord, sources_of
from sigmaspace.training.plan import Plan
from sigmaspace.training.reproducing import command
from sigmaspace.training.run_folder import RunFolder

#: The parts of a run's record that may hold paths.
PARTS_WITH_PATHS = ("sources", "plugins", "asked", "settings", "encoders")
MAX_PREVIEWS = 6


@accepts(ReportOptions)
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
    folder = RunFolder(Path(run))
    if not folder.record.exists():
        raise InputError(f"{run} is not a run: it has no {folder.record.name}. Give the folder that train wrote.")
    path = Path(out or folder.folder / "report.html")
    if out is None and path.is_file() and SIGNATURE not in path.read_bytes():
        raise not_ours(path)
    inputs = [*sources_of(folder.folder), *inputs_of(ReportOptions, options)]
    with owned_file(path, options.get("overwrite", False), inputs):
        html = _html(folder, options)
        with atomic(path) as file:
            file.write(html.encode("utf-8", "backslashreplace"))
    return path


def _html(run: RunFolder, options: ReportOptions) -> str:
    record = run.read_record()
    place = run.folder.absolute()
    shorten = PathShortener.of(place, options, [getattr(record, part) for part in PARTS_WITH_PATHS])
    command_line = command(RunRecord(**shorten(vars(record))), Path(shorten(str(place))))
    page = _page_of_training(run, Plan.of(record.settings), command_line)
    if not run.model.exists():
        page.notes.append("The run has not saved a model yet.")
        return page.html(shorten)

    encoders = only(EncoderOptions, options)
    model = load(run.folder, network=options.get("network"), device=options.get("device"), **encoders)
    page.settings = choices(model, record.settings)
    page.schedule = model.schedule
    page.findings = _findings(model, record, options, page.notes)
    return page.html(shorten)


def _page_of_training(run: RunFolder, plan: Plan, command_line: str) -> ReportPage:
    """What can be said of a run without its model."""
    log = run.log.rows()
    last: Mapping[str, Any] = log[-1] if log else {"step": 0, "seconds": 0}
    share_spent = plan.progress(last["step"], last["seconds"])
    if run.checkpoints.stopped_early():
        share_spent = 1.0
    previews = by_step(run.previews, "png")
    evenly_spaced = np.linspace(0, len(previews) - 1, min(len(previews), MAX_PREVIEWS)).astype(int)
    return ReportPage(
        name=run.folder.resolve().name,
        steps=int(last["step"]),
        minutes=last["seconds"] / 60,
        spent=share_spent,
        log=log,
        previews={step_of(previews[index]): previews[index].read_bytes() for index in evenly_spaced},
        command=command_line,
    )


def _findings(model: BaseModel, record: RunRecord, options: ReportOptions, notes: list[str]) -> Findings | None:
    """Data that was given must be readable. Without the data that the run remembers, the page is still worth having."""
    modality_of(model).check_evaluation(model.codec.format, options.get("target"), has_samples=False)
    data = options.get("data")
    try:
        source = training_data(model, record, data)
    except InputError as error:
        if data is not None:
            raise
        notes.append(f"Nothing is measured, since the training data is not at hand (--data). {error}")
        return None
    dataset = source.dataset()
    if dataset.present is not None:
        notes.append("Nothing is measured, since the training data has gaps. `evaluate` takes complete examples.")
        return None
    mask = held_out_mask(model, source, Plan.of(record.settings))
    return measure_run(ScoredData.of(model, dataset), mask, options, notes)
