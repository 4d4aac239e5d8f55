import os

import numpy as np
import pytest
from hypothesis import settings

import sigmaspace as ss
from sigmaspace.cli import main

# Test files run side by side. This is set before torch is imported, and reaches child processes too.
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGMASPACE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture
def run(capsys):
    """Runs the command in this process, and returns all that it printed."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exited:
            main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert exited.value.code == status, printed
        return printed

    return run


@pytest.fixture
def refused(run):
    """Runs a command that must be refused, and returns its message."""
    return lambda *arguments: run(*arguments, status=1)


@pytest.fixture(scope="session")
def pictures():
    """Grey 8x8 images: the first half dark and the second half bright."""
    levels = np.repeat([60, 190], 32)[:, None, None]
    return (levels + np.random.default_rng(0).integers(-20, 21, (64, 8, 8))).astype(np.uint8)


@pytest.fixture(scope="session")
def trained(pictures, tmp_path_factory):
    """A run that has learnt `pictures` and their two classes. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained")
    labels = ["dark"] * 32 + ["bright"] * 32
    ss.train(pictures, folder, labels=labels, steps=150, batch=32, net="unet:width=16", device="cpu", quiet=True)
    return folder
