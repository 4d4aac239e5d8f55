"""Nothing that a run has done is lost."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from runs import VECTORS, assert_same_state, assert_same_weights, metrics, stopping_at, train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.arrays import augmentation

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "mlp:width=32,blocks=1", "batch": 32}


def checkpoints(run):
    return sorted(path.name.removesuffix(".safetensors") for path in (run / "checkpoints").iterdir())


@pytest.mark.parametrize("stop", [16, 21], ids=["between-epochs", "within-an-epoch"])
def test_a_resumed_run_has_the_whole_state_of_an_unbroken_one(tmp_path, stop):
    options = {**SMALL, "recipe": "vdm", "steps": 30, "holdout": 0}
    train(VECTORS, tmp_path / "whole", **options)
    with stopping_at(stop):
        train(VECTORS, tmp_path / "broken", **options)
    train(VECTORS, tmp_path / "broken")
    assert_same_state(tmp_path / "broken", tmp_path / "whole")


@pytest.mark.slow
def test_a_run_that_is_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path):
    np.save(data := tmp_path / "data.npy", VECTORS)
    options = {**SMALL, "steps": 150}
    train(data, tmp_path / "whole", **options)
    flags = [f"--{name}={value}" for name, value in {**options, "save-every": 1, "device": "cpu"}.items()]
    command = [sys.executable, "-m", "sigmaspace", "train", data, "--out", run := tmp_path / "broken", *flags]
    moments, model = random.Random(0), run / "model.safetensors"
    for number, status in [(signal.SIGKILL, -9), (signal.SIGUSR1, 75), (signal.SIGKILL, -9)]:
        job, began = subprocess.Popen(command, stderr=subprocess.DEVNULL), time.time()
        while job.poll() is None and not (model.exists() and model.stat().st_mtime > began):
            time.sleep(0.01)
        with pytest.raises(ss.InputError, match="Another job is writing"):
            train(data, run)
        time.sleep(moments.uniform(0, 0.05))
        job.send_signal(number)
        assert job.wait(60) == status
    train(data, run)
    assert_same_state(run, tmp_path / "whole")
    assert not list(run.rglob("*.partial"))


def test_saving_at_every_step_changes_nothing_and_keeps_the_newest(tmp_path):
    train(VECTORS, tmp_path / "often", steps=10, save_every=1, keep=2, **SMALL)
    train(VECTORS, tmp_path / "never", steps=10, save_every=99, **SMALL)
    assert_same_state(tmp_path / "often", tmp_path / "never")
    assert checkpoints(tmp_path / "often") == ["step-0000005-plateau", "step-0000009", "step-0000010"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(VECTORS, folder := tmp_path_factory.mktemp("unbroken"), steps=16, **SMALL)
    return folder


def test_a_damaged_checkpoint_gives_way_to_the_one_before(unbroken, tmp_path):
    with stopping_at(11):
        train(VECTORS, run := tmp_path / "broken", steps=16, **SMALL)
    content = bytearray((newest := run / "checkpoints/step-0000011.safetensors").read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    with pytest.warns(ss.Notice, match="damaged, so the run goes on from step-0000010"):
        train(VECTORS, run)
    assert_same_state(run, unbroken)


def test_a_full_disk_leaves_the_last_good_checkpoint(unbroken, tmp_path, monkeypatch):
    with stopping_at(9):
        train(VECTORS, run := tmp_path / "broken", steps=16, snapshots=0, **SMALL)
    before = checkpoints(run)

    def filling(descriptor):
        if os.fstat(descriptor).st_size > 20_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        with pytest.raises(ss.InputError, match=r"Step 10 could not be saved .* No space left"):
            train(VECTORS, run, keep=1)
    assert checkpoints(run) == before
    assert_same_weights(train(VECTORS, run), ss.load(unbroken, device="cpu"))


def test_minutes_add_up_over_restarts(tmp_path):
    with stopping_at(20):
        train(VECTORS, tmp_path, minutes=0.05, **SMALL)
    first = float(metrics(tmp_path)[-1]["seconds"])
    train(VECTORS, tmp_path)
    seconds = [float(row["seconds"]) for row in metrics(tmp_path)]
    assert seconds == sorted(seconds)
    assert first < 0.97 * 3 <= seconds[-1]  # the rest is for fitting the sampler


def test_a_larger_budget_goes_on_from_before_the_rate_fell(tmp_path):
    short = train(VECTORS, tmp_path / "extended", steps=20, lr=0.003, **SMALL)
    train(VECTORS, tmp_path / "extended", steps=50)
    train(VECTORS, tmp_path / "long", steps=50, lr=0.003, **SMALL)
    assert_same_state(tmp_path / "extended", tmp_path / "long")
    assert_same_weights(ss.load(tmp_path / "extended/model-20-steps.safetensors", device="cpu"), short)


def test_accumulation_makes_up_the_same_batch(tmp_path):
    whole, parts = (train(VECTORS, tmp_path / str(size), steps=8, micro_batch=size, **SMALL) for size in (32, 5))
    assert_close(parts.state_dict(), whole.state_dict(), rtol=0, atol=2e-5)


def test_any_width_of_average_can_be_rebuilt(tmp_path, run):
    options = {**SMALL, "steps": 160}
    usual, wide = train(VECTORS, tmp_path / "usual", **options), train(VECTORS, tmp_path / "wide", ema=0.15, **options)
    rebuilt, raw = (ss.load(tmp_path / "usual", ema=width, device="cpu") for width in (0.15, 0))

    def apart(a, b):
        return sum((x - y).square().sum() for x, y in zip(a.parameters(), b.parameters(), strict=True)).sqrt()

    assert apart(rebuilt, wide) < 0.05 * apart(usual, wide)
    y = usual.codec.encode(VECTORS)
    draws = ss.Draws.like(y, torch.Generator().manual_seed(0))
    averaged_loss, raw_loss = (float(one.objective(one.denoiser, y, draws)["loss"].mean()) for one in (usual, raw))
    assert averaged_loss == pytest.approx(raw_loss, rel=0.01)
    assert "no snapshots" in run(
        "sample", tmp_path / "wide/model.safetensors", "--ema", 0.1, "--out", "s.npy", status=1
    )


def test_the_average_is_float32_and_moves_under_bfloat16(tmp_path):
    one, many = (train(VECTORS, tmp_path / str(n), steps=n, precision="bfloat16", **SMALL) for n in (1, 9))
    assert {parameter.dtype for parameter in many.parameters()} == {torch.float32}
    assert all(not torch.equal(a, b) for a, b in zip(one.parameters(), many.parameters(), strict=True))


@pytest.mark.slow
def test_the_held_out_loss_shows_overfitting(tmp_path):
    train(np.random.default_rng(0).normal(size=(16, 16)), tmp_path, steps=300, holdout=0.5, batch=64, tensorboard=True)
    last = metrics(tmp_path)[-1]
    assert float(last["held_out_loss"]) > 2 * float(last["seen_loss"])
    assert b"held_out_loss" in next((tmp_path / "tensorboard").iterdir()).read_bytes()


def test_fine_tuning_starts_from_the_model_and_outlives_it(tmp_path, trained, pictures):
    start = shutil.copy(trained / "model.safetensors", tmp_path / "start.safetensors")
    with stopping_at(2):
        train(pictures[:32], tmp_path / "run", init=start, labels=["dark"] * 32, steps=4)
    start.unlink()
    tuned = train(pictures[:32], tmp_path / "run", labels=["dark"] * 32)
    assert float(tuned.sample(8, label="bright").double().mean()) == pytest.approx(190, abs=10)
    assert not torch.equal(tuned.denoiser.network.stem.position, ss.load(trained).denoiser.network.stem.position.cpu())


@pytest.mark.slow
@pytest.mark.parametrize(("option", "mirrored"), [({"flip": True}, 0.5), ({"augment": 0.4}, 0.0)], ids=str)
def test_flips_reach_the_samples_and_augmentation_does_not(tmp_path, option, mirrored):
    data = np.random.default_rng(0).normal(np.repeat([1.0, -1.0], 3), 0.1, (64, 6, 6))
    samples = train(data, tmp_path, steps=220, batch=32, net="unet:width=16", **option).sample(200, steps=16)
    assert float((samples[..., :3].mean((1, 2)) < 0).double().mean()) == pytest.approx(
        mirrored, abs=0.1 * mirrored + 0.05
    )


def test_an_augmentation_does_what_its_description_says():
    images, description = torch.randn(3, 1, 8, 8, generator=torch.Generator().manual_seed(0)), torch.zeros(3, 9)
    description[1, 0], description[2, 3:5] = 1, torch.tensor([-1.0, 1.0])
    expected = torch.stack([images[0], images[1].flip(-1), images[2].rot90(1, (1, 2))])
    assert_close(augmentation.augment(images, description), expected)
