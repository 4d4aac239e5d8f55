"""The plan of a new run, of fine-tuning, and of a run that resumes."""

import copy
from dataclasses import replace

import pytest
from runs import PLAIN, VECTORS, Planned

import sigmaspace as ss
from sigmaspace.devices import CPU
from sigmaspace.planning import planner


@pytest.fixture(scope="module")
def first():
    return Planned(VECTORS, steps=10, **PLAIN)


def test_the_default_budget_is_ten_minutes(first):
    plans = [Planned(VECTORS, **PLAIN).plan, first.plan]
    assert [(plan.minutes, plan.steps) for plan in plans] == [(10, None), (None, 10)]


def test_what_the_user_gave_wins():
    given = {"batch": 7, "optimizer": "adam", "lr": 0.3, "ema": 0.2, "snapshots": 3, "holdout": 0.4, "compile": True}
    plan = Planned(VECTORS, steps=10, **PLAIN | given).plan
    assert vars(plan).items() >= given.items()


def test_only_a_long_run_compiles(monkeypatch):
    monkeypatch.setattr(planner, "can_compile", lambda device: True)
    assert [Planned(VECTORS, minutes=minutes, **PLAIN).plan.compile for minutes in (29, 30)] == [False, True]


@pytest.mark.parametrize("options", [{"recipe": "vdm"}, {"precision": "float32"}], ids=str)
def test_tf32_is_not_for_a_bound_or_a_precision_that_was_named(first, options):
    assert first.plan.allows_tf32
    assert not Planned(VECTORS, steps=1, **PLAIN, **options).plan.allows_tf32


def test_fine_tuning_has_adam_and_a_lower_rate(first):
    plan = Planned(VECTORS, init=copy.deepcopy(first.model), steps=10).plan
    assert (first.plan.optimizer, plan.optimizer) == ("muon", "adam")
    assert plan.is_finetuning
    assert plan.lr == pytest.approx(first.plan.lr / 10)


def test_label_dropout_needs_something_to_drop():
    with pytest.raises(ss.InputError, match="no classes or conditions to drop"):
        Planned(VECTORS, label_dropout=0.2, **PLAIN)


def test_a_run_that_resumes_keeps_its_plan_but_for_what_may_change(first):
    options = {**PLAIN, "steps": 1000, "keep": 1}
    plan = planner.plan_resuming(first.model, first.plan.as_settings(), options, options, CPU)
    assert plan == replace(first.plan, steps=1000, keep=1, sized_parts={})


def test_a_precision_and_a_compiler_that_this_machine_lacks_are_given_up(first, monkeypatch):
    monkeypatch.setattr(planner, "supports", lambda device, precision: False)
    monkeypatch.setattr(planner, "can_compile", lambda device: False)
    settings = first.plan.as_settings() | {"precision": "float16", "compile": True}
    plan = planner.plan_resuming(first.model, settings, {"precision": "float16"}, {}, CPU)
    assert (plan.precision, plan.compile) == (first.plan.precision, False)


def test_a_holdout_that_is_too_small_for_one_example_is_refused():
    with pytest.raises(ss.InputError, match=r"--holdout of 0\.001 holds nothing out"):
        Planned(VECTORS, holdout=0.001, **PLAIN)
    assert Planned(VECTORS, holdout=0.002, **PLAIN).split.held_out.example_count == 1
    assert Planned(VECTORS, holdout=0, **PLAIN).split.held_out is None
