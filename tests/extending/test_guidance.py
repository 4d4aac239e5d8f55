"""Guidance by a reward, against the exact posterior of Gaussian data."""

from pathlib import Path

import numpy as np
import pytest
import torch
from runs import VECTORS, train
from torch import nn

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")

MEAN, COVARIANCE = torch.tensor([170.0, 70.0]), torch.tensor([[100.0, 60.0], [60.0, 81.0]])
CODEC = ss.Codec((2,), mean=(170.0, 70.0), scale=(20.0, 18.0))
EXACT = {"solver": "heun", "steps": 64, "n": 4000}


class Gaussian(nn.Module):
    """The exact denoiser of N(MEAN, COVARIANCE), in the codec's space."""

    calls = 0

    def forward(self, x, sigma):
        self.calls += 1
        scale = torch.tensor(CODEC.scale)
        covariance = COVARIANCE / scale.outer(scale)
        return torch.linalg.solve(covariance + sigma[:, None, None] ** 2 * torch.eye(2), x) @ covariance


@pytest.fixture
def model():
    return ss.Model(Gaussian(), CODEC)


def assert_distributed_as(samples, mean, covariance):
    """Within four standard errors of the mean, and a tenth of each variance."""
    std = covariance.diag().sqrt()
    assert ((samples.mean(0) - mean).abs() < 4 * std / len(samples) ** 0.5).all()
    assert ((samples.T.cov() - covariance).abs() < 0.1 * std.outer(std)).all()


def test_a_linear_reward_shifts_the_mean_by_the_covariance_times_its_gradient(model):
    slope = torch.tensor([0.1, -0.05])
    samples = model.sample(guidance=lambda rows: rows @ slope, **EXACT)
    assert_distributed_as(samples, MEAN + COVARIANCE @ slope, COVARIANCE)
    as_gradient = ss.guidance.Reward(lambda rows: slope.expand_as(rows) / 2, weight=2)
    assert torch.allclose(model.sample(guidance=as_gradient, **EXACT), samples, atol=1e-2)


@pytest.mark.parametrize("error", [0.2, 2.0, 20.0])
def test_a_measurement_gives_the_exact_posterior_however_sharp_it_is(model, error):
    samples = model.sample(guidance=lambda rows: -(((rows[:, 1] - 80) / error) ** 2) / 2, **EXACT)
    gain = COVARIANCE[1] / (COVARIANCE[1, 1] + error**2)
    assert_distributed_as(samples, MEAN + gain * (80 - MEAN[1]), COVARIANCE - gain.outer(COVARIANCE[1]))


def test_a_backward_pass_counts_as_an_evaluation(model, parts):
    model.sample(2, guidance=parts.heavy, evals=11)
    assert model.denoiser.calls == 5
    model.inpaint([[170, np.nan]], guidance=parts.heavy, evals=40)
    assert model.denoiser.calls - 5 <= 20
    with pytest.raises(ss.InputError, match="a step costs 2 function evaluations"):
        model.sample(2, guidance=parts.heavy, evals=1)


def test_outside_its_interval_a_reward_does_nothing(model, parts):
    assert torch.equal(model.sample(4, guidance=parts.heavy, interval=(100, 200)), model.sample(4))


def test_a_classifier_of_pixels_picks_the_class_and_combines_with_cfg(trained):
    model, seen = ss.load(trained, device="cpu"), []

    def bright(images):
        seen.append(images)
        return nn.functional.logsigmoid((images.mean((1, 2)) - 125) / 10)

    assert (model.sample(16, label="dark", guidance=0).float().mean((1, 2)) > 125).float().mean() < 0.8
    samples = model.sample(16, label="dark", guidance=[0, ss.guidance.Reward(bright, 3)])
    assert (samples.float().mean((1, 2)) > 125).all()
    assert (seen[-1].dtype, seen[-1].shape) == (torch.float32, (16, 8, 8))


def test_a_registered_wrapper_is_saved_as_the_default_and_named_on_the_command_line(parts, plugin, run):
    model = train(VECTORS, "run", steps=4)
    plain, cooled = model.sample(256), model.sample(256, guidance=parts.Cool(1.2))
    assert cooled.std() < 0.9 * plain.std()
    model.guidance = parts.Cool(1.2)
    model.save("cool.safetensors")
    loaded = ss.load("cool.safetensors", device="cpu")
    assert torch.equal(loaded.sample(256), cooled)
    assert torch.equal(loaded.sample(256, guidance=1), plain)
    run("sample", "run", "--out", "cool.npy", "-n", 256, "--guidance", "cool:factor=1.2", "--plugin", plugin)
    assert np.array_equal(np.load("cool.npy"), cooled)


def test_the_command_takes_a_function_from_a_file_and_tunes_for_a_wrapper(parts, run):
    model = train(VECTORS, "run", steps=4)
    Path("reward.py").write_text("def right(rows):\n    return 2 * rows[:, 0]\n")
    assert "multiplies that NFE by 2" in run("sample", "run", "--out", "right.npy", "--guidance", "reward.py:right")
    assert np.array_equal(np.load("right.npy"), model.sample(guidance=lambda rows: 2 * rows[:, 0]))
    run("tune", "run", "--evals", 3, "--teachers", 4, "--trials", 1, "--guidance", "cool")
    assert "model.samplers" in run("sample", "run", "--out", "a.npy", "--evals", 3, "--guidance", "cool")
    assert (
        "model.samplers"
        not in run("sample", "run", "--out", "b.npy", "--evals", 3, "--guidance", "cool:factor=1.1")
        .partition("Wrote")[2]
        .partition("Notice")[0]
    )


@pytest.mark.parametrize(
    ("guidance", "message"),
    [
        (lambda rows: rows[:, 0].detach(), "has no gradient"),
        (lambda rows: rows.detach().numpy()[:, 0], "must return a tensor of shape"),
        (lambda rows: rows.repeat(1, 2), r"must return a tensor of shape \[3\]"),
        ([lambda rows: rows[:, 0]] * 2, "Only one reward"),
        (ss.Guidance, "an object, not a class"),
        ({"weight": 2}, "must be a weight, a function or a Guidance"),
    ],
)
def test_guidance_that_cannot_work_is_refused(model, guidance, message):
    with pytest.raises(ss.InputError, match=message):
        model.sample(3, guidance=guidance)


@pytest.mark.slow
def test_weights_and_lists_are_saved_as_the_default_and_the_flag_repeats(parts, plugin, run):
    model = train(VECTORS, "run", steps=4, labels=VECTORS[:, 0] > 0)
    for guidance in (2, "cool", [2.0, parts.Cool()]):
        model.guidance = guidance
        model.save("saved.safetensors", overwrite=True)
        assert torch.equal(ss.load("saved.safetensors", device="cpu").sample(4), model.sample(4, guidance=guidance))
    assert "guidance: 2.0, cool:factor=1.05" in repr(model)
    run("sample", "run", "--out", "both.npy", "-n", 4, "--guidance", 5, "--guidance", 2, "--guidance", "cool")
    assert np.array_equal(np.load("both.npy"), model.sample(4))
    with pytest.warns(ss.Notice, match="guidance is not part of this export"):
        ss.export(model, "denoiser.pt2")
    train(VECTORS, "fine", init="saved.safetensors", steps=2, labels=VECTORS[:, 0] > 0, label_dropout=0)
    model.guidance = parts.heavy
    with pytest.raises(ss.InputError, match="only if it is a weight or a registered Guidance"):
        model.save("function.safetensors")


def test_a_sampler_that_is_tuned_for_a_reward_serves_only_that_reward(parts, run):
    model, flags = train(VECTORS, "run", steps=4), ["--evals", 4, "--guidance", "reward.py:right"]
    tuned = ss.tune(model, 4, teachers=4, trials=1, guidance=parts.heavy, quiet=True)
    assert tuned.path is None
    assert torch.equal(*(model.sample(2, guidance=parts.heavy, sampler=one) for one in (tuned, tuned.sampler)))
    Path("reward.py").write_text("def right(rows):\n    return rows[:, 0]\n")
    run("tune", "run", "--teachers", 4, "--trials", 1, *flags)
    assert ", from run/model.samplers" in run("sample", "run", "--out", "a.npy", *flags).replace("\\", "/")
    Path("reward.py").write_text("def right(rows):\n    return -rows[:, 0]\n")
    assert ", from run/model.samplers" not in run("sample", "run", "--out", "b.npy", *flags).replace("\\", "/")


def test_a_reward_works_in_inference_mode(trained):
    model, options = ss.load(trained, device="cpu"), {"guidance": [2, lambda images: images.mean((1, 2))], "evals": 4}
    with torch.inference_mode():
        samples = model.sample(2, **options)
    assert torch.equal(samples, model.sample(2, **options))
