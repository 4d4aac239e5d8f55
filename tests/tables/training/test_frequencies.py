"""When a run corrects its table's frequencies."""

import itertools
from types import SimpleNamespace

import pytest
from runs import Planned
from tables.customers import customers

from sigmaspace.tables.training import frequencies
from sigmaspace.training.signals import Stop

NET = "table:width=16,blocks=1"


@pytest.mark.parametrize(
    ("budget", "steps_taken", "seconds", "rounds"),
    [
        ({"minutes": 1}, 2000, 20, 10),
        ({"minutes": 1}, 2000, 56.5, 3),
        ({"minutes": 1}, 2000, 59.9, 0),
        ({"minutes": 1}, 20, 56.5, 0),  # on so slow a machine, one round would overrun
        ({"steps": 9999}, 2000, 20, 0),
    ],
)
def test_it_spends_only_the_minutes_that_are_left(monkeypatch, budget, steps_taken, seconds, rounds):
    clock = SimpleNamespace(seconds=seconds, stop=Stop())

    def rounds_of_a_second(model, rows, precision, has_time):
        for _ in itertools.takewhile(has_time, range(10)):
            clock.seconds += 1

    monkeypatch.setattr(frequencies, "fit_frequencies", rounds_of_a_second)
    trainer = Planned(customers(100), net=NET, batch=256, **budget).trainer()
    trainer.steps = steps_taken
    trainer.has_learnt = True
    frequencies.CorrectFrequencies(trainer, rows=5000).finish(clock)
    assert clock.seconds == seconds + rounds


def test_a_run_leaves_time_for_it_only_if_it_will_be_done():
    planned = Planned(customers(2400), net=NET, minutes=1)
    assert planned.plan.progress(steps=0, seconds=57) == pytest.approx(1)
    assert [type(hook).__name__ for hook in planned.trainer().hooks] == ["EarlyStopping", "CorrectFrequencies"]

    assert not Planned(customers(300), net=NET, minutes=1).plan.calibrates
    assert not Planned(customers(2400), init=planned.model, minutes=1).plan.calibrates
