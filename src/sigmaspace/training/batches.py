"""Taking a source's batches to the model's space and device."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from sigmaspace import cluster, devices
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.data.conditioners.classes import UnknownClass
from sigmaspace.data.source import ArraySource, Source, checked
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.errors import InputError
from sigmaspace.latents.sources import batch_codec
from sigmaspace.maths.batch import Batch
from sigmaspace.model.base import BaseModel
from sigmaspace.tables.training.given_cells import Oversampled
from sigmaspace.training.settings import Settings

#: Encoded data stays on a GPU if it takes at most this share of its memory. It is sent this many values at a time.
RESIDENT_SHARE, ELEMENTS_AT_A_TIME = 0.1, 2**24


@torch.no_grad()
def encoded(batch: Batch, codec: AnyCodec, conditioners: Conditioners, device: torch.device) -> Batch:
    """Its conditions keep their own names. A value that is missing becomes the mean."""
    batch, send, codec = checked(batch), partial(devices.send, device=device), batch_codec(codec)
    conditioners.require_known(batch.condition)
    condition = {name: send(values) for name, values in conditioners.encode(batch.condition).items()}
    # Bytes travel as they are and are standardised on the device. Wider types need the CPU's float64.
    if (values := as_tensor(batch.y)).itemsize == 1:
        y = codec.encode(send(values))
    else:
        y = send(codec.encode(values if codec is codec.format else send(values.float())))
    if not codec.elementwise and (batch.mask is not None or batch.weight is not None):
        raise InputError(f"A mask needs a codec that is elementwise, and {type(codec).__name__} is not.")
    weight = None if batch.weight is None else send(codec.format.channels_first(as_tensor(batch.weight).float()))
    if batch.mask is None:
        return Batch(y, condition, weight=weight)
    mask = send(codec.format.channels_first(as_tensor(batch.mask) != 0))
    return Batch(y.where(mask, 0), condition, mask, weight)


def for_denoiser(batch: Batch, conditioners: Conditioners) -> Batch:
    """An encoded batch, with its conditions as the denoiser's keyword arguments."""
    return batch._replace(condition=conditioners.arguments(batch.condition, len(batch.y), batch.y.device))


def training_batches(source: Source, model: BaseModel, settings: Settings, first_step: int) -> Iterator[Batch]:
    """This process's share of each batch from `first_step` on."""
    share, name, device = cluster.share(settings["batch"]), type(source).__name__, model.device
    if settings.get("oversamples") and isinstance(source, ArraySource):
        source = Oversampled.of(source, model)
    if isinstance(source, ArraySource) and (whole := _resident(source, model)):
        indices = source.indices(settings["batch"], settings["seed"], slice(share.start, share.stop))
        for step in itertools.count(first_step):
            yield whole.rows(devices.send(torch.from_numpy(indices(step)), device))
    for raw in source.batches(settings["batch"], settings["seed"], first_step, slice(share.start, share.stop)):
        with naming_new_classes(source):
            batch = encoded(raw, model.codec, model.conditioners, device)
        if len(batch.y) != len(share):
            raise InputError(f"{name}.batches gave {len(batch.y)} examples, where its `share` has {len(share)}.")
        yield batch
    raise InputError(f"{name}.batches came to an end. It must go on for as long as training does.")


@contextmanager
def naming_new_classes(source: Source) -> Iterator[None]:
    try:
        yield
    except UnknownClass as error:
        raise InputError(
            f"{type(source).__name__}.batches gave a new class. Define its `class_names`. {error}"
        ) from error


def _resident(source: ArraySource, model: BaseModel) -> Batch | None:
    """All of the data, encoded on the GPU. None if it is too large for that, has masks, or is cropped each time."""
    if type(source) not in (ArraySource, Oversampled):  # another kind makes its batches in a way of its own
        return None
    data, device = source.data, model.device
    nulls = [model.conditioners[name].null() for name in data.condition_names]
    elements = math.prod(model.codec.shape) + sum(null.numel() for null in nulls)
    if device.type != "cuda" or data.examples.shape[1:] != model.codec.format.data_shape:
        return None
    if data.masks is not None or 4 * elements * len(data) > RESIDENT_SHARE * devices.memory(device):
        return None
    parts = [
        encoded(Batch(data.examples[rows], data.conditions_of(rows)), model.codec, model.conditioners, device)
        for rows in np.array_split(np.arange(len(data)), math.ceil(len(data) * elements / ELEMENTS_AT_A_TIME))
    ]
    condition = {name: torch.cat([part.condition[name] for part in parts]) for name in parts[0].condition}
    return Batch(torch.cat([part.y for part in parts]), condition)
