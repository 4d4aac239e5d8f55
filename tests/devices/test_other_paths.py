"""The solvers, conditions, precisions and outputs that no recipe's defaults reach."""

import numpy as np
import pytest
import torch
from emulation import suspended
from exact import DETERMINISTIC, MIXTURE, SCHEDULES, STOCHASTIC, seeded
from marks import on_accelerators, slow_except
from tiny import FLOAT32, IMAGES, LABELS, TABLE, train
from torch.testing import assert_close

import sigmaspace as ss


def on_both(source, device, job):
    with suspended():
        expected = job(ss.load(source, device="cpu"))
    return job(ss.load(source, device=device)), expected


@pytest.fixture(scope="module")
def conditional(tmp_path_factory):
    train(TABLE, folder := tmp_path_factory.mktemp("conditional"), labels=LABELS, condition=TABLE[:, :2], device="cpu")
    return folder


@pytest.mark.parametrize("solver", [*DETERMINISTIC, *STOCHASTIC, "unipc-auto", "adaptive:tolerance=0.1"])
@on_accelerators
def test_every_solver(solver, saved, device):
    source = saved("edm", table=True)
    ours, theirs = on_both(source, device, lambda model: model.sample(2, solver=solver, steps=4, **FLOAT32))
    assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", [*SCHEDULES, "learned"])
def test_every_schedule_inverts_its_noise_levels_on_the_device(name, device):
    schedule = ss.registry.create("schedule", name)
    schedule = schedule.to(device) if name == "learned" else schedule
    sigma = torch.tensor([0.05, 1.0, 9.0], device=device)
    assert_close(schedule.sigma(schedule.time(sigma)).cpu(), sigma.cpu(), rtol=1e-3, atol=0)


def test_a_mixture_is_solved_with_noise_from_the_host(device):
    x = 5 * torch.randn(4, 2, generator=seeded())
    ours, theirs = (ss.solve(MIXTURE, x.to(name), [5, 1, 0.1], "ddpm", noise=seeded()) for name in (device, "cpu"))
    assert_close(ours.cpu(), theirs)


@pytest.mark.parametrize("solver", slow_except(["heun", "adaptive:tolerance=0.1"], "heun"))
@on_accelerators
def test_guidance_in_an_interval(solver, conditional, device):
    def sample(model, **options):
        return model.sample(2, label="dark", condition=TABLE[:2, :2], solver=solver, steps=4, **FLOAT32, **options)

    ours, theirs = on_both(conditional, device, lambda model: sample(model, guidance=4, interval=(0.01, 5)))
    assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
    assert (ours - sample(ss.load(conditional, device="cpu"))).abs().max() > 0.02


@pytest.mark.parametrize("precision", slow_except(["float16", "bfloat16"], "float16"))
def test_half_precision_trains_and_samples_near_float32(precision, device, tmp_path):
    if not ss.devices.supports(torch.device(device), precision):
        pytest.skip(f"This GPU has no {precision}.")
    half, full = (
        train(TABLE, tmp_path / p, steps=4, lr=0.1, device=device, precision=p) for p in (precision, "float32")
    )
    x = torch.randn(16, 3, generator=seeded()).to(device)
    learnt, expected = (model.denoiser.predict(x, 0.5).cpu() for model in (half, full))
    assert 0 < (learnt - expected).norm() < 0.1 * expected.norm()
    rounded, exact = (full.sample(16, steps=3, precision=name) for name in (precision, "float32"))
    assert 0 < (rounded - exact).norm() < 0.02 * exact.norm()


@pytest.mark.slow
@on_accelerators
def test_study(saved, device, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # it is drawn, but not rendered

    def rows(model):
        out = tmp_path / f"{len(list(tmp_path.iterdir()))}"
        tables = ss.study(model, out, data=TABLE, only=["paths", "loss"], n=8, quiet=True, **FLOAT32)
        return [
            value for table in tables.values() for row in table for value in row.values() if not isinstance(value, str)
        ]

    ours, theirs = on_both(saved("edm", table=True), device, rows)
    assert ours == pytest.approx(theirs, rel=1e-2, abs=1e-3)


@pytest.mark.slow
@on_accelerators
def test_report(saved, device, tmp_path):
    page = ss.report(saved("flow"), tmp_path / "page.html", data=IMAGES, features="values", device=device, quiet=True)
    assert "32 samples against 32 real examples" in page.read_text()


def test_a_model_is_exported_from_the_device_and_stays_there(saved, device, tmp_path):
    model = ss.load(saved("vdm"), device=device)
    ss.export(model, tmp_path / "model.safetensors")
    assert model.device.type == device
    assert_close(*(ss.load(one, device="cpu").state_dict() for one in (tmp_path / "model.safetensors", saved("vdm"))))


def test_the_commands_choose_the_device_and_take_data_from_it(saved, device, run, tmp_path):
    source = saved("edm", table=True)
    printed = run("sample", source, "--out", tmp_path / "out.npy", "-n", 2, "--steps", 3)
    assert f"on {device}" in printed
    model = ss.load(source)
    assert_close(np.load(tmp_path / "out.npy"), model.sample(2, steps=3).numpy())
    rows = torch.tensor(TABLE[:2], dtype=torch.float32)
    assert_close(model.sdedit(rows.to(device), steps=2), model.sdedit(rows, steps=2))
    assert_close(model.invert(rows.to(device), steps=2), model.invert(rows, steps=2))
