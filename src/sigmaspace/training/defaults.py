"""`Defaults`: what a run chooses where the user does not. A kind of data overrides the choices that differ for it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from sigmaspace import registry
from sigmaspace.data.conditioners import Learned
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import Source
from sigmaspace.data.statistics import spread_out
from sigmaspace.devices import CPU
from sigmaspace.errors import notify
from sigmaspace.maths.coupling import changes_coupling
from sigmaspace.maths.objectives import Objective
from sigmaspace.maths.preconditioning import Operator, Preconditioning
from sigmaspace.maths.priors import Prior
from sigmaspace.model.base import BaseModel
from sigmaspace.networks.sizing import Workload
from sigmaspace.recipes.design import RECIPES, Design, Overrides, Tailoring, design
from sigmaspace.training.batches import encoded, for_fitting
from sigmaspace.training.hooks import Hook
from sigmaspace.training.muon import MUON_MIN_WIDTH
from sigmaspace.training.networks import takes_noise_maps
from sigmaspace.training.plan import Plan
from sigmaspace.training.randomising import Transform
from sigmaspace.training.task import Task
from sigmaspace.training.trainer import Trainer

FittedPart = TypeVar("FittedPart", bound=Operator | Prior)

#: A preconditioning or a prior is fitted to at most this many examples, and is fitted again to no fewer than these.
MAX_EXAMPLES_TO_FIT = 16384
MIN_EXAMPLES_TO_REFIT = 32

#: A batch leaves about this many steps, and has at least these FLOPs, which outweigh a step's overhead.
TARGET_STEPS = 2500
MIN_BATCH_FLOPS = 3.2e9
MIN_BATCH = 8
MAX_BATCH = {"cpu": 256, "mps": 512, "cuda": 512}
#: Where the noise of the gradient limits what a small network learns, a batch may be this large.
MAX_LARGE_BATCH = 1024
MAX_BATCH_ELEMENTS = {"cpu": 2**21, "mps": 2**21, "cuda": 2**23}

#: The learning rates of a network of so many parameters, in a run of so many steps.
LEARNING_RATE = 4e-3
FINETUNING_LEARNING_RATE = 4e-4
REFERENCE_PARAMETERS = 4e5
REFERENCE_STEPS = 3000


class NetworkChoice(NamedTuple):
    """The `name` of the default network, and any `context` that the network is given beside the usual."""

    name: str
    context: Mapping[str, Any] = MappingProxyType({})


def wants_partial_objective(task: Task) -> bool:
    """Whether the data has gaps, and would otherwise get the plain denoising loss."""
    recipe = RECIPES.get(task.options["recipe"])
    is_denoising = recipe is not None and recipe.density is not None and recipe.objective is None
    return task.data.present is not None and is_denoising and "objective" not in task.options


def notify_of_filled_gaps() -> None:
    notify(
        "This network takes one noise level for each example, so it sees the mean in the data's gaps, which weakens "
        "correlations. Take a built-in network, or let yours take c_noise for each value and set takes_noise_maps."
    )


class Defaults:
    """The defaults of plain EDM. The methods are in the order in which a run asks them.

    A run uses the subclass that its modality's `defaults` returns, which usually changes the preconditioning.
    """

    def overfits(self, data: Dataset) -> bool:
        """Whether the data is soon learnt by heart, so that more is held out and the best weights are kept."""
        return data.windows is not None

    def min_held_out(self, data: Dataset) -> int:
        """How many examples to hold out at least, if they are no more than a tenth of the data."""
        return 0

    # A new model

    def conditioner(self, data: Dataset) -> Learned | None:
        """What learns of each vector that conditions the data, for a built-in network. With None, it goes as it is."""
        return None

    def design(self, task: Task) -> Design:
        """The schedule, preconditioning, objective and sampler."""
        overrides = self.overrides(task)
        tailoring = self.tailoring(task, overrides)
        chosen = design(task.options["recipe"], tailoring, overrides)
        if changes_coupling(chosen.objective, task.codec.shape, task.conditioners.arguments({}, 1, CPU)):
            return design(task.options["recipe"], tailoring, overrides, is_coupled=True)
        return chosen

    def overrides(self, task: Task) -> Overrides:
        """The choices that replace the recipe's."""
        overrides = Overrides.among(task.options)
        if not wants_partial_objective(task):
            return overrides
        if takes_noise_maps(task.options.get("net")):
            return replace(overrides, objective="partial")
        notify_of_filled_gaps()
        return overrides

    def tailoring(self, task: Task, overrides: Overrides) -> Tailoring:
        """How the recipe's constants are fitted to the data."""
        data_sigma_max = None if task.options["paper"] else task.data_sigma_max
        return Tailoring(data_sigma_max, task.codec.support)

    def fitted(self, part: FittedPart, task: Task) -> FittedPart:
        """A preconditioning or a prior, fitted to as many training examples as are cheap to hold."""
        count = len(spread_out(task.data.examples, MAX_EXAMPLES_TO_FIT))
        if task.training.example_count is not None:
            count = min(getattr(part, "max_examples", count), task.training.example_count)
        batch = encoded(task.training.head(count), task.codec, task.conditioners, CPU)
        return registry.fitted(part, for_fitting(batch, task.conditioners))

    def prior(self, task: Task, design: Design, sigma_data: float) -> Prior | None:
        """The fitted prior, or None for the isotropic one."""
        choice = task.options.get("prior")
        if choice is None:
            return None
        prior = registry.create("prior", choice, sigma_data=sigma_data, sigma_max=task.data_sigma_max)
        return self.fitted(prior, task)

    def network(self, task: Task, preconditioning: Preconditioning) -> NetworkChoice:
        has_spatial_axes = len(task.codec.shape) > 1
        return NetworkChoice("unet" if has_spatial_axes else "mlp")

    def workload(self, task: Task, preconditioning: Preconditioning) -> Workload:
        """What a built-in network is sized for."""
        return Workload(
            task.codec.shape,
            task.network_flops,
            favours_detail=task.options["recipe"] == "vdm",
            learns_structure=task.conditioners.has_tokens,
        )

    def sized_parts(self, model: BaseModel) -> dict[str, str]:
        """For each other part that was sized for the budget, the choice that makes it again, under its option."""
        return {}

    # A model that exists

    def finetuning_objective(self, model: BaseModel) -> Objective | None:
        return model.objective

    def refit(self, model: BaseModel, task: Task) -> None:
        """Fit to new data, in place, the parts that describe a model's first data."""
        if type(model.prior).fit is not Prior.fit and len(task.data) >= MIN_EXAMPLES_TO_REFIT:
            model.prior = self.fitted(model.prior, task)

    def reset_sampler(self, model: BaseModel) -> None:
        """Undo whatever fitted the default sampler to the first data. A hook fits it again when the run ends."""

    def restore_fit(self, part: Any, task: Task) -> None:
        """Fit in place a module that was rebuilt from its description, which lacks its buffers."""
        part.load_state_dict(self.fitted(part, task).state_dict())

    # Optimisation

    def example_cost(self, model: BaseModel) -> float:
        """The floating-point operations in the forward pass of one example in training."""
        return model.cost() + model.conditioner_cost()

    def batch_size(self, model: BaseModel, task: Task, examples: float, cost: float) -> int:
        """One device's share, for a budget of so many `examples` on each, and a network of this `cost` in FLOPs."""
        device = task.compute.device.type
        wanted = max(examples / TARGET_STEPS, MIN_BATCH_FLOPS / cost, MIN_BATCH) / self.batch_divisor(model)
        wanted = min(wanted, self.max_batch(model, task))
        fits = max(MAX_BATCH_ELEMENTS[device] // math.prod(model.codec.shape), 1)
        return min(2 ** round(math.log2(wanted)), 2 ** int(math.log2(fits)))

    def max_batch(self, model: BaseModel, task: Task) -> float:
        if model.objective and model.objective.differentiates_network:  # whose every step has a large fixed cost
            return MAX_LARGE_BATCH
        return MAX_BATCH[task.compute.device.type]

    def batch_divisor(self, model: BaseModel) -> float:
        """How many times smaller than usual the model's batches can be."""
        return 1.0

    def has_good_weights(self, model: BaseModel) -> bool:
        """Whether a model that a run starts from needs Adam and a low learning rate, so as to keep what it has."""
        return True

    def learning_rate(self, model: BaseModel, batch: int, steps: float, has_good_weights: bool) -> float:
        """Lower for larger networks, for longer runs, and for weights that are already good."""
        network = model.denoiser.get_submodule("network")
        parameters = sum(parameter.numel() for parameter in network.parameters())
        max_ratio = self.max_learning_rate_ratio(model)
        rate = FINETUNING_LEARNING_RATE if has_good_weights else LEARNING_RATE
        rate *= min(REFERENCE_PARAMETERS / parameters, max_ratio) ** 0.25
        rate *= min(REFERENCE_STEPS / steps, max_ratio) ** 0.25
        rate *= getattr(network, "learning_rate_scale", 1.0)
        return float(f"{rate:.2g}")

    def max_learning_rate_ratio(self, model: BaseModel) -> float:
        """How many times smaller than the reference a network, or a run, can be and still get a higher rate."""
        return 1.0

    def weight_decay(self, model: BaseModel, task: Task, batch: int, steps: float, lr: float) -> float | None:
        """Muon's, or None for its own default."""
        return None

    def ema(self, model: BaseModel) -> float | None:
        """The EMA length of a new model, or None for the option's own default."""
        return None

    def muon_min_width(self, model: BaseModel, task: Task) -> int | None:
        """None keeps Muon as it was published, which suits a design that was asked for by name."""
        is_named = task.options["paper"] or "preconditioning" in task.options
        return None if is_named else MUON_MIN_WIDTH

    def muon_lr_factor(self, model: BaseModel) -> float:
        """How many times the learning rate of Adam's weights Muon's have."""
        return 1.0

    # The run

    def calibrates(self, model: BaseModel, task: Task) -> bool:
        """Whether the run leaves time at its end, in which one of its hooks fits the model's sampling."""
        return False

    def oversamples(self, model: BaseModel, training: Source) -> bool:
        return False

    def batch_source(self, model: BaseModel, training: Source, plan: Plan) -> Source:
        """The source that the steps take their batches from."""
        return training

    def transforms(self, model: BaseModel, plan: Plan) -> list[Transform]:
        """Further changes to each batch, such as an augmentation. `Model.loss` makes them too."""
        return []

    def hooks(self, trainer: Trainer, training: Source, held_out: Source | None) -> list[Hook]:
        """The run's further hooks. A subclass adds to those of `super()`."""
        return []

    def examples_for_calibration(self, model: BaseModel) -> int:
        """How many training examples `calibrate` needs, which a user's own loop keeps in memory until then."""
        return 0

    def calibrate(self, model: BaseModel, training: Source, held_out: Source, plan: Plan) -> None:
        """Fit a model's sampling to what it has learnt in a user's own loop, as the `hooks` do when a run ends."""
