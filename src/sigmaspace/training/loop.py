"""`train`: start or resume a run, and spend its budget."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import nn

from sigmaspace.data.dataset import Dataset, read_dataset
from sigmaspace.data.statistics import fingerprint
from sigmaspace.devices import find_device, seeded
from sigmaspace.errors import InputError
from sigmaspace.models.model import Model
from sigmaspace.progress import Progress
from sigmaspace.training.batches import batches
from sigmaspace.training.options import Options
from sigmaspace.training.plan import Settings, plan
from sigmaspace.training.run import Run
from sigmaspace.training.summary import summary
from sigmaspace.training.trainer import Trainer

LOG_STEPS = 20
PREVIEWS = 8
PREVIEW_SECONDS = 5
CHECKPOINT_SECONDS = 300
MOST_SKIPS_IN_A_ROW = 20


def train(data: Any, out: str | os.PathLike[str], **options: Any) -> Model:
    """Train on `data`, keep the run in the folder `out`, and return its averaged model.

    `data` is a folder of images, a `.npy` or IDX file, an array or a tensor. The options are the
    flags of `sigmaspace train`, such as `minutes=5`, `recipe="flow"` or `labels=...`. Where a flag
    takes a name, the option also takes an object, and `net` takes any module. `quiet=True` prints
    nothing. The same call again resumes the run, or returns its model if it is finished.
    """
    wanted, run = Options(**options), Run(Path(out))
    device, stored = find_device(wanted.device), run.stored(wanted.overwrite)
    asked = wanted.asked()
    if stored:
        _refuse_conflicts(run, asked, stored)
        asked = stored["asked"]
    dataset = read_dataset(data, wanted.labels, size=asked.get("size"), classes=asked.get("classes", True))
    started = time.monotonic()
    identity = fingerprint(*(array for array in (dataset.examples, dataset.labels) if array is not None))
    if stored and stored["data"] != identity:
        raise InputError(f"{out} was trained on other data or labels. Choose another place, or pass --overwrite.")
    model, settings = _rebuild(stored, wanted) if stored else plan(dataset, wanted, device)
    record = {"data": identity, "asked": asked, "settings": vars(settings), "model": model._describe()}
    trainer = Trainer(model, settings, device)
    progress = Progress("Training", wanted.quiet)
    if not stored:
        run.start(record)
    seconds = run.restore(trainer)
    if trainer.steps and _spent(settings, trainer.steps, seconds) >= 1:
        trainer.ema.average.save(run.model, overwrite=True)
        progress.say(f"{out} is already finished, after {trainer.steps:,} steps.")
        return trainer.ema.average
    progress.say(*summary(dataset, model, settings, device))
    if trainer.steps:
        progress.say(f"Resuming from step {trainer.steps:,}.")
    elif not wanted.minutes and not wanted.steps and not stored:
        progress.say("No budget was given, so this run takes ten minutes.")
    with progress:
        _spend(trainer, dataset, run, progress, origin=started - seconds)
    progress.say(f"Finished {trainer.steps:,} steps. The model is in {out}, with samples in {run.preview}.")
    return trainer.ema.average


def _spend(trainer: Trainer, data: Dataset, run: Run, progress: Progress, origin: float) -> None:
    """Step until the budget is gone. `origin` is the clock's reading at which the run's time was zero."""
    settings = trainer.settings
    saved = previewed = logged = time.monotonic() - origin
    # Even a budget that setting up has used takes one step.
    first = spent = min(_spent(settings, trainer.steps, saved), 0.99)
    window: list[dict[str, float] | None] = []
    skips = 0
    with _deferred_interrupt() as interrupted:
        for batch, condition in batches(
            data, trainer.model.codec, settings.batch, settings.seed, trainer.steps, trainer.device
        ):
            window.append(trainer.step(batch, condition, spent))
            skips = 0 if window[-1] else skips + 1
            if skips:
                progress.say(f"Step {trainer.steps:,} was skipped: its loss or gradient is not finite.")
            if skips == MOST_SKIPS_IN_A_ROW:
                raise InputError(
                    f"{skips} steps in a row were not finite, so training stopped. Any checkpoint in {run.folder} is "
                    "from before that. Start a new run with a lower --lr, or with --precision float32."
                )
            now = time.monotonic() - origin
            before, spent = spent, _spent(settings, trainer.steps, now)
            stopping = spent >= 1 or interrupted.is_set()
            if any(window) and (len(window) >= LOG_STEPS or stopping or now - logged > 5):
                row = _metrics(trainer, window, now, now - logged)
                run.log(row)
                status = f"step {trainer.steps:,}  loss {row['loss']:.4f}  {row['examples_per_second']:,.0f} examples/s"
                progress.update(spent, status, since=first)
                window, logged = [], now
            milestone = math.floor(spent * PREVIEWS) > math.floor(before * PREVIEWS)
            if stopping or (not skips and (milestone or now - saved > CHECKPOINT_SECONDS)):
                run.save(trainer, saved := now)
            if spent >= 1 or (milestone and now - previewed > PREVIEW_SECONDS):
                run.draw_preview(trainer)
                previewed = now
            if spent >= 1:
                return
            if stopping:
                progress.say(f"Saved at step {trainer.steps:,}. The same command goes on from there.")
                raise KeyboardInterrupt


def _spent(settings: Settings, steps: int, seconds: float) -> float:
    """The fraction of the budget that is gone."""
    return seconds / (60 * settings.minutes) if settings.minutes else steps / (settings.steps or 1)


def _metrics(trainer: Trainer, window: list[dict[str, float] | None], now: float, lapse: float) -> dict[str, float]:
    taken = [figures for figures in window if figures]
    return {
        "step": trainer.steps,
        "examples": trainer.steps * trainer.settings.batch,
        "seconds": now,
        **{name: fmean(figures[name] for figures in taken) for name in taken[0]},
        "examples_per_second": len(window) * trainer.settings.batch / lapse,
        "skipped": len(window) - len(taken),
    }


def _refuse_conflicts(run: Run, asked: dict[str, Any], stored: dict[str, Any]) -> None:
    for name, value in asked.items():
        had = stored["asked"].get(name, stored["settings"].get(name))
        if value != had:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(
                f"{run.folder} was started {f'without {flag}' if had is None else f'with {flag} {had}'}, and cannot go "
                f"on with {flag} {value}. Leave that out, choose another place, or pass --overwrite to start afresh."
            )


def _rebuild(stored: dict[str, Any], wanted: Options) -> tuple[Model, Settings]:
    settings = Settings(**stored["settings"])
    with seeded(settings.seed, torch.device("cpu")):
        return Model._build(stored["model"], wanted.net if isinstance(wanted.net, nn.Module) else None), settings


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into a flag, so that the step in hand is finished and saved. A second one acts at once."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def defer(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
