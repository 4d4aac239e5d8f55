"""Two torchrun nodes, each in a network namespace of its own, and joined by a virtual cable. One of them is lost.

The nodes run this file, which is the command with one addition: it pauses once, so that a test knows where it stands.
"""

import os
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from launching import PATIENCE, Node, monitor_briefly, wait_until
from runs import assert_same_state, metrics
from safetensors.torch import load_file
from tiny import IMAGES, UNET
from torch.testing import assert_close

from sigmaspace.cli import main
from sigmaspace.cluster import heartbeat
from sigmaspace.training.trainer import Trainer

pytestmark = pytest.mark.slow
#: They exist only inside the two namespaces, which have no other route.
ADDRESSES = ("192.0.2.1", "192.0.2.2")
#: Three ranks add in an order that matters, and two do not.
PROCESSES = (1, 2)
FLAGS = f"--steps 12 --save-every 5 --batch 8 --net {UNET} --snapshots 0 --device cpu --precision float32"
PAUSE_AT = 7


def work():
    step, out = Trainer.step, Path(sys.argv[1])
    pause = out.with_suffix(f".pause-{os.environ['RANK']}")

    def pausing(trainer, *arguments):
        if trainer.steps == PAUSE_AT and pause.exists():
            wait_until((out / "model.safetensors").exists)
            pause.unlink()
            time.sleep(PATIENCE)
        step(trainer, *arguments)

    Trainer.step = pausing
    monitor_briefly()
    if out.name == "silent":
        heartbeat.SILENT_SECONDS = 8
        heartbeat.GRACE_SECONDS = 1
    main(["train", "data.npy", "--out", str(out), *FLAGS.split()])


def ip(line):
    subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True)


class Machines:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.names = folder, stack, [f"sigmaspace-{uuid.uuid4().hex}" for _ in ADDRESSES]
        for name in self.names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {self.names[0]} link add name cable type veth peer name cable netns {self.names[1]}")
        for name, address in zip(self.names, ADDRESSES, strict=True):
            for line in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {name} {line}")

    def start(self, index, run, restarts=0):
        meeting = f"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint {ADDRESSES[0]}:29500 --rdzv-id {run}"
        # torchrun gives a node up after three missed beats, which are five seconds apart by default.
        settings = f"is_host={index == 0},keep_alive_interval=2"
        own = f"--nproc-per-node {PROCESSES[index]} --local-addr {ADDRESSES[index]} --rdzv-conf {settings}"
        arguments = [*meeting.split(), *own.split(), f"--max-restarts={restarts}", __file__, run]
        variables = {"GLOO_SOCKET_IFNAME": "cable"}
        if restarts:
            variables["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        node = Node(arguments, self.folder, self.folder / f"{run}-{index}.log", self.names[index], **variables)
        self.stack.callback(node.kill)
        return node

    def printed(self, run):
        return "".join((self.folder / f"{run}-{index}.log").read_text() for index in (0, 1))

    def paused(self, run, rank, **options):
        (pause := self.folder / f"{run}.pause-{rank}").touch()
        nodes = [self.start(index, run, **options) for index in (0, 1)]
        wait_until(lambda: not pause.exists() or not all(node.is_running() for node in nodes))
        assert not pause.exists(), self.printed(run)
        return nodes

    def finish(self, run, nodes=None):
        nodes = nodes or [self.start(index, run) for index in (0, 1)]
        assert [node.wait() for node in nodes] == [0, 0], self.printed(run)

    def assert_resumed_exactly(self, run):
        assert "Resuming from step 5." in self.printed(run)
        assert_same_state(self.folder / run, self.folder / "whole")
        assert_close(*(load_file(self.folder / one / "model.safetensors") for one in (run, "whole")), rtol=0, atol=0)
        steps = [int(row["step"]) for row in metrics(self.folder / run)]
        assert steps == sorted(set(steps))


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    if not shutil.which("ip"):
        pytest.skip("Network namespaces need Linux and iproute2.")
    with ExitStack() as stack:
        try:
            machines = Machines(tmp_path_factory.mktemp("machines"), stack)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"Network namespaces cannot be made here: {error.stderr.strip()}")
        np.save(machines.folder / "data.npy", IMAGES)
        machines.finish("whole")
        assert "processes 3" in machines.printed("whole")
        yield machines


def test_the_node_that_holds_the_lock_is_killed_and_both_are_started_again(machines):
    lost, survivor = machines.paused("first", rank=0)
    lost.kill()
    assert survivor.wait() == 1
    assert f"Error: {heartbeat.LOST}" in machines.printed("first")
    machines.finish("first")
    machines.assert_resumed_exactly("first")


def test_a_killed_node_is_started_again_and_the_other_waits_for_it(machines):
    survivor, lost = machines.paused("killed", rank=1, restarts=3)
    lost.kill()
    wait_until(lambda: f"Error: {heartbeat.LOST}" in machines.printed("killed"))
    machines.finish("killed", [survivor, machines.start(1, "killed", restarts=3)])
    machines.assert_resumed_exactly("killed")


def test_a_node_that_falls_silent_ends_the_other_and_both_are_started_again(machines):
    survivor, lost = machines.paused("silent", rank=1)
    ip(f"-n {machines.names[1]} link set cable down")  # so that no connection is seen to close, as in a power cut
    lost.kill()
    assert survivor.wait() == 1
    assert f"Error: {heartbeat.LOST}" in machines.printed("silent")
    ip(f"-n {machines.names[1]} link set cable up")
    machines.finish("silent")
    machines.assert_resumed_exactly("silent")


if __name__ == "__main__":
    work()
