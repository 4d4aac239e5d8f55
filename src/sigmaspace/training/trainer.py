"""`Trainer`: one optimisation step, and everything that a checkpoint must hold."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.devices import channels_last, reuse_freed_memory
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.ema import EMA, constants
from sigmaspace.maths.objectives import Objective, TrainingState
from sigmaspace.model.base import BaseModel
from sigmaspace.store import tensorfile
from sigmaspace.training.frozen import hold_statistics
from sigmaspace.training.gradients import Gradients
from sigmaspace.training.hooks import Hook, State
from sigmaspace.training.loss_scale import LossScale
from sigmaspace.training.optimizer import Optimizer
from sigmaspace.training.plan import Plan, learning_rate_factor
from sigmaspace.training.randomising import Randomiser, StepRandomness, Transform

#: Post-hoc EMA rebuilds any length from the snapshots of two. The second is whichever of these is less like the first.
SHORT_EMA = 0.05
LONG_EMA = 0.1

#: A step's loss terms, gradient norm and learning rate, by name.
Metrics = dict[str, float]


class UnreadMetrics(NamedTuple):
    """A step's metrics, whose `values` are still on the device."""

    names: Sequence[str]
    values: Tensor
    learning_rate: float


class Trainer:
    """A model in training, with its optimizer and the moving averages of its weights.

    The `transforms` are the changes that its kind of data, and its features, make to each batch.

    Attributes:
        hooks: what the kind of data and the run's features add to it.
        result: the model to save and to return. It is the EMA model, unless a hook keeps a better one.
        averages: the EMA, and a second one if there are to be snapshots.
        extra_averages: those that hooks keep. They are updated too, and the hooks save them.
        lr_schedule: the factor on the learning rate, given the step and the progress. A hook may replace it.
        has_stopped_early: set by a hook, to end the run before its budget does.
        has_learnt: whether any step so far was finite.
    """

    def __init__(
        self, model: BaseModel, plan: Plan, device: torch.device, transforms: Sequence[Transform] = ()
    ) -> None:
        self.model = model.to(device).train()
        self.plan = plan
        self.device = device
        reuse_freed_memory()
        channels_last(model)
        hold_statistics(model)

        self.ema = EMA(model, plan.ema)
        self.averages = [self.ema]
        if plan.snapshots:
            self.averages.append(EMA(model, _second_ema_length(plan.ema)))
        self.extra_averages: list[EMA[BaseModel]] = []
        self.result = self.ema.average
        self.teacher = None
        objective = cast(Objective, model.objective)
        if objective.needs_teacher:
            self.teacher = objective.as_teacher(copy.deepcopy(self.ema.average.denoiser))

        self.optimizer = Optimizer(model, plan)
        self.lr_schedule = learning_rate_factor
        self.loss_scale = LossScale(plan.precision == "float16", device)
        self.share = cluster.share(plan.batch)
        self.randomiser = Randomiser(model, plan, transforms)
        self.gradients = Gradients(model, plan, self.share, self.loss_scale)
        self.hooks: list[Hook] = []

        self.steps = 0
        self.has_learnt = False
        self.has_stopped_early = False
        self.unread: list[UnreadMetrics] = []
        self._parameters = list(model.parameters())
        # Training never changes these, so they need not be saved with each average.
        self._fixed_names = constants(model) | set(model.frozen_weights)

    @property
    def runs_ahead(self) -> bool:
        """Whether the host queues work for an accelerator, and so reads a step's metrics only later."""
        return self.device.type != "cpu"

    def step(self, batch: Batch, progress: float) -> None:
        """Take a step on this rank's share of an encoded batch, with a fraction `progress` of the budget spent."""
        draws_seed, network_seed = np.random.SeedSequence([self.plan.seed, 1, self.steps]).generate_state(2).tolist()
        batch, draws = self.randomiser(batch, self._randomness(draws_seed))

        losses = self.gradients.compute(batch, draws, self.training_state(progress), network_seed)
        self.loss_scale.unscale(self.model)
        gradient_norm = self.optimizer.clip()

        values = torch.stack([*losses.values(), gradient_norm])
        is_finite = values.isfinite().all()
        lr_factor = self.lr_schedule(self.steps, progress)
        self._update_weights(lr_factor, is_finite)
        self.loss_scale.update(is_finite)

        self.steps += 1
        self.unread.append(UnreadMetrics([*losses, "gradient_norm"], values, self.plan.lr * lr_factor))

    def training_state(self, progress: float) -> TrainingState:
        return TrainingState(self.ema.average.denoiser, self.teacher, self.model.prior, min(progress, 1.0))

    def _randomness(self, seed: int) -> StepRandomness:
        generator = torch.Generator(self.device).manual_seed(seed)
        return StepRandomness(generator, self.plan.batch, slice(self.share.start, self.share.stop))

    def _update_weights(self, lr_factor: float, is_finite: Tensor) -> None:
        """Step the optimizer and the EMAs, unless the step is not finite.

        Asking an accelerator would wait for it. So there such a step has a zero gradient, and momentum alone acts.
        """
        if self.runs_ahead:
            is_spoilt = ~is_finite
            for parameter in self._parameters:
                if parameter.grad is not None:
                    parameter.grad.masked_fill_(is_spoilt, 0)
        elif not is_finite:
            return
        self.optimizer.update(lr_factor)
        for average in (*self.averages, *self.extra_averages):
            average.update_from(self._parameters)

    def read_metrics(self) -> list[Metrics | None]:
        """The metrics of each step since the last call, or None for a skipped step. This waits for the device."""
        if not self.unread:
            return []
        values = iter(torch.cat([step.values for step in self.unread]).tolist())
        steps: list[Metrics | None] = []
        for step in self.unread:
            metrics = {name: next(values) for name in step.names} | {"learning_rate": step.learning_rate}
            is_finite = all(map(math.isfinite, metrics.values()))
            steps.append(metrics if is_finite else None)
            self.has_learnt |= is_finite
        self.unread = []
        return steps

    def averaged_weights(self) -> dict[str, Tensor]:
        """What a snapshot holds."""
        weights = {}
        for index, ema in enumerate(self.averages):
            for name, tensor in ema.average.state_dict().items():
                if name not in self._fixed_names:
                    weights[f"average{index}:{name}"] = tensor
        return weights

    def state_dict(self) -> State:
        """What a checkpoint holds. It has no random state, since a step's draws follow from the seed and the step."""
        values = {
            "steps": self.steps,
            "updates": self.ema.steps,
            "scaler": self.loss_scale.state_dict(),
            "stopped_early": self.has_stopped_early,
            "has_learnt": self.has_learnt,
        }
        tensors = self.model.state_dict(prefix="weights:") | self.averaged_weights()
        for name, tensor in self.optimizer.named_state(self.model).items():
            tensors[f"optimizer:{name}"] = tensor
        if self.teacher:
            tensors |= self.teacher.state_dict(prefix="teacher:")
        for hook in self.hooks:
            state = hook.state_dict()
            values.update(state.values)
            tensors.update(state.tensors)
        return State(values, tensors)

    def load_state_dict(self, state: State) -> None:
        """Go on from a checkpoint, whatever its device, precision and compilation were."""
        weights = tensorfile.part(state.tensors, "weights")
        try:
            self.model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"This run was started with another network. Pass that one again. {error}") from error

        fixed = {name: weights[name] for name in self._fixed_names}
        for index, ema in enumerate(self.averages):
            ema.average.load_state_dict(fixed | tensorfile.part(state.tensors, f"average{index}"))
            ema.steps = state.values["updates"]
        self.optimizer.load_named_state(self.model, tensorfile.part(state.tensors, "optimizer"))
        if self.teacher:
            self.teacher.load_state_dict(tensorfile.part(state.tensors, "teacher"))
        self.loss_scale.load_state_dict(state.values["scaler"])
        self.steps = state.values["steps"]
        self.has_learnt = state.values["has_learnt"]
        self.has_stopped_early = state.values["stopped_early"]
        for hook in self.hooks:
            hook.load_state_dict(state)


def _second_ema_length(first: float) -> float:
    is_short = first < 0.075
    return LONG_EMA if is_short else SHORT_EMA
