"""`distill`: a model that samples in one or two steps."""

import copy
import os
from pathlib import Path
from typing import Any, Unpack

from sigmaspace.api import train as launch
from sigmaspace.api.model import Model
from sigmaspace.distillation.student import NoData
from sigmaspace.errors import InputError
from sigmaspace.options.declaration import accepts, flag_for
from sigmaspace.options.distilling import DistillOptions
from sigmaspace.registry import as_text, is_registered, parse
from sigmaspace.training import replacing
from sigmaspace.training.run_folder import Run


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
        out: the run's folder.
    """
    chosen: dict[str, Any] = {"snapshots": 0, "holdout": 0, **options}
    paths: dict[str, Any] = {name: chosen.pop(name) for name in ("sigma_max", "teacher_steps") if name in chosen}
    network = getattr(getattr(model, "denoiser", None), "network", None)
    own_network = {} if network is None or is_registered(network) else {"net": copy.deepcopy(network)}
    if out is not None:  # before any error that suggests --overwrite
        replacing.protected_inputs(Run(Path(out)), data, {**chosen, "init": model})
    earlier = None if out is None or options.get("overwrite") else _earlier_paths(Run(Path(out)), paths)
    objective = as_text({"name": "distillation", "options": paths if earlier is None else earlier})
    data = NoData() if data is None else data
    return launch.train(data, out, init=model, objective=objective, **own_network, **chosen)


def _earlier_paths(run: Run, paths: dict[str, Any]) -> dict[str, Any] | None:
    """The teacher's options that a run was started with, which need not be given again."""
    if not run.wrote(run.record):
        return None
    objective, remedy = parse(str(run.stored()["asked"].get("objective"))), "Choose another place, or pass --overwrite."
    if objective["name"] != "distillation":
        raise InputError(f"{run.folder} holds a run that `distill` did not start. {remedy}")
    if changed := [flag_for(name) for name, value in paths.items() if objective["options"].get(name) != value]:
        raise InputError(f"{run.folder} was started with another {changed[0]}. Remove that flag. {remedy}")
    return objective["options"]
