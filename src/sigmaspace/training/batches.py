"""Taking a source's batches to the model's space and device."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from sigmaspace import cluster, devices
from sigmaspace.data.base_codec import BaseCodec
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.data.conditioners.classes import UnknownClass
from sigmaspace.data.source import ArraySource, Source, checked
from sigmaspace.data.transform_codec import TransformCodec
from sigmaspace.devices import evaluating, send
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.maths.tensors import per_example
from sigmaspace.model.base import BaseModel
from sigmaspace.training.plan import Plan

#: Encoded data stays on a GPU if it takes at most this share of its memory.
RESIDENT_SHARE = 0.1
#: It is sent there this many values at a time.
ELEMENTS_AT_A_TIME = 2**24


def training_batches(source: Source, model: BaseModel, plan: Plan, first_step: int) -> Generator[Batch, None, None]:
    """This rank's share of each step's batch from `first_step` on, encoded and on the model's device."""
    share = cluster.share(plan.batch)
    if isinstance(source, ArraySource) and _fits_on_the_gpu(source, model):
        yield from _resident_batches(source, model, plan, first_step, share)
    else:
        yield from _streamed_batches(source, model, plan, first_step, share)


def _streamed_batches(source: Source, model: BaseModel, plan: Plan, first_step: int, share: range) -> Iterator[Batch]:
    name = type(source).__name__
    for raw in source.batches(plan.batch, plan.seed, first_step, slice(share.start, share.stop)):
        with naming_new_classes(source):
            batch = encoded(raw, model.codec, model.conditioners, model.device)
        if len(batch.y) != len(share):
            raise InputError(f"{name}.batches gave {len(batch.y)} examples, where its `share` has {len(share)}.")
        yield batch
    raise InputError(f"{name}.batches came to an end. It must go on for as long as training does.")


@torch.no_grad()
def encoded(batch: Batch, codec: BaseCodec, conditioners: Conditioners, device: torch.device) -> Batch:
    """A source's batch in the model's space. Its conditions keep their names, and a missing value becomes the mean."""
    batch = checked(batch)
    codec = codec.for_batches
    conditioners.require_known(batch.condition)
    condition = {name: send(values, device) for name, values in conditioners.encode(batch.condition).items()}
    y = _encoded_examples(as_tensor(batch.y), codec, device)
    if batch.mask is None and batch.weight is None:
        return Batch(y, condition)

    if not codec.elementwise:
        raise InputError(f"A mask needs a codec that is elementwise, and {type(codec).__name__} is not.")
    mask = weight = None
    if batch.weight is not None:
        weight = send(codec.format.channels_first(as_tensor(batch.weight).float()), device)
    if batch.mask is not None:
        mask = send(codec.format.channels_first(as_tensor(batch.mask) != 0), device)
        y = y.where(mask, 0)
    return Batch(y, condition, mask, weight)


def _encoded_examples(values: Tensor, codec: BaseCodec, device: torch.device) -> Tensor:
    if values.itemsize == 1:  # bytes are the least to send, and are standardised on the device
        return codec.encode(send(values, device))
    if isinstance(codec, TransformCodec):  # which works in float32, on any device
        return send(codec.encode(send(values.float(), device)), device)
    return send(codec.encode(values), device)  # wider types need the CPU's float64


def for_denoiser(batch: Batch, conditioners: Conditioners) -> Batch:
    """An encoded batch, with its conditions as the denoiser's keywords. One with no conditioner goes as it is."""
    embedded = conditioners.embedded(batch.condition, len(batch.y), batch.y.device)
    others = {name: values for name, values in batch.condition.items() if name not in conditioners}
    return batch._replace(condition={**conditioners.joined(embedded), **others})


@torch.no_grad()
def for_fitting(batch: Batch, conditioners: Conditioners) -> Batch:
    """The same for a part that is fitted once, which must not rely on what a conditioner has yet to learn."""
    with evaluating(*conditioners.modules):
        embedded = conditioners.embedded(batch.condition, len(batch.y), batch.y.device)
    fixed = {name: conditioners[name].fixed_part(values) for name, values in embedded.items()}
    return batch._replace(condition=conditioners.joined(fixed))


def moved(batch: Batch, conditioners: Conditioners, move: Callable[[Tensor], Tensor]) -> Batch:
    """An encoded batch after a geometric change, which its mask, its weights and its maps undergo too."""
    map_names = [name for name, conditioner in conditioners.items() if conditioner.argument == "maps"]
    maps = {name: move(values) for name, values in batch.condition.items() if name in map_names}
    batch = batch._replace(y=move(batch.y), condition={**batch.condition, **maps})
    if batch.mask is not None:
        batch = batch._replace(mask=move(batch.mask.float()) > 0.5)
    if batch.weight is not None:
        batch = batch._replace(weight=move(batch.weight).clamp(0, 1))  # bicubic interpolation overshoots
    return batch


def flipped(batch: Batch, conditioners: Conditioners, is_flipped: Tensor) -> Batch:
    """The batch with the examples that `is_flipped` [B] marks mirrored along their last axis."""
    return moved(batch, conditioners, lambda x: x.flip(-1).where(per_example(is_flipped, x), x))


@contextmanager
def naming_new_classes(source: Source) -> Iterator[None]:
    try:
        yield
    except UnknownClass as error:
        raise InputError(
            f"{type(source).__name__}.batches gave a new class. Define its `class_names`. {error}"
        ) from error


def _fits_on_the_gpu(source: ArraySource, model: BaseModel) -> bool:
    if model.device.type != "cuda" or not source.gives_plain_rows:
        return False
    size_in_bytes = 4 * _encoded_elements(source, model)
    return size_in_bytes <= RESIDENT_SHARE * devices.memory(model.device)


def _encoded_elements(source: ArraySource, model: BaseModel) -> int:
    conditions = sum(model.conditioners[name].null().numel() for name in source.data.condition_names)
    return len(source.data) * (math.prod(model.codec.shape) + conditions)


def _resident_batches(
    source: ArraySource, model: BaseModel, plan: Plan, first_step: int, share: range
) -> Iterator[Batch]:
    """All of the data is encoded once, and a step sends the GPU only its indices."""
    data = source.data
    parts = []
    for rows in np.array_split(np.arange(len(data)), math.ceil(_encoded_elements(source, model) / ELEMENTS_AT_A_TIME)):
        raw = Batch(data.examples[rows], data.conditions_of(rows))
        parts.append(encoded(raw, model.codec, model.conditioners, model.device))
    condition = {name: torch.cat([part.condition[name] for part in parts]) for name in parts[0].condition}
    whole = Batch(torch.cat([part.y for part in parts]), condition)
    del parts

    indices = source.indices(plan.batch, plan.seed, slice(share.start, share.stop))
    for step in itertools.count(first_step):
        yield whole.rows(send(torch.from_numpy(indices(step)), model.device))
