"""When a run corrects its table's frequencies."""

import itertools
from types import SimpleNamespace

import pytest

from sigmaspace.tables.training import frequencies
from sigmaspace.training.plan import RunBudget
from sigmaspace.training.signals import Stop


@pytest.mark.parametrize(
    ("budget", "has_stopped_early", "seconds", "rounds"),
    [
        (RunBudget(minutes=1), True, 20, 3),
        (RunBudget(minutes=1), True, 55, 0),
        (RunBudget(minutes=1), False, 20, 0),
        (RunBudget(steps=9999), True, 20, 0),
    ],
)
def test_it_spends_only_the_minutes_that_early_stopping_left(monkeypatch, budget, has_stopped_early, seconds, rounds):
    clock = SimpleNamespace(seconds=seconds, stop=Stop())

    def rounds_of_ten_seconds(model, rows, precision, has_time):
        for _ in itertools.takewhile(has_time, range(10)):
            clock.seconds += 10

    monkeypatch.setattr(frequencies, "fit_frequencies", rounds_of_ten_seconds)
    plan = SimpleNamespace(minutes=budget.minutes, budget=budget, precision="float32")
    trainer = SimpleNamespace(plan=plan, has_stopped_early=has_stopped_early, result=None)
    frequencies.CorrectFrequencies(trainer, rows=5000).finish(clock)
    assert clock.seconds == seconds + 10 * rounds
