"""The defaults for a table: its own preconditioning, network, noise levels, sampler and batch size."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sigmaspace import registry
from sigmaspace.data.dataset import Dataset
from sigmaspace.data.source import ArraySource, Source
from sigmaspace.maths import densities, grids, schedules, solvers
from sigmaspace.maths.objectives import DenoisingLoss
from sigmaspace.maths.preconditioning import Preconditioning
from sigmaspace.mixture.defaults import MixtureDefaults
from sigmaspace.model.base import BaseModel
from sigmaspace.options.training import TrainOptions
from sigmaspace.recipes.design import Design, Overrides, Tailoring, design
from sigmaspace.recipes.sampler import Sampler
from sigmaspace.tables.model.codec import table_codec_of
from sigmaspace.tables.model.components import Component
from sigmaspace.tables.model.preconditioning import ColumnPreconditioning, columns_of
from sigmaspace.tables.training.frequencies import CorrectFrequencies, can_correct_frequencies, fit_frequencies
from sigmaspace.tables.training.given_cells import GiveCells, Oversampled
from sigmaspace.training.defaults import NetworkChoice
from sigmaspace.training.hooks import Hook
from sigmaspace.training.plan import Plan
from sigmaspace.training.randomising import Transform
from sigmaspace.training.task import Task
from sigmaspace.training.trainer import Trainer

#: Most of a column's values are told apart between these noise levels' 5th and 95th percentiles.
DENSITY = densities.LogNormal(-1.8, 1.3)
#: A likelihood must go below the width of the narrowest point mass.
SIGMA_MIN = 5e-5
SAMPLER_STEPS = 12
CONDITIONAL_STEPS = 40
MAX_LAST_SIGMA = 0.004
TILT_TERMS = 24
EMBEDDING_WIDTH = 64

#: A batch leaves so many steps in the budget, and so many in an epoch.
TARGET_STEPS = 1000
MIN_STEPS_PER_EPOCH = 8
MIN_BATCH = 64
MAX_BATCH = {"cpu": 512, "mps": 2048, "cuda": 2048}
#: The learning rate for a batch of this size, and a network of this width.
LEARNING_RATE = 6e-3
REFERENCE_BATCH = 512
REFERENCE_WIDTH = 128
#: The best weights often come before the learning rate decays, so a longer average must take out their noise.
EMA = 0.1
#: Weight decay lets the network remember about so many epochs, and at least so many steps.
EPOCHS_REMEMBERED = 5
MIN_STEPS_REMEMBERED = 100


class TableDefaults(MixtureDefaults):
    """With any other design than the table's own, its columns are plain numbers in the model's space."""

    def overfits(self, data: Dataset) -> bool:
        return True

    def design(self, task: Task) -> Design:
        if not leaves_design_open(task.options):
            return super().design(task)
        return _table_design(task)

    def network(self, task: Task, preconditioning: Preconditioning) -> NetworkChoice:
        if isinstance(preconditioning, ColumnPreconditioning):
            return NetworkChoice("table", {"outputs": preconditioning.outputs})
        return super().network(task, preconditioning)

    def refit(self, model: BaseModel, task: Task) -> None:
        columns = columns_of(model.denoiser)
        if columns:
            self.fitted(columns, task)  # which fits its tilts in place
        super().refit(model, task)

    def batch_size(self, model: BaseModel, task: Task, examples: float, cost: float) -> int:
        if not columns_of(model.denoiser):
            return super().batch_size(model, task, examples, cost)
        rows = len(task.data) // task.compute.devices
        wanted = min(examples / TARGET_STEPS, rows / MIN_STEPS_PER_EPOCH)
        wanted = min(max(wanted, MIN_BATCH), MAX_BATCH[task.compute.device.type])
        return 2 ** round(math.log2(wanted))

    def learning_rate(self, model: BaseModel, batch: int, steps: float, has_good_weights: bool) -> float:
        """Higher for a larger batch, and lower for a wider network."""
        if has_good_weights or not columns_of(model.denoiser):
            return super().learning_rate(model, batch, steps, has_good_weights)
        width = len(model.denoiser.get_parameter("network.lift.weight"))
        rate = LEARNING_RATE * (batch / REFERENCE_BATCH) ** 0.2 * min(REFERENCE_WIDTH / width, 1) ** 0.5
        return float(f"{rate:.2g}")

    def weight_decay(self, model: BaseModel, task: Task, batch: int, steps: float, lr: float) -> float | None:
        """The weights forget in a fixed number of epochs (Wang and Aitchison 2024), and so keep what rows share.

        Only measurements have the room to single out a row, so the decay goes by their share of the cells. A run that
        holds nothing out is meant to fit its rows as closely as it can. A short one is still learning its rare
        classes, and decays less.
        """
        if not columns_of(model.denoiser) or task.options.get("holdout") == 0:
            return None
        steps_remembered = max(EPOCHS_REMEMBERED * len(task.data) / batch, MIN_STEPS_REMEMBERED)
        columns = table_codec_of(task.codec).pieces[: task.codec.format.shape[0]]
        share_measured = np.mean([sum(piece.share for piece in pieces if not piece.is_point) for pieces in columns])
        share_of_full_run = min(steps / TARGET_STEPS, 1)
        return float(f"{share_of_full_run * share_measured / (lr * steps_remembered):.2g}")

    def ema(self, model: BaseModel) -> float | None:
        return EMA if columns_of(model.denoiser) else None

    def calibrates(self, model: BaseModel, task: Task) -> bool:
        corrects_frequencies = "init" not in task.options and can_correct_frequencies(model, len(task.data))
        return corrects_frequencies or super().calibrates(model, task)

    def oversamples(self, model: BaseModel, training: Source) -> bool:
        return _learns_given_cells(model) and isinstance(training, ArraySource)

    def batch_source(self, model: BaseModel, training: Source, plan: Plan) -> Source:
        if plan.oversamples and isinstance(training, ArraySource):
            return Oversampled.of(training, model)
        return training

    def transforms(self, model: BaseModel, plan: Plan) -> list[Transform]:
        columns = columns_of(model.denoiser)
        if columns and _learns_given_cells(model):
            return [GiveCells(columns, plan.oversamples)]
        return []

    def hooks(self, trainer: Trainer, training: Source, held_out: Source | None) -> list[Hook]:
        hooks = super().hooks(trainer, training, held_out)
        columns = columns_of(trainer.model.denoiser)
        # A model that is fine-tuned knows only the frequencies of its first table.
        if columns and isinstance(training, ArraySource) and not trainer.plan.is_finetuning:
            hooks.append(CorrectFrequencies(trainer, len(training.data)))
        return hooks

    def calibrate(self, model: BaseModel, training: Source, held_out: Source, plan: Plan) -> None:
        super().calibrate(model, training, held_out, plan)
        columns = columns_of(model.denoiser)
        if columns and not plan.is_finetuning:
            fit_frequencies(model, int(columns.rows), plan.precision, has_time=lambda rounds: True)


def _learns_given_cells(model: BaseModel) -> bool:
    return columns_of(model.denoiser) is not None and type(model.objective) is DenoisingLoss


def leaves_design_open(options: TrainOptions) -> bool:
    network = options.get("net", "table")
    has_own_network = isinstance(network, str) and registry.parse(network)["name"] == "table"
    has_own_preconditioning = options.get("preconditioning", "columns") == "columns"
    names_a_part = any(name in options for name in ("objective", "schedule", "coupling"))
    names_another = names_a_part or options["paper"] or options["recipe"] != "edm"
    return has_own_network and has_own_preconditioning and not names_another


def _table_design(task: Task) -> Design:
    """EDM's design round the `columns` preconditioning."""
    codec = table_codec_of(task.codec)
    components = codec.components()
    schema = codec.format.schema
    is_ordered = [axis.ordered for axis in codec.book.axes]
    columns = ColumnPreconditioning(
        components,
        codec.has_gaps,
        is_ordered,
        len(task.data),
        TILT_TERMS,
        EMBEDDING_WIDTH,
        schema.min_count,
        codec.hidden,
    )
    given = Overrides.among(task.options)
    overrides = replace(
        given, preconditioning=columns, density=given.density or DENSITY, sigma_min=given.sigma_min or SIGMA_MIN
    )
    edm = design("edm", Tailoring(task.data_sigma_max), overrides)

    low, high = edm.sigma_range
    last = _last_sigma(components)
    if not low < last < high:
        last = low
    # The prior is the same whatever the condition, so a conditional model samples with fresh noise, which forgets it.
    if task.data.condition_names:
        sampler = Sampler(solvers.DPMpp3M(eta=1.0), grids.Geometric(), schedules.EDM(), last, high, CONDITIONAL_STEPS)
    else:
        sampler = Sampler(solvers.Adams(), grids.LogNormal(), schedules.EDM(), last, high, SAMPLER_STEPS)
    return replace(edm, sampler=sampler, paper_sampler=edm.paper_sampler.inside(last, high))


def _last_sigma(components: Sequence[Sequence[Component]]) -> float:
    """Sampling goes on until even the column with the most categories has told them apart."""
    means = [[component.mean for component in column] for column in components]
    spacings = [np.median(np.diff(column)) for column in means if len(column) > 1]
    return float(f"{min(MAX_LAST_SIGMA, min(spacings, default=1) / 3):.2g}")
