"""`train` from end to end: it learns, repeats, resumes and extends."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from marks import slow_except
from runs import PLAIN, VECTORS, Planned, assert_same_state, assert_same_weights, metrics, stopping_at, train
from torch.testing import assert_close

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")

SMALL = {"net": "mlp:width=32,blocks=1", "batch": 32, "snapshots": 2, "save_every": 999}


@pytest.mark.parametrize("recipe", slow_except(["edm", "vp", "ve", "iddpm", "flow"], "edm"))
def test_every_recipe_learns_data_in_its_own_units(tmp_path, recipe):
    a, b = np.random.default_rng(1).normal(size=(2, 4000))
    data = np.stack([1000 + 50 * a, -5 + 0.01 * (0.8 * a + 0.6 * b), np.full(4000, 7.0)], axis=1)
    train(data, tmp_path, recipe=recipe, **SMALL | {"steps": 180, "batch": 128, "lr": 0.01})
    samples = ss.load(tmp_path).sample(2000).numpy()
    assert samples.dtype == np.float64
    assert (samples[:, 2] == 7).all()
    assert (samples[:, :2].mean(0) - [1000, -5]) / [50, 0.01] == pytest.approx([0, 0], abs=0.15)
    assert samples[:, :2].std(0) == pytest.approx([50, 0.01], rel=0.15)
    assert np.corrcoef(samples[:, :2].T)[0, 1] == pytest.approx(0.8, abs=0.1)


def test_scaling_the_data_scales_the_samples(tmp_path):
    small, large = (train(factor * VECTORS, tmp_path / str(factor), steps=20, **SMALL).sample(8) for factor in (1, 100))
    assert_close(large, 100 * small, rtol=0, atol=0.1)


def test_one_seed_gives_one_result_and_leaves_the_global_state_alone(tmp_path):
    before = torch.get_rng_state()
    first, again, other = (
        train(VECTORS, tmp_path / str(index), steps=3, seed=seed, **SMALL) for index, seed in enumerate((1, 1, 2))
    )
    assert_same_weights(first, again)
    assert not torch.equal(first.sample(2), other.sample(2))
    assert torch.equal(torch.get_rng_state(), before)


def test_an_interrupted_run_goes_on_bit_for_bit(tmp_path, pictures):
    network = "unet:width=32,multipliers=[1],dropout=0.1"
    options = {**SMALL, "steps": 6, "batch": 24, "net": network, "labels": np.arange(64) % 2}
    whole = train(pictures, tmp_path / "whole", **options)
    with stopping_at(4, signal.SIGINT) as stopped:
        train(pictures, tmp_path / "broken", **options)
    assert isinstance(stopped.value, KeyboardInterrupt)
    logged = metrics(tmp_path / "broken")  # on a slow machine, there are rows before the one for the stop
    assert logged[-1]["step"] == "4"
    assert_same_weights(train(pictures, tmp_path / "broken", **options), whole)
    assert metrics(tmp_path / "broken")[: len(logged)] == logged


def test_a_run_resumed_between_epochs_and_within_one_has_the_whole_state_of_an_unbroken_one(tmp_path):
    data = VECTORS[: 4 * SMALL["batch"]]
    options = {**SMALL, "recipe": "vdm", "steps": 10, "holdout": 0}
    train(data, tmp_path / "whole", **options)
    for step in (4, 7):
        with stopping_at(step):
            train(data, tmp_path / "broken", **options)
    train(data, tmp_path / "broken")
    assert_same_state(tmp_path / "broken", tmp_path / "whole")


#: Each launch is forked, so that torch is imported once. It signals itself after a random amount of its own CPU time,
#: which a busy machine does not change.
KILLED = """
import multiprocessing, os, random, signal, sys
from pathlib import Path
import torch._dynamo
import sigmaspace.api.train
from sigmaspace.cli import main
from sigmaspace.training.loop import Loop
from sigmaspace.training.run_folder import RunFolder

def launch(number, seconds):
    def run_until_signalled(loop, *arguments):
        signal.signal(signal.SIGPROF, lambda *_: os.kill(os.getpid(), number))
        signal.setitimer(signal.ITIMER_PROF, seconds)
        run(loop, *arguments)

    run, Loop.run = Loop.run, run_until_signalled
    main(sys.argv[1:])

def exit_code(number, seconds):
    process = multiprocessing.get_context("fork").Process(target=launch, args=[number, seconds])
    process.start()
    process.join()
    return process.exitcode

moments = random.Random(0)
for number, status in [(signal.SIGKILL, -9), (signal.SIGUSR1, 75), (signal.SIGKILL, -9)]:
    assert exit_code(number, moments.uniform(0.02, 0.05)) == status
with RunFolder(Path(sys.argv[-1])).locked():
    assert exit_code(signal.SIGKILL, 0) == 1
"""


@pytest.mark.slow
def test_a_run_that_is_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path):
    data, run = tmp_path / "data.npy", tmp_path / "broken"
    np.save(data, VECTORS)
    options = {**SMALL, "steps": 100}
    train(data, tmp_path / "whole", **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in (options | {"save_every": 1}).items()]
    command = [sys.executable, "-c", KILLED, "train", data, *flags, "--device=cpu", "--out", run]
    jobs = subprocess.run(command, capture_output=True, text=True)
    assert jobs.returncode == 0, jobs.stderr
    assert "Another job is writing" in jobs.stderr
    train(data, run)
    assert_same_state(run, tmp_path / "whole")
    assert not list(run.rglob("*.partial"))


def test_a_larger_budget_goes_on_from_before_the_rate_fell(tmp_path):
    short = train(VECTORS, tmp_path / "extended", steps=8, lr=0.003, **SMALL)
    extended = train(VECTORS, tmp_path / "extended", steps=20)
    long = train(VECTORS, tmp_path / "long", steps=20, lr=0.003, **SMALL)
    assert_same_state(tmp_path / "extended", tmp_path / "long")
    assert extended.sampler == long.sampler
    assert_same_weights(ss.load(tmp_path / "extended/model-8-steps.safetensors", device="cpu"), short)


def test_a_finished_run_says_so_and_saves_the_model_that_a_kill_may_have_cost_it(tmp_path, capsys):
    model = train(VECTORS, tmp_path, steps=2, **PLAIN)
    (tmp_path / "model.safetensors").unlink()
    train(VECTORS, tmp_path, quiet=False)
    assert "already finished, after 2 steps. A larger budget extends it." in capsys.readouterr().err
    assert_same_weights(ss.load(tmp_path, device="cpu"), model)


def test_any_length_of_average_can_be_rebuilt(tmp_path, refused):
    options = {**SMALL, "steps": 160, "snapshots": 16}
    usual = train(VECTORS, tmp_path, **options)
    wide = Planned(VECTORS, ema=0.15, **options | {"snapshots": 0}).trained().result
    rebuilt, raw = (ss.load(tmp_path, ema=length, device="cpu") for length in (0.15, 0))

    @torch.no_grad()
    def apart(a, b):
        return sum((x - y).square().sum() for x, y in zip(a.parameters(), b.parameters(), strict=True)).sqrt()

    assert apart(rebuilt, wide) < 0.05 * apart(usual, wide)
    y = usual.codec.encode(VECTORS)
    draws = ss.Draws.like(y, torch.Generator().manual_seed(0))
    averaged_loss, raw_loss = (
        model.objective(model.denoiser, y, draws)["loss"].mean().item() for model in (usual, raw)
    )
    assert averaged_loss == pytest.approx(raw_loss, rel=0.01)
    assert "no snapshots" in refused(
        "sample", tmp_path / "model.safetensors", "--ema", 0.1, "--out", tmp_path / "s.npy"
    )
