"""Starting processes under torchrun."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
#: The seconds after which a process is taken to hang.
PATIENCE = 300


def wait_until(is_done):
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def environment(**more):
    """The processes can import the tests' own modules."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | more


def torchrun(folder, *arguments):
    """Three processes, on gloo over the loopback interface. Returns what they printed."""
    meeting = ["--nproc-per-node=3", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*TORCHRUN, *meeting, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stderr
    assert not re.search("reducer.cpp|Grad strides", done.stderr), done.stderr
    return done.stdout
