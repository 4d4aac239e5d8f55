"""`train`: start, resume or extend a run."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sigmaspace import cluster
from sigmaspace.core import tensorfile
from sigmaspace.data.dataset import Dataset
from sigmaspace.devices import ABBREVIATIONS, can_compile, find_device, find_precision, seeded, supports
from sigmaspace.errors import InputError, require_extra
from sigmaspace.files import copy_beside, file_of
from sigmaspace.models.loading import load
from sigmaspace.models.model import Model
from sigmaspace.progress import Progress
from sigmaspace.training import replacing
from sigmaspace.training import training_data as reading
from sigmaspace.training.loop import Loop
from sigmaspace.training.options import Options
from sigmaspace.training.plan import plan
from sigmaspace.training.run_folder import Run
from sigmaspace.training.settings import Settings
from sigmaspace.training.signals import stoppable
from sigmaspace.training.step import Trainer
from sigmaspace.training.summary import summary

BUDGETS, ADJUSTABLE = ("minutes", "steps"), ("precision", "compile")
READ_OTHERWISE = (
    "If the files are TIFFs and have not changed, the release that started this run ignored their axes or tags, "
    "which are now obeyed. Its model still opens. "
)


def train(data: Any, out: str | os.PathLike[str], **options: Any) -> Model:
    """Train on `data`, keep the run in the folder `out`, and return its averaged model.

    `data` is a path, as on the command line, or an array, a tensor or a PyTorch Dataset. The options
    are the flags of `sigmaspace train`, such as `minutes=5`, `recipe="flow"` or `labels=...`. Where
    a flag takes a name, the option also takes an object, and `net` takes any module. `quiet=True`
    prints nothing. The same call again resumes the run, or returns its model if it is finished. A
    signal saves the run and raises `Unfinished`.
    """
    wanted, run = Options(**options), Run(Path(out))
    if wanted.tensorboard:
        require_extra("torch.utils.tensorboard", "tensorboard")
    with ExitStack() as stack:
        stack.callback(cluster.leave)
        device, stop = cluster.join(find_device(wanted.device)), stack.enter_context(stoppable())
        sources = reading.sources(data, wanted)
        paths = [file_of(Path(source)) for source in sources.values() if source]
        stored = cluster.on_rank_zero(lambda: _claim(run, stack, paths, wanted.overwrite))
        asked = _merged(run, wanted.asked(), stored) if stored else wanted.asked()
        start = _initial_model(asked, wanted, needed=not stored or not any(run.checkpoints))
        known = start or (stored and "init" in asked and _rebuild(run, stored, wanted))
        dataset = reading.read(data, wanted.labels, wanted.given, asked, known or None)
        started, identity = time.monotonic(), reading.identity(dataset)
        if stored and (difference := reading.difference(stored["data"], identity)):
            remedy = READ_OTHERWISE if stored["version"] == 1 and dataset.channel_axis else ""
            raise InputError(
                f"{out} was trained on other data: {difference}. {remedy}Choose another place, or pass --overwrite."
            )
        if stored:
            model = start or _rebuild(run, stored, wanted)
            settings = _on_this_machine(Settings(**stored["settings"] | _budget(asked)), asked, wanted, model, device)
        else:
            model, settings = plan(dataset, wanted, device, start)
        if start:
            model.codec = model.codec.admitting(dataset.examples).resizing(dataset.resample)
        model.has_null_condition = settings.label_dropout > 0 or (dataset.labels is None and not dataset.given)
        if settings.batch < cluster.world_size():
            raise InputError(
                f"A batch of {settings.batch} cannot be shared by {cluster.world_size()} processes. Start fewer."
            )
        record = {
            "data": identity,
            "sources": sources,
            "relative_sources": reading.relative_to(run.folder, paths),
            "asked": asked,
            "settings": vars(settings),
            "model": model._describe(),
        }
        _agree_on(model.to(device), record)
        trainer, progress = Trainer(model, settings, device, wanted.micro_batch), Progress("Training", wanted.quiet)
        replaced = run if not stored and cluster.on_rank_zero(run.record.exists) else None
        current = replacing.successor(run) if replaced else run
        checkpoint = cluster.on_rank_zero(lambda: _open(current, stored, record, settings))
        seconds = run.checkpoints.restore(trainer, checkpoint) if checkpoint else 0.0
        if trainer.steps and settings.spent(trainer.steps, seconds) >= 1:
            cluster.on_rank_zero(lambda: run.save_model(trainer))
            progress.say(f"{out} is already finished, after {trainer.steps:,} steps. A larger budget extends it.")
        else:
            _announce(progress, dataset, trainer, announce_budget=not (stored or _budget(asked)))
            with progress:
                Loop(trainer, dataset, current, wanted, progress, stop, started - seconds, replaced).spend(seconds)
            cluster.barrier()  # the others may go on to load what the first has saved
            progress.say(f"Finished {trainer.steps:,} steps. The model is in {out}, with samples in {run.preview}.")
        cluster.on_rank_zero(lambda: run.replaced_model.unlink(missing_ok=True))
    trainer.ema.average.samplers, trainer.ema.average.training_data = run.model.with_suffix(".samplers"), paths
    return trainer.ema.average


def _claim(run: Run, stack: ExitStack, sources: list[Path], overwrite: bool) -> dict[str, Any] | None:
    """Lock and tidy the folder. Returns what the first launch recorded, or None if training is to start afresh."""
    run.lock(stack)
    replacing.recover(run)
    stack.callback(replacing.recover, run)
    run.remove_partials()
    if run.wrote(run.record) and not overwrite:
        return run.stored()
    replacing.require_room(run, sources, overwrite)
    return None


def _on_this_machine(
    settings: Settings, asked: dict[str, Any], wanted: Options, model: Model, device: torch.device
) -> Settings:
    """A precision that was chosen for one machine is chosen again, and so is one that this machine lacks."""
    named = asked.get("precision")
    if wanted.precision is None and named and not supports(device, ABBREVIATIONS.get(named, named)):
        named = None
    precision = find_precision(named, device, model.codec.shape)
    return replace(
        settings, precision=precision, compile=asked.get("compile", settings.compile and can_compile(device))
    )


def _budget(asked: dict[str, Any]) -> dict[str, Any]:
    return {name: asked[name] for name in BUDGETS if name in asked}


def _merged(run: Run, asked: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """What the first launch asked for. Of the rest, only a larger budget and what suits the machine are allowed."""
    for name, value in asked.items():
        had = stored["asked"].get(name, stored["settings"].get(name))
        if value != had and name not in ADJUSTABLE and not (name in BUDGETS and had is not None and value > had):
            flag = f"--{name.replace('_', '-')}"
            raise InputError(
                f"{run.folder} was started {f'without {flag}' if had is None else f'with {flag} {had}'}, and cannot go "
                f"on with {flag} {value}. Remove that flag, choose another place, or pass --overwrite to start afresh."
            )
    return stored["asked"] | {name: asked[name] for name in (*BUDGETS, *ADJUSTABLE) if name in asked}


def _own_network(wanted: Options) -> nn.Module | None:
    return wanted.net if isinstance(wanted.net, nn.Module) else None


def _initial_model(asked: dict[str, Any], wanted: Options, needed: bool) -> Model | None:
    if "init" not in asked or not needed:
        return None
    model = load(asked["init"], network=_own_network(wanted), device="cpu").requires_grad_(True)
    if model.given and "resample" in asked:
        model.given = replace(model.given, codec=model.given.codec.resizing(asked["resample"]))
    return model


def _rebuild(run: Run, stored: dict[str, Any], wanted: Options) -> Model:
    with tensorfile.interpreting(run.record), seeded(stored["settings"]["seed"], torch.device("cpu")):
        return Model._build(stored["model"], _own_network(wanted))


@torch.no_grad()
def _agree_on(model: Model, record: dict[str, Any]) -> None:
    """Every process starts from the first one's weights, and must have read and chosen the same."""
    if cluster.world_size() == 1:
        return
    mine = json.loads(json.dumps({name: record[name] for name in ("data", "settings", "model")}))
    if cluster.all_reduce(torch.tensor([int(cluster.on_rank_zero(lambda: mine) != mine)])):
        raise InputError(
            "The processes differ in their data or devices. Give each the same, and name --net and --batch."
        )
    for parameter in model.parameters():
        parameter.copy_(cluster.all_reduce(parameter.contiguous() * (cluster.rank() == 0)))


def _open(run: Run, stored: dict[str, Any] | None, record: dict[str, Any], settings: Settings) -> str | None:
    """Write the record, and return the name of the checkpoint to go on from."""
    if stored and (had := Settings(**stored["settings"])).budget != settings.budget and run.model.exists():
        copy_beside(run.model, f"model-{had.budget:g}-{'minutes' if had.minutes else 'steps'}.safetensors")
    checkpoint = run.go_back(settings.budget)
    run.write_record(record)
    return checkpoint


def _announce(progress: Progress, data: Dataset, trainer: Trainer, announce_budget: bool) -> None:
    progress.say(*summary(data, trainer))
    if trainer.steps:
        progress.say(f"Resuming from step {trainer.steps:,}.")
    elif announce_budget:
        progress.say("No budget was given, so this run takes ten minutes.")
