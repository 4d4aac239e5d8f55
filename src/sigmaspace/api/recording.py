"""The record of a run: making it, holding a launch to it, and starting or restoring the run that it describes."""

from dataclasses import replace

from sigmaspace import cluster, registry
from sigmaspace.api.launch import Launch, files_of
from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.model.description import describe_for_training
from sigmaspace.model.encoders import encoder_places
from sigmaspace.planning.data import TrainingData
from sigmaspace.reading.for_training import as_source, difference
from sigmaspace.store.run_record import RunRecord, sources_of
from sigmaspace.training import replacing
from sigmaspace.training.data_parallel import start_alike
from sigmaspace.training.disk import DiskUse
from sigmaspace.training.plan import Plan, RunBudget
from sigmaspace.training.protecting import how_to_start_afresh, relative_to
from sigmaspace.training.settings import OPTIONS, recorded, with_train_defaults
from sigmaspace.training.trainer import Trainer

TIFFS_READ_OTHERWISE = (
    "If the files are TIFFs and have not changed, this run's format version ignored their axes or tags, "
    "which are now obeyed. Its model still opens."
)


def record_of(launch: Launch, data: TrainingData, model: BaseModel, plan: Plan) -> RunRecord:
    asked = recorded(launch.options)
    record = RunRecord(
        data=data.identity,
        sources=launch.data_paths,
        source=_typed_source(launch),
        relative_sources=relative_to(launch.run.folder, files_of(launch.data_paths)),
        plugins=[str(path.absolute()) for path in launch.plugins],
        encoders=encoder_places(model),
        inputs=_inputs(launch),
        asked=asked,
        settings=recorded(with_train_defaults(launch.options)) | plan.as_settings(),
        model=describe_for_training(model),
    )
    earlier = launch.record
    if earlier is None:
        return record
    changes = {name: value for name, value in asked.items() if OPTIONS[name].on_resume != "fixed"}
    settings = earlier.settings | changes | plan.as_settings()
    return replace(
        record, settings=settings, plugins=record.plugins or earlier.plugins, ignores_layout=earlier.ignores_layout
    )


def _typed_source(launch: Launch) -> str | None:
    source = as_source(launch.data)
    if not registry.is_registered(source):
        return None
    return registry.as_text(registry.describe(source))


def _inputs(launch: Launch) -> list[str]:
    """Where each input is, and the way to it from the run, which holds if both are moved."""
    folder = launch.run.folder
    inputs = launch.inputs
    earlier = launch.record.inputs if launch.record else []
    if launch.record and not earlier:
        inputs = [*inputs, *sources_of(folder)]
    return list(dict.fromkeys([*earlier, *map(str, inputs), *relative_to(folder, inputs)]))


def require_same_data(launch: Launch, data: TrainingData) -> None:
    if launch.record is None:
        return
    change = difference(launch.record.data, data.identity)
    if change is None:
        return
    remedy = how_to_start_afresh(launch.run, launch.given)
    if launch.record.version == 1 and data.dataset.channel_axis:
        remedy = f"{TIFFS_READ_OTHERWISE} {remedy}"
    raise InputError(f"{launch.run.folder} was trained on other data: {change}. {remedy}")


def agree_across_ranks(model: BaseModel, record: RunRecord) -> None:
    settings = {name: value for name, value in record.settings.items() if name != "init"}  # a path on each machine
    start_alike(model, record.settings["batch"], [record.data, settings, record.model])


def start_or_restore(launch: Launch, record: RunRecord, trainer: Trainer, disk: DiskUse) -> float:
    """Write the record, load any checkpoint into the trainer, and return the seconds that were spent up to it."""
    run = launch.run
    earlier = launch.record

    def start() -> None:
        disk.require_room(run, is_resuming=False)  # before the record fixes the run's choices
        if run.exists:
            replacing.set_aside(run)
        run.write_record(record)

    def go_back(earlier: RunRecord) -> str | None:
        checkpoint = run.go_back(RunBudget.of(earlier.settings), trainer.plan.budget)
        run.write_record(record)
        return checkpoint

    if earlier is None:
        cluster.on_rank_zero(start)
        return 0.0
    checkpoint = cluster.on_rank_zero(lambda: go_back(earlier))
    return run.checkpoints.restore(trainer, checkpoint) if checkpoint else 0.0
