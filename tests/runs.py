"""Planning, training, stopping and comparing runs."""

import csv
import signal
import time
from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.devices import CPU
from sigmaspace.planning import planner
from sigmaspace.planning.data import TrainingData
from sigmaspace.planning.hooks import trainer_for
from sigmaspace.reading.for_training import open_source
from sigmaspace.training.batches import training_batches
from sigmaspace.training.trainer import Trainer

VECTORS = np.random.default_rng(0).normal(size=(512, 2))
#: For tests of a run and not of its model. With no mixture to fit or sampler to calibrate, it starts and ends at once.
PLAIN = {"net": "mlp:width=32,blocks=1", "preconditioning": "edm", "batch": 16}


def train(data, out, **options):
    return ss.train(data, out, **{"device": "cpu", "quiet": True, **options})


class Planned:
    """What a run on the CPU would start with: its `model` and its `plan`. A model given as `init` is changed."""

    def __init__(self, data, **options):
        start = options.get("init")
        source = open_source(data, options.get("labels"), options.get("condition"), options, start)
        self.data = TrainingData.of(source, start)
        if start:
            self.model = start
            self.plan = planner.plan_finetuning(start, self.data, options, CPU)
        else:
            self.model, self.plan = planner.plan_new_model(ss.Model, self.data, options, CPU)

    @property
    def split(self):
        return self.data.split_for(self.model, self.plan)

    def trainer(self):
        """With the hooks that the plan calls for."""
        return trainer_for(self.model, self.plan, self.split, CPU)

    def trained(self):
        """The trainer once it has taken the plan's steps, with nothing validated or saved."""
        trainer = self.trainer()
        source = self.data.modality.defaults().batch_source(self.model, self.split.training, self.plan)
        batches = training_batches(source, self.model, self.plan, first_step=0)
        for step in range(self.plan.steps):
            trainer.step(next(batches), progress=step / self.plan.steps)
        batches.close()
        return trainer


def metrics(run):
    with (run / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def assert_same_weights(a, b):
    assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


def assert_same_state(run, other, within=0.0):
    """The weights, the averages, the optimizer and any learned schedule, in the newest checkpoints."""
    assert_close(
        *(load_file(max((one / "checkpoints").glob("*.safetensors"))) for one in (run, other)), rtol=0, atol=within
    )


@contextmanager
def stopping_at(steps, number=signal.SIGTERM):
    """Sends this process a signal during the given step."""
    step = Trainer.step

    def signalling(trainer, *arguments):
        if trainer.steps + 1 == steps:
            signal.raise_signal(number)
        return step(trainer, *arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ss.Unfinished) as stopped:
        patch.setattr(Trainer, "step", signalling)
        yield stopped


class FakeTime:
    """Stops `time.monotonic`, but that each step of training takes `step_seconds`, and a test may add to `now`."""

    def __init__(self, monkeypatch, step_seconds):
        self.now = 0.0
        step = Trainer.step

        def timed(trainer, *arguments):
            self.now += step_seconds
            return step(trainer, *arguments)

        monkeypatch.setattr(Trainer, "step", timed)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
