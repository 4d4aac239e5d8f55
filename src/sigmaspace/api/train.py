"""`train`: resolve the options, open the data, build the model, restore any checkpoint, and run."""

import os
import time
from contextlib import closing
from functools import partial
from typing import Any, Unpack, cast

from sigmaspace import cluster
from sigmaspace.api import recording, starting
from sigmaspace.api.in_memory import train_in_memory
from sigmaspace.api.launch import Launch, launched
from sigmaspace.api.model import Model
from sigmaspace.api.train_options import given_options
from sigmaspace.options.declaration import accepts
from sigmaspace.options.training import TrainOptions
from sigmaspace.planning.data import Split, TrainingData
from sigmaspace.planning.hooks import trainer_for
from sigmaspace.planning.summary import summary
from sigmaspace.progress import Progress
from sigmaspace.reading.for_training import open_source
from sigmaspace.store.run_record import sources_of
from sigmaspace.training import replacing
from sigmaspace.training.batches import training_batches
from sigmaspace.training.disk import DiskUse
from sigmaspace.training.hooks import Clock
from sigmaspace.training.loop import Loop, require_learnt
from sigmaspace.training.monitor import RunMonitor
from sigmaspace.training.previews import Previewer
from sigmaspace.training.saving import RunSaver
from sigmaspace.training.settings import with_train_defaults
from sigmaspace.training.trainer import Trainer
from sigmaspace.training.writer import Writer


@accepts(TrainOptions)
def train(data: Any = None, out: str | os.PathLike[str] | None = None, **options: Unpack[TrainOptions]) -> Model:
    """Train a model, and return it with its EMA weights.

    By default a Gaussian mixture is fitted to the data, and the network learns to correct its denoiser.
    `paper=True`, or another `recipe`, gives a published design instead.

    With a folder, the same call again resumes the run, or returns its model if it is finished. A signal saves the
    run and raises `Unfinished`. An option that takes the name of a choice also takes the object itself.

    Args:
        data: a path, a DataFrame, an array, a tensor, a PyTorch Dataset or DataLoader, a Hugging Face data set, or a
            `Source`. A path may be a folder or a pattern of shards.
        out: the folder to keep the run in. Without one, nothing is saved, and a signal ends the training early and
            returns the model so far. This and `data` may come from the config file instead.
    """
    data, out, options = given_options(data, out, options)
    if out is None:
        return train_in_memory(data, options)
    with launched(data, out, options) as launch:
        existing_model = starting.existing_model(launch)
        training_data, started = _open_data(launch, existing_model)

        model, plan = starting.model_and_plan(launch, existing_model, training_data)
        record = recording.record_of(launch, training_data, model, plan)
        recording.agree_across_ranks(model.to(launch.device), record)

        split = training_data.split_for(model, plan)
        trainer = trainer_for(model, plan, split, launch.device)
        disk = DiskUse.of(trainer, may_keep_one="keep" not in launch.options)
        earlier_seconds = recording.start_or_restore(launch, record, trainer, disk)

        bar = Progress("Training", launch.is_quiet)
        if _is_finished(trainer, earlier_seconds):
            _say_it_is_finished(launch, trainer, bar)
        else:
            bar.say(*summary(training_data, split.held_out, trainer, record.settings, str(disk)))
            clock = Clock(started - earlier_seconds, launch.stop)
            _run(launch, trainer, training_data, split, disk, clock, earlier_seconds, bar)
        cluster.on_rank_zero(lambda: replacing.remove_replaced(launch.run))
    return _result(launch, trainer)


def _open_data(launch: Launch, model: Model | None) -> tuple[TrainingData, float]:
    """The data, and the `time.monotonic()` from which the budget counts. Filling caches is not part of that."""
    options = launch.options
    start = model if "init" in options else None
    resumed = model if launch.record else None
    labels = launch.given.get("labels")
    condition = launch.given.get("condition")
    source = open_source(launch.data, labels, condition, options, start, resumed, launch.ignores_layout)

    measuring_started = time.monotonic()
    data = TrainingData.of(source, model)
    recording.require_same_data(launch, data)
    measuring_seconds = time.monotonic() - measuring_started
    data = data.through_encoders(model, with_train_defaults(options), launch.device)
    return data, time.monotonic() - measuring_seconds


def _is_finished(trainer: Trainer, seconds: float) -> bool:
    if not trainer.steps:
        return False
    return trainer.has_stopped_early or trainer.plan.progress(trainer.steps, seconds) >= 1


def _say_it_is_finished(launch: Launch, trainer: Trainer, bar: Progress) -> None:
    require_learnt(trainer)
    # A kill may have come between the last checkpoint and the model.
    cluster.on_rank_zero(lambda: launch.run.save_model(trainer.result, Writer()))
    advice = "More training would only overfit." if trainer.has_stopped_early else "A larger budget extends it."
    bar.say(f"{launch.run.folder} is already finished, after {trainer.steps:,} steps. {advice}")


def _run(
    launch: Launch,
    trainer: Trainer,
    data: TrainingData,
    split: Split,
    disk: DiskUse,
    clock: Clock,
    earlier_seconds: float,
    bar: Progress,
) -> None:
    run = launch.run
    model = trainer.model
    if launch.record:
        cluster.on_rank_zero(lambda: disk.require_room(run, is_resuming=True))
    if trainer.steps:
        bar.say(f"Resuming from step {trainer.steps:,}.")
    elif not launch.record and not launch.options.keys() & {"minutes", "steps"}:
        bar.say("No budget was given, so this run takes ten minutes.")

    modality = data.modality
    format = model.codec.format
    source = modality.defaults().batch_source(model, split.training, trainer.plan)
    batches = training_batches(source, model, trainer.plan, first_step=trainer.steps)
    previewer = Previewer(modality.preview_count(format), partial(modality.preview, format=format))
    monitor = RunMonitor(trainer, split.training, split.held_out, run, previewer)
    saver = RunSaver(trainer, run, keeps_one_checkpoint=disk.checkpoints == 1)
    with split.training.attach(run.folder, bar.say), closing(batches), bar:
        Loop(trainer, batches, monitor, saver, clock, bar).run(earlier_seconds)
    cluster.barrier()  # the other ranks may go on to load what rank zero has saved

    outcomes = [hook.outcome() for hook in trainer.hooks]
    bar.say(
        *filter(None, outcomes),
        f"Finished {trainer.steps:,} steps. The model is in {run.folder}, with samples in {run.preview}.",
    )


def _result(launch: Launch, trainer: Trainer) -> Model:
    model = cast(Model, trainer.result)
    model.samplers_folder = launch.run.model.with_suffix(".samplers")
    model.sources = [*sources_of(launch.run.folder), *launch.inputs]
    model._thaw()  # an EMA's weights require no gradient
    return model
