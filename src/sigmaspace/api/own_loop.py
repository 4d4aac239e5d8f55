"""The pieces of `train` for a loop of the user's own: the model, its loss, its optimizer and its calibration."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from sigmaspace.api.preparing import prepared
from sigmaspace.api.train_options import FOLDER_OPTIONS, LOOP_OPTIONS, given_options, refuse_options
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.condition_option import by_name
from sigmaspace.data.conditioners.base import AUGMENTATION, LABEL
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.devices import autocast, channels_last, evaluating, find_device, seeded
from sigmaspace.errors import InputError, notify, require_positive
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.objectives import TrainingState
from sigmaspace.modality import modality_of
from sigmaspace.model.base import BaseModel
from sigmaspace.options.declaration import checked
from sigmaspace.options.training import TrainOptions
from sigmaspace.planning.adapting import objective_for
from sigmaspace.planning.hooks import transforms_for
from sigmaspace.reading.for_model import read_for
from sigmaspace.training import frozen
from sigmaspace.training.batches import encoded
from sigmaspace.training.defaults import REFERENCE_STEPS
from sigmaspace.training.losses import loss_terms
from sigmaspace.training.optimizer import Optimizer
from sigmaspace.training.plan import Plan
from sigmaspace.training.randomising import Randomiser, StepRandomness
from sigmaspace.training.settings import OPTIONS

Model = TypeVar("Model", bound=BaseModel)

#: What `Defaults.learning_rate` is told of a loop whose batch is not known.
NOMINAL_BATCH = 64


def model_for_data(cls: type[Model], data: Any, options: TrainOptions) -> tuple[Model, Plan]:
    refuse_options(options, FOLDER_OPTIONS + LOOP_OPTIONS, "Your own loop takes the steps, and does the saving.")
    data, _, options = given_options(data, None, options)
    device = find_device(options.get("device"))
    ready = prepared(cls, data, options, device)
    model = ready.model.to(device).train()
    channels_last(model)
    frozen.hold_statistics(model)
    plan = replace(ready.plan, oversamples=False)  # which is the work of a run's own batches
    _keep_first_examples(model, ready.data.split_for(model, plan).training)
    return model, plan


def _keep_first_examples(model: BaseModel, training: Source) -> None:
    """A model may be calibrated with no step taken, once it has been given weights from a state_dict."""
    count = int(min(_examples_for_calibration(model), training.max_examples_to_fit))
    if count:
        model.recent_examples.add(training.head(count), count)


def _examples_for_calibration(model: BaseModel) -> int:
    return modality_of(model).defaults().examples_for_calibration(model)


def plan_of(model: BaseModel) -> Plan:
    """That of `for_data`. A model that was loaded, trained or put together by hand gets one for fine-tuning."""
    plan = getattr(model, "plan", None)
    if plan is not None:
        return plan
    lr = modality_of(model).defaults().learning_rate(model, NOMINAL_BATCH, REFERENCE_STEPS, has_good_weights=True)
    settings = {"batch": NOMINAL_BATCH, "holdout": 0.0, "optimizer": "adam", "lr": lr, "is_finetuning": True}
    if not model.has_null_condition:
        settings["label_dropout"] = 0.0
    return Plan.of(settings | {"precision": "float32", "compile": False})


def optimizer(
    model: BaseModel,
    algorithm: Literal["muon", "adam"] | None = None,
    *,
    lr: float | None = None,
    steps: int | None = None,
) -> torch.optim.Optimizer:
    """Return the optimizer that `train` would use: by default Muon for the hidden matrices, and Adam for the rest.

    Its `step` clips the gradient's norm to 1, and warms the learning rate up over 30 steps. If it knows the count of
    steps, it lowers the rate to zero over the last 60% of them. A scheduler of your own multiplies that rate.

    Args:
        model: one from `Model.for_data`, whose options give the defaults. Any other gets those of fine-tuning.
        algorithm: "muon" or "adam".
        lr: the peak learning rate.
        steps: how many steps the loop will take.
    """
    if not isinstance(model, BaseModel):
        raise InputError(f"This takes a sigmaspace.Model, not a {type(model).__name__}. Make one with Model.for_data.")
    require_positive(lr=lr, steps=steps)
    frozen.require_trainable(model)
    changes = checked(OPTIONS, {"optimizer": algorithm, "lr": lr, "steps": steps}, "optimizer")
    return Optimizer(model, replace(plan_of(model), **changes))


def loss(model: BaseModel, batch: Batch, generator: torch.Generator | None, state: TrainingState | None) -> Tensor:
    """The mean loss of a batch as a source gives it, by the steps that a `Trainer` takes."""
    if model.objective is None:
        model.objective = objective_for(model, None).to(model.device)
    plan = plan_of(model)
    transforms = transforms_for(model, plan)
    if not model.training:
        plan = replace(plan, label_dropout=0.0, flip=False)
        transforms = []

    if model.training and torch.is_grad_enabled():
        model.recent_examples.add(batch, _examples_for_calibration(model))
    batch = encoded(batch, model.codec, model.conditioners, model.device)
    randomness = StepRandomness(_generator_on(model.device, generator), len(batch.y), slice(0, len(batch.y)))
    batch, draws = Randomiser(model, plan, transforms)(batch, randomness)
    with _in_precision(model.device, plan.precision), _dropout_from(generator, model.device):
        terms = loss_terms(
            model, model.denoiser, batch, draws, state or TrainingState(model.denoiser, prior=model.prior)
        )
    return terms["loss"].mean()


def as_batch(model: BaseModel, examples: Any, label: Any, condition: Any) -> Batch:
    """The arguments of `Model.loss`, as a source would give them."""
    if isinstance(examples, Batch):
        if label is not None or condition is not None:
            raise InputError("A Batch holds its own conditions. Remove label and condition.")
        return examples if examples.mask is not None else examples._replace(mask=_present(model, examples.y))
    conditions = by_name(condition, model.conditioners.from_data)
    if not isinstance(examples, Tensor | np.ndarray):
        data = read_for(model, examples, label, conditions or None, resize=True)
        examples = data.examples
        conditions = data.conditions_of(slice(None))
    elif label is not None:
        conditions[LABEL] = label
    model.conditioners.require_known(conditions)
    if model.classes and LABEL not in conditions:
        raise InputError("This model has classes. Pass each example's `label`, or a Batch if they have none.")
    model.conditioners.require_given([AUGMENTATION, *conditions])

    values = as_tensor(examples)
    if not len(values):
        raise InputError("The batch holds no examples.")
    if model.codec.for_batches is not model.codec:  # a run's source would have done this part of the encoding
        with torch.no_grad():
            values = model.codec.for_batches.to_data(model.codec.encode(values))
    return Batch(values, conditions, _present(model, values))


def _present(model: BaseModel, examples: Any) -> Tensor | None:
    """Which values are not NaN, or None if all are there."""
    values = as_tensor(examples)
    if model.codec.format.holds_gaps or not model.codec.elementwise:
        return None
    is_gap = values.isnan()
    return ~is_gap if is_gap.any() else None


def _generator_on(device: torch.device, generator: torch.Generator | None) -> torch.Generator:
    """A generator for one batch. Processes that share a global seed still get different noise."""
    seed = _seed_from(generator)
    if generator is None and torch.distributed.is_available() and torch.distributed.is_initialized():
        seed += torch.distributed.get_rank()
    return torch.Generator(device).manual_seed(seed)


def _dropout_from(generator: torch.Generator | None, device: torch.device) -> AbstractContextManager[object]:
    """Dropout takes no generator, so the global one is seeded for the while."""
    if generator is None:
        return nullcontext()
    return seeded(_seed_from(generator), device)


def _seed_from(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device if generator else "cpu"))


def _in_precision(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """The loop's own autocast wins. float16 is left to the loop too, since it needs the loss to be scaled."""
    if precision != "bfloat16" or torch.is_autocast_enabled(device.type):
        return nullcontext()
    return autocast(device, precision)


def calibrate(model: BaseModel, held_out: Batch) -> None:
    """Held-out examples can stand in for training examples, except in fitting the boost, which they overstate."""
    plan = plan_of(model)
    validation = ArraySource.of_batch(held_out)
    training = model.recent_examples.source()
    if training is None and _examples_for_calibration(model):
        plan = replace(plan, boost=plan.boost or model.sampler.boost)
        notify(
            f"The boost stays at {plan.boost:g}, since it is fitted to training examples and this model has seen none. "
            "Calibrate at the end of the loop, which must call `loss` in training mode."
        )
    with evaluating(model):
        modality_of(model).defaults().calibrate(model, training or validation, validation, plan)
