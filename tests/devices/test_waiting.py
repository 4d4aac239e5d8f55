"""The host queues work for a GPU without waiting for it. The emulated device counts the waits."""

import threading

import numpy as np
import pytest
import torch
from emulation import emulated
from marks import slow_except
from runs import assert_same_state
from tiny import FLOAT32, IMAGES, LABELS, RECIPES, TABLE, train
from torch.testing import assert_close

import sigmaspace as ss
from sigmaspace.devices import batch_size
from sigmaspace.sampling.noise import SeededNoise
from sigmaspace.store import tensorfile
from sigmaspace.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("blank_previews")

CUDA = torch.device("cuda")
DESIGNS = {name: (IMAGES, {"recipe": name}) for name in RECIPES} | {
    "classes and a condition": (TABLE, {"labels": LABELS, "condition": TABLE[:, :2]}),
    "meanflow": (TABLE, {"recipe": "meanflow"}),
    "gaps": (np.where(TABLE > 1, np.nan, TABLE), {}),
    "augmented": (IMAGES, {"flip": True, "augment": 0.5}),
    "crops": (IMAGES, {"crop": 4}),
    "float16 in parts": (TABLE, {"precision": "float16", "micro_batch": 3}),
}


@pytest.fixture
def gpu():
    with emulated("cuda") as counts:
        yield counts


def watch_steps(monkeypatch, look):
    """What `look` gives before each step."""
    step, seen = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda *arguments: (seen.append(look()), step(*arguments)))
    # What is due by the clock or by the budget waits, as logging does.
    for name, value in {"loop.LOG_SECONDS": 1e9, "loop.VALIDATION_SECONDS": 1e9, "saving.CHECKPOINTS": 1}.items():
        monkeypatch.setattr(f"sigmaspace.training.{name}", value)
    monkeypatch.setattr("sigmaspace.training.loop.is_decaying", lambda done: False)
    return seen


@pytest.mark.parametrize("read", [float, bool, torch.Tensor.tolist, torch.Tensor.cpu, lambda x: x[None][x[None] > 0]])
def test_each_way_of_reading_counts_as_a_wait(read, gpu):
    x = torch.ones(()).to("cuda", non_blocking=True)
    assert gpu["waits"] == 0
    read(x)
    assert gpu["waits"] == 1


@pytest.mark.parametrize("design", slow_except(DESIGNS, "edm", "classes and a condition"))
def test_training_waits_only_to_log(design, gpu, monkeypatch, tmp_path):
    data, options = DESIGNS[design]
    monkeypatch.setattr("sigmaspace.training.loop.LOG_STEPS", 6)
    seen = watch_steps(monkeypatch, lambda: gpu["waits"])
    train(data, tmp_path, device="cuda", steps=8, **options)
    assert np.diff(seen)[3:].tolist() == [0, 0, 1, 0]  # the first steps set up


def test_data_that_fits_is_sent_once_and_gives_the_same_run(gpu, monkeypatch, tmp_path):
    seen = watch_steps(monkeypatch, lambda: gpu["to device"])
    options = {"labels": LABELS, "condition": TABLE[:, :2], "device": "cuda", "steps": 9, "holdout": 0.25}
    train(TABLE, tmp_path / "resident", **options)
    assert set(np.diff(seen)) == {1}  # the indices
    monkeypatch.setattr("sigmaspace.training.batches.RESIDENT_SHARE", 0)
    train(TABLE, tmp_path / "streamed", **options)
    assert seen[-1] - seen[-2] == 3
    assert_same_state(tmp_path / "resident", tmp_path / "streamed")


def test_a_step_that_is_not_finite_is_reported_late_and_does_no_harm(gpu, monkeypatch, tmp_path, capsys):
    step = Trainer.step

    def spoilt(trainer, batch, progress):
        step(trainer, batch._replace(y=batch.y * torch.nan) if trainer.steps == 3 else batch, progress)

    expected = train(TABLE, tmp_path / "clean", device="cuda", steps=6).state_dict()
    monkeypatch.setattr(Trainer, "step", spoilt)
    found = train(TABLE, tmp_path / "spoilt", device="cuda", steps=6, quiet=False).state_dict()
    assert "step 4 was discarded" in "".join(capsys.readouterr())
    assert_close(found, expected, rtol=0, atol=5e-3)


def test_training_goes_on_while_a_checkpoint_is_written(gpu, monkeypatch, tmp_path):
    options = {"device": "cuda", "steps": 8, "save_every": 4, "keep": 9}
    seen, write, went_on = (
        watch_steps(monkeypatch, lambda: len(seen) == 7 and went_on.set()),
        tensorfile.write,
        threading.Event(),
    )

    def slow(*arguments):
        assert went_on.wait(60)
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(tensorfile, "write", slow)
        train(TABLE, tmp_path / "slow", **options)
    train(TABLE, tmp_path / "quick", **options)
    held, prompt = (tmp_path / name / "checkpoints" / "step-0000004.safetensors" for name in ("slow", "quick"))
    assert_close(tensorfile.read(held, "checkpoint")[1], tensorfile.read(prompt, "checkpoint")[1], rtol=0, atol=0)


def test_a_full_disk_stops_a_run_that_writes_in_the_background(gpu, monkeypatch, tmp_path):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(tensorfile, "write", full)
    with pytest.raises(ss.InputError, match=r"could not be saved.*No space left"):
        train(TABLE, tmp_path, device="cuda", steps=4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*RECIPES, "ddpm"])
def test_sampling_and_the_bound_wait_no_more_for_more_work(name, saved, monkeypatch):
    source = saved(name)
    monkeypatch.setattr("sigmaspace.scoring.likelihood._chunk", lambda examples: 32)
    monkeypatch.setattr("sigmaspace.sampling.job_cache.SAVE_SECONDS", 1e9)
    with emulated("cuda") as counts:
        model = ss.load(source, device="cuda")

        def waits(job, *arguments, **options):
            before = counts["waits"]
            job(*arguments, **options, **FLOAT32)
            return counts["waits"] - before

        _, few, many = (waits(model.sample, 2, steps=steps, solver="ddpm") for steps in (2, 2, 6))
        assert many == few
        few, many = (waits(ss.likelihood, model, np.tile(IMAGES, (n, 1, 1)), max_draws=2, quiet=True) for n in (1, 3))
        assert many == few


def test_noise_that_threads_draw_keeps_each_seeds_stream(gpu, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    streams, like = SeededNoise(range(7)), torch.empty(7, 3, 32, 32, device="cuda")
    found = [streams(like), streams(like)]
    assert gpu["waits"] == 0
    for seed in range(7):
        generator = torch.Generator().manual_seed(seed)
        assert all(torch.equal(noise[seed].cpu(), torch.randn(3, 32, 32, generator=generator)) for noise in found)


@pytest.mark.parametrize(("gigabytes", "count"), [(8, 2), (24, 8), (80, 10)])
def test_batches_follow_the_devices_memory(gigabytes, count, monkeypatch):
    monkeypatch.setattr("sigmaspace.devices.memory", lambda device: gigabytes * 2**30)
    assert batch_size(CUDA, (3, 512, 512)) == batch_size(CUDA, (1, 512, 512)) == count
    assert batch_size(CUDA, (3, 512, 512), gradients=True) == max(gigabytes // 24, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"precision": "auto"}, (True, False)),
        ({"precision": "auto", "steps": None, "minutes": 1e-4}, (True, True)),
        ({"precision": "float32"}, (False, False)),
        ({"precision": "auto", "recipe": "vdm"}, (False, False)),
    ],
)
def test_tf32_and_cudnns_search_are_used_only_where_they_are_safe(options, expected, gpu, monkeypatch, tmp_path):
    def flags():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.benchmark

    before, seen = flags(), watch_steps(monkeypatch, flags)
    train(TABLE, tmp_path, device="cuda", **{"steps": 2} | options)
    assert set(seen) == {expected}
    assert flags() == before
