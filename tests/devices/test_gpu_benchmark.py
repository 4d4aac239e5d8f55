"""`make bench-gpu` is seldom run, so its code is exercised on the emulated device."""

import pytest
import torch
from emulation import emulated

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
