import functools
import gc
import os
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import typer.main
from hypothesis import settings
from PIL import Image

import sigmaspace as ss
from sigmaspace.cli import main

# Test files run side by side. This is set before torch is imported, and reaches child processes too.
os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(50_000)  # at the usual 700, the collector walks torch's and diffusers' objects again and again
# Otherwise every call of `main` builds the flags of all the commands anew.
typer.main.get_command = functools.cache(typer.main.get_command)
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes several seconds, so `make test-slow` runs it and not `make test`")


def pytest_collection_finish():
    gc.freeze()  # what has been imported by now is never garbage


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGMASPACE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def seed_zero():
    """A job with no seed takes 0 and says nothing, so that tests repeat. Gives what `new_seeds` puts back."""
    from sigmaspace.sampling import seeding

    real = {name: getattr(seeding, name) for name in ("new_seed", "announced_seed")}
    with pytest.MonkeyPatch.context() as patch:
        for name in real:
            patch.setattr(seeding, name, lambda: 0)
        yield real


@pytest.fixture(autouse=True)
def same_first_weights():
    """A module draws its weights from the global generator, whose state would depend on the tests before."""
    import torch

    torch.manual_seed(2**31)  # no test's own seed, or its data and its weights would be the same numbers


@pytest.fixture
def new_seeds(seed_zero, monkeypatch):
    """A job with no seed draws one, as it does for a user."""
    for name, function in seed_zero.items():
        monkeypatch.setattr(f"sigmaspace.sampling.seeding.{name}", function)


@pytest.fixture(scope="session", autouse=True)
def real_gpus():
    """Hides this machine's GPUs, so that a test runs on the CPU unless it asks for `device`.

    Gives the kinds that are there, each with the name and the function that show it again.
    """
    import torch

    finders = {
        "cuda": ("torch.cuda.device_count", torch.cuda.device_count, torch.cuda.is_available()),
        "mps": ("torch.backends.mps.is_available", torch.backends.mps.is_available, torch.backends.mps.is_available()),
    }
    found = {kind: (name, finder) for kind, (name, finder, present) in finders.items() if present}
    if "cuda" in found:
        torch.cuda.init()  # which counts the GPUs once and for all
    with pytest.MonkeyPatch.context() as patch:
        for name, _ in found.values():
            patch.setattr(name, lambda: 0)
        yield found


@pytest.fixture(params=["cpu", "cuda", "mps"])
def device(request, real_gpus, monkeypatch):
    """The name of each kind of device in turn: the real one if it is there, and otherwise an emulation."""
    import torch
    from emulation import emulated

    kind = request.param
    if kind in real_gpus:
        monkeypatch.setattr(*real_gpus[kind])
        # By default cuDNN rounds float32 to ten bits, and sums in any order.
        context = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    else:
        context = nullcontext() if kind == "cpu" else emulated(kind)
    with context:
        yield kind


@pytest.fixture(scope="session", autouse=True)
def brief_monitoring():
    """Shrinks a run's logged validation and its previews, which have no options, and are most of a tiny run's work.

    Neither changes the model. Early stopping, which does, validates as it does for a user.
    """
    from sigmaspace.training import monitor, previews, validation

    def on_few_examples(*arguments):
        with mock.patch.object(validation, "MAX_VALIDATED", min(validation.MAX_VALIDATED, 128)):
            return validation.validation_losses(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(monitor, "validation_losses", on_few_examples)
        patch.setattr(previews, "PREVIEW_STEPS", 2)
        yield


@pytest.fixture(scope="module")
def brief_validation():
    """Shrinks all validation. The model stays the same, unless it is of a table, whose weights are chosen by it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sigmaspace.training.validation.MAX_VALIDATED", 32)
        yield


@pytest.fixture(scope="module")
def blank_previews(brief_validation):
    """Also leaves out a preview, for tests that make many runs on one kind of data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sigmaspace.training.previews.Previewer.preview", lambda *_: Image.new("L", (1, 1)))
        yield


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


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from hub_server import running_hub

    with running_hub(monkeypatch, tmp_path / "home") as hub:
        yield hub


@pytest.fixture(scope="session")
def vae(tmp_path_factory):
    from encoders import save_autoencoder

    return save_autoencoder(tmp_path_factory.mktemp("vae"))


@pytest.fixture(scope="session")
def exact(tmp_path_factory):
    from encoders import save_exact_autoencoder

    return save_exact_autoencoder(tmp_path_factory.mktemp("exact"))


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    from encoders import save_text_encoder

    return save_text_encoder(tmp_path_factory.mktemp("t5"))
