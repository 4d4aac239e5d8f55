import shutil

import pytest
import torch
from runs import VECTORS, assert_same_weights, metrics, stopping_at, train
from torch.testing import assert_close

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "mlp:width=32,blocks=1", "batch": 32, "optimizer": "adam"}


@ss.register("imitation")
class Imitation(ss.Objective):
    """Its target is the teacher's output plus one."""

    needs_teacher = True

    def loss(self, denoiser, batch, draws, state):
        x, sigma = batch.y + draws.noise, torch.ones_like(draws.uniform)
        terms = {"loss": state.teacher(x, sigma) + 1, "from_ema": state.ema(x, sigma)}
        terms = {name: batch.mean((denoiser(x, sigma) - target) ** 2) for name, target in terms.items()}
        return terms | {"progress": torch.full_like(sigma, state.progress)}


def test_a_wide_huber_loss_trains_as_the_squared_error_does_and_is_saved(parts):
    ours = train(VECTORS, "huber", objective="huber:delta=30", steps=20, **SMALL)
    assert_close(
        ours.sample(8), train(VECTORS, "plain", objective="denoising", steps=20, **SMALL).sample(8), rtol=0, atol=0.01
    )
    (row, *_), (plain, *_) = metrics(parts.home / "huber"), metrics(parts.home / "plain")
    assert float(row["squared_error"]) == pytest.approx(float(plain["loss"]), rel=1e-3)
    loaded = ss.load("huber", device="cpu")
    assert (loaded.objective.delta, loaded.objective.density) == (30, ss.load("plain").objective.density)
    assert torch.equal(loaded.sample(4), ours.sample(4))
    narrow = train(VECTORS, "narrow", objective="huber:delta=0.1", steps=20, **SMALL)
    assert not torch.allclose(narrow.sample(8), ours.sample(8), atol=0.01)


@pytest.mark.slow
def test_the_teacher_stays_frozen_and_outlives_its_file(tmp_path):
    teacher = train(VECTORS, tmp_path / "teacher", steps=10, **SMALL)
    options = {"init": tmp_path / "teacher", "objective": "imitation", "steps": 120, "batch": 32, "lr": 0.02}
    student = train(VECTORS, tmp_path / "whole", **options)
    x, sigma = torch.randn(64, 2, generator=torch.Generator().manual_seed(0)), torch.ones(64)
    assert (student.denoiser(x, sigma) - teacher.denoiser(x, sigma)).mean().item() == pytest.approx(1, abs=0.05)
    first = metrics(tmp_path / "whole")[0]
    assert float(first["progress"]) == pytest.approx(9.5 / 120)
    assert 0 < float(first["from_ema"]) < 0.1 * float(first["loss"])

    with stopping_at(60):
        train(VECTORS, tmp_path / "broken", **options)
    shutil.rmtree(tmp_path / "teacher")
    assert_same_weights(train(VECTORS, tmp_path / "broken", **options), student)


@ss.register("one-number")
class OneNumber(ss.Objective):
    def loss(self, denoiser, batch, draws, state):
        return denoiser(batch.y, draws.uniform + 1).mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "imitation"}, "needs a teacher. Name a model with --init"),
        ({"objective": "one-number"}, "must return one value for each example"),
        ({"objective": "one-number", "weight": "snr"}, "takes no weight"),
        ({"objective": torch.nn.MSELoss()}, "must be a subclass of sigmaspace.Objective"),
    ],
)
def test_an_objective_that_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(ss.InputError, match=message):
        train(VECTORS, tmp_path, steps=1, **options)


def test_a_constructor_is_given_only_the_context_that_it_declares(tmp_path):
    @ss.register("own-weight", context=["density"])
    class OwnWeight(ss.DenoisingLoss):
        def __init__(self, density, weight=2.0):
            super().__init__(density)
            self.factor = weight

    objective = train(VECTORS, tmp_path, objective="own-weight", steps=1).objective
    assert (objective.factor, type(objective.density)) == (2.0, ss.densities.LogNormal)
    with pytest.raises(ss.InputError, match="no context 'shape'"):
        ss.register("greedy", context=["shape"])(OwnWeight)
