"""Choosing what the user left open, from the data, the device and the budget. No choice rests on a timing."""

import inspect
import math
from collections import Counter
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from sigmaspace import cluster, registry
from sigmaspace.data.codec import Codec
from sigmaspace.data.dataset import Dataset, parse_size
from sigmaspace.data.given import Given
from sigmaspace.data.layout import axis_of_units, cut
from sigmaspace.data.statistics import principal_std, spread_out
from sigmaspace.devices import can_compile, evaluating, find_precision, memory, nominal_flops, require_memory, seeded
from sigmaspace.errors import InputError
from sigmaspace.maths import densities, preconditioning, schedules, weights
from sigmaspace.maths.denoiser import Denoiser
from sigmaspace.maths.objectives import DenoisingLoss, Draws
from sigmaspace.maths.schedules import Learned
from sigmaspace.maths.support import FourierFeatures
from sigmaspace.models.model import Model
from sigmaspace.networks import sizing
from sigmaspace.networks.allowance import Allowance
from sigmaspace.recipes import design as recipes
from sigmaspace.training.augmentation import DESCRIPTION
from sigmaspace.training.memory import BYTES_FOR_A_PARAMETER
from sigmaspace.training.options import Options
from sigmaspace.training.settings import MOST_HELD_OUT, Settings

DEFAULT_MINUTES = 10.0
NETWORKS = ("unet", "dit", "mlp")
NOMINAL_STEP_SECONDS = 0.1
# Five minutes on two cores suit a network of this cost. More compute is split evenly between size and examples.
REFERENCE_COMPUTE, REFERENCE_COST = 4.8e13, 8e7
COMPILE_FROM_SECONDS = {"cpu": 1800, "cuda": 480}
BATCH_ELEMENTS = {"cpu": 2**21, "mps": 2**21, "cuda": 2**23}
#: A whole batch is held at once, with its noise and its indices, however small the micro-batch.
BATCH_COPIES, BYTES_FOR_AN_EXAMPLE = 4, 64
# 8-bit pictures gain nothing visible from sampling below this level, which is about three grey levels.
FINEST_VISIBLE = 0.02


def plan(data: Dataset, options: Options, device: torch.device, start: Model | None) -> tuple[Model, Settings]:
    """A model to train, which is new unless there is one to start from, and how to train it."""
    if options.label_dropout is not None and not (data.classes or data.given):
        raise InputError("The data has no classes, so there are no labels to drop. Give --labels, or leave that out.")
    codec = start.codec if start else _codec(data, options)
    _require_croppable(data, codec, options)
    precision = find_precision(options.precision, device, codec.shape)
    minutes = None if options.steps else options.minutes or DEFAULT_MINUTES
    seconds = 60 * minutes if minutes else NOMINAL_STEP_SECONDS * (options.steps or 0)
    # A budget in steps gives one plan for any count of processes.
    compute = nominal_flops(device, precision) * seconds * (cluster.world_size() if minutes else 1)
    # A network far larger than its data only learns it by heart sooner.
    affordable = min(REFERENCE_COST * math.sqrt(compute / REFERENCE_COMPUTE), 1000 * data.examples.size)
    recipe, seed = "from --init" if start else options.recipe or "edm", options.seed or 0
    with seeded(seed, torch.device("cpu")):
        model = _trainable(start) if start else _model(data, codec, recipe, options, affordable, memory(device))
        if not start and _is_ours(options.net):
            _require_computable(model)
        network, cost = model.denoiser.get_submodule("network"), model.cost()
    examples = compute / (3 * cost)
    batch = options.batch or max(_batch(examples, cost, codec, device), cluster.world_size())
    size = batch * (BATCH_COPIES * 4 * math.prod(codec.shape) + BYTES_FOR_AN_EXAMPLE)
    require_memory(size, device, f"A batch of {batch:,}", "Lower --batch.")
    rate = _learning_rate(network, options.steps or min(examples / batch, 200 * seconds), fine_tuning=bool(start))
    repays_compiling = seconds >= COMPILE_FROM_SECONDS.get(device.type, math.inf) and can_compile(device)
    return model, Settings(
        recipe=recipe,
        minutes=minutes,
        steps=options.steps,
        seed=seed,
        batch=batch,
        optimiser=options.optimiser or ("adam" if start else "muon"),
        lr=options.lr or rate,
        ema=0.05 if options.ema is None else options.ema,
        label_dropout=0.1 if options.label_dropout is None else options.label_dropout,
        precision=precision,
        compile=repays_compiling if options.compile is None else options.compile,
        flip=bool(options.flip),
        augment=options.augment or 0.0,
        holdout=0.02 if options.holdout is None else options.holdout,
        most_held_out=MOST_HELD_OUT if options.holdout is None else None,
        snapshots=16 if options.snapshots is None else options.snapshots,
    )


def _codec(data: Dataset, options: Options) -> Codec:
    mean, std = (None if value is None else np.ravel(value).tolist() for value in (options.mean, options.std))
    if options.paper and data.examples.dtype == np.uint8:
        mean, std = mean or [127.5], std or [127.5 / 2]  # pixels in [-1, 1]
    axis = data.channel_axis or options.channel_axis or _guessed_axis(data, options)
    values: dict[str, Any] = {"mean": mean, "std": std, "bounds": options.bounds, "discrete": options.discrete}
    codec = Codec.fit(data.examples, axis, names=data.names, whole=data.whole, **values).resizing(data.resample)
    if (crop := parse_size(options.crop)) and len(codec.shape) > 1:
        channels, *size = codec.shape
        sides = crop if len(size) == 2 else [crop[0]] * len(size)
        return replace(codec, shape=(channels, *sides))
    return codec


def _guessed_axis(data: Dataset, options: Options) -> str | None:
    """None where the options show that pictures are meant, or a network of the user's own may expect them."""
    pictures = options.flip or options.augment or options.crop or options.mean is not None or options.std is not None
    return None if pictures or not _is_ours(options.net) else axis_of_units(data.examples)


def _is_ours(network: str | nn.Module | None) -> bool:
    return not network or (isinstance(network, str) and registry.parse(network)["name"] in NETWORKS)


def _require_croppable(data: Dataset, codec: Codec, options: Options) -> None:
    rank, whole = len(codec.shape) - 1, data.examples.shape[1:]
    if ((options.crop or options.flip) and not rank) or (options.augment and rank != 2):
        raise InputError(f"Examples of shape {whole} cannot be cropped, flipped or augmented so. Leave that out.")
    if len(whole) != len(codec.data_shape) or (np.array(codec.data_shape) > whole).any():
        raise InputError(f"Examples of shape {whole} hold no crop of shape {codec.data_shape}. Lower --crop.")


def _trainable(model: Model) -> Model:
    """An imported checkpoint names no objective. Most were trained on their own output's plain error."""
    if model.objective is None:
        denoiser, schedule = cast(Denoiser, model.denoiser), model.schedule
        even = isinstance(schedule, schedules.Table | schedules.Flow)
        density = densities.Uniform(schedule) if schedule and even else densities.LogUniform(*denoiser.sigma_range)
        edm = isinstance(denoiser.preconditioning, preconditioning.EDM)
        weight = weights.SNR() if isinstance(schedule, schedules.VE) else weights.Native(denoiser.preconditioning)
        model.objective = DenoisingLoss(densities.LogNormal() if edm else density, weight)
    return model


def _model(data: Dataset, codec: Codec, recipe: str, options: Options, flops: float, room: int) -> Model:
    rows = spread_out(data.examples, 1024)
    crops = cut(
        data.examples, rows, codec.data_shape, np.random.default_rng(0).random((len(rows), data.examples.ndim - 1))
    )
    if not (y := codec.encode(crops)).square().sum().isfinite():
        raise InputError("With this --mean and --std, the standardised data overflows. Check them, or leave them out.")
    top = None if options.paper else recipes.top_level(principal_std(y))
    overrides = ("schedule", "preconditioning", "density", "weight", "timesteps", "sigma_min", "sigma_max")
    design = recipes.design(
        recipe,
        top,
        finest=_finest_visible(codec),
        support=codec.support,
        **{name: getattr(options, name) for name in overrides},
    )
    noise_span = design.preconditioning.c_noise(torch.tensor(design.sigma_range, dtype=torch.float64)).tolist()
    given = None
    if known := data.given:
        # A condition is never sampled, and may be asked for between or beyond the values that were seen.
        axis = known.channel_axis or _guessed_axis(known, options)
        plain = Codec.fit(known.examples, axis, names=known.names, bounds=(None, None), discrete=False)
        given = Given(plain.resizing(known.resample), codec.shape[1:])
    inputs = Counter({"values": DESCRIPTION * bool(options.augment)}) + Counter(
        {given.name: given.width} if given else {}
    )
    features = FourierFeatures(codec.support) if recipe == "vdm" and codec.bounds else None
    maps = inputs["maps"] + (features.per_channel * codec.shape[0] if features else 0)
    context = {"classes": len(data.classes), "noise_span": noise_span, "maps": maps, "values": inputs["values"]}
    network = _network(options.net, codec.shape, flops, room, pixelwise=recipe == "vdm", **context)
    for name in [*inputs, *(["label"] if data.classes else [])]:
        if not _takes(network, name):
            remedy = "use --no-classes" if name == "label" else "leave out --given and --augment"
            raise InputError(
                f"{type(network).__name__}.forward takes no `{name}`, which this data needs. Add it, or {remedy}."
            )
    if options.augment and inputs["values"] == DESCRIPTION and _requires(network, "values"):
        raise InputError(f"Sampling passes no augmentation, so {type(network).__name__}.forward needs `values=None`.")
    span = design.schedule if isinstance(design.schedule, Learned) else design.sigma_range
    return Model(
        Denoiser(network, design.preconditioning, span, features if _takes(network, "maps") else None),
        codec,
        classes=data.classes,
        given=given,
        sampler=design.sampler.changed(solver=options.solver, grid=_grid(options.grid, design)),
        paper_sampler=design.paper_sampler,
        schedule=design.schedule,
        objective=design.objective,
    )


@torch.no_grad()
def _require_computable(model: Model) -> None:
    """Options that are each allowed may not fit together, or the data. A user's own network keeps its traceback."""
    y, remedy = torch.zeros(1, *model.codec.shape), "Check the options of --net and of the design's other flags."
    try:
        with evaluating(model):
            model.objective(model.denoiser, y, Draws.like(y, torch.Generator()), **model.null_condition(1))
    except (ArithmeticError, LookupError, RuntimeError) as error:
        raise InputError(f"The loss cannot be computed with these choices: {error}. {remedy}") from error


def _finest_visible(codec: Codec) -> float:
    """The noise level at which sampling may stop, for pictures. Neighbouring labels must stay well apart."""
    if codec.dtype != "uint8" or len(codec.shape) == 1:
        return 0.0
    spacings = [row[1] - row[0] for row in codec.discrete.places if len(row) > 1] if codec.discrete else []
    return min([FINEST_VISIBLE, *(spacing / max(codec.scale) / 4 for spacing in spacings)])


def _grid(choice: Any, design: recipes.Design) -> Any:
    return choice and registry.create("grid", choice, schedule=design.schedule)


def _network(
    choice: str | nn.Module | None, shape: tuple[int, ...], flops: float, room: int, pixelwise: bool, **context: Any
) -> nn.Module:
    if isinstance(choice, nn.Module):
        return choice
    wanted = registry.parse(choice or ("mlp" if len(shape) == 1 else "unet"))
    wanted["options"] = sizing.suggest(wanted["name"], shape, flops, pixelwise) | wanted["options"]
    refusal = f"The network {registry.spell(wanted)} is too large to train in this memory. Choose a smaller --net."
    # Ours can be sized without any values. One of a user's own may need them, and is stopped as it is built.
    for place in ["meta"] * (wanted["name"] in NETWORKS) + ["cpu"]:
        with torch.device(place), Allowance(room / BYTES_FOR_A_PARAMETER, refusal):
            network = registry.create("network", wanted, shape=shape, **context)
    return network


def _takes(network: nn.Module, name: str) -> bool:
    parameters = inspect.signature(network.forward).parameters.values()
    return any(entry.name == name or entry.kind is entry.VAR_KEYWORD for entry in parameters)


def _requires(network: nn.Module, name: str) -> bool:
    entry = inspect.signature(network.forward).parameters.get(name)
    return entry is not None and entry.default is entry.empty


def _batch(examples: float, cost: float, codec: Codec, device: torch.device) -> int:
    """A power of two that leaves a few thousand steps and outweighs a step's overhead. Large examples need fewer."""
    wanted = min(max(examples / 2500, 3.2e9 / cost, 8), 256 if device.type == "cpu" else 512)
    fits = max(BATCH_ELEMENTS[device.type] // math.prod(codec.shape), 1)
    return min(2 ** round(math.log2(wanted)), 2 ** int(math.log2(fits)))


def _learning_rate(network: nn.Module, steps: float, fine_tuning: bool) -> float:
    """Lower for larger networks, for longer runs, and for weights that are already good."""
    size = sum(parameter.numel() for parameter in network.parameters())
    rate = (4e-4 if fine_tuning else 4e-3) * min(4e5 / size, 1) ** 0.25 * min(3000 / steps, 1) ** 0.25
    return float(f"{rate * getattr(network, 'learning_rate_scale', 1.0):.2g}")
