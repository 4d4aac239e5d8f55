"""Starting processes, alone or under torchrun.

Importing torch and sigmaspace takes longer than most of what such a process then does. So they are forked from a
server that has imported both, unless a fresh interpreter's start or exit is what is tested.
"""

import ctypes
import gc
import importlib
import multiprocessing
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

#: The seconds after which a process is taken to hang.
PATIENCE = 300
PRELOADED = ["pytest", "torch._dynamo", "torch.distributed.run", "sigmaspace.api.train", "sigmaspace.cli"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
CLONE_NEWNET = 0x40000000


def wait_until(is_done):
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def environment(**more):
    """The processes can import the tests' own modules."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | more


def monitor_briefly():
    """Shrinks validation and previews for good, in a process that no fixture reaches."""
    from sigmaspace.training import previews, validation

    validation.MAX_VALIDATED = 32
    previews.PREVIEW_STEPS = 2


class Node:
    """torchrun, which forks its workers. All that they print is added to `log`.

    Args:
        namespace: the name of a network namespace to run in.
        imports: modules that every worker would otherwise import for itself.
    """

    def __init__(self, arguments, folder, log, namespace=None, imports=(), **variables):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED)
        setting = (list(map(str, arguments)), folder, log, namespace, imports, environment(**variables))
        self.process = context.Process(target=_be_torchrun, args=setting)
        self.process.start()

    def is_running(self):
        return self.process.is_alive()

    def wait(self, seconds=PATIENCE):
        """The exit status, or None if it hangs."""
        self.process.join(seconds)
        return self.process.exitcode

    def kill(self):
        """The launcher and its workers, at once."""
        if not self.is_running():
            return
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(self.process.pid)
            for process in [launcher, *launcher.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.wait()


def _be_torchrun(arguments, folder, log, namespace, imports, variables):
    from torch.distributed import run

    with Path(log).open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    if namespace:
        with Path("/var/run/netns", namespace).open() as file:
            assert ctypes.CDLL(None).setns(file.fileno(), CLONE_NEWNET) == 0  # os.setns needs Python 3.12
    for name in imports:
        importlib.import_module(name)
    gc.freeze()  # or each worker's collector walks, and so copies, all that it shares with this process
    run.main(["--start-method=fork", "--run-path", *arguments])


def torchrun(folder, script, *arguments, imports=()):
    """Three forked processes, on gloo over the loopback interface. Returns what they printed."""
    log = folder / "torchrun.log"
    log.unlink(missing_ok=True)
    node = Node(["--nproc-per-node=3", *LOOPBACK, folder / script, *arguments], folder, log, imports=imports)
    try:
        status = node.wait(3 * PATIENCE)
    finally:
        node.kill()
    printed = log.read_text()
    assert status == 0, printed
    _assert_ddp_is_silent(printed)
    return printed


def fresh_torchrun(folder, script):
    """Two processes, each in a new interpreter, as a user starts them. Returns their standard output."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *LOOPBACK, script]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    _assert_ddp_is_silent(done.stderr)
    return done.stdout


def _assert_ddp_is_silent(printed):
    assert not re.search("reducer.cpp|Grad strides", printed), printed
