"""Exports of the denoiser alone."""

import json
import subprocess
import sys
import zipfile

import pytest
import torch
from exact import seeded
from exporting.models import opened, small, traces_a_loop
from runs import VECTORS
from torch.testing import assert_close

import sigmaspace as ss


@pytest.mark.slow
@traces_a_loop
def test_an_onnx_denoiser_has_a_programs_facts_and_may_keep_its_weights_beside_it(tmp_path, monkeypatch):
    model = small(VECTORS, tmp_path, labels=["a", "b"] * 256)
    monkeypatch.setattr("sigmaspace.exporting.program_files.MAX_BYTES_INSIDE", 0)
    ss.export(model, tmp_path / "out/model.pt2")
    with pytest.warns(ss.Notice, match="Keep the two files together"):
        ss.export(model, tmp_path / "out/model.onnx")
    assert {one.name for one in (tmp_path / "out").iterdir()} == {"model.pt2", "model.onnx", "model.onnx.data"}
    program, facts = opened(tmp_path / "out/model.onnx")
    x, sigma, label = torch.randn(3, 2, generator=seeded()), torch.tensor([0.1, 1.0, 3.0]), torch.arange(3)
    denoised = program({"x": x.numpy(), "sigma": sigma.numpy(), "label": label.numpy()})
    assert_close(denoised, model.denoiser(x, sigma, label=label).numpy(force=True))
    assert facts == opened(tmp_path / "out/model.pt2")[1]


WITHOUT_SIGMASPACE = """
import sys, torch
sys.modules["sigmaspace"] = None
denoise = torch.export.load(sys.argv[1]).module()
print([denoise(torch.ones(n, 1, 8, 8), torch.full([n], 0.7), torch.ones(n).long())[0].tolist() for n in (1, 5)])
"""


@pytest.mark.slow
def test_a_program_runs_without_sigmaspace_at_any_batch_size(trained, run, tmp_path):
    run("export", trained, "--out", program := tmp_path / "model.pt2")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_SIGMASPACE, program])
    expected = ss.load(trained, device="cpu").denoiser(torch.ones(2, 1, 8, 8), 0.7, label=torch.ones(2).long())
    assert_close(torch.tensor(json.loads(printed)), expected)
    with zipfile.ZipFile(program) as archive:
        pickled = {name for name in archive.namelist() if archive.read(name).startswith((b"PK\3\4", b"\x80\x02"))}
    assert pickled <= {"serialized_state_dict.pt", "serialized_constants.pt"}  # which only older torch's format has


@pytest.mark.parametrize("recipe", ["vp", "iddpm", "flow", "vdm"])
def test_every_recipe_can_be_a_program(tmp_path, recipe):
    model = small(VECTORS, tmp_path, recipe=recipe)
    ss.export(model, tmp_path / "model.pt2")
    x, sigma = torch.randn(3, 2, generator=seeded()), torch.tensor([0.1, 1.0, 3.0])
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(x, sigma), model.denoiser(x, sigma))
