"""Summing gradients over processes with `DistributedDataParallel` (DDP), while the backward pass is still running."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sigmaspace import cluster
from sigmaspace.devices import autocast, evaluating
from sigmaspace.errors import InputError
from sigmaspace.maths.ema import constants
from sigmaspace.model.base import BaseModel
from sigmaspace.training.memory import trial_pass

#: A small network still gets about this many buckets, or it would have none to send early. The most is DDP's default.
MIN_BUCKETS = 6
MIN_BUCKET_MIB = 1
MAX_BUCKET_MIB = 25


class LossModule(nn.Module):
    """What DDP wraps. It holds every parameter that a loss may use, and runs any function as its forward pass."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(parameters)

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()


class DataParallel:
    """The order of a sum decides its last bits, so the buckets must be the same in a resumed run as in an unbroken one.

    DDP usually lays them out anew after a launch's first step. With `find_unused_parameters` it keeps those that it
    began with, which hold the parameters in reverse order.
    """

    def __init__(self, model: BaseModel, precision: str) -> None:
        names = cluster.on_rank_zero(lambda: _by_last_gradient(model, precision))
        self.parameters = [model.get_parameter(name) for name in names]
        # DDP prints a warning if a pass leaves no parameter unused, and waits for the GPU if a whole step leaves any.
        self.spare = nn.Parameter(torch.zeros((), device=model.device))
        # The strides of a 1x1 kernel and of its gradient may differ on axes of length one, which costs nothing.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        total_mib = sum(parameter.nbytes for parameter in self.parameters) / 2**20
        with cluster.communicating():
            self.ddp = DistributedDataParallel(
                LossModule([self.spare, *self.parameters]),
                process_group=cluster.group_for(model.device),
                bucket_cap_mb=min(max(round(total_mib / MIN_BUCKETS), MIN_BUCKET_MIB), MAX_BUCKET_MIB),
                find_unused_parameters=True,
                gradient_as_bucket_view=True,
            )

    def backward(self, loss: Callable[[], Tensor], sync: bool) -> None:
        """Add a loss's gradient to this rank's. If `sync`, also sum the gradients over the ranks."""
        self.spare.backward()
        syncing = nullcontext() if sync else self.ddp.no_sync()
        with syncing, cluster.communicating():
            (self.ddp(loss) * cluster.world_size()).backward()  # DDP takes the mean


@torch.no_grad()
def start_alike(model: BaseModel, batch: int, choices: object) -> None:
    """Every rank must have the same `choices`, which are JSON, and starts from rank zero's weights."""
    if batch < cluster.world_size():
        raise InputError(f"A batch of {batch} cannot be shared by {cluster.world_size()} processes. Start fewer.")
    if cluster.world_size() == 1:
        return
    own = json.dumps(choices, sort_keys=True)
    differs = cluster.on_rank_zero(lambda: own) != own
    if cluster.largest(differs):
        raise InputError(
            "The processes differ in their data or devices. Give each the same, and name --net and --batch."
        )
    fitted_buffers = map(model.get_buffer, sorted(constants(model)))
    for tensor in (*model.parameters(), *fitted_buffers):
        cluster.copy_from_rank_zero(tensor)


def _by_last_gradient(model: BaseModel, precision: str) -> list[str]:
    """The trained parameters' names, beginning with the one whose gradient is ready last.

    Buckets are sent in turn, so one late gradient would hold back all that follow it. Those of an objective or a
    schedule, which the denoiser alone does not reach, count as late.
    """
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    with _order_of_gradients(trained) as ready, evaluating(model):
        with autocast(model.device, precision):
            denoised = trial_pass(model, 1)
        if denoised.requires_grad:
            denoised.sum().backward()
    model.zero_grad()
    return list(dict.fromkeys([*sorted(trained.keys() - set(ready)), *reversed(ready)]))


@contextmanager
def _order_of_gradients(parameters: dict[str, nn.Parameter]) -> Iterator[list[str]]:
    ready: list[str] = []
    names = {parameter: name for name, parameter in parameters.items()}

    def note_ready(parameter: nn.Parameter) -> None:
        ready.append(names[parameter])

    hooks = [parameter.register_post_accumulate_grad_hook(note_ready) for parameter in names]
    try:
        yield ready
    finally:
        for hook in hooks:
            hook.remove()
