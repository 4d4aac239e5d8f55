"""Distributed training across the processes that `torchrun` starts.

The processes cooperate only between `join` and `leave`. At any other time each function here behaves as in a single
process, so a user's own process group never enters a collective that only some of its ranks call.
"""

import atexit
import importlib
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

#: How long the other ranks wait for rank zero, which may be decoding a large data set.
TIMEOUT = timedelta(hours=4)

#: A gloo group for everything except CUDA tensors. The default group may be the user's, and NCCL takes only CUDA.
_host_group: "distributed.ProcessGroup | None" = None
#: Keeps the latest work handles alive. Freeing one on gloo's thread takes the GIL, and can deadlock with `leave`.
_recent: deque[Any] = deque(maxlen=4)


def join(device: torch.device) -> torch.device:
    """Join the process group, if there are other processes, and return this rank's device."""
    global _host_group
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 and not (distributed.is_available() and distributed.is_initialized()):
        return device
    _keep_default_group_destroyable()
    if device.type == "cuda":
        torch.cuda.set_device(device := _own_gpu() if device.index is None else device)
    if not distributed.is_initialized():
        if unset := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
            raise InputError(
                f"WORLD_SIZE is set, but not {', '.join(unset)}. Launch with torchrun, or unset WORLD_SIZE."
            )
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
        atexit.register(distributed.destroy_process_group)
    if _host_group is None:
        _host_group = distributed.new_group(backend="gloo", timeout=TIMEOUT)
        atexit.register(leave)
    if _any_share_a_gpu(device):
        leave()
        raise InputError("Several processes were given the same GPU. Pass --device cuda, which gives each its own.")
    return device


def leave() -> None:
    """Leave the process group. A rank that is still waiting for this one gets an error at once."""
    global _host_group
    group, _host_group = _host_group, None
    if group is not None and distributed.is_initialized():
        distributed.destroy_process_group(group)
    del group  # its threads must end before their work is freed
    _recent.clear()


def _keep_default_group_destroyable() -> None:
    """Import `torch.distributed.nn`, as the first optimizer would, but with the default group hidden from it.

    Its functions bind that group as a default argument. The group's threads would then outlive `destroy_process_group`,
    and one that frees a tensor while Python exits aborts the process.
    """
    default, distributed.group.WORLD = distributed.group.WORLD, None
    try:
        importlib.import_module("torch.distributed.nn")
    finally:
        distributed.group.WORLD = default


def _finish(work: Any) -> None:
    _recent.append(work)
    work.wait()


def _own_gpu() -> torch.device:
    index = int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else torch.cuda.current_device()
    if index >= torch.cuda.device_count():
        raise InputError(
            f"There are more processes than the {torch.cuda.device_count()} GPUs here. Lower torchrun's "
            "--nproc-per-node."
        )
    return torch.device("cuda", index)


def _any_share_a_gpu(device: torch.device) -> bool:
    """A GPU is identified by its node's first rank, the visible devices, and its index among them."""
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
    """Return this rank's contiguous shard of `count` items."""
    return range(count * rank() // world_size(), count * (rank() + 1) // world_size())


def all_reduce(values: Tensor) -> Tensor:
    """Sum a tensor over all ranks, in place."""
    if world_size() > 1 and values.is_cuda:
        distributed.all_reduce(values)
    elif world_size() > 1:
        _finish(distributed.all_reduce(on_host := values.cpu(), group=_host_group, async_op=True))
        values.copy_(on_host)
    return values


def barrier() -> None:
    """Wait until every rank has reached this call."""
    all_reduce(torch.zeros(1))


def on_rank_zero(work: Callable[[], Any]) -> Any:
    """Run `work` on rank zero only, and give every rank its JSON-serialisable result or its failure."""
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
        raise RuntimeError(f"Rank zero failed with {outcome['failure']}.")
    return outcome["result"]


def _broadcast(text: str) -> str:
    """Broadcast rank zero's text to all ranks."""
    message = torch.tensor(list(text.encode()), dtype=torch.uint8)
    _finish(distributed.broadcast(length := torch.tensor(len(message)), 0, _host_group, async_op=True))
    _finish(distributed.broadcast(message.resize_(int(length)), 0, _host_group, async_op=True))
    return message.numpy().tobytes().decode()
