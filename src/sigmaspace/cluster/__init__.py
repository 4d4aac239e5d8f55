"""Distributed training across the processes that `torchrun` starts.

The processes cooperate only between `join` and `leave`. At any other time each function here behaves as in a single
process, so a user's own process group never enters a collective that only some of its ranks call.
"""

import atexit
import importlib
import json
import os
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, distributed

from sigmaspace.cluster.heartbeat import LOST, Heartbeat
from sigmaspace.errors import InputError

#: How long the other ranks wait for rank zero, which may be decoding a large data set. One that is lost
#: is noticed far sooner, by the heartbeat.
TIMEOUT = timedelta(hours=4)

#: A gloo group for everything except CUDA tensors. The default group may be the user's, and NCCL takes only CUDA.
_host_group: "distributed.ProcessGroup | None" = None
#: The group for CUDA tensors. It is not the default group either, so that a failure can abort it.
_cuda_group: "distributed.ProcessGroup | None" = None
_heartbeat: Heartbeat | None = None
#: Whether any rank failed in the last job.
_has_failed = False
#: Keeps the latest work handles alive. Freeing one on gloo's thread takes the GIL, and can deadlock with `leave`.
_recent: deque[Any] = deque(maxlen=4)


def join(device: torch.device) -> torch.device:
    """Join the process group, if there are other processes, and return this rank's device."""
    global _host_group, _cuda_group, _heartbeat
    has_default_group = distributed.is_available() and distributed.is_initialized()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 and not has_default_group:
        return device
    _keep_default_group_destroyable()
    if device.type == "cuda":
        if device.index is None:
            device = _own_gpu()
        torch.cuda.set_device(device)
    if not has_default_group:
        _start_default_group(device)
    if _host_group is None:
        _host_group = distributed.new_group(backend="gloo", timeout=TIMEOUT)
        _heartbeat = Heartbeat()
        atexit.register(leave)
    if _cuda_group is None and device.type == "cuda":
        _cuda_group = distributed.new_group(timeout=TIMEOUT)
    if _any_share_a_gpu(device):
        leave()
        raise InputError("Several processes were given the same GPU. Pass --device cuda, which gives each its own.")
    return device


def _start_default_group(device: torch.device) -> None:
    unset = [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]
    if unset:
        raise InputError(f"WORLD_SIZE is set, but not {', '.join(unset)}. Launch with torchrun, or unset WORLD_SIZE.")
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=TIMEOUT)
    atexit.register(_close, None)


def leave() -> None:
    """Leave the process group. If an exception is on its way, this rank has failed, and the others end too."""
    global _host_group, _cuda_group, _heartbeat, _has_failed
    if _heartbeat:
        _heartbeat.stop(has_failed=sys.exception() is not None)
        _has_failed = _heartbeat.has_any_failed
    if _cuda_group is not None:
        _close(_cuda_group)
    if _host_group is not None:
        _close(_host_group)
    # A group's threads must end before their work is freed.
    _host_group = _cuda_group = _heartbeat = None
    _recent.clear()


def _close(group: "distributed.ProcessGroup | None") -> None:
    """Destroying an NCCL group waits for its collectives, which a failed rank never joins. Aborting cancels them."""
    if not distributed.is_initialized():
        return
    if _has_failed and "nccl" in distributed.get_backend(group):
        distributed.distributed_c10d._abort_process_group(group or distributed.group.WORLD)
    else:
        distributed.destroy_process_group(group)


def _keep_default_group_destroyable() -> None:
    """Import `torch.distributed.nn`, as the first optimizer would, but with the default group hidden from it.

    Its functions bind that group as a default argument. The group's threads would then outlive `destroy_process_group`,
    and one that frees a tensor while Python exits aborts the process.
    """
    default = distributed.group.WORLD
    distributed.group.WORLD = None
    try:
        importlib.import_module("torch.distributed.nn")
    finally:
        distributed.group.WORLD = default


@contextmanager
def communicating() -> Iterator[None]:
    """Explain a broken connection. gloo raises a plain RuntimeError, which names its source file."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, distributed.DistNetworkError) or "gloo/transport" in str(error):
            raise InputError(LOST) from error
        raise


def _finish(work: Any) -> None:
    _recent.append(work)
    with communicating():
        work.wait()


def _own_gpu() -> torch.device:
    if "LOCAL_RANK" not in os.environ:
        return torch.device("cuda", torch.cuda.current_device())
    index = int(os.environ["LOCAL_RANK"])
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
    if _host_group is None:
        return 0
    return distributed.get_rank()


def world_size() -> int:
    if _host_group is None:
        return 1
    return distributed.get_world_size()


def group_for(device: torch.device) -> "distributed.ProcessGroup | None":
    """Return the group for tensors on the CPU or on CUDA."""
    if device.type == "cuda":
        return _cuda_group
    return _host_group


def share(count: int) -> range:
    """Return this rank's contiguous shard of `count` items."""
    return range(count * rank() // world_size(), count * (rank() + 1) // world_size())


def all_reduce(values: Tensor) -> Tensor:
    """Sum a tensor over all ranks, in place."""
    if world_size() == 1:
        return values
    if values.is_cuda:
        distributed.all_reduce(values, group=_cuda_group)
    else:
        on_host = values.cpu()
        _finish(distributed.all_reduce(on_host, group=_host_group, async_op=True))
        values.copy_(on_host)
    return values


def all_reduce_together(tensors: Sequence[Tensor]) -> None:
    """Sum several tensors over all ranks, in place, with one collective."""
    totals = all_reduce(torch.cat([tensor.flatten() for tensor in tensors]))
    for tensor, total in zip(tensors, totals.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(total.view(tensor.shape))


def largest(number: int) -> int:
    """Return the largest of the numbers that the ranks give."""
    return max(_of_each_rank(number))


def _of_each_rank(number: int) -> list[int]:
    is_own_slot = torch.arange(world_size()) == rank()
    return all_reduce(int(number) * is_own_slot).tolist()


def in_shares(count: int, work: Callable[[range], Tensor]) -> Tensor:
    """Run `work` on each rank's share of `count` items, and give every rank all of the rows, on the CPU.

    If one rank's input is refused, every rank raises that error.
    """
    if world_size() == 1:
        return work(range(count)).cpu()
    own_outcome = {}
    try:
        if share(count):
            own_outcome["rows"] = work(share(count)).cpu().contiguous()
    except (InputError, OSError) as error:
        own_outcome["refusal"] = _as_tensor(str(error).encode())
    outcomes = [safetensors.torch.load(message) for message in _all_gather(safetensors.torch.save(own_outcome))]
    for outcome in outcomes:
        if "refusal" in outcome:
            raise InputError(_as_bytes(outcome["refusal"]).decode())
    return torch.cat([outcome["rows"] for outcome in outcomes if outcome])


def _all_gather(message: bytes) -> list[bytes]:
    lengths = _of_each_rank(len(message))
    joined = torch.zeros(sum(lengths), dtype=torch.uint8)
    messages = joined.split(lengths)
    messages[rank()].copy_(torch.frombuffer(bytearray(message), dtype=torch.uint8))
    all_reduce(joined)
    return [_as_bytes(message) for message in messages]


def _as_tensor(message: bytes) -> Tensor:
    return torch.tensor(list(message), dtype=torch.uint8)


def _as_bytes(message: Tensor) -> bytes:
    return message.numpy().tobytes()


def copy_from_rank_zero(tensor: Tensor) -> None:
    """Give a tensor rank zero's values, in place."""
    if world_size() > 1:
        on_host = tensor.cpu().contiguous()
        _finish(distributed.broadcast(on_host, 0, _host_group, async_op=True))
        tensor.copy_(on_host)


def barrier() -> None:
    """Wait until every rank has reached this call."""
    all_reduce(torch.zeros(1))


def on_rank_zero(work: Callable[[], Any]) -> Any:
    """Run `work` on rank zero only, and give every rank its JSON-serialisable result or its failure."""
    if world_size() == 1:
        return work()
    try:
        result = None
        if rank() == 0:
            result = work()
        message = json.dumps({"result": result})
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
    message = _as_tensor(text.encode())
    length = torch.tensor(len(message))
    _finish(distributed.broadcast(length, 0, _host_group, async_op=True))
    _finish(distributed.broadcast(message.resize_(int(length)), 0, _host_group, async_op=True))
    return _as_bytes(message).decode()
