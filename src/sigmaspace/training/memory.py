"""How many examples fit in memory at once."""

import os

import torch
from torch import Tensor

from sigmaspace.devices import autocast, evaluating, memory
from sigmaspace.models.model import Model
from sigmaspace.training.batches import RESIDENT_SHARE

MOST_ON_THE_HOST = 2**31
#: Gradients of activations, and kernels' scratch space, come on top of what the backward pass keeps.
OVERHEAD = 1.5
#: Weights, gradients, two averages, the optimiser's state, and a copy of them all for a checkpoint.
BYTES_FOR_A_PARAMETER = 48


def micro_batch(model: Model, precision: str) -> int:
    """From the size of the tensors that one example's backward pass keeps, so that no failure has to be provoked."""
    device, kept = model.device, {}
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()  # or the autograd graph would never be freed, and a CUDA graph could not be captured

    def needed(count: int) -> int:
        kept.clear()
        with (
            evaluating(model),
            autocast(device, precision),
            torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x),
        ):
            x, sigma = torch.zeros(count, *model.codec.shape, device=device), torch.ones(count, device=device)
            model.denoiser(x, sigma, **model.null_condition(count))
        return sum(size for address, size in kept.items() if address not in weights)

    if device.type == "cuda":
        parameters = sum(parameter.numel() for parameter in model.parameters())
        room = (0.9 - RESIDENT_SHARE) * memory(device) - BYTES_FOR_A_PARAMETER * parameters
    else:
        room = MOST_ON_THE_HOST / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(int(room / (OVERHEAD * max(needed(2) - needed(1), 1))), 1)
