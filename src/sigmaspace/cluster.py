"""Several processes, as `torchrun` starts them. With one process, each of these does nothing."""

import atexit
import json
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from sigmaspace.errors import InputError

#: How long the others wait for the first process, which may be decoding a large data set.
PATIENCE = timedelta(hours=4)


def join(device: torch.device) -> torch.device:
    """Meet the other processes, if `torchrun` started any, and return this one's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 and not distributed.is_initialized():
        return device
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if device.index >= torch.cuda.device_count():
            raise InputError(f"There are more processes than the {torch.cuda.device_count()} GPUs here. Start fewer.")
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(distributed.destroy_process_group)
    return device


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def share(count: int) -> range:
    """This process's part of `count` things, as one unbroken range."""
    return range(count * rank() // size(), count * (rank() + 1) // size())


def total(values: Tensor) -> Tensor:
    """The sum over all processes, in place."""
    if size() > 1:
        distributed.all_reduce(values)
    return values


def wait() -> None:
    """Until every process has come here."""
    total(torch.zeros(1))


def first_does(work: Callable[[], Any]) -> Any:
    """Only the first process works. All get its result, which must be JSON, or its InputError."""
    if size() == 1:
        return work()
    try:
        outcome = {"result": work() if rank() == 0 else None}
    except (InputError, OSError) as error:
        outcome = {"error": str(error)}
    message = torch.tensor(list(json.dumps(outcome).encode()), dtype=torch.uint8)
    distributed.broadcast(length := torch.tensor(len(message)), 0)
    distributed.broadcast(message.resize_(int(length)), 0)
    outcome = json.loads(message.numpy().tobytes())
    if "error" in outcome:
        raise InputError(outcome["error"])
    return outcome["result"]
