"""Fitting a mixture to a run's data, within a share of the run's budget."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sigmaspace.data.dataset import FULL_WEIGHT
from sigmaspace.data.source import ArraySource, Source, checked
from sigmaspace.devices import CPU
from sigmaspace.maths.batch import Batch
from sigmaspace.mixture.parts import MixturePart
from sigmaspace.mixture.search import HELD_OUT_SHARE, MAX_HELD_OUT
from sigmaspace.registry import describe
from sigmaspace.training.batches import encoded, flipped, for_fitting, naming_new_classes
from sigmaspace.training.task import Task

AnyMixturePart = TypeVar("AnyMixturePart", bound=MixturePart)

#: Fitting runs on the host, whose nominal speed is this, and may take this share of the budget.
HOST_FLOPS = 8e10
SHARE_OF_THE_BUDGET = 0.1
#: Its operations for each example: for each value, with reading and transforms, and for each leading coordinate.
FLOPS_PER_VALUE = 400
FLOPS_PER_COORDINATE = 3000
LEADING_COORDINATES = 1024
MIN_EXAMPLES = 32
#: However small the budget is, it may take this many examples.
ALWAYS_AFFORDABLE = 256
MAX_EXAMPLES = 2**16
#: An evaluation of the mixture may cost this share of the network's, or else this many operations.
SHARE_OF_THE_NETWORK = 0.5
MIN_FLOPS = 2e7

#: Fitting takes its examples in batches of about this many values.
BATCH_ELEMENTS = 2**22
MIN_BATCH = 64
MAX_VALUES_EQUAL_BY_CHANCE = 64


def within_budget(part: AnyMixturePart, task: Task, network_flops: float) -> AnyMixturePart:
    """The part with the limits that it lacks, beside a network of this cost."""
    size = math.prod(task.codec.shape)
    example_flops = FLOPS_PER_VALUE * size + FLOPS_PER_COORDINATE * min(size, LEADING_COORDINATES)
    affordable = SHARE_OF_THE_BUDGET * task.compute.seconds * HOST_FLOPS / example_flops
    affordable = min(max(affordable, ALWAYS_AFFORDABLE), MAX_EXAMPLES)
    limits = {
        "examples": int(min(affordable, available_examples(task.training))),
        "flops": float(f"{max(SHARE_OF_THE_NETWORK * network_flops, MIN_FLOPS):.2g}"),
    }
    if _has_windows(task.training):  # clusters of them stand for stretches of time, which do not come again
        limits["components"] = 1
    given = describe(part)["options"]
    return part.changed(**{name: limit for name, limit in limits.items() if given[name] is None})


def fit(part: AnyMixturePart, task: Task) -> AnyMixturePart:
    return part.fit_stream(examples_for(part, task))


def examples_for(part: MixturePart, task: Task) -> Iterator[Batch]:
    """As many encoded examples as the part is to be fitted to, in random order. The fit holds out the last ones."""
    training = _unmasked(task.training)
    count = int(min(describe(part)["options"]["examples"], training.max_examples_to_fit))
    held_out = None
    if _has_windows(training):  # which need times of their own, or the fit would learn them
        fitting, held_out = training.split(HELD_OUT_SHARE, MAX_HELD_OUT)
    with naming_new_classes(training):
        if held_out is None:
            yield from _examples(training, count, task)
            return
        count = int(min(count, fitting.max_examples_to_fit))
        held_out_count = int(min(math.ceil(HELD_OUT_SHARE * count), held_out.max_examples_to_fit))
        yield from _examples(fitting, count, task)
        yield from _examples(held_out, held_out_count, task)


def available_examples(training: Source) -> float:
    """How many differ. An example that came twice could be both fitted and held out."""
    return _unmasked(training).max_examples_to_fit


def has_whole_examples(training: Source) -> bool:
    """Whether there are examples to fit to in which every value counts."""
    batch = checked(_unmasked(training).head(2))
    return batch.mask is None and batch.weight is None


def _unmasked(training: Source) -> Source:
    """Only the examples that count in full, if they are most of every class. A mixture would learn what is masked."""
    if not isinstance(training, ArraySource) or training.data.masks is None:
        return training
    data = training.data
    rows = training.rows
    is_whole = training.data.masks.reshape(len(data), -1).min(1)[rows] == FULL_WEIGHT
    labels = np.zeros(len(rows), int) if data.labels is None else data.labels[rows]
    if (2 * np.bincount(labels, is_whole) < np.bincount(labels)).any():
        return training
    return replace(training, data=replace(data, masks=None), rows=rows[is_whole])


def _has_windows(training: Source) -> bool:
    return isinstance(training, ArraySource) and training.data.windows is not None


def _examples(source: Source, count: int, task: Task) -> Iterator[Batch]:
    """Examples as training will see them, but for its augmentations. They are the same for every seed."""
    condensed_width = sum(conditioner.condensed_width for conditioner in task.conditioners.values())
    elements = math.prod(task.codec.for_batches.format.shape) + condensed_width
    size = min(max(BATCH_ELEMENTS // elements, MIN_BATCH), count)
    generator = torch.Generator().manual_seed(0)
    seen: set[int] = set()
    for taken, raw in zip(range(0, count, size), source.batches(size, 0, 0, slice(0, size)), strict=False):
        batch = _condensed(checked(raw), task).rows(slice(count - taken))
        if source.example_count is None:
            batch = batch.rows(_is_usable(batch.y, seen))
        if taken and not len(batch.y):
            return
        yield _as_trained_on(batch, task, generator)


def _condensed(raw: Batch, task: Task) -> Batch:
    """The encoded batch, with one token in place of each example's many."""
    conditioners = task.conditioners
    conditioners.require_known(raw.condition)
    batch = encoded(raw._replace(condition={}), task.codec, conditioners, CPU)
    with torch.no_grad():
        condition = {name: conditioners[name].condense(values).cpu() for name, values in raw.condition.items()}
    return batch._replace(condition=condition)


def _as_trained_on(batch: Batch, task: Task, generator: torch.Generator) -> Batch:
    batch = batch._replace(y=task.codec.dequantise(batch.y, generator))
    if batch.weight is not None:  # what does not count becomes the mean
        batch = batch._replace(y=batch.y.where(batch.weight > 0, 0), weight=None)
    if task.options["flip"] and task.codec.elementwise:
        batch = flipped(batch, task.conditioners, torch.rand(len(batch.y), generator=generator) < 0.5)
    return for_fitting(batch, task.conditioners)


def _is_usable(y: Tensor, seen: set[int]) -> Tensor:
    """Which of a stream's examples are finite, and not among those `seen`. Small ones may be equal by chance."""
    is_usable = y.flatten(1).isfinite().all(1)
    if y[0].numel() <= MAX_VALUES_EQUAL_BY_CHANCE:
        return is_usable
    for index, example in enumerate(y.numpy()):
        key = hash(example.tobytes())
        is_usable[index] &= key not in seen
        seen.add(key)
    return is_usable
