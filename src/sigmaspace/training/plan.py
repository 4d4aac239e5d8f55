"""Choosing what the user left open, from the data, the device and the budget. No choice rests on a timing."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from sigmaspace import registry
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.statistics import principal_std, spread_out
from sigmaspace.devices import can_compile, evaluating, find_precision, nominal_flops, seeded
from sigmaspace.errors import InputError
from sigmaspace.maths import recipes
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.learned import Learned
from sigmaspace.maths.support import FourierFeatures
from sigmaspace.models.model import Model
from sigmaspace.networks import sizing
from sigmaspace.training.options import Options

DEFAULT_MINUTES = 10.0
NOMINAL_STEP_SECONDS = 0.1
# Five minutes on two cores suit a network of this cost. More compute is split evenly between size and examples.
REFERENCE_COMPUTE, REFERENCE_COST = 4.8e13, 8e7
COMPILE_FROM_SECONDS = {"cpu": 1800, "cuda": 480}
BATCH_ELEMENTS = {"cpu": 2**21, "mps": 2**21, "cuda": 2**23}
# 8-bit pictures gain nothing visible from sampling below this level, which is about three grey levels.
FINEST_VISIBLE = 0.02


@dataclass(frozen=True)
class Settings:
    """How a run is optimised. Its first launch fixes these."""

    recipe: str
    minutes: float | None
    steps: int | None
    seed: int
    batch: int
    optimiser: str
    lr: float
    ema: float
    label_dropout: float
    precision: str
    compile: bool


def plan(data: Dataset, options: Options, device: torch.device) -> tuple[Model, Settings]:
    """An untrained model, and how to train it."""
    if options.label_dropout is not None and not data.classes:
        raise InputError("The data has no classes, so there are no labels to drop. Give --labels, or leave that out.")
    codec = _codec(data, options)
    precision = find_precision(options.precision, device, codec.shape)
    minutes = None if options.steps else options.minutes or DEFAULT_MINUTES
    seconds = 60 * minutes if minutes else NOMINAL_STEP_SECONDS * (options.steps or 0)
    compute = nominal_flops(device, precision) * seconds
    # A network far larger than its data only learns it by heart sooner.
    affordable = min(REFERENCE_COST * math.sqrt(compute / REFERENCE_COMPUTE), 1000 * data.examples.size)
    recipe, seed = options.recipe or "edm", options.seed or 0
    with seeded(seed, torch.device("cpu")):
        model = _model(data, codec, recipe, options, affordable)
        network = model.denoiser.get_submodule("network")
        with evaluating(network):
            cost = sizing.cost(network, codec.shape)
    examples = compute / (3 * cost)
    batch = options.batch or _batch(examples, cost, codec, device)
    optimiser = options.optimiser or "muon"
    repays_compiling = seconds >= COMPILE_FROM_SECONDS.get(device.type, math.inf) and can_compile(device)
    return model, Settings(
        recipe=recipe,
        minutes=minutes,
        steps=options.steps,
        seed=seed,
        batch=batch,
        optimiser=optimiser,
        lr=options.lr or _learning_rate(network, options.steps or min(examples / batch, 200 * seconds)),
        ema=0.05 if options.ema is None else options.ema,
        label_dropout=0.1 if options.label_dropout is None else options.label_dropout,
        precision=precision,
        compile=repays_compiling if options.compile is None else options.compile,
    )


def _codec(data: Dataset, options: Options) -> Codec:
    mean, std = (None if value is None else np.ravel(value).tolist() for value in (options.mean, options.std))
    if options.paper and data.examples.dtype == np.uint8:
        mean, std = mean or [127.5], std or [127.5 / 2]  # pixels in [-1, 1]
    return Codec.fit(data.examples, data.channel_axis or options.channel_axis, mean=mean, std=std)


def _model(data: Dataset, codec: Codec, recipe: str, options: Options, flops: float) -> Model:
    top = None if options.paper else recipes.top_level(principal_std(codec.encode(spread_out(data.examples, 1024))))
    overrides = ("schedule", "preconditioning", "density", "weight", "timesteps", "sigma_min", "sigma_max")
    design = recipes.design(
        recipe,
        top,
        finest=FINEST_VISIBLE if codec.dtype == "uint8" and len(codec.shape) > 1 else 0.0,
        support=codec.support,
        **{name: getattr(options, name) for name in overrides},
    )
    noise_span = design.preconditioning.c_noise(torch.tensor(design.sigma_range, dtype=torch.float64)).tolist()
    features = FourierFeatures(codec.support) if recipe == "vdm" and codec.bounds else None
    maps = features.per_channel * codec.shape[0] if features else 0
    network = _network(options.net, codec.shape, flops, classes=len(data.classes), noise_span=noise_span, maps=maps)
    span = design.schedule if isinstance(design.schedule, Learned) else design.sigma_range
    return Model(
        Denoiser(network, design.preconditioning, span, features if _takes(network, "maps") else None),
        codec,
        classes=data.classes,
        sampler=design.sampler.changed(solver=options.solver, grid=_grid(options.grid, design)),
        paper_sampler=design.paper_sampler,
        schedule=design.schedule,
        objective=design.objective,
    )


def _grid(choice: Any, design: recipes.Design) -> Any:
    return choice and registry.create("grid", choice, schedule=design.schedule)


def _network(choice: str | nn.Module | None, shape: tuple[int, ...], flops: float, **context: Any) -> nn.Module:
    if isinstance(choice, nn.Module):
        network = choice
    else:
        wanted = registry.parse(choice or ("mlp" if len(shape) == 1 else "unet"))
        wanted["options"] = sizing.suggest(wanted["name"], shape, flops) | wanted["options"]
        network = registry.create("network", wanted, shape=shape, **context)
    if context["classes"] and not _takes(network, "label"):
        raise InputError(
            f"The data has classes, but {type(network).__name__}.forward takes no `label`. Add it, or use --no-classes."
        )
    return network


def _takes(network: nn.Module, name: str) -> bool:
    parameters = inspect.signature(network.forward).parameters.values()
    return any(entry.name == name or entry.kind is entry.VAR_KEYWORD for entry in parameters)


def _batch(examples: float, cost: float, codec: Codec, device: torch.device) -> int:
    """A power of two that leaves a few thousand steps, outweighs a step's overhead, and fits in memory."""
    wanted = min(max(examples / 2500, 3.2e9 / cost, 8), 256 if device.type == "cpu" else 512)
    fits = max(BATCH_ELEMENTS[device.type] // math.prod(codec.shape), 1)
    return min(2 ** round(math.log2(wanted)), 2 ** int(math.log2(fits)))


def _learning_rate(network: nn.Module, steps: float) -> float:
    """Lower for larger networks and for longer runs."""
    size = sum(parameter.numel() for parameter in network.parameters())
    rate = 4e-3 * min(4e5 / size, 1) ** 0.25 * min(3000 / steps, 1) ** 0.25
    return float(f"{rate * getattr(network, 'learning_rate_scale', 1.0):.2g}")
