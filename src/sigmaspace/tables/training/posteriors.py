"""The defaults for plain vectors, which differ where a few numbers are conditioned on an observation.

Such a model is a posterior. It sees each observation with only one vector, so it soon learns the pairs by heart, and
it is often far narrower than the data.
"""

from dataclasses import replace

from sigmaspace.data.conditioners import Learned, Perceptron
from sigmaspace.data.dataset import Dataset
from sigmaspace.maths import densities
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.mixture.defaults import MixtureDefaults
from sigmaspace.mixture.parts import MixturePart
from sigmaspace.model.base import BaseModel
from sigmaspace.recipes.design import Overrides, Tailoring
from sigmaspace.training.defaults import MAX_LARGE_BATCH, REFERENCE_STEPS, NetworkChoice
from sigmaspace.training.task import Task

#: A posterior has at most so many values.
MAX_VALUES = 64
DENSITY = densities.LogNormal(-2.3, 1.2)
#: With up to so many examples and values, this narrow network does as well as a wider one, in more steps.
NARROW_WIDTH = 64
MAX_EXAMPLES_IF_NARROW = 50_000
MAX_VALUES_IF_NARROW = 16
#: A mixture of so few values, with no condition but a class, leaves so little that a shallow network learns as much.
MAX_VALUES_IF_SHALLOW = 8
SHALLOW_BLOCKS = 2
MIN_STEPS_PER_EPOCH = 8
MIN_BATCH = 256
#: The learning rate for the largest batch.
LEARNING_RATE = 0.01
#: Weight decay lets the network remember about so many epochs, and at least so many steps.
EPOCHS_REMEMBERED = 35
MIN_STEPS_REMEMBERED = 100


class VectorDefaults(MixtureDefaults):
    def overfits(self, data: Dataset) -> bool:
        return _is_posterior(data) or super().overfits(data)

    def conditioner(self, data: Dataset) -> Learned | None:
        if _is_posterior(data):
            return Perceptron()
        return None

    def overrides(self, task: Task) -> Overrides:
        """More Gaussians would fit the shape of the prior, of which little is left in a posterior."""
        overrides = super().overrides(task)
        is_ours = overrides.preconditioning == "mixture" and "preconditioning" not in task.options
        if is_ours and _learns_a_posterior(task):
            return replace(overrides, preconditioning="mixture:components=1")
        return overrides

    def tailoring(self, task: Task, overrides: Overrides) -> Tailoring:
        tailoring = super().tailoring(task, overrides)
        if tailoring.stand_in and _learns_a_posterior(task):
            return replace(tailoring, log_normal=lambda sigma_max: DENSITY)
        return tailoring

    def network(self, task: Task, preconditioning: Preconditioning) -> NetworkChoice:
        if "net" in task.options:
            return super().network(task, preconditioning)
        values = task.codec.shape[0]
        if _learns_a_posterior(task) and len(task.data) <= MAX_EXAMPLES_IF_NARROW and values <= MAX_VALUES_IF_NARROW:
            return NetworkChoice(f"mlp:width={NARROW_WIDTH}")
        has_plain_mixture = isinstance(preconditioning, MixturePart) and not task.conditioners.has_more_than_classes
        if has_plain_mixture and values <= MAX_VALUES_IF_SHALLOW:
            return NetworkChoice(f"mlp:width={NARROW_WIDTH},blocks={SHALLOW_BLOCKS}")
        return super().network(task, preconditioning)

    def max_batch(self, model: BaseModel, task: Task) -> float:
        if not _learns_a_posterior(task):
            return super().max_batch(model, task)
        return min(max(len(task.data) / MIN_STEPS_PER_EPOCH, MIN_BATCH), MAX_LARGE_BATCH)

    def learning_rate(self, model: BaseModel, batch: int, steps: float, has_good_weights: bool) -> float:
        if has_good_weights or not _learns_a_posterior(model):
            return super().learning_rate(model, batch, steps, has_good_weights)
        rate = LEARNING_RATE * min(batch / MAX_LARGE_BATCH, 1) ** 0.5 * min(REFERENCE_STEPS / steps, 1) ** 0.25
        return float(f"{rate:.2g}")

    def weight_decay(self, model: BaseModel, task: Task, batch: int, steps: float, lr: float) -> float | None:
        """The weights forget in a fixed number of epochs (Wang and Aitchison 2024), and so keep what pairs share."""
        if not _learns_a_posterior(task) or task.training.example_count is None:
            return None
        steps_remembered = max(EPOCHS_REMEMBERED * task.training.example_count / batch, MIN_STEPS_REMEMBERED)
        return float(f"{1 / (lr * steps_remembered):.2g}")


def _is_posterior(data: Dataset) -> bool:
    has_observations = any(condition.examples.dtype.kind not in "OSU" for condition in data.conditions.values())
    return has_observations and data.examples[0].size <= MAX_VALUES


def _learns_a_posterior(subject: Task | BaseModel) -> bool:
    return bool(subject.conditioners.modules) and subject.codec.shape[0] <= MAX_VALUES
