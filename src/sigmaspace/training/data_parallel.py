"""Summing gradients over processes with `DistributedDataParallel` (DDP), while the backward pass is still running."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sigmaspace import cluster
from sigmaspace.api.model import Model
from sigmaspace.devices import autocast, evaluating
from sigmaspace.training.memory import trial_pass

#: A small network still gets about this many buckets, or it would have none to send early. The most is DDP's default.
MIN_BUCKETS, SMALLEST_BUCKET_MIB, LARGEST_BUCKET_MIB = 6, 1, 25


class Weights(nn.Module):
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

    def __init__(self, model: Model, precision: str) -> None:
        names = cluster.on_rank_zero(lambda: _by_last_gradient(model, precision))
        self.parameters = [model.get_parameter(name) for name in names]
        # DDP prints a warning if a pass leaves no parameter unused, and waits for the GPU if a whole step leaves any.
        self.spare = nn.Parameter(torch.zeros((), device=model.device))
        # The strides of a 1x1 kernel and of its gradient may differ on axes of length one, which costs nothing.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        size = sum(parameter.nbytes for parameter in self.parameters) / 2**20
        with cluster.communicating():
            self.ddp = DistributedDataParallel(
                Weights([self.spare, *self.parameters]),
                process_group=cluster.group_for(model.device),
                bucket_cap_mb=min(max(round(size / MIN_BUCKETS), SMALLEST_BUCKET_MIB), LARGEST_BUCKET_MIB),
                find_unused_parameters=True,
                gradient_as_bucket_view=True,
            )

    def backward(self, loss: Callable[[], Tensor], sums: bool) -> None:
        """Add a loss's gradient to this rank's. A step's last pass also `sums` them over the ranks."""
        self.spare.backward()
        with nullcontext() if sums else self.ddp.no_sync(), cluster.communicating():
            (self.ddp(loss) * cluster.world_size()).backward()  # DDP takes the mean

    def sum(self) -> None:
        """Sum the gradients of passes that did not, to the same bits as if the last one had."""
        used = [parameter for parameter in self.parameters if parameter.grad is not None]
        self.backward(lambda: 0 * torch.stack([one.sum().real.float() for one in used]).sum(), sums=True)


def _by_last_gradient(model: Model, precision: str) -> list[str]:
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
    hooks = [one.register_post_accumulate_grad_hook(lambda one: ready.append(names[one])) for one in names]
    try:
        yield ready
    finally:
        for hook in hooks:
            hook.remove()
