import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from runs import assert_same_weights, stopping_at, train
from torch.nn import functional
from torch.testing import assert_close

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("brief_validation")

RANDOM = np.random.default_rng(0)
PRICES = np.exp(3 + 2 * RANDOM.normal(size=(2000, 2)))
SMALL = {"net": "mlp:width=32,blocks=1", "batch": 64}


@ss.register("halved")
@dataclass(frozen=True)
class Halved(ss.TransformCodec):
    def transform(self, values):
        return functional.avg_pool2d(values, 2)

    def inverse(self, z):
        return functional.interpolate(z, scale_factor=2)


def test_a_model_of_logarithms_keeps_a_long_tail_and_its_samples_survive_saving(parts):
    model = train(PRICES, "run", codec="log", steps=60, **SMALL)
    samples = model.sample(2000, solver="heun")
    assert samples.dtype == torch.float64
    assert samples.log().mean() == pytest.approx(3, abs=0.15)
    assert samples.log().std() == pytest.approx(2, rel=0.07)
    assert_close(ss.load("run", device="cpu").sample(2000, solver="heun"), samples, rtol=0, atol=0)


def test_what_a_codec_fitted_is_saved_and_a_run_resumes_with_it(parts):
    data, options = PRICES[:200] - 50, {"codec": "log", "steps": 8, **SMALL}
    whole = train(data, "whole", **options)
    with stopping_at(4):
        train(data, "broken", **options)
    assert_same_weights(train(data, "broken", **options), whole)
    assert ss.load("broken").codec.offset == pytest.approx(1 - data.min())


@pytest.mark.parametrize(("method", "within"), [("ode", 0.005), ("elbo", 0.04)])
def test_the_likelihood_of_log_normal_data_includes_the_jacobian(parts, method, within):
    codec = parts.Log().fitted_to(PRICES, mean=[3.0], std=[2.0])
    model, data = ss.Model(ss.GaussianMixture([[0.0, 0.0]], 0.5), codec), PRICES[:60]
    exact = -torch.distributions.LogNormal(3.0, 2.0).log_prob(torch.tensor(data)).mean() / math.log(2)
    assert ss.likelihood(model, data, method, quiet=True).bits_per_dim == pytest.approx(float(exact), abs=within)


def test_an_elementwise_codec_imputes_and_keeps_the_known_cells(parts):
    model = ss.Model(ss.GaussianMixture([[0.0, 0.0]], 0.5), parts.Log().fitted_to(PRICES))
    filled = model.inpaint(np.array([[7.25, np.nan]]), n=400, evals=200)
    assert (filled[:, 0] == 7.25).all()
    assert filled[:, 1].log().std() == pytest.approx(2, rel=0.15)


@pytest.mark.slow
def test_a_codec_may_change_the_shape_and_every_job_works_in_the_datas_own(tmp_path, pictures, run, refused):
    np.save(data := tmp_path / "data.npy", pictures)
    flags = ["--codec", "halved", "--steps", 40, "--net", "unet:width=16,multipliers=[1]"]
    assert "halved, to 1x4x4" in run("train", data, "--out", tmp_path / "run", *flags)
    model = ss.load(tmp_path / "run", device="cpu")
    samples = model.sample(32)
    assert (samples.dtype, samples.shape) == (torch.uint8, (32, 8, 8))
    assert torch.equal(samples[:, ::2, ::2], samples[:, 1::2, 1::2])
    brightness = model.sdedit(pictures[[0, -1]], 0.2).float().mean((1, 2))
    assert brightness.tolist() == pytest.approx([60, 190], abs=12)
    assert model.invert(pictures[:2]).shape == (2, 1, 4, 4)
    assert ss.evaluate(model, pictures, features="values", n=8, quiet=True).samples.shape[1:] == (8, 8)
    run("sample", tmp_path / "run", "--out", tmp_path / "samples", "-n", 2)
    run("tune", tmp_path / "run", "--evals", 3, "--teachers", 4, "--trials", 1)
    run("report", tmp_path / "run", "--features", "values", "-n", 8)
    run("export", tmp_path / "run", "--out", tmp_path / "program.pt2")
    assert "no place for a codec" in refused("export", tmp_path / "run", "--out", tmp_path / "folder")
    assert "Integers have no density" in refused("likelihood", tmp_path / "run", data)
    assert "elementwise" in refused("edit", tmp_path / "run", data, "--mask", data, "--out", tmp_path / "edit.npy")
    assert "elementwise" in refused("train", data, "--out", tmp_path / "other", "--codec", "halved", "--flip")


def test_a_codec_that_would_forget_what_it_learnt_is_refused_before_training(tmp_path):
    @ss.register("forgetful")
    class Forgetful(ss.TransformCodec):
        def __init__(self, unit=1.0):
            self.unit = unit

        def fit(self, values):
            self.unit = values.std()
            return self

        def transform(self, values):
            return (values / self.unit).asinh()

        def inverse(self, z):
            return z.sinh() * self.unit

    with pytest.raises(ss.InputError, match="Forgetful would give other results once it was saved"):
        train(PRICES, tmp_path / "run", codec="forgetful", steps=2)
    assert not (tmp_path / "run").exists()


def test_a_transform_that_is_not_finite_on_the_data_is_named(parts):
    parts.Log.fit = ss.TransformCodec.fit
    with pytest.raises(ss.InputError, match=r"Log\.transform must give finite values"):
        train(-PRICES, "run", codec="log", steps=2)


RAIN = np.maximum(RANDOM.normal(size=(400, 3)), 0)
LABEL_MAPS = RANDOM.choice(np.array([0, 1, 2, 255], np.uint8), (40, 6, 6))


@pytest.mark.parametrize("data", [RAIN, LABEL_MAPS, RANDOM.integers(0, 256, (9, 5, 6, 3), np.uint8)])
def test_the_affine_codec_decodes_differentiably_and_rounds_in_a_step_of_its_own(data):
    codec = ss.Codec.fit(data)
    values = codec.to_data(y := codec.encode(data).requires_grad_())
    assert_close(values, torch.tensor(data).float(), rtol=1e-4, atol=1e-4)
    assert torch.autograd.grad(values.sum(), y)[0].max() > 0
    assert_close(codec.round(values), torch.tensor(data), rtol=0, atol=1e-5)
