"""Choosing what the user left open, from the data, the device and the budget. No choice rests on a timing."""

import math
import os
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from sigmaspace import cluster, registry
from sigmaspace.api.model import Model
from sigmaspace.data.codec import Codec
from sigmaspace.data.conditioners.base import LABEL
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.devices import (
    CPU,
    can_compile,
    evaluating,
    find_precision,
    memory,
    nominal_flops,
    require_memory,
    seeded,
)
from sigmaspace.distillation import student
from sigmaspace.distillation.objective import Distillation
from sigmaspace.errors import InputError
from sigmaspace.maths import densities, preconditioning, schedules, weights
from sigmaspace.maths.coupling import changes_coupling
from sigmaspace.maths.denoiser import Denoiser, sigma_range_of
from sigmaspace.maths.objectives import DenoisingLoss, Draws, Objective
from sigmaspace.maths.priors import Isotropic
from sigmaspace.mixture.calibration import can_be_calibrated
from sigmaspace.mixture.parts import MixturePreconditioning, boosted
from sigmaspace.mixture.refitting import refit
from sigmaspace.options.training import TrainOptions
from sigmaspace.reading.for_training import split
from sigmaspace.recipes.design import along_the_ode, log_normal_for, log_normal_with_captions, with_starts
from sigmaspace.tables.model.preconditioning import columns_of
from sigmaspace.tables.training import design as table_design
from sigmaspace.training.building import is_built_in, new_codec, new_model, require_croppable
from sigmaspace.training.fitted_parts import require_savable
from sigmaspace.training.optimizers import NARROWEST, NARROWEST_BESIDE_A_MIXTURE, affordable_block
from sigmaspace.training.settings import Settings, settings_from

DEFAULT_MINUTES = 10.0
HOLDOUT, TABLE_HOLDOUT, MAX_HELD_OUT = 0.02, 0.1, 1000
NOMINAL_STEP_SECONDS, MIN_PASSES_IN_A_STEP = 0.1, 48
# Five minutes on two cores suit a network of this cost. More compute is split evenly between size and examples.
REFERENCE_COMPUTE, REFERENCE_COST = 4.8e13, 8e7
COMPILE_FROM_SECONDS = {"cpu": 1800, "cuda": 480}
BATCH_ELEMENTS = {"cpu": 2**21, "mps": 2**21, "cuda": 2**23}
#: A whole batch is held at once, with its noise and its indices, however small the micro-batch.
BATCH_COPIES, BYTES_FOR_AN_EXAMPLE = 4, 64


def plan(
    source: Source, data: Dataset, options: TrainOptions, device: torch.device, start: Model | None
) -> tuple[Model, Settings]:
    """A model to train, which is new unless there is one to start from, and how to train it."""
    if "label_dropout" in options and not (data.condition_names or (start and LABEL in start.conditioners)):
        raise InputError("The data has no classes or conditions to drop. Give --labels, or remove --label-dropout.")
    budget = {} if "steps" in options else {"minutes": DEFAULT_MINUTES}
    # A table is soon learnt by heart, and so is a series, however many windows it has.
    overfits = bool(data.schema or data.windows)
    holdout = {"holdout": TABLE_HOLDOUT if overfits else HOLDOUT, "most_held_out": MAX_HELD_OUT}
    settings = settings_from(budget, {} if "holdout" in options else holdout, options)
    with seeded(settings["seed"], CPU):
        codec = start.codec if start else new_codec(data, settings)
    require_croppable(data, codec, settings)
    precision = find_precision(settings.get("precision"), device, codec.shape)
    steps, (seconds, compute) = settings.get("steps"), _budget(settings, device, precision)
    # A network far larger than its data only memorises it sooner. A stream may have no end.
    most = 1000 * data.examples.size if isinstance(source, ArraySource) else math.inf
    affordable = min(REFERENCE_COST * math.sqrt(compute / REFERENCE_COMPUTE), most)

    planned: dict[str, Any] = {"precision": precision}
    with seeded(settings["seed"], CPU):
        if model := start:
            adapt(model, source, data, settings_from(settings, planned), device)
            if isinstance(init := settings["init"], str | os.PathLike) and Path(init).exists():
                planned["init"] = Path(init).absolute()
        else:
            training, _ = split(source, codec.format, settings, CPU)
            model, sized = new_model(training, data, codec, settings, affordable, seconds, memory(device))
            planned |= sized
            _require_sound(model, training, settings)
            _set_boost(model, settings)
        network, cost = model.denoiser.get_submodule("network"), model.cost()
    planned |= {"calibrates": True} if can_be_calibrated(model) else {}
    planned |= {"keeps_best": True} if overfits and model.can("denoising") else {}

    passes = 3 + (model.objective.teacher_steps or 0) if isinstance(model.objective, Distillation) else 3
    examples, corrects = compute / (passes * cost), isinstance(model.denoiser.preconditioning, MixturePreconditioning)
    # A small student has far to move, and little to lose.
    gentle = bool(start) and not (not model.can("denoising") and corrects)
    devices = _devices(settings)
    if for_columns := bool(columns_of(model.denoiser)):
        planned["oversamples"] = isinstance(source, ArraySource) and type(model.objective) is DenoisingLoss
        for_each = table_design.batch(len(data) // devices, examples / devices, device)
    else:
        learns_detail = corrects and not model.conditioners.has_captions
        for_each = _batch(examples / devices, cost, codec.shape, device, learns_detail)
    batch = settings.get("batch") or max(for_each * devices, cluster.world_size())
    size = batch * (BATCH_COPIES * 4 * math.prod(codec.shape) + BYTES_FOR_AN_EXAMPLE)
    require_memory(size, device, f"A batch of {batch:,}", "Lower --batch.")
    chosen = {
        "batch": batch,
        "optimizer": "adam" if gentle else "muon",
        "lr": _learning_rate(network, steps or min(examples / batch, 200 * seconds), gentle, corrects),
        "compile": seconds >= COMPILE_FROM_SECONDS.get(device.type, math.inf) and can_compile(device),
    }
    if for_columns and not (start or not model.can("denoising")):
        chosen["lr"] = table_design.learning_rate(batch, len(network.get_parameter("lift.weight")))
        planned |= {} if "ema" in options else {"ema": table_design.EMA}
    # A design that was asked for by name keeps Muon as it was published.
    if corrects or not (settings["paper"] or "preconditioning" in settings):
        narrowest = NARROWEST_BESIDE_A_MIXTURE if corrects else NARROWEST
        block = affordable_block(model, narrowest, 3 * cost * batch / devices)  # each takes the whole update
        planned["muon"] = {"narrowest": narrowest, "block": block}
    return model, settings_from(chosen, settings, planned)


def adapt(start: Model, source: Source, data: Dataset, settings: Settings, device: torch.device) -> None:
    """Make a model that a run starts from ready for it."""
    if can_be_calibrated(start):
        _widen_density(start)
    objective = _objective_for(start, settings.get("objective"))
    seconds, compute = _budget(settings, device, settings["precision"])
    if isinstance(objective, Distillation):
        is_coupled = _is_coupled(start)
        start.objective = None
        _set_boost(start, settings)
        training, _ = split(source, start.codec.format, settings, CPU)
        passes = max(compute / start.cost(), MIN_PASSES_IN_A_STEP * (settings.get("steps") or 0))
        student.prepare(start.to(device), objective, training, settings, passes, seconds, is_coupled)
        return
    if isinstance(source, student.NoData):
        raise InputError("Only `distill` can do without data. Give the data to train on.")

    start.objective = objective
    format = _format_for(start, data, settings)
    start.codec = start.codec.with_format(format)
    if not objective.needs_teacher:  # which is a copy of this model, and must be as it was
        training, _ = split(source, format, settings, CPU)
        refit(start, training, data, settings, seconds)
    if "objective" in settings and _is_coupled(start):
        del start.prior  # torch lets only a module replace a module
        start.prior = Isotropic(start.sigma_data)
        start.saved_sampler = along_the_ode(start.sampler)
    if can_be_calibrated(start):  # what was fitted to the old data is fitted again when the run ends
        start.saved_sampler = with_starts(start.sampler.changed(boost=1.0), sigma_range_of(start.denoiser)[1])
    _set_boost(start, settings)


def _format_for(start: Model, data: Dataset, settings: Settings) -> Codec:
    format = start.codec.format.admitting(data.examples).resizing(data.resample)
    if "bounds" not in settings:
        return format
    if data.schema:
        raise InputError("This model's table has bounds of its own for each column. Remove --bounds.")
    return format.with_limits(data.examples, settings["bounds"])


def _is_coupled(model: Model) -> bool:
    objective = model.objective
    return objective is not None and changes_coupling(objective, model.codec.shape, model.null_condition(1))


def _widen_density(model: Model) -> None:
    """A mixture that was kept, or fitted to few examples, is not exact at high noise levels, so train there too."""
    loss, (_, high) = model.objective, sigma_range_of(model.denoiser)
    narrow = [densities.LogNormal(**one) for one in (log_normal_for(high, True), log_normal_with_captions(high))]
    if isinstance(loss, DenoisingLoss) and loss.density in narrow:
        model.objective = DenoisingLoss(densities.LogNormal(**log_normal_for(high, False)), loss.weight)


def _budget(settings: Settings, device: torch.device, precision: str) -> tuple[float, float]:
    """The nominal seconds and operations."""
    minutes = settings.get("minutes")
    seconds = 60 * minutes if minutes else NOMINAL_STEP_SECONDS * (settings.get("steps") or 0)
    return seconds, nominal_flops(device, precision) * seconds * _devices(settings)


def _devices(settings: Settings) -> int:
    """How many devices to plan for. A budget in steps gives one plan for any count of processes."""
    return cluster.world_size() if settings.get("minutes") else 1


def _set_boost(model: Model, settings: Settings) -> None:
    if boost := settings.get("boost"):
        boosted(model.denoiser, boost)  # which refuses a model that has no mixture
        model.saved_sampler = model.saved_sampler.changed(boost=boost)


def _objective_for(model: Model, choice: Any) -> Objective:
    """An imported checkpoint names no objective. Most were trained on the plain error of their own output."""
    denoiser, schedule, own = cast(Denoiser, model.denoiser), model.schedule, model.objective
    if own is not None and choice is None:
        return own
    if not isinstance(own, DenoisingLoss):
        even = isinstance(schedule, schedules.Table | schedules.Flow)
        density = densities.Uniform(schedule) if schedule and even else densities.LogUniform(*denoiser.sigma_range)
        edm = isinstance(denoiser.preconditioning, preconditioning.EDM)
        weight = weights.SNR() if isinstance(schedule, schedules.VE) else weights.Native(denoiser.preconditioning)
        own = DenoisingLoss(densities.LogNormal() if edm else density, weight)
    sigma_min, sigma_max = denoiser.sigma_range
    context: dict[str, Any] = {
        "schedule": schedule,
        "preconditioning": denoiser.preconditioning,
        "support": model.codec.support,
    }
    context |= {"density": own.density, "weight": own.weight, "sigma_min": sigma_min, "sigma_max": sigma_max}
    return registry.create("objective", choice or own, **context)


def _require_sound(model: Model, training: Source, settings: Settings) -> None:
    """Options that are each allowed may not fit together, or the data. A user's own code keeps its traceback."""
    objective = cast(Objective, model.objective)
    if objective.needs_teacher:
        raise InputError(f"The objective {type(objective).__name__} needs a teacher. Name a model with --init.")
    if any(name in settings for name in ("codec", "conditioner", "prior", "preconditioning")):
        require_savable(model, training)
    if not is_built_in(settings.get("net")) or not type(objective).__module__.startswith("sigmaspace."):
        return
    y, remedy = torch.zeros(1, *model.codec.shape), "Check the options of --net and of the model's other flags."
    try:
        with torch.no_grad(), evaluating(model):
            objective(model.denoiser, y, Draws.like(y, torch.Generator()), **model.null_condition(1))
    except (ArithmeticError, LookupError, RuntimeError) as error:
        raise InputError(f"The loss cannot be computed with these choices: {error}. {remedy}") from error


def _batch(examples: float, cost: float, shape: tuple[int, ...], device: torch.device, learns_detail: bool) -> int:
    """One device's share: a power of two that leaves a few thousand steps and outweighs a step's overhead.

    Large examples need fewer. So does a network that only `learns_detail`, of which one example holds much.
    """
    wanted = max(examples / 2500, 3.2e9 / cost, 8) / (2.5 if learns_detail else 1)
    wanted = min(wanted, 256 if device.type == "cpu" else 512)
    fits = max(BATCH_ELEMENTS[device.type] // math.prod(shape), 1)
    return min(2 ** round(math.log2(wanted)), 2 ** int(math.log2(fits)))


def _learning_rate(network: nn.Module, steps: float, fine_tuning: bool, corrects: bool) -> float:
    """Lower for larger networks, for longer runs, and for weights that are already good."""
    size = sum(parameter.numel() for parameter in network.parameters())
    most = 4 if corrects else 1  # a correction starts near its target, and bears a higher rate
    rate = (4e-4 if fine_tuning else 4e-3) * min(4e5 / size, most) ** 0.25 * min(3000 / steps, most) ** 0.25
    return float(f"{rate * getattr(network, 'learning_rate_scale', 1.0):.2g}")
