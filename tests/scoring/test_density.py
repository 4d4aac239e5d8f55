"""`log_prob`, and the check of a conditional model's calibration."""

import math

import numpy as np
import pytest
import torch
from exact import ideal, normal
from runs import train
from scipy.stats import multivariate_normal
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.maths.tensors import per_example
from sigmaspace.scoring.posterior_calibration import calibration_of

RANDOM = np.random.default_rng(0)
COVARIANCE = np.array([[4.0, 30.0], [30.0, 900.0]])
CONDITIONS = RANDOM.normal(size=(20000, 1)).astype(np.float32)
MEANS = np.array([-5, -1000]) + CONDITIONS * [6, -40]
DATA = (MEANS + RANDOM.multivariate_normal([0, 0], COVARIANCE, len(MEANS))).astype(np.float32)


@pytest.fixture(scope="module")
def model():
    return train(DATA, None, condition=CONDITIONS, steps=20, lr=2e-4, batch=256, net="mlp:width=32,blocks=1")


def test_an_exact_denoiser_that_is_far_off_centre_gives_each_example_its_density_in_the_datas_units():
    mixture = ss.GaussianMixture([[0.9] * 20], 0.2)
    denoiser = ideal(mixture, "edm")
    denoiser.span = (0.002, 25.0)
    model = ss.Model(denoiser, ss.Codec((20,), mean=(7.0,), scale=(3.0,)))
    y = 0.9 + 0.2 * normal(8, 20)
    assert_close(model.log_prob(7 + 3 * y), (mixture.log_density(y) - 20 * math.log(3)).float(), atol=0.03, rtol=0)


def test_a_trained_model_is_within_a_tenth_of_a_nat_of_its_gaussian(model):
    found = model.log_prob(DATA[:100], CONDITIONS[:100]).numpy()
    exact = multivariate_normal([0, 0], COVARIANCE).logpdf(DATA[:100] - MEANS[:100])
    assert abs(found - exact).mean() < 0.03

    # Far in the tail, even the most likely Gaussian for this data is 0.09 from the true one.
    inputs = np.column_stack([CONDITIONS, np.ones(len(DATA))])
    residuals = DATA - inputs @ np.linalg.lstsq(inputs, DATA)[0]
    assert abs(found - multivariate_normal([0, 0], np.cov(residuals.T)).logpdf(residuals[:100])).max() < 0.1


def test_one_condition_serves_every_example(model):
    each = model.log_prob(DATA[:3], np.full((3, 1), 0.5))
    for condition in (0.5, [[0.5]], torch.tensor([[0.5]])):
        assert torch.equal(model.log_prob(DATA[:3], condition), each)
    with pytest.raises(ss.InputError, match="3 examples, but 2 conditions"):
        model.log_prob(DATA[:3], CONDITIONS[:2])
    with pytest.raises(ss.InputError, match="must be given a condition"):
        model.log_prob(DATA[:3])


def test_a_flat_density_is_flat_up_to_its_bounds_and_zero_beyond():
    blur = 0.02

    def of_blurred_uniform(x, sigma):
        """The exact denoiser of a uniform density on [-0.5, 0.5], after a blur such as a network gives it."""
        std = (per_example(sigma, x).double() ** 2 + blur**2).sqrt()
        low, high = (-0.5 - x) / std, (0.5 - x) / std
        slope = ((-(low**2) / 2).exp() - (-(high**2) / 2).exp()) / math.sqrt(2 * math.pi) / std
        score = slope / (torch.special.ndtr(high) - torch.special.ndtr(low))
        return (x + per_example(sigma, x) ** 2 * score).float()

    denoiser = ideal(of_blurred_uniform, "edm")
    denoiser.span = (0.002, 5.0)
    uniform = np.linspace(0, 2, 1000, dtype=np.float32)[:, None]
    codec = ss.Codec.fit(uniform, mean=[1.0], std=[1.0], bounds=(0, 2))
    assert codec.limits.margins().all()
    log_p = ss.Model(denoiser, codec).log_prob(np.array([[0.0], [0.02], [0.9], [1.99], [2.01]]))
    assert_close(log_p, torch.tensor([*[-math.log(2)] * 4, -math.inf]), atol=0.02, rtol=0)


def test_a_model_with_no_density_says_so():
    model = ss.Model.for_data(RANDOM.integers(3, size=(600, 2)) / 3, preconditioning="edm")
    with pytest.raises(ss.InputError, match="no density in the data's units"):
        model.log_prob(np.zeros((1, 2)))


def test_a_condition_far_outside_the_training_data_gets_a_notice_even_after_saving(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = ss.load(tmp_path / "model.safetensors")
    loaded.sample(condition=RANDOM.normal(size=(2000, 1)), evals=1)
    with pytest.warns(ss.Notice, match="1 of 2 conditions are far outside the training data.* at index 1"):
        loaded.sample(condition=[[0.0], [9.0]], evals=1)
    with pytest.warns(ss.Notice, match="The condition is far outside"):
        loaded.log_prob(DATA[:1], 9.0)


def test_so_do_usual_values_that_never_occur_together_until_the_model_is_fine_tuned_on_them():
    pairs = CONDITIONS[:500] + 0.05 * RANDOM.normal(size=(500, 2))
    model = ss.Model.for_data(DATA[:500], condition=pairs, preconditioning="edm")
    model.sample(condition=[[1.0, 1.0]], evals=1)
    with pytest.warns(ss.Notice, match="far outside"):
        model.sample(condition=[[1.0, -1.0]], evals=1)
    ss.Model.for_data(DATA[:500], condition=pairs * [1, -1], init=model).sample(condition=[[1.0, -1.0]], evals=1)


@pytest.mark.parametrize(
    ("scale", "shift", "fault"),
    [(0.6, 0, "too narrow"), (1.7, 0, "too wide"), (1, -0.5, "too low"), (1, 0.5, "too high")],
)
def test_the_check_names_the_entry_that_is_wrong_and_how(scale, shift, fault):
    samples = normal(500, 79, 2, seed=1) * torch.tensor([1, scale]) + torch.tensor([0, shift])
    found = calibration_of(normal(500, 2), samples, ["a", "b"], is_held_out=True)
    assert found.miscalibrated["b"] == fault and "a" not in found.miscalibrated


def test_exact_samples_pass_the_check_with_ties_too_and_wrong_correlations_do_not():
    for seed in range(20):
        together = normal(500, 80, 3, seed=seed)
        together[..., 2] = together[..., 2].round()
        found = calibration_of(together[:, 0], together[:, 1:], "abc", is_held_out=True)
        assert not found.miscalibrated
    assert found.joint_coverage == pytest.approx(found.levels, abs=0.06)
    samples = normal(500, 79, 1, seed=1) + 0.1 * normal(500, 79, 2, seed=2)
    assert calibration_of(normal(500, 2), samples, "ab", is_held_out=True).miscalibrated == {"joint": "too narrow"}


@pytest.mark.slow
def test_evaluate_checks_a_conditional_model(model):
    result = ss.evaluate(model, DATA[:1000], condition=CONDITIONS[:1000], n=500, quiet=True)
    found = result.as_json()["calibration"]
    assert (found["examples"], found["is_held_out"], found["miscalibrated"]) == (500, False, {})
    assert found["coverage"]["x0"] == pytest.approx([0.5, 0.8, 0.95], abs=0.08)
    assert found["variance_left"] == pytest.approx((0.1 + 0.36) / 2, abs=0.06)
    assert "No departure from calibration was found" in str(result)


def test_a_new_example_just_past_the_extreme_of_the_data_has_a_density():
    data = RANDOM.uniform(-3.3, 7.7, (4000, 1))
    found = train(data, None, steps=1).log_prob(np.array([[data.max() - 0.01], [data.max() + 0.01], [8.5]])).numpy()
    assert found[1] == pytest.approx(found[0], abs=0.05)
    assert found[2] == -math.inf
