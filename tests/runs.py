"""Training, stopping and comparing runs."""

import csv
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.training.step import Trainer

VECTORS = np.random.default_rng(0).normal(size=(512, 2))


def train(data, out, **options):
    return ss.train(data, out, **{"device": "cpu", "quiet": True, **options})


def metrics(run):
    with (run / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def assert_same_weights(a, b):
    assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


def assert_same_state(run, other, within=0.0):
    """The weights, the averages, the optimiser and any learned schedule, in the newest checkpoints."""
    assert_close(
        *(load_file(max((one / "checkpoints").glob("*.safetensors"))) for one in (run, other)), rtol=0, atol=within
    )


@contextmanager
def stopping_at(steps):
    """Sends this process SIGTERM during the given step."""
    step = Trainer.step

    def signalling(trainer, *arguments):
        if trainer.steps + 1 == steps:
            signal.raise_signal(signal.SIGTERM)
        return step(trainer, *arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ss.Unfinished):
        patch.setattr(Trainer, "step", signalling)
        yield
