"""`distill`: a model that samples in one or two steps."""

import copy
import os
from typing import Any, Unpack

from sigmaspace.models.model import Model
from sigmaspace.options.declaration import accepts
from sigmaspace.options.distilling import DistillOptions
from sigmaspace.registry import as_text, is_registered
from sigmaspace.training.launch import train
from sigmaspace.training.student import NoData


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
    paths = {name: chosen.pop(name) for name in ("sigma_max", "teacher_steps") if name in chosen}
    network = getattr(getattr(model, "denoiser", None), "network", None)
    own_network = {} if network is None or is_registered(network) else {"net": copy.deepcopy(network)}
    objective = as_text({"name": "distillation", "options": paths})
    return train(NoData() if data is None else data, out, init=model, objective=objective, **own_network, **chosen)
