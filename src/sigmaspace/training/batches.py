"""Taking a source's batches to the model's space and device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from sigmaspace import cluster
from sigmaspace.core.base_model import BaseModel
from sigmaspace.data.codec import as_tensor
from sigmaspace.data.conditioners.base import Conditioners
from sigmaspace.data.conditioners.classes import UnknownClass
from sigmaspace.data.source import Source, checked
from sigmaspace.data.transform_codec import AnyCodec
from sigmaspace.errors import InputError
from sigmaspace.maths.batch import Batch
from sigmaspace.training.settings import Settings


@torch.no_grad()
def encoded(batch: Batch, codec: AnyCodec, conditioners: Conditioners, device: torch.device) -> Batch:
    """Its conditions keep their own names. A value that is missing becomes the mean."""

    def send(tensor: Tensor) -> Tensor:
        return tensor.to(device, non_blocking=device.type == "cuda")

    batch = checked(batch)
    conditioners.require_known(batch.condition)
    condition = {name: send(values) for name, values in conditioners.encode(batch.condition).items()}
    # Bytes travel as they are and are standardised on the device. Wider types need the CPU's float64.
    if (values := as_tensor(batch.y)).itemsize == 1:
        y = codec.encode(send(values))
    else:
        y = send(codec.encode(values if codec is codec.format else send(values.float())))
    if batch.mask is None:
        return Batch(y, condition)
    if not codec.elementwise:
        raise InputError(f"A mask needs a codec that is elementwise, and {type(codec).__name__} is not.")
    mask = send(codec.format.channels_first(as_tensor(batch.mask) != 0))
    return Batch(y.where(mask, 0), condition, mask)


def for_denoiser(batch: Batch, conditioners: Conditioners) -> Batch:
    """An encoded batch, with its conditions as the denoiser's keyword arguments."""
    return batch._replace(condition=conditioners.arguments(batch.condition, len(batch.y), batch.y.device))


def training_batches(source: Source, model: BaseModel, settings: Settings, first_step: int) -> Iterator[Batch]:
    """This process's share of each batch from `first_step` on."""
    share, name, device = cluster.share(settings["batch"]), type(source).__name__, model.device
    for raw in source.batches(settings["batch"], settings["seed"], first_step, slice(share.start, share.stop)):
        try:
            batch = encoded(raw, model.codec, model.conditioners, device)
        except UnknownClass as error:
            raise InputError(f"{name}.batches gave a new class. Define its `class_names`. {error}") from error
        if len(batch.y) != len(share):
            raise InputError(f"{name}.batches gave {len(batch.y)} examples, where its `share` has {len(share)}.")
        yield batch
    raise InputError(f"{name}.batches came to an end. It must go on for as long as training does.")
