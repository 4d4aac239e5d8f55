"""Two ranks, on gloo and on a real GPU's NCCL. They run this file with no launcher, so nothing kills one that hangs."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from launching import PATIENCE, environment, monitor_briefly
from runs import assert_same_state, stopping_at
from tiny import IMAGES, LABELS, TABLE, train
from torch import distributed

from sigmaspace import cluster
from sigmaspace.cluster import heartbeat
from sigmaspace.training.trainer import Trainer

DESIGNS = {
    "ddp": (IMAGES, {"labels": LABELS, "cuda_graphs": False, "micro_batch": 2, "holdout": 0.25}),
    "graphed": (TABLE, {}),
}


def train_design(design, out, device):
    data, options = DESIGNS[design]
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        return train(data, out, device=device, steps=6, **options)


def train_and_resume(device):
    for design in DESIGNS:
        train_design(design, f"{design}/whole", device)
        with stopping_at(3):
            train_design(design, f"{design}/broken", device)
        train_design(design, f"{design}/broken", device)


def fail_on_rank_one(device):
    """The other rank has by then queued a sum that this one never joins."""
    step = Trainer.step

    def failing(trainer, *arguments):
        if trainer.steps == 3 and cluster.rank() == 1:
            time.sleep(2)
            raise ZeroDivisionError
        step(trainer, *arguments)

    heartbeat.GRACE_SECONDS = 5
    with mock.patch.object(Trainer, "step", failing):
        train_design("ddp", "failed", device)


def two_ranks(folder, work, device):
    """The exit status and the output of each."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    meeting = {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    logs = [folder / f"{rank}.log" for rank in range(2)]
    with ExitStack() as stack:
        processes = []
        for rank, log in enumerate(logs):
            # NCCL lets two ranks share a GPU only if it takes them for two machines.
            nccl = {"NCCL_HOSTID": f"rank-{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
            variables = environment(RANK=str(rank), **meeting, **nccl)
            output = stack.enter_context(log.open("w"))
            command = [sys.executable, __file__, work.__name__, device]
            processes.append(subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output))
            stack.callback(processes[-1].kill)
        statuses = [process.wait(PATIENCE) for process in processes]
    return statuses, [log.read_text() for log in logs]


@pytest.fixture(params=["cpu", "cuda"])
def real_device(request, real_gpus, monkeypatch):
    if request.param != "cpu":
        if request.param not in real_gpus or not distributed.is_nccl_available():
            pytest.skip("NCCL needs a real GPU.")
        monkeypatch.setattr(*real_gpus[request.param])
    return request.param


@pytest.mark.slow
def test_they_train_as_one_does_and_resume_exactly(real_device, tmp_path):
    statuses, printed = two_ranks(tmp_path, train_and_resume, real_device)
    assert statuses == [0, 0], printed
    for design in DESIGNS:
        train_design(design, tmp_path / design / "alone", real_device)
        assert_same_state(tmp_path / design / "whole", tmp_path / design / "alone", within=1e-4)
        assert_same_state(tmp_path / design / "whole", tmp_path / design / "broken")


@pytest.mark.slow
def test_both_end_when_one_raises(real_device, tmp_path):
    statuses, printed = two_ranks(tmp_path, fail_on_rank_one, real_device)
    assert statuses == [1, 1], printed
    assert heartbeat.LOST in printed[0]
    assert "ZeroDivisionError" in printed[1]


@pytest.mark.parametrize("error", [None, ZeroDivisionError, KeyboardInterrupt, SystemExit])
def test_nccl_is_aborted_after_an_error_and_otherwise_destroyed(error, monkeypatch, tmp_path):
    aborted = []
    monkeypatch.setattr(distributed, "get_backend", lambda group: "gloo" if group is host else "nccl")
    monkeypatch.setattr(distributed.distributed_c10d, "_abort_process_group", aborted.append)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(cluster, "_has_failed", False)
    with ExitStack() as stack:
        store = distributed.FileStore(str(tmp_path / "store"), 1)
        distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        stack.callback(distributed.destroy_process_group)
        device = cluster.join(torch.device("cuda:0"))
        host, group = cluster.group_for(torch.device("cpu")), cluster.group_for(device)
        if error:
            with pytest.raises(error), ExitStack() as job:
                job.callback(cluster.leave)
                raise error
        else:
            cluster.leave()
        assert aborted == ([group] if error else [])
        assert group not in (None, distributed.group.WORLD)  # which is the program's own


if __name__ == "__main__":
    monitor_briefly()
    globals()[sys.argv[1]](sys.argv[2])
