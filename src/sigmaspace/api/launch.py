"""`Launch`: one call of `train`, with its options resolved against any run that is already in its folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch

from sigmaspace import cluster, registry
from sigmaspace.api.train_options import with_token_conditioner
from sigmaspace.devices import find_device
from sigmaspace.errors import require_extra
from sigmaspace.files import file_of, paths_among
from sigmaspace.options.training import TrainOptions
from sigmaspace.reading.for_training import paths_of
from sigmaspace.reading.inputs import inputs_of
from sigmaspace.store.run_record import RunRecord
from sigmaspace.training import protecting, replacing
from sigmaspace.training.run_folder import RunFolder
from sigmaspace.training.settings import OPTIONS, recorded, resumed_options
from sigmaspace.training.signals import Stop, stoppable


@dataclass(frozen=True)
class Launch:
    """A run may take several launches, each of which holds its folder, its device and its signals for a while.

    Attributes:
        given: the options of this call and of its config file.
        options: the run's options. For a new run those are the given ones, and otherwise those of its record, with the
            changes that this launch makes.
        record: what the first launch recorded, or None if this is the first.
        data_paths: where the data, its labels and its conditions are.
        inputs: every file that the launch reads, none of which it may replace.
        plugins: the plugin files that it ran.
    """

    data: Any
    run: RunFolder
    given: TrainOptions
    options: TrainOptions
    record: RunRecord | None
    device: torch.device
    stop: Stop
    data_paths: dict[str, Any]
    inputs: list[Path]
    plugins: list[Path]

    @property
    def is_quiet(self) -> bool:
        return self.given.get("quiet", False)

    @property
    def ignores_layout(self) -> bool:
        return self.record is not None and self.record.ignores_layout

    @property
    def has_checkpoint(self) -> bool:
        return self.record is not None and any(self.run.checkpoints)


@contextmanager
def launched(data: Any, out: Any, given: TrainOptions) -> Iterator[Launch]:
    """Check the options that `given_options` found, join the other ranks, and claim the run's folder."""
    plugins = registry.load_plugins(given.get("plugin"))
    if given.get("tensorboard"):
        require_extra("torch.utils.tensorboard", "tensorboard")
    run = RunFolder(Path(out))
    data_paths = paths_of(data, given.get("labels"), given.get("condition"))
    inputs = protected_inputs(run, data, given)

    with ExitStack() as stack:
        stack.callback(cluster.leave)
        device = cluster.join(find_device(given.get("device")))
        stop = stack.enter_context(stoppable())
        content = cluster.on_rank_zero(lambda: _claim(run, stack, files_of(data_paths), given.get("overwrite", False)))
        record = RunRecord(**content) if content else None
        if record:
            options = _resumed(run, record, given)
        else:
            options = given = with_token_conditioner(given)
        yield Launch(data, run, given, options, record, device, stop, data_paths, inputs, plugins)


def files_of(data_paths: dict[str, Any]) -> list[Path]:
    return [file_of(path) for path in paths_among(*data_paths.values())]


def protected_inputs(run: RunFolder, data: Any, options: TrainOptions) -> list[Path]:
    """All that a launch reads. It is refused if that includes the run, unless it only resumes the run."""
    inputs = inputs_of(TrainOptions, {**options, "init": None}, data, options.get("config"))
    inputs += protecting.inputs_of_start(run, options.get("init"))
    protecting.require_inputs_kept(run, inputs, options)
    return inputs


def _claim(run: RunFolder, stack: ExitStack, data_files: list[Path], overwrite: bool) -> dict[str, Any] | None:
    """Lock and tidy the folder until the stack closes. Returns the fields of the record to resume, if there is one."""
    stack.enter_context(run.locked())
    replacing.put_back_if_unreplaced(run)
    stack.callback(replacing.put_back_if_unreplaced, run)
    run.remove_partials()
    if run.exists and not overwrite:
        return vars(run.read_record())
    protecting.require_free(run, data_files, overwrite)
    return None


def _resumed(run: RunFolder, record: RunRecord, given: TrainOptions) -> TrainOptions:
    if "conditioner" in given:  # as it was recorded
        given = with_token_conditioner(given)
    remedy = protecting.how_to_start_afresh(run, given)
    options = resumed_options(recorded(given), record.asked, record.settings, run.folder, remedy)
    free = {name: value for name, value in given.items() if OPTIONS[name].on_resume == "free"}
    return cast(TrainOptions, options | free)
