"""`make bench-gpu` is seldom run, so its code is exercised on the emulated device."""

import zipfile

import numpy as np
import pytest
import torch
from emulation import emulated
from PIL import Image

import sigmaspace as ss


@pytest.mark.slow
def test_each_job_is_measured_beside_a_plain_loop(monkeypatch, tmp_path):
    from bench import gpu

    settings = {"DEVICE": torch.device("cuda"), "SCRATCH": tmp_path, "SECONDS": 0, "WARM_UP_STEPS": 1}
    for name, value in settings.items():
        monkeypatch.setattr(gpu, name, value)
    train = ss.train
    monkeypatch.setattr(ss, "train", lambda *given, **options: train(*given, **options | {"minutes": None, "steps": 4}))
    monkeypatch.setattr("sigmaspace.training.loop.LOG_STEPS", 1)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    with emulated("cuda"):
        rows = gpu.rows_of("tiny", gpu.Case((64, 2), "mlp:width=8,blocks=1", 8, 16, save_every=2))
    speeds = [cell.split()[0] for row in rows for cell in list(row.values())[1:] if cell]
    assert len(speeds) == 9
    assert all(float(speed.replace(",", "")) > 0 for speed in speeds)


@pytest.mark.slow
def test_the_race_saves_the_samples_of_each_racer(monkeypatch, tmp_path):
    from bench import gpu_race, peer

    with zipfile.ZipFile(tmp_path / "pictures.zip", "w") as archive:
        for index, picture in enumerate(np.random.default_rng(0).integers(256, size=(40, 48, 48, 3), dtype=np.uint8)):
            with archive.open(f"class-{index % 2}/{index}.png", "w") as file:
                Image.fromarray(picture).save(file, "png")
    monkeypatch.setenv("PICTURES", str(tmp_path / "pictures.zip"))
    monkeypatch.setenv("OUT", str(tmp_path / "out"))
    settings = {"DEVICE": torch.device("cuda"), "SCRATCH": tmp_path, "SECONDS": 0.5, "COUNT": 3, "EVALS": 2}
    for name, value in settings.items():
        monkeypatch.setattr(gpu_race, name, value)
    monkeypatch.setattr(peer, "FOR_A_GPU", peer.Setup((8, 8, 8), 1, 4, batch=2, rate=1e-3, sampling_batch=2))
    train = ss.train
    brief = {"minutes": None, "steps": 2, "batch": 2}
    monkeypatch.setattr(ss, "train", lambda *given, **options: train(*given, **options | brief))
    with emulated("cuda"):
        rows = gpu_race.measure()
    assert [row["Trained by"] for row in rows] == ["sigmaspace", "diffusers"]
    assert ss.load(tmp_path / "gpu-race-run", device="cpu").denoiser.network.switches
    for name in ("sigmaspace", "diffusers"):
        samples = np.load(tmp_path / f"out/{name}.npy")
        assert (samples.shape, samples.dtype) == ((3, 48, 48, 3), np.uint8)
        assert samples.std() > 10
        assert (tmp_path / f"out/{name}.png").exists()
