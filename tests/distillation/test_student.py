"""Making a model ready to be distilled."""

import pytest
from runs import PLAIN, VECTORS, Planned

import sigmaspace as ss
from sigmaspace.distillation.no_data import NoData
from sigmaspace.mixture import budget
from sigmaspace.mixture.parts import MixturePrior


@pytest.fixture(autouse=True)
def few_examples_for_the_prior(monkeypatch):
    monkeypatch.setattr(budget, "MAX_EXAMPLES", 256)


def student_of(teacher_options, data, objective="distillation", steps=1):
    teacher = Planned(VECTORS, steps=1, **teacher_options).model
    return Planned(data, init=teacher, objective=objective, steps=steps)


def test_a_teacher_with_no_mixture_gets_one_to_start_from_and_more_steps_for_a_larger_budget():
    short, long = (student_of(PLAIN, NoData(), steps=steps) for steps in (1, 1000))
    assert isinstance(short.model.prior, MixturePrior)
    assert (short.model.sampler.steps, short.plan.optimizer) == (2, "adam")
    assert 3 <= short.model.objective.teacher_steps < long.model.objective.teacher_steps <= 16


def test_a_teacher_with_a_mixture_has_no_use_for_data_and_learns_at_the_full_rate():
    with pytest.warns(ss.Notice, match="the data adds nothing"):
        plan = student_of({"net": PLAIN["net"]}, VECTORS).plan
    assert (plan.optimizer, plan.calibrates) == ("muon", False)


def test_paths_must_begin_where_the_teacher_is_valid():
    with pytest.raises(ss.InputError, match="Give a --sigma-max well within that"):
        student_of(PLAIN, VECTORS, "distillation:sigma_max=5000")


def test_only_distillation_can_do_without_data():
    with pytest.raises(ss.InputError, match="Only `distill` can do without data"):
        student_of(PLAIN, NoData(), "denoising")
