"""How many examples fit in memory at once."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from sigmaspace.devices import autocast, evaluating, memory
from sigmaspace.model.base import BaseModel
from sigmaspace.training.activation_checkpointing import Forward, forwarding
from sigmaspace.training.batches import RESIDENT_SHARE

MAX_HOST_BYTES = 2**31
#: The share of a GPU's memory that a run plans to use.
USABLE_SHARE = 0.9
#: Gradients of activations, and kernels' scratch space, come on top of what the backward pass keeps.
OVERHEAD = 1.5
#: The weights, two averages, Adam's two moments, the gradients and DDP's buckets take 28. The copies for a checkpoint,
#: a snapshot and a model take 32 more, until they are written.
BYTES_PER_PARAMETER = 60


def micro_batch(model: BaseModel, precision: str, checkpointed: Sequence[nn.Module] = ()) -> int:
    """From the size of the tensors that one example's backward pass keeps, so that no failure has to be provoked."""
    example_bytes = OVERHEAD * max(activation_bytes(model, precision, checkpointed), 1)
    return max(int(_room_for_activations(model) / example_bytes), 1)


def _room_for_activations(model: BaseModel) -> float:
    if model.device.type != "cuda":
        return MAX_HOST_BYTES / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return (USABLE_SHARE - RESIDENT_SHARE) * memory(model.device) - BYTES_PER_PARAMETER * parameters


def activation_bytes(model: BaseModel, precision: str, checkpointed: Sequence[nn.Module] = ()) -> int:
    """The most that each example adds to a backward pass. `checkpointed` blocks hold theirs one at a time."""
    for_one = _saved_bytes(model, precision, checkpointed, 1)
    for_two = _saved_bytes(model, precision, checkpointed, 2)
    throughout, *in_blocks = (more - fewer for more, fewer in zip(for_two, for_one, strict=False))
    return throughout + max(in_blocks, default=0)


def trial_pass(model: BaseModel, count: int) -> Tensor:
    """Denoise zeros, in a way that changes nothing in the model."""
    x = torch.zeros(count, *model.codec.shape, device=model.device)
    sigma = torch.ones(count, device=model.device)
    with evaluating(model):
        return model.denoiser(x, sigma, **model.null_condition(count))


def _saved_bytes(model: BaseModel, precision: str, blocks: Sequence[nn.Module], count: int) -> list[int]:
    """What is saved outside the blocks, with their inputs, and then what each block saves."""
    outside: dict[int, torch.UntypedStorage] = {}
    sizes = []

    def saving_in(kept: dict[int, torch.UntypedStorage]) -> saved_tensors_hooks:
        # The graph is given nothing, or it would never be freed, and a CUDA graph could not be captured.
        return saved_tensors_hooks(lambda tensor: kept.update(_storages([tensor])), lambda nothing: nothing)

    def measured(forward: Forward, *arguments: Any, **keywords: Any) -> Any:
        outside.update(_storages([*arguments, *keywords.values()]))
        inside: dict[int, torch.UntypedStorage] = {}
        with saving_in(inside):
            result = forward(*arguments, **keywords)
        sizes.append(sum(storage.nbytes() for address, storage in inside.items() if address not in outside))
        return result

    forwards: dict[nn.Module, Forward] = {block: partial(measured, block.forward) for block in blocks}
    with autocast(model.device, precision), forwarding(forwards), saving_in(outside):
        trial_pass(model, count)
    return [sum(storage.nbytes() for storage in outside.values()), *sizes]


def _storages(values: Iterable[Any]) -> dict[int, torch.UntypedStorage]:
    """By address, which stays unique for as long as the storage is held."""
    found = {}
    for value in values:
        if isinstance(value, Tensor):
            found[value.untyped_storage().data_ptr()] = value.untyped_storage()
        elif isinstance(value, list | tuple):
            found |= _storages(value)
    return found
