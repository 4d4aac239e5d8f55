"""The model that a launch starts from: a new one, another one, or that of its run."""

import shutil

import numpy as np
import pytest
import torch
from runs import PLAIN, VECTORS, Planned, assert_same_state, assert_same_weights, stopping_at, train
from tables.customers import customers

import sigmaspace as ss
from sigmaspace.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("blank_previews")


class Killed(BaseException):
    pass


def kill_at_the_first_step(data, folder, **options):
    def dying(*_):
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Trainer, "step", dying)
        train(data, folder, **options)


FITTED_PARTS = {
    "mixture": (VECTORS, {"net": PLAIN["net"]}),
    "prior": (VECTORS, {**PLAIN, "prior": "mixture"}),
    "table": (customers(100), {"net": "table:width=16,blocks=1"}),
}


@pytest.mark.parametrize("part", FITTED_PARTS)
def test_a_run_with_no_checkpoint_fits_its_parts_again(tmp_path, part):
    data, options = FITTED_PARTS[part]
    whole = train(data, tmp_path / "whole", steps=2, **options)
    kill_at_the_first_step(data, tmp_path / "broken", steps=2, **options)
    assert_same_weights(train(data, tmp_path / "broken"), whole)


def test_fine_tuning_with_no_checkpoint_needs_its_model_again_and_adapts_it_again(tmp_path):
    start = Planned(VECTORS, steps=1, net=PLAIN["net"]).model
    options = {"init": start, "steps": 2, "batch": 16}
    train(VECTORS + 5, tmp_path / "whole", **options)
    kill_at_the_first_step(VECTORS + 5, tmp_path / "broken", **options)
    with pytest.raises(ss.InputError, match=r"has no checkpoint. Pass that again"):
        train(VECTORS + 5, tmp_path / "broken")
    train(VECTORS + 5, tmp_path / "broken", **options)
    assert_same_state(tmp_path / "broken", tmp_path / "whole")


def test_fine_tuning_starts_from_the_model_and_outlives_it(tmp_path, trained, pictures):
    start = shutil.copy(trained / "model.safetensors", tmp_path / "start.safetensors")
    with stopping_at(2):
        train(pictures[:32], tmp_path / "run", init=start, labels=["dark"] * 32, steps=4, batch=8)
    start.unlink()
    tuned = train(pictures[:32], tmp_path / "run", labels=["dark"] * 32)
    assert float(tuned.sample(8, label="bright").double().mean()) == pytest.approx(190, abs=10)
    assert not torch.equal(tuned.denoiser.network.stem.position, ss.load(trained).denoiser.network.stem.position.cpu())


def test_a_model_that_never_learnt_the_null_class_is_not_asked_for_it(tmp_path):
    train(VECTORS, tmp_path, labels=np.arange(len(VECTORS)) % 2, label_dropout=0, steps=2, **PLAIN)
    model = ss.load(tmp_path)
    for job in (lambda: model.sample(1, label=0, guidance=2), lambda: model.sdedit(VECTORS[:1])):
        with pytest.raises(ss.InputError, match="--label-dropout 0"):
            job()
    assert not torch.equal(*(model.sdedit(VECTORS[:1], label=0, seed=seed, steps=2) for seed in (0, 1)))
