"""`train` with no folder: the same steps and the same model, with nothing kept on the way."""

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from sigmaspace import cluster
from sigmaspace.api.model import Model
from sigmaspace.api.preparing import prepared
from sigmaspace.api.train_options import FOLDER_OPTIONS, refuse_options
from sigmaspace.devices import find_device
from sigmaspace.errors import Unfinished, notify
from sigmaspace.modality import modality_of
from sigmaspace.options.training import TrainOptions
from sigmaspace.planning.data import Split
from sigmaspace.planning.hooks import trainer_for
from sigmaspace.planning.summary import summary
from sigmaspace.progress import Progress
from sigmaspace.training.batches import training_batches
from sigmaspace.training.data_parallel import start_alike
from sigmaspace.training.hooks import Clock
from sigmaspace.training.loop import Loop
from sigmaspace.training.monitor import Monitor
from sigmaspace.training.plan import Plan
from sigmaspace.training.saving import Saver
from sigmaspace.training.signals import stoppable
from sigmaspace.training.trainer import Trainer


def train_in_memory(data: Any, options: TrainOptions) -> Model:
    refuse_options(options, FOLDER_OPTIONS, "With no folder (out), nothing is saved.")
    with ExitStack() as stack:
        stack.callback(cluster.leave)
        device = cluster.join(find_device(options.get("device")))
        ready = prepared(Model, data, {**options, "snapshots": 0}, device)
        plan = ready.plan
        model = ready.model.to(device)
        start_alike(model, plan.batch, [ready.data.identity, plan.as_settings() | {"init": None}])

        split = ready.data.split_for(model, plan)
        trainer = trainer_for(model, plan, split, device)
        bar = Progress("Training", options.get("quiet", False))
        bar.say(*summary(ready.data, split.held_out, trainer, _settings(options, plan), "nothing is saved"))
        _take_steps(trainer, split, ready.started, bar)

    outcomes = [hook.outcome() for hook in trainer.hooks]
    bar.say(*filter(None, outcomes), f"Finished {trainer.steps:,} steps.")
    result = cast(Model, trainer.result)
    result._thaw()  # an EMA's weights require no gradient
    return result


def _settings(options: TrainOptions, plan: Plan) -> dict[str, Any]:
    """For the summary. Objects are left out, since they need not be registered."""
    plain: dict[str, Any] = {name: value for name, value in options.items() if isinstance(value, str | int | float)}
    if plan.is_finetuning:
        plain.setdefault("init", None)
    return plain | plan.as_settings()


def _take_steps(trainer: Trainer, split: Split, started: float, bar: Progress) -> None:
    model = trainer.model
    source = modality_of(model).defaults().batch_source(model, split.training, trainer.plan)
    batches = training_batches(source, model, trainer.plan, first_step=0)
    monitor = Monitor(trainer, split.training, split.held_out)
    with (
        TemporaryDirectory() as scratch,  # for a source that keeps files as it streams
        split.training.attach(Path(scratch), bar.say),
        closing(batches),
        stoppable() as stop,
        bar,
    ):
        try:
            Loop(trainer, batches, monitor, Saver(), Clock(started, stop), bar).run(earlier_seconds=0.0)
        except Unfinished:
            notify(f"Training was stopped after {trainer.steps:,} steps, and this is the model so far.")
