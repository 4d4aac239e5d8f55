import math

import pytest
import torch
from exact import ORACLE, SCHEDULES, double, transported
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.registry import create

TIMES = double(0.01, 0.2, 0.55, 0.9)


class VPFromDrift(ss.Schedule):
    def f(self, t):
        return -(19.9 * t + 0.1) / 2

    def g(self, t):
        return (19.9 * t + 0.1).sqrt()


class VPFromScale(ss.Schedule):
    def s(self, t):
        return (-(19.9 * t**2 / 2 + 0.1 * t) / 2).exp()

    def sigma(self, t):
        return (19.9 * t**2 / 2 + 0.1 * t).expm1().sqrt()


def test_published_levels():
    assert_close(ss.schedules.VP().sigma(double(1e-5, 1e-3, 1)), double(0.001, 0.010486, 152.167), rtol=1e-3, atol=0)
    assert_close(ss.schedules.IDDPM().sigmas[[999, 991, 0]], double(20291.2, 80.2037, 0.006425), rtol=1e-4, atol=0)


def test_f_and_g_give_s_and_sigma():
    for method in ("s", "sigma", "sigma_slope"):
        assert_close(getattr(VPFromDrift(), method)(TIMES), getattr(VPFromScale(), method)(TIMES), rtol=1e-9, atol=0)


@pytest.mark.parametrize("schedule", [VPFromScale(), ss.schedules.VP()])
def test_s_and_sigma_give_f_and_g(schedule):
    assert_close(schedule.f(TIMES), VPFromDrift().f(TIMES), rtol=1e-9, atol=0)
    assert_close(schedule.g(TIMES), VPFromDrift().g(TIMES), rtol=1e-9, atol=0)


def test_sub_vp_has_its_papers_diffusion():
    integral = 19.9 * TIMES**2 / 2 + 0.1 * TIMES
    assert_close(ss.schedules.SubVP().g(TIMES) ** 2, (19.9 * TIMES + 0.1) * (1 - (-2 * integral).exp()))


def test_cosine_has_its_papers_signal():
    def f(t):
        return ((t + 0.008) / 1.008 * math.pi / 2).cos() ** 2

    assert_close(ss.schedules.Cosine().s(TIMES) ** 2, f(TIMES) / f(double(0)))


def test_a_table_has_the_product_of_its_alphas():
    betas = torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)
    assert_close(ss.schedules.Table(betas).s(torch.arange(1000.0).double()) ** 2, (1 - betas).cumprod(0))


@pytest.mark.parametrize("schedule", [*(create("schedule", name) for name in SCHEDULES), VPFromDrift(), VPFromScale()])
@given(fraction=st.floats(0, 1))
def test_time_inverts_sigma(schedule, fraction):
    t = double(schedule.t_min + fraction * (schedule.t_max - schedule.t_min))
    assert_close(schedule.time(schedule.sigma(t)), t, rtol=1e-8, atol=1e-10)
    assert_close(schedule.scale(schedule.sigma(t)), schedule.s(t) * torch.ones_like(t), rtol=1e-7, atol=0)


def test_time_inverts_sigma_all_along_a_table_that_leaps_at_its_end():
    schedule, t = ss.schedules.IDDPM(), torch.linspace(0, 999, 99_901, dtype=torch.float64)
    assert_close(schedule.time(schedule.sigma(t)), t, rtol=1e-8, atol=1e-10)


def test_a_schedule_given_by_f_and_g_is_a_clock():
    sigmas, x = ss.grids.Uniform(VPFromDrift())(48, 0.05, 20)[:-1], double(15.0, -8.0)[:, None]
    assert_close(ss.solve(ORACLE, x, sigmas, "heun", VPFromDrift()), ss.solve(ORACLE, x, sigmas, "heun", "vp"))
    assert_close(ss.solve(ORACLE, x, sigmas, "heun", VPFromDrift()), transported(x, 20, 0.05), rtol=0, atol=0.01)


def test_a_sigma_that_falls_is_refused_saying_where():
    class Hump(ss.Schedule):
        def sigma(self, t):
            return t * (1.2 - t)

    with pytest.raises(ss.InputError, match=r"Hump, sigma must increase with t, and that fails from t = 0\.(6|59)"):
        Hump().check()


@pytest.mark.parametrize("betas", [[0.1], [0.1, 0.0], [0.1, 1.0], [0.1, math.nan]])
def test_a_bad_table_is_refused(betas):
    with pytest.raises(ss.InputError, match="beta"):
        ss.schedules.Table(betas)


@pytest.mark.parametrize("name", ["karras", "geometric", "ve", "vp", "iddpm", "uniform:schedule=cosine"])
@given(steps=st.integers(1, 300))
def test_a_grid_falls_strictly_to_zero_in_the_steps_asked(name, steps):
    sigmas = create("grid", name)(steps, 0.01, 80.0)
    assert len(sigmas) == steps + 1
    assert (sigmas.diff() < 0).all()
    assert sigmas[-1] == 0
    assert float(sigmas[0]) == pytest.approx(80, rel=0.12 if name == "iddpm" else 1e-9)


def test_a_table_too_coarse_for_the_steps_says_so():
    with pytest.raises(ss.InputError, match="fewer than 1001 distinct noise levels"):
        ss.grids.IDDPM()(1001)
