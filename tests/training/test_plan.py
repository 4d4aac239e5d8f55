"""A plan is recorded and read again, and turns steps or seconds into progress."""

from dataclasses import replace

import pytest
from runs import PLAIN, VECTORS, Planned

from sigmaspace.training.plan import Plan, is_decaying, learning_rate_factor


@pytest.fixture(scope="module")
def plan():
    return Planned(VECTORS, steps=200, net=PLAIN["net"], boost=1.2, flip=False, seed=3, keep=7).plan


def test_a_record_keeps_all_of_a_plan_but_what_each_launch_chooses(plan):
    settings = plan.as_settings()
    assert settings["net"] == plan.sized_parts["net"]
    assert Plan.of(settings) == replace(plan, keep=3, sized_parts={}, allows_tf32=False)


def test_progress_in_steps_ignores_the_time(plan):
    assert plan.progress(steps=50, seconds=1e9) == 0.25


@pytest.mark.parametrize(("minutes", "calibrates", "seconds"), [(1, False, 60), (1, True, 57), (60, True, 3580)])
def test_a_budget_in_minutes_leaves_time_for_calibration(plan, minutes, calibrates, seconds):
    timed = replace(plan, steps=None, minutes=minutes, calibrates=calibrates)
    assert timed.progress(steps=1, seconds=seconds) == pytest.approx(1)


def test_the_learning_rate_follows_the_fraction_spent():
    assert [learning_rate_factor(100, spent) for spent in (0.1, 0.4, 0.7, 1)] == pytest.approx([1, 1, 0.5, 0])


def test_the_warm_up_is_no_decay():
    assert learning_rate_factor(14, 0.0) == 0.5
    assert [is_decaying(progress) for progress in (0, 0.4, 0.41)] == [False, False, True]
