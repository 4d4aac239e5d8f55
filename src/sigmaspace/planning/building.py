"""Building a new model for a task: its design, its fitted parts and its network."""

import inspect
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from sigmaspace import registry
from sigmaspace.data.codec import SIGMA_DATA
from sigmaspace.data.conditioners.base import LABEL, TOKENS
from sigmaspace.devices import CPU, evaluating, memory
from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import EXTRA_INPUTS, Condition, Denoiser
from sigmaspace.maths.objectives import Objective
from sigmaspace.maths.preconditioning import Operator, Preconditioning
from sigmaspace.maths.schedules import Learned
from sigmaspace.maths.support import FourierFeatures
from sigmaspace.modality import Modality
from sigmaspace.model.base import BaseModel
from sigmaspace.networks import sizing
from sigmaspace.networks.allowance import Allowance
from sigmaspace.planning.adapting import require_noise_maps, require_pairable
from sigmaspace.planning.savable import require_savable
from sigmaspace.recipes.design import Design
from sigmaspace.training.defaults import Defaults
from sigmaspace.training.memory import BYTES_PER_PARAMETER
from sigmaspace.training.networks import is_built_in
from sigmaspace.training.task import Task

Model = TypeVar("Model", bound=BaseModel)

#: The options that may give a part of the user's own which is fitted to the data.
FITTED_OPTIONS = ("codec", "conditioner", "prior", "preconditioning")
#: A network that is differentiated in the noise level embeds it with frequencies this many times lower.
SMOOTHING = 10
#: How to do without an input that a network does not take.
REMEDIES = {LABEL: "use --no-classes", TOKENS: "use --net unet, dit or mlp"}


def new_model(model_class: type[Model], task: Task, modality: Modality) -> tuple[Model, dict[str, str]]:
    """An untrained model, and those of its parts that were sized for the budget, as their flags would spell them."""
    defaults = modality.defaults()
    design = defaults.design(task)
    preconditioning = design.preconditioning
    if isinstance(preconditioning, Operator):
        preconditioning = defaults.fitted(preconditioning, task)
    prior = defaults.prior(task, design, getattr(preconditioning, "sigma_data", SIGMA_DATA))
    denoiser, sized_network = _denoiser(task, design, preconditioning, defaults)

    grid = registry.create("grid", task.options.get("grid"), schedule=design.schedule)
    model = model_class(
        denoiser,
        task.codec,
        conditioners=task.conditioners,
        prior=prior,
        sampler=design.sampler.changed(solver=task.options.get("solver"), grid=grid),
        paper_sampler=design.paper_sampler,
        schedule=design.schedule,
        objective=design.objective,
        coupling=design.coupling,
        modality=modality,
    )
    _require_sound(model, task)
    return model, defaults.sized_parts(model) | sized_network


def _denoiser(
    task: Task, design: Design, preconditioning: Preconditioning, defaults: Defaults
) -> tuple[Denoiser, dict[str, str]]:
    conditions = task.conditioners.arguments({}, 1, CPU)
    extra_channels = _extra_channels(preconditioning, task.typical_examples[:1], conditions)
    extra_inputs = _extra_inputs(design.objective, task.codec.shape)
    features = None
    if task.options["recipe"] == "vdm" and task.codec.support.width:
        features = FourierFeatures(task.codec.support)

    network = task.options.get("net")
    sized = {}
    if not isinstance(network, nn.Module):
        default = defaults.network(task, preconditioning)
        choice = _network_choice(network, default.name)
        suggested = sizing.suggested_options(choice["name"], defaults.workload(task, preconditioning))
        choice["options"] = suggested | choice["options"]
        context = _context(task, conditions, extra_channels, features) | dict(default.context)
        for name, width in extra_inputs.items():
            context[name] += width
        context["noise_span"] = _noise_span(design, preconditioning)
        network = _network(choice, context, memory(task.compute.device))
        sized["net"] = registry.as_text(choice)

    _require_inputs(network, conditions, extra_channels)
    require_noise_maps(design.objective, preconditioning, network)
    for name in extra_inputs:
        if not _takes(network, name):
            raise InputError(
                f"{type(network).__name__}.forward takes no `{name}`, which the objective passes it. Add it."
            )
    if not _takes(network, "maps"):
        features = None
    span = design.schedule if isinstance(design.schedule, Learned) else design.sigma_range
    return Denoiser(network, preconditioning, span, features), sized


def _network_choice(given: str | None, default: str) -> dict[str, Any]:
    """A user who names the default network keeps those of its options that they do not change."""
    usual = registry.parse(default)
    choice = registry.parse(given or default)
    if choice["name"] == usual["name"]:
        choice["options"] = usual["options"] | choice["options"]
    return choice


def _noise_span(design: Design, preconditioning: Preconditioning) -> list[float]:
    """The range of c_noise that a built-in network spreads its Fourier features over."""
    low, high = preconditioning.c_noise(torch.tensor(design.sigma_range, dtype=torch.float64)).tolist()
    if design.objective.differentiates_network:
        high = low + SMOOTHING * (high - low)
    return [low, high]


def _extra_inputs(objective: Objective, shape: tuple[int, ...]) -> dict[str, int]:
    """How much wider the objective makes each of the network's arguments."""
    widths = objective.extra_inputs(shape)
    return {EXTRA_INPUTS[name]: width for name, width in widths.items() if name in EXTRA_INPUTS}


def _extra_channels(preconditioning: Preconditioning, x: Tensor, conditions: Condition) -> int:
    """How many more channels than x has the preconditioning gives the network."""
    if not isinstance(preconditioning, Operator):
        return 0
    sigma = torch.ones(1)
    skip = preconditioning.skip(x, sigma, **conditions)
    return preconditioning.network_input(x, skip, sigma).shape[1] - x.shape[1]


def _context(
    task: Task, conditions: Condition, extra_channels: int, features: FourierFeatures | None
) -> dict[str, Any]:
    """The sizes of a network's inputs, from the null `conditions` of one example."""
    shape = task.codec.shape
    context: dict[str, Any] = {"shape": shape, "classes": 0, "maps": extra_channels, "values": 0}
    if "label" in conditions:
        context["classes"] = int(conditions["label"])  # the null label comes after the last class
    for name in ("maps", "values"):
        if name in conditions:
            context[name] += conditions[name].shape[1]
    if features:
        context["maps"] += features.per_channel * shape[0]
    if TOKENS in conditions:
        context["token_width"] = conditions[TOKENS].shape[-1] - 1  # the last channel marks the padding
    return context


def _network(choice: dict[str, Any], context: dict[str, Any], memory_bytes: int) -> nn.Module:
    refusal = f"The network {registry.spell(choice)} is too large to train in this memory. Choose a smaller --net."

    def build(device: str) -> nn.Module:
        with torch.device(device), Allowance(memory_bytes / BYTES_PER_PARAMETER, refusal):
            return registry.create("network", choice, **context)

    # Ours can be measured without any values. A user's may need them, and is stopped as it is built.
    if is_built_in(choice["name"]):
        build("meta")
    return build("cpu")


def _require_inputs(network: nn.Module, conditions: Condition, extra_channels: int) -> None:
    needed = list(conditions)
    if extra_channels:
        needed.append("maps")
    for name in needed:
        if not _takes(network, name):
            remedy = REMEDIES.get(name, "train without --condition and --augment")
            raise InputError(
                f"{type(network).__name__}.forward takes no `{name}`, which this model needs. Add it, or {remedy}."
            )


def _takes(network: nn.Module, name: str) -> bool:
    parameters = inspect.signature(network.forward).parameters.values()
    return any(parameter.name == name or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _require_sound(model: BaseModel, task: Task) -> None:
    """Options that are each allowed may not fit together, or the data."""
    objective = cast(Objective, model.objective)
    if objective.needs_teacher:
        raise InputError(f"The objective {type(objective).__name__} needs a teacher. Name a model with --init.")
    require_pairable(model, task)
    if any(name in task.options for name in FITTED_OPTIONS):
        require_savable(model, task.training)
    is_all_ours = is_built_in(task.options.get("net")) and registry.is_ours(objective)
    if not is_all_ours:  # an error in a user's own code comes in training, with its traceback
        return
    y = torch.zeros(1, *model.codec.shape)
    try:
        with torch.no_grad(), evaluating(model):
            objective(model.denoiser, y, objective.draw(y, torch.Generator()), **model.null_condition(1))
    except (ArithmeticError, LookupError, RuntimeError) as error:
        raise InputError(
            f"The loss cannot be computed with these choices: {error}. "
            "Check the options of --net and of the model's other flags."
        ) from error
