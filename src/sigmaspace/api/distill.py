"""`distill`: a model that samples in one or two steps."""

import copy
import os
from pathlib import Path
from typing import Any, Unpack, cast

from sigmaspace.api.launch import protected_inputs
from sigmaspace.api.model import Model
from sigmaspace.api.train import train
from sigmaspace.distillation.no_data import NoData
from sigmaspace.errors import InputError
from sigmaspace.options.declaration import accepts, flag_for
from sigmaspace.options.distilling import DistillOptions
from sigmaspace.options.training import TrainOptions
from sigmaspace.registry import as_text, is_registered, parse
from sigmaspace.training.run_folder import RunFolder

#: These are options of the objective. The rest are those of `train`.
TEACHER_OPTIONS = ("sigma_max", "teacher_steps")


@accepts(DistillOptions)
def distill(
    model: Model | str | os.PathLike[str],
    data: Any = None,
    out: str | os.PathLike[str] | None = None,
    **options: Unpack[DistillOptions],
) -> Model:
    """Teach a copy of a model to sample in one or two function evaluations, keep the run in a folder, and return it.

    It is a run like any other: the same call again resumes it, and a larger budget extends it. The result only
    samples. It has no likelihood, and cannot be guided, tuned or used for editing.

    Args:
        model: the teacher, or anything that `load` opens.
        data: examples like those that it was trained on, if there are any at hand.
        out: the run's folder. Without one, nothing is saved.
    """
    training: dict[str, Any] = {"snapshots": 0, "holdout": 0, "init": model, **options}
    teacher = {name: training.pop(name) for name in TEACHER_OPTIONS if name in training}
    if out is not None:
        run = RunFolder(Path(out))
        protected_inputs(run, data, cast(TrainOptions, training))  # before any error that suggests --overwrite
        if run.exists and not options.get("overwrite"):
            teacher = _recorded_teacher(run, teacher)

    network = getattr(model.denoiser, "network", None) if isinstance(model, Model) else None
    if network is not None and not is_registered(network):
        training["net"] = copy.deepcopy(network)
    if data is None:
        data = NoData()
    return train(data, out, objective=as_text({"name": "distillation", "options": teacher}), **training)


def _recorded_teacher(run: RunFolder, given: dict[str, Any]) -> dict[str, Any]:
    """The teacher's options that a run was started with, which need not be given again."""
    objective = parse(str(run.read_record().asked.get("objective")))
    remedy = "Choose another place, or pass --overwrite."
    if objective["name"] != "distillation":
        raise InputError(f"{run.folder} holds a run that `distill` did not start. {remedy}")
    for name, value in given.items():
        if objective["options"].get(name) != value:
            raise InputError(f"{run.folder} was started with another {flag_for(name)}. Remove that flag. {remedy}")
    return objective["options"]
