"""Several processes, as `torchrun` starts them.

They share work only between `join` and `leave`. At any other time, each function here acts as in a single process,
so a process group of the user's own is never drawn into a call that only some of its processes make.
"""

import atexit
import json
import os
import zlib
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from sigmaspace.errors import InputError

#: How long the others wait for the first process, which may be decoding a large data set.
PATIENCE = timedelta(hours=4)

#: Carries all but CUDA tensors. The default group may be the user's, and NCCL refuses the rest.
_host_group: "distributed.ProcessGroup | None" = None
#: The group's latest work. If gloo's own thread frees it, that takes the GIL, and can deadlock with `leave`.
_recent: deque[Any] = deque(maxlen=4)


def join(device: torch.device) -> torch.device:
    """Start sharing work with the other processes, if there are any, and return this one's own device."""
    global _host_group
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 and not (distributed.is_available() and distributed.is_initialized()):
        return device
    if device.type == "cuda":
        torch.cuda.set_device(device := _own_gpu() if device.index is None else device)
    if not distributed.is_initialized():
        if unset := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
            raise InputError(f"WORLD_SIZE is set, but not {', '.join(unset)}. Start this with torchrun, or unset it.")
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(distributed.destroy_process_group)
    if _host_group is None:
        _host_group = distributed.new_group(backend="gloo", timeout=PATIENCE)
        atexit.register(leave)
    if _any_share_a_gpu(device):
        leave()
        raise InputError("Several processes were given the same GPU. Pass --device cuda, which gives each its own.")
    return device


def leave() -> None:
    """Stop sharing work. A process that still waits for this one gets an error at once."""
    global _host_group
    group, _host_group = _host_group, None
    if group is not None and distributed.is_initialized():
        distributed.destroy_process_group(group)
    del group  # its threads must end before their work is freed
    _recent.clear()


def _finish(work: Any) -> None:
    _recent.append(work)
    work.wait()


def _own_gpu() -> torch.device:
    index = int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else torch.cuda.current_device()
    if index >= torch.cuda.device_count():
        raise InputError(f"There are more processes than the {torch.cuda.device_count()} GPUs here. Start fewer.")
    return torch.device("cuda", index)


def _any_share_a_gpu(device: torch.device) -> bool:
    """A GPU is known by its machine's first rank, the GPUs that are visible, and its index among them."""
    gpus = torch.zeros(world_size(), dtype=torch.int64)
    if device.type == "cuda":
        machine = rank() - int(os.environ.get("LOCAL_RANK", 0))
        gpus[rank()] = zlib.crc32(f"{machine} {os.environ.get('CUDA_VISIBLE_DEVICES')} {device.index}".encode())
    used = [gpu for gpu in all_reduce(gpus).tolist() if gpu]
    return len(set(used)) < len(used)


def rank() -> int:
    return 0 if _host_group is None else distributed.get_rank()


def world_size() -> int:
    return 1 if _host_group is None else distributed.get_world_size()


def share(count: int) -> range:
    """This process's part of `count` things, as one unbroken range."""
    return range(count * rank() // world_size(), count * (rank() + 1) // world_size())


def all_reduce(values: Tensor) -> Tensor:
    """The sum over all processes, in place."""
    if world_size() > 1 and values.is_cuda:
        distributed.all_reduce(values)
    elif world_size() > 1:
        _finish(distributed.all_reduce(on_host := values.cpu(), group=_host_group, async_op=True))
        values.copy_(on_host)
    return values


def barrier() -> None:
    """Until every process has come here."""
    all_reduce(torch.zeros(1))


def on_rank_zero(work: Callable[[], Any]) -> Any:
    """Only the first process works. All get its result, which must be JSON, and all fail if it fails."""
    if world_size() == 1:
        return work()
    try:
        message = json.dumps({"result": work() if rank() == 0 else None})
    except (InputError, OSError) as error:
        message = json.dumps({"refusal": str(error)})
    except BaseException as error:
        _broadcast(json.dumps({"failure": repr(error)}))
        raise
    outcome = json.loads(_broadcast(message))
    if "refusal" in outcome:
        raise InputError(outcome["refusal"])
    if "failure" in outcome:
        raise RuntimeError(f"The first process failed with {outcome['failure']}.")
    return outcome["result"]


def _broadcast(text: str) -> str:
    """The first process's text."""
    message = torch.tensor(list(text.encode()), dtype=torch.uint8)
    _finish(distributed.broadcast(length := torch.tensor(len(message)), 0, _host_group, async_op=True))
    _finish(distributed.broadcast(message.resize_(int(length)), 0, _host_group, async_op=True))
    return message.numpy().tobytes().decode()
