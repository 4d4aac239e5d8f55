"""The parts of a model, which is all that sampling, scoring and saving need to know of it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import SIGMA_DATA
from sigmaspace.data.conditioners import Classes, Conditioner
from sigmaspace.data.conditioners.base import LABEL, Conditioners
from sigmaspace.devices import CPU, evaluating
from sigmaspace.errors import InputError
from sigmaspace.maths import densities
from sigmaspace.maths.capabilities import Capability, Part
from sigmaspace.maths.coupling import Coupling
from sigmaspace.maths.denoiser import Condition, Denoise, Denoiser, sigma_range_of
from sigmaspace.maths.objectives import Objective
from sigmaspace.maths.preconditioning import EDM, Preconditioning
from sigmaspace.maths.priors import Prior
from sigmaspace.maths.schedules import Schedule
from sigmaspace.maths.tensors import first_parameter
from sigmaspace.model.boosting import boosted
from sigmaspace.model.guidance import Guidance
from sigmaspace.model.recent_examples import RecentExamples
from sigmaspace.networks import sizing
from sigmaspace.pretrained.encoder import Pretrained
from sigmaspace.recipes.default_samplers import along_the_ode, default_sampler, suited_to
from sigmaspace.recipes.prediction_defaults import weight_for
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.registry import create

NO_NULL_CONDITION = (
    "needs the model without its class or condition, which it never learnt, "
    "since it was trained with --label-dropout 0."
)


class BaseModel(nn.Module):
    """A denoiser, with the parts that make it a model of the user's data.

    The `codec` maps the data to the denoiser's space and back, and the `conditioners` encode each named condition.
    Sampling starts from the `prior`, and by default follows the `sampler`.
    """

    def __init__(
        self,
        denoiser: nn.Module,
        codec: BaseCodec,
        *,
        conditioners: Mapping[str, Conditioner | str] | None = None,
        prior: Prior | str | None = None,
        sigma_data: float | None = None,
        sampler: Sampler | None = None,
        paper_sampler: Sampler | None = None,
        schedule: Schedule | str | None = None,
        objective: Objective | str | None = None,
        coupling: Coupling | str | None = None,
        guidance: float | str | Guidance | Sequence[float | str | Guidance] | None = None,
        modality: Any = None,
    ) -> None:
        super().__init__()
        if not hasattr(codec, "format"):
            raise InputError(f"The codec {type(codec).__name__} is not fitted yet. Pass codec.fitted_to(examples).")
        self.denoiser = denoiser
        self.codec = codec
        self.guidance = guidance
        self.recent_examples = RecentExamples()
        #: The kind of its data. The engine only saves it, and never asks which it is.
        self.modality = create("modality", modality)
        self.conditioners = Conditioners(
            {name: create("conditioner", part) for name, part in (conditioners or {}).items()}
        )
        #: Those of the conditioners that are modules, so that they are trained, moved and saved with the rest.
        self.trained_conditioners = nn.ModuleList(self.conditioners.modules)
        self.sigma_data = sigma_data or getattr(self.preconditioning, "sigma_data", SIGMA_DATA)
        self.prior: Prior = create("prior", prior or "isotropic", sigma_data=self.sigma_data)
        self.prior.attach(self.preconditioning)
        self.schedule: Schedule | None = create("schedule", schedule)
        self.objective: Objective | None = create("objective", objective, **self._objective_context(objective))
        self.coupling: Coupling | None = create("coupling", coupling)
        #: The samplers as they are saved, before they are cut to the denoiser's range.
        self.saved_sampler = sampler or self._default_sampler()
        self.saved_paper_sampler = paper_sampler
        #: False if training never dropped the conditions, so that the network cannot do without them.
        self.has_null_condition = True
        self._frozen_weights: list[str] = []
        #: The folder of its tuned samplers.
        self.samplers_folder: Path | None = None
        #: The EMA length that `load` was asked for.
        self.ema: float | None = None
        #: The model file that `load` was given.
        self.file: Path | None = None
        #: The files of its run or folder, and all that it was made from: data, plugins, and earlier models' sources.
        self.sources: list[Path] = []

    def _default_sampler(self) -> Sampler:
        sampler = default_sampler(_finite_sigma_range(self.denoiser))
        if self.coupling or (self.objective and self.objective.changes_coupling):
            sampler = along_the_ode(sampler)
        return suited_to(sampler, self.coupling, self.objective)

    def _objective_context(self, objective: Objective | str | None) -> dict[str, Any]:
        """What an objective that is given by name may take of the other parts."""
        if not isinstance(objective, str):
            return {}
        sigma_min, sigma_max = _finite_sigma_range(self.denoiser)
        context = {"density": densities.LogNormal(), "weight": weight_for(self.preconditioning or EDM())}
        parts = {"schedule": self.schedule, "preconditioning": self.preconditioning, "support": self.codec.support}
        given = {name: part for name, part in parts.items() if part is not None}
        return context | given | {"sigma_min": sigma_min, "sigma_max": sigma_max}

    @property
    def sampler(self) -> Sampler:
        """The default sampler, within the denoiser's range of noise levels."""
        return self.saved_sampler.inside(*sigma_range_of(self.denoiser))

    @property
    def paper_sampler(self) -> Sampler | None:
        """The sampler of the paper that the model follows, if it follows one."""
        if self.saved_paper_sampler is None:
            return None
        return self.saved_paper_sampler.inside(*sigma_range_of(self.denoiser))

    @property
    def classes(self) -> Classes:
        """The model's classes, with their `names`. It is empty if the model has none."""
        conditioner = self.conditioners.get(LABEL)
        if isinstance(conditioner, Classes):
            return conditioner
        return Classes()

    @property
    def device(self) -> torch.device:
        """The device that its weights are on."""
        weights = first_parameter(self)
        return CPU if weights is None else weights.device

    @property
    def pretrained(self) -> list[Pretrained]:
        """The frozen networks that its codec and its conditioners run."""
        parts: list[BaseCodec | Conditioner] = [self.codec, *self.conditioners.values()]
        return [part.pretrained for part in parts if isinstance(part.pretrained, Pretrained)]

    def use_pretrained(self, encoder: Pretrained) -> None:
        """Run this network in place of the one that the same option names."""

        def is_replaced(current: Pretrained | None) -> bool:
            return isinstance(current, Pretrained) and current.option == encoder.option

        if is_replaced(self.codec.pretrained):
            self.codec = encoder.named_by(self.codec)
        for name, conditioner in self.conditioners.items():
            if is_replaced(conditioner.pretrained):
                self.conditioners[name] = encoder.named_by(conditioner)

    @property
    def has_network(self) -> bool:
        """False for an exact denoiser, or any other that is not a network inside a preconditioning."""
        return isinstance(self.denoiser, Denoiser)

    @property
    def preconditioning(self) -> Preconditioning | None:
        """That of its denoiser, if it `has_network`."""
        if isinstance(self.denoiser, Denoiser):
            return self.denoiser.preconditioning
        return None

    @property
    def inputs(self) -> list[Path]:
        """The files and folders that no job of this model may replace."""
        if self.file is None:
            return self._other_inputs
        return [self.file, *self._other_inputs]

    @property
    def _other_inputs(self) -> list[Path]:
        """All of its `inputs` but its own file, which `save` may replace."""
        inputs = list(self.sources)
        for encoder in self.pretrained:
            inputs += encoder.folders
        if self.samplers_folder is not None:
            inputs.append(self.samplers_folder)
        return inputs

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Its `pretrained` networks are not among its modules, but run on its device."""
        super()._apply(fn, recurse)
        for encoder in self.pretrained:
            encoder.device = self.device
        return self

    @property
    def frozen_weights(self) -> list[str]:
        """The names of the parameters that training leaves alone, which are those that require no gradient.

        In an EMA's copy none requires one, and these are the ones that were frozen before it was made.
        """
        parameters = dict(self.named_parameters(remove_duplicate=False))
        if any(parameter.requires_grad for parameter in parameters.values()):
            return [name for name, parameter in parameters.items() if not parameter.requires_grad]
        is_same_network = parameters.keys() >= set(self._frozen_weights)
        if is_same_network:
            return self._frozen_weights
        return []

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self._frozen_weights = self.frozen_weights
        return super().requires_grad_(requires_grad)

    def _thaw(self) -> None:
        """Let every weight require a gradient, but for the `frozen_weights`."""
        self._freeze_only(self.frozen_weights)

    def _freeze_only(self, names: Sequence[str]) -> None:
        frozen = set(names)
        for name, parameter in self.named_parameters():
            is_differentiable = parameter.is_floating_point() or parameter.is_complex()
            parameter.requires_grad_(is_differentiable and name not in frozen)

    def refusal(self, capability: Capability) -> str | None:
        """Why the model lacks a capability, in the words of the first part that refuses. None if it has it."""
        if capability == "unconditional" and not self.has_null_condition:
            return NO_NULL_CONDITION
        reasons = (part.refusal(capability) for part in self._parts())
        return next(filter(None, reasons), None)

    def _parts(self) -> list[Part]:
        # A denoiser with no preconditioning can do only what the plainest one can.
        preconditioning = self.preconditioning or Preconditioning()
        parts = [self.objective, self.coupling, self.codec, *self.conditioners.values(), preconditioning, self.prior]
        return [part for part in parts if part is not None]

    def can(self, capability: Capability) -> bool:
        """Whether no part of the model refuses a capability."""
        return self.refusal(capability) is None

    def require(self, capability: Capability, job: str, remedy: str = "") -> None:
        """Refuse a `job`, such as "Tuning", that needs a capability which the model lacks."""
        reason = self.refusal(capability)
        if reason is not None:
            raise InputError(f"{job} {reason} {remedy}".rstrip())

    def boosted(self, denoiser: Denoise, boost: float) -> Denoise:
        """A form of its denoiser, such as a compiled one, with the network's correction multiplied by `boost`."""
        return boosted(denoiser, boost)

    @property
    def max_guidance_push(self) -> float | None:
        """How far classifier-free guidance may move the denoiser's output, as a share of the noise, or None."""
        if self.preconditioning:
            return self.preconditioning.max_guidance_push
        return None

    @property
    def working_shape(self) -> tuple[int, ...]:
        """The shape by which a batch is sized to fit in memory."""
        shape = self.codec.shape
        if self.preconditioning:
            return self.preconditioning.working_shape(shape)
        return shape

    # A model may wrap another, to run it on examples of a different size. Such a model overrides the next six.

    @property
    def original(self) -> "BaseModel":
        """The model that holds the network."""
        return self

    @property
    def calls_per_evaluation(self) -> int:
        """How many examples pass through the `original`'s denoiser when one passes through this one's."""
        return 1

    @property
    def backward_cost(self) -> int:
        """The function evaluations that one backward pass counts as."""
        return 1

    def adapted(self, denoiser: Denoise, *, gradients: bool, stochastic: bool) -> Denoise:
        """Turn a form of the `original`'s denoiser into one for this model's examples.

        `gradients` says whether it will be differentiated, and `stochastic` whether the solver adds noise.
        """
        return denoiser

    def shaped_like(self, other: "BaseModel") -> "BaseModel":
        """Another model of the same data, such as a guide, for examples of this model's size."""
        return other

    def visible(self, y: Tensor) -> Tensor:
        """The part of states [B, ...] that is the example, and not padding."""
        return y

    def null_condition(self, count: int) -> Condition:
        """The denoiser's keyword arguments for `count` examples with no condition, on the model's device."""
        return self.conditioners.arguments({}, count, self.device)

    def conditioner_cost(self) -> float:
        """The floating-point operations that the trained conditioners take for one example, once."""
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            self.null_condition(1)
        return counter.get_total_flops()

    def cost(self) -> float:
        """The floating-point operations in one function evaluation for one example."""
        with evaluating(self):
            return sizing.cost(self.denoiser, self.codec.shape, **self.null_condition(1))


def _finite_sigma_range(denoiser: Denoise) -> tuple[float, float]:
    """The noise levels that a denoiser is valid for, with EDM's in place of zero and infinity."""
    sigma_min, sigma_max = sigma_range_of(denoiser)
    if sigma_min == 0:
        sigma_min = 0.002
    if sigma_max == torch.inf:
        sigma_max = 80.0
    return sigma_min, sigma_max
