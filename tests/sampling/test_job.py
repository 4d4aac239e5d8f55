import math

import pytest
import torch
from exact import DETERMINISTIC, MEAN, MIXTURE, ORACLE, STD, STOCHASTIC, Zero, normal, seeded, transported
from gaussian import exact_model
from torch.testing import assert_close

import sigmaspace as ss


class Watched(torch.nn.Module):
    def __init__(self, denoiser):
        super().__init__()
        self.denoiser, self.calls = denoiser, []

    def forward(self, x, sigma):
        self.calls.append((x, sigma))
        return self.denoiser(x, sigma)


@pytest.fixture
def model():
    return ss.Model(Watched(MIXTURE), ss.Codec((2,)))


@pytest.mark.parametrize("solver", STOCHASTIC)
def test_a_sample_does_not_depend_on_its_batch(model, solver):
    samples = model.sample(7, seed=3, solver=solver, steps=6)
    for batch in (1, 3):
        assert_close(model.sample(7, seed=3, solver=solver, steps=6, batch=batch), samples)
    assert_close(model.sample(1, seed=3, first=5, solver=solver, steps=6), samples[5:6])
    assert len(samples[:, 0].unique()) == 7


@pytest.mark.parametrize("solver", DETERMINISTIC + STOCHASTIC)
@pytest.mark.parametrize("evals", [1, 2, 5, 20])
def test_the_budget_is_used_and_never_exceeded(model, solver, evals):
    model.sample(1, solver=solver, evals=evals)
    two_a_step = solver in ("heun", "rk2", "churn")
    assert len(model.denoiser.calls) == (evals - 1 if two_a_step and evals % 2 == 0 else evals)


def test_the_start_has_the_variance_of_noise_and_data():
    """Unit-variance data halfway along the straight path has a standard deviation of 0.707."""
    model = ss.Model(Watched(ss.GaussianMixture([[0.0]], 1.0)), ss.Codec((1,)), sigma_data=1.0)
    model.sample(noise=torch.ones(1, 1), schedule="flow", solver="euler", sigma_max=1)
    x, sigma = model.denoiser.calls[0]
    assert float(ss.schedules.Flow().scale(sigma) * x) == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("schedule", ["edm", "vp", "ve", "flow"])
def test_given_noise_reaches_the_exact_solution_on_any_clock(schedule):
    noise, model = normal(5, 1).float(), ss.Model(ORACLE, ss.Codec((1,)))
    samples = model.sample(noise=noise, solver="heun", steps=400, schedule=schedule)
    assert_close(samples, transported(noise * math.hypot(80, STD), 80, 0), rtol=0, atol=2e-3)


def test_inversion_gives_the_noise_that_makes_the_examples(model):
    examples = MIXTURE.sample(8, seeded()).float()
    noise = model.invert(examples, steps=128)
    assert_close(model.sample(noise=noise, solver="heun", steps=128), examples, rtol=0, atol=5e-3)


def test_the_trajectory_ends_at_the_sample(model):
    states = model.sample(3, steps=5, trajectory=True, batch=2)
    assert len(states) == 6
    assert_close(states[-1], model.sample(3, steps=5))


def test_a_list_of_levels_is_followed(model):
    model.sample(1, grid="list:sigmas=[8,2,0.5]", solver="ddim")
    assert [float(sigma) for _, sigma in model.denoiser.calls] == [8, 2, 0.5]


def test_samples_that_are_not_finite_are_not_returned():
    model = ss.Model(Watched(lambda x, sigma: x * math.nan), ss.Codec.pixels((1, 2, 2)))
    with pytest.raises(ss.InputError, match="not finite"):
        model.sample(1)


def test_sampling_and_loading_leave_the_global_random_state_alone(trained):
    before = torch.get_rng_state()
    ss.load(trained).sample(2, steps=2)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_class_is_made_when_asked_for(trained):
    model = ss.load(trained)
    for label, level in (("dark", 60), ("bright", 190)):
        means = model.sample(16, label=label).float().mean((1, 2))
        assert (means - level).abs().max() < 15
    assert 0.25 < (model.sample(64).float().mean((1, 2)) > 125).float().mean() < 0.75


def test_guidance_acts_only_in_its_interval_and_against_a_different_guide(trained):
    model = ss.load(trained)

    def sample(**options):
        top = model.sampler.sigma_max  # where guided sampling starts
        return model.sample(4, label="dark", steps=8, sigma_max=top, precision="float32", **options).float()

    assert (sample(guidance=4) - sample()).abs().max() > 2
    assert_close(sample(guidance=4, interval=(1e3, 1e4)), sample(), rtol=0, atol=0)
    assert_close(sample(guidance=4, guide=ss.load(trained)), sample(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evals": 0}, "evals must be"),
        ({"evals": 5, "steps": 5}, "not both"),
        ({"solver": "heun", "eta": 1}, "Heun has no eta"),
        ({"solver": "unipc", "s_churn": 5}, "UniPC cannot use churn"),
        ({"s_noise": 1.01}, "s_noise has no effect without s_churn"),
        ({"solver": "adaptive", "evals": 9}, "cannot keep to a budget"),
        ({"solver": "ddim", "schedule": "vp"}, "DDIM does not depend on the time parameterisation"),
        ({"grid": "list:sigmas=[8,2]", "sigma_max": 9}, "list of noise levels sets its own range"),
        ({"grid": "list:sigmas=[8,2]", "steps": 3}, "cannot make 3 steps"),
        ({"clamp": True}, "has no bounds"),
        ({"sigma_max": 500}, "valid only from 80 to 0.002"),
        ({"guidance": 2}, "no classes to guide towards"),
        ({"interval": (1, 2)}, "no effect without a guidance weight"),
        ({"label": "cat"}, "has no classes"),
        ({"noise": torch.zeros(2, 3)}, r"shape \[N, 2\]"),
        ({"seed": -1}, "seed must be from 0"),
        ({"paper": True}, "follows no recipe"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.Model(ss.Denoiser(Zero()), ss.Codec((2,))).sample(**options)


def test_the_default_sampler_finds_the_data():
    samples = ss.Model(ORACLE, ss.Codec((1,))).sample(4000)
    assert (float(samples.mean()), float(samples.std())) == pytest.approx((MEAN, STD), abs=0.03)


def test_a_denoiser_with_no_network_keeps_float32_where_bfloat16_is_faster(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    model = exact_model()
    assert torch.equal(model.sample(2, seed=0), model.sample(2, seed=0, precision="float32"))
