"""`train`: start, resume or extend a run."""

import json
import os
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Unpack

import torch

from sigmaspace import cluster, registry
from sigmaspace.api.model import Model
from sigmaspace.data.conditioners.base import TOKENS
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import Source
from sigmaspace.devices import (
    ABBREVIATIONS,
    can_compile,
    cuda_kernels,
    find_device,
    find_precision,
    supports,
)
from sigmaspace.errors import InputError, require_extra
from sigmaspace.files import copy_beside, file_of, paths_among
from sigmaspace.maths.ema import constants
from sigmaspace.maths.objectives import VariationalBound
from sigmaspace.model.description import describe_for_training
from sigmaspace.model.encoders import encoder_places, relocate_encoders
from sigmaspace.options.declaration import accepts
from sigmaspace.options.training import TrainOptions
from sigmaspace.progress import Progress
from sigmaspace.reading import for_training as training_data
from sigmaspace.reading.conditions import by_name
from sigmaspace.store.run_record import sources_of
from sigmaspace.training import disk, encoding, frozen, replacing
from sigmaspace.training.fitted_parts import fit_again
from sigmaspace.training.given_options import spelt_out, with_config
from sigmaspace.training.loop import Loop
from sigmaspace.training.plan import adapt, plan
from sigmaspace.training.run_folder import Run
from sigmaspace.training.settings import (
    BUDGETS,
    OPTIONS,
    Settings,
    budget,
    changes_on_resuming,
    recorded,
    require_consistent,
    settings_from,
    spent,
)
from sigmaspace.training.signals import stoppable
from sigmaspace.training.starting import initial_model, rebuilt_model
from sigmaspace.training.step import Trainer
from sigmaspace.training.streaming import for_classes_of, journalled
from sigmaspace.training.summary import summary
from sigmaspace.training.writer import Writer

READ_OTHERWISE = (
    "If the files are TIFFs and have not changed, the release that started this run ignored their axes or tags, "
    "which are now obeyed. Its model still opens. "
)


@accepts(TrainOptions)
def train(data: Any = None, out: str | os.PathLike[str] | None = None, **options: Unpack[TrainOptions]) -> Model:
    """Train a model, keep the run in a folder, and return the model with its EMA weights.

    The same call again resumes the run, or returns its model if it is finished. A signal saves the
    run and raises `Unfinished`. An option that takes the name of a choice also takes the object itself.

    Args:
        data: a path, a DataFrame, an array, a tensor, a PyTorch Dataset or DataLoader, a Hugging Face data set, or a
            `Source`. A path may be a folder or a pattern of shards.
        out: the run's folder. This and `data` may come from the config file instead.
    """
    data, out, options = with_config(data, out, options)
    require_consistent(options)
    options = spelt_out(options)
    plugins = registry.load_plugins(options.get("plugin"))
    if options.get("tensorboard"):
        require_extra("torch.utils.tensorboard", "tensorboard")
    run, places = Run(Path(out)), training_data.places(data, options.get("labels"), options.get("condition"))
    paths = [file_of(path) for path in paths_among(*places.values())]
    inputs = replacing.protected_inputs(run, data, options)
    afresh = replacing.how_to_start_afresh(run, options)

    with ExitStack() as stack:
        stack.callback(cluster.leave)
        device, stop = cluster.join(find_device(options.get("device"))), stack.enter_context(stoppable())
        stored = cluster.on_rank_zero(lambda: _claim(run, stack, paths, options.get("overwrite", False)))
        if "token_embeddings" in options and not stored and "init" not in options:
            others = options["condition"].keys() - {TOKENS}
            options["conditioner"] = by_name(options.get("conditioner"), others) | {TOKENS: "token-embeddings"}
        asked = recorded(options)
        asked = stored["asked"] | changes_on_resuming(run.folder, asked, stored, afresh) if stored else asked
        fresh = not stored or not any(run.checkpoints)
        start = initial_model(options.get("init", asked["init"]), asked, options) if "init" in asked and fresh else None
        model = start or (rebuilt_model(run, stored, options) if stored else None)
        if model:
            relocate_encoders(model, asked)

        source = _open_source(data, options, asked, model, stored)
        started, dataset, identity = time.monotonic(), source.dataset(), training_data.identity_of(source)
        if stored:
            _require_same_data(run, stored, identity, dataset, afresh)
        paused, wanted = time.monotonic(), settings_from(asked, {"quiet": options.get("quiet")})
        encoded = encoding.encode(source, dataset, identity, model, wanted, device)
        started += time.monotonic() - paused  # like decoding, this fills the cache and is not training
        if stored and model:
            settings = _resumed_settings(stored, asked, options, model, device)
            if start:
                adapt(start, encoded, dataset, settings, device)
        else:
            model, settings = plan(encoded, dataset, options, device, start)
            if "snapshots" not in options:
                settings["snapshots"] = disk.default_snapshots(model, settings, device)
        frozen.require_trainable(model)
        training, held_out = training_data.split(encoded, model.codec.format, settings, device)
        if stored and fresh and not start:
            fit_again(model, training, dataset, settings)
        model.has_null_condition = settings["label_dropout"] > 0 or not dataset.condition_names

        record = {
            "data": identity,
            "sources": places,
            "source": registry.as_text(registry.describe(source)) if registry.is_registered(source) else None,
            "relative_sources": training_data.relative_to(run.folder, paths),
            "plugins": [str(path.absolute()) for path in plugins] or (stored or {}).get("plugins", []),
            "encoders": encoder_places(model),
            "inputs": replacing.recorded_inputs(run, inputs, stored),
            "asked": asked,
            "settings": recorded(settings),
            "model": describe_for_training(model),
        }
        _agree_on(model.to(device), record)
        trainer, progress = Trainer(model, settings, device), Progress("Training", settings["quiet"])
        keeps_one = disk.keeps_one_checkpoint(trainer, options)
        disk_use = disk.DiskUse.of(trainer, keeps_one)
        if not stored:  # before the record fixes the run's choices
            cluster.on_rank_zero(lambda: disk_use.require_room(run))
        replaced = run if not stored and cluster.on_rank_zero(run.record.exists) else None
        current = replacing.successor(run) if replaced else run
        checkpoint = cluster.on_rank_zero(lambda: _open(current, stored, record, settings))
        seconds = run.checkpoints.restore(trainer, checkpoint) if checkpoint else 0.0

        if trainer.steps and (trainer.has_stopped_early or spent(settings, trainer.steps, seconds) >= 1):
            cluster.on_rank_zero(lambda: run.save_model(trainer, Writer()))
            more = "More training would only overfit." if trainer.has_stopped_early else "A larger budget extends it."
            progress.say(f"{out} is already finished, after {trainer.steps:,} steps. {more}")
        else:
            if stored:
                cluster.on_rank_zero(lambda: disk_use.require_room(run))
            progress.say(*summary(dataset, source, held_out, trainer, disk_use))
            if trainer.steps:
                progress.say(f"Resuming from step {trainer.steps:,}.")
            elif not stored and not any(name in asked for name in BUDGETS):
                progress.say("No budget was given, so this run takes ten minutes.")
            with journalled(training, run.folder, progress), progress, _kernels(trainer, asked):
                origin = started - seconds
                Loop(trainer, training, held_out, current, progress, stop, origin, replaced, keeps_one).run(seconds)
            cluster.barrier()  # the others may go on to load what the first has saved
            if trainer.best and 0 < trainer.best.step < trainer.steps:
                progress.say(
                    f"The held-out loss was lowest at step {trainer.best.step:,}, and later steps overfitted, so the "
                    "model comes from the weights of that step."
                )
            if trainer.calibration:
                progress.say(str(trainer.calibration))
            progress.say(f"Finished {trainer.steps:,} steps. The model is in {out}, with samples in {run.preview}.")
        cluster.on_rank_zero(lambda: run.replaced_model.unlink(missing_ok=True))
    trainer.result.samplers = run.model.with_suffix(".samplers")
    trainer.result.sources = [*sources_of(run.folder), *inputs]
    trainer.result._thaw()  # an EMA's weights require no gradient
    return trainer.result


def _kernels(trainer: Trainer, asked: dict[str, Any]) -> AbstractContextManager[None]:
    """Gradient noise drowns TF32's rounding, but the finest noise levels of a bound are below it.

    Only a budget in minutes lets a timing choose cuDNN's kernels.
    """
    tf32 = asked.get("precision", "auto") == "auto" and not isinstance(trainer.objective, VariationalBound)
    return cuda_kernels(trainer.device, tf32=tf32, search=bool(trainer.settings.get("minutes")))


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


def _open_source(
    data: Any, options: TrainOptions, asked: dict[str, Any], model: Model | None, stored: dict[str, Any] | None
) -> Source:
    """A run that resumes reads its data as it did at first."""
    start = model if "init" in asked else None
    given = data, options.get("labels"), options.get("condition"), asked, start
    if stored and model:
        return for_classes_of(model, training_data.open_source(*given, stored["data"], model.codec))
    return training_data.open_source(*given)


def _require_same_data(run: Run, stored: dict[str, Any], identity: dict[str, Any], data: Dataset, afresh: str) -> None:
    if difference := training_data.difference(stored["data"], identity):
        remedy = READ_OTHERWISE if stored["version"] == 1 and data.channel_axis else ""
        raise InputError(f"{run.folder} was trained on other data: {difference}. {remedy}{afresh}")


def _resumed_settings(
    stored: dict[str, Any], asked: dict[str, Any], options: TrainOptions, model: Model, device: torch.device
) -> Settings:
    """A precision that was chosen for one machine is chosen again, and so is one that this machine lacks."""
    changed = {name: one for name, one in (asked | options).items() if OPTIONS[name].on_resume != "fixed"}
    named = asked.get("precision")
    if "precision" not in options and named and not supports(device, ABBREVIATIONS.get(named, named)):
        named = None
    machine = {
        "precision": find_precision(named, device, model.codec.shape),
        "compile": asked.get("compile", stored["settings"]["compile"] and can_compile(device)),
    }
    return settings_from(stored["asked"], stored["settings"], changed, machine)


@torch.no_grad()
def _agree_on(model: Model, record: dict[str, Any]) -> None:
    """Every process starts from the first one's weights, and must have read and chosen the same."""
    if (batch := record["settings"]["batch"]) < cluster.world_size():
        raise InputError(f"A batch of {batch} cannot be shared by {cluster.world_size()} processes. Start fewer.")
    if cluster.world_size() == 1:
        return
    mine = json.loads(json.dumps({name: record[name] for name in ("data", "settings", "model")}))
    mine["settings"].pop("init", None)  # each machine has its own path to it
    if cluster.all_reduce(torch.tensor([int(cluster.on_rank_zero(lambda: mine) != mine)])):
        raise InputError(
            "The processes differ in their data or devices. Give each the same, and name --net and --batch."
        )
    for tensor in (*model.parameters(), *map(model.get_buffer, sorted(constants(model)))):
        cluster.copy_from_rank_zero(tensor)


def _open(run: Run, stored: dict[str, Any] | None, record: dict[str, Any], settings: Settings) -> str | None:
    """Write the record, and return the name of the checkpoint to resume from."""
    if stored and budget(had := stored["settings"]) != budget(settings) and run.model.exists():
        copy_beside(run.model, f"model-{budget(had):g}-{'minutes' if had.get('minutes') else 'steps'}.safetensors")
    checkpoint = run.go_back(budget(settings))
    run.write_record(record)
    return checkpoint
