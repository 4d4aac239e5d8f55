"""The studies by name, and which of them suit the models."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sigmaspace.errors import InputError
from sigmaspace.model.base import BaseModel
from sigmaspace.model.identity import same_codec
from sigmaspace.studies import bounds, convergence, flows, processes, quality
from sigmaspace.studies.figures import Chart
from sigmaspace.studies.subject import Subject


class Study(NamedTuple):
    """`evaluations` is roughly what it spends on each sample of each model. It `compares` if it takes several.

    One that `adds_noise` as it samples does not suit a model whose noise was paired with its data.
    """

    run: Callable[[Sequence[Subject]], Chart]
    evaluations: int
    compares: bool = True
    adds_noise: bool = False


def _of_one_model(run: Callable[[Subject], Chart], evaluations: int, adds_noise: bool = False) -> Study:
    return Study(lambda subjects: run(subjects[0]), evaluations, compares=False, adds_noise=adds_noise)


STUDIES = {
    "schedules": Study(processes.schedules, 0),
    "paths": _of_one_model(processes.paths, 2),
    "decay": _of_one_model(lambda _: convergence.decay(), 0),
    "solvers": _of_one_model(convergence.solvers, 177),
    "rho": _of_one_model(convergence.rho, 100),
    "loss": Study(quality.loss, 32),
    "terms": Study(bounds.terms, 0),
    "steps": Study(bounds.steps, 0),
    "quality": Study(quality.quality, 75),
    "flows": Study(flows.flows, 95),
    "churn": _of_one_model(quality.churn, 527, adds_noise=True),
    "drift": _of_one_model(quality.drift, 256, adds_noise=True),
}
#: These can compare models whose codecs differ, and whose noise levels therefore mean different things.
ACROSS_CODECS = {"schedules", "quality"}


def choose_studies(only: Sequence[str] | None, models: Sequence[BaseModel], has_data: bool) -> list[str]:
    """The names in `only`, or else those of all the studies that take this many models."""
    first, *others = models
    suitable = [name for name, study in STUDIES.items() if study.compares or not others]
    by_default = [name for name in suitable if first.can("fresh noise") or not STUDIES[name].adds_noise]
    chosen = list(dict.fromkeys(only or by_default))
    for name in chosen:
        if name not in STUDIES:
            raise InputError(f"There is no study named '{name}'. Choose from: {', '.join(STUDIES)}.")
        if name not in suitable:
            raise InputError(f"The study '{name}' takes one model, and there are {len(models)}.")
        if STUDIES[name].adds_noise:
            first.require("fresh noise", f"The study '{name}'", "Leave it out of --only.")
    if others and not has_data:
        raise InputError("Models are compared on data. Give some, best held out from their training (--data).")
    if not all(same_codec(other, first) for other in others) and not ACROSS_CODECS.issuperset(chosen):
        raise InputError("These models standardise data differently, so their noise levels differ. Use --only quality.")
    return chosen
