import math
import signal

import numpy as np
import pytest
import torch
from exact import PREDICTIONS
from marks import slow_except
from runs import VECTORS, assert_same_weights, metrics, train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.training.optimizers import orthogonalise
from sigmaspace.training.settings import learning_rate_factor
from sigmaspace.training.step import Trainer

pytestmark = pytest.mark.usefixtures("brief_validation")


class Spoilt(ss.networks.MLP):
    """Gives NaN at the given steps."""

    def __init__(self, bad_steps):
        super().__init__((2,), width=32)
        self.bad_steps, self.step = bad_steps, 0

    def forward(self, x, c_noise):
        self.step += self.training
        return super().forward(x, c_noise) * (math.nan if self.training and self.step in self.bad_steps else 1)


@pytest.mark.parametrize("recipe", slow_except(["edm", "vp", "ve", "iddpm", "flow"], "edm"))
def test_every_recipe_learns_data_in_its_own_units(tmp_path, recipe):
    a, b = np.random.default_rng(1).normal(size=(2, 4000))
    data = np.stack([1000 + 50 * a, -5 + 0.01 * (0.8 * a + 0.6 * b), np.full(4000, 7.0)], axis=1)
    train(data, tmp_path, recipe=recipe, steps=300, net="mlp:width=32,blocks=2")
    samples = ss.load(tmp_path).sample(2000).numpy()
    assert samples.dtype == np.float64
    assert (samples[:, 2] == 7).all()
    assert (samples[:, :2].mean(0) - [1000, -5]) / [50, 0.01] == pytest.approx([0, 0], abs=0.15)
    assert samples[:, :2].std(0) == pytest.approx([50, 0.01], rel=0.15)
    assert np.corrcoef(samples[:, :2].T)[0, 1] == pytest.approx(0.8, abs=0.1)


@pytest.mark.slow
def test_scaling_the_data_scales_the_samples(tmp_path):
    small, large = (train(factor * VECTORS, tmp_path / str(factor), steps=20).sample(8) for factor in (1, 100))
    assert_close(large, 100 * small, rtol=0, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("prediction", PREDICTIONS)
def test_nearly_pink_images_give_nearly_pink_samples(tmp_path, prediction):
    generator = np.random.default_rng(0)
    data = generator.normal([230, 150, 180], 6, (512, 1, 1, 3)) + generator.normal(0, 2, (512, 6, 6, 3))
    # Noise and score predictions get the weight that they were made for.
    recipe = "vp" if prediction in ("noise", "score", "scaled-score") else "edm"
    options = {"recipe": recipe, "preconditioning": prediction, "steps": 250, "batch": 32, "net": "unet:width=16"}
    model = train(data.round().astype(np.uint8), tmp_path, **options)
    colours = model.sample(128).double().mean((1, 2))
    assert colours.mean(0).tolist() == pytest.approx([230, 150, 180], abs=2.5)
    assert colours.std(0).tolist() == pytest.approx([6, 6, 6], rel=0.3)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((17, 23), {}),
        ((20, 200, 3), {}),
        ((2, 33), {}),
        ((1, 6, 7, 8), {}),
        ((9, 9), {"net": "dit"}),
        ((9, 9), {"net": "unet:magnitude_preserving=true", "optimiser": "adam"}),
        ((9, 9), {"precision": "bfloat16"}),
        ((5,), {"precision": "float16"}),
    ],
)
def test_one_example_of_any_shape_is_enough_to_start(tmp_path, shape, options):
    model = train(
        np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8), tmp_path, steps=2, batch=4, **options
    )
    assert ss.load(tmp_path).sample(2, steps=2).shape == (2, *shape)
    assert model.denoiser.network.passthrough.gain.weight.any()


def test_one_seed_gives_one_result_and_leaves_the_global_state_alone(tmp_path):
    before = torch.get_rng_state()
    a, b, c = (train(VECTORS, tmp_path / name, steps=5, seed=seed) for name, seed in zip("abc", (1, 1, 2), strict=True))
    assert_same_weights(a, b)
    assert not torch.equal(a.sample(2), c.sample(2))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.slow
def test_an_interrupted_run_goes_on_bit_for_bit(tmp_path, pictures, monkeypatch):
    options = {"steps": 20, "batch": 24, "net": "unet:width=32,dropout=0.1", "labels": np.arange(64) % 2}
    whole, step = train(pictures, tmp_path / "whole", **options), Trainer.step

    def interrupting(trainer, *arguments):
        if trainer.steps == 6:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", interrupting)
    with pytest.raises(KeyboardInterrupt):
        train(pictures, tmp_path / "broken", **options)
    assert_same_weights(train(pictures, tmp_path / "broken", **options), whole)
    assert metrics(tmp_path / "broken")[0]["step"] == "7"


def test_a_step_that_is_not_finite_is_skipped_and_logged(tmp_path):
    model = train(VECTORS, tmp_path, steps=10, net=Spoilt({5}))
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert sum(int(row["skipped"]) for row in metrics(tmp_path)) == 1


def test_many_such_steps_stop_the_run_and_leave_its_last_good_model(tmp_path):
    with pytest.raises(ss.InputError, match="20 steps in a row"):
        train(VECTORS, tmp_path, steps=80, net=Spoilt(range(15, 99)))
    assert ss.load(tmp_path, network=Spoilt(())).sample(2).isfinite().all()


def test_a_run_refuses_other_data_or_settings_and_keeps_its_model(tmp_path):
    model = train(VECTORS, tmp_path, steps=3)
    with pytest.raises(ss.InputError, match="other data"):
        train(VECTORS[1:], tmp_path)
    with pytest.raises(ss.InputError, match="started with --recipe edm, and cannot go on with --recipe vp"):
        train(VECTORS, tmp_path, recipe="vp")
    assert_same_weights(train(VECTORS, tmp_path), model)


def test_the_learning_rate_follows_the_fraction_spent():
    assert [learning_rate_factor(100, spent) for spent in (0.1, 0.4, 0.7, 1)] == pytest.approx([1, 1, 0.5, 0])


@pytest.mark.parametrize("shape", [(2, 32, 96), (2, 96, 32)])
def test_muon_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    assert_close(u.mT @ orthogonalise(matrices) @ vh.mT, torch.eye(32).expand(2, 32, 32), rtol=0, atol=0.33)
