import json
import subprocess
import sys
import zipfile

import diffusers
import pytest
import torch
from exact import seeded
from runs import VECTORS, train
from torch.testing import assert_close

import sigmaspace as ss

WITHOUT_SIGMASPACE = """
import sys, torch
sys.modules["sigmaspace"] = None
denoise = torch.export.load(sys.argv[1]).module()
print([denoise(torch.ones(n, 1, 8, 8), torch.full([n], 0.7), torch.ones(n).long())[0].tolist() for n in (1, 5)])
"""


def test_a_half_precision_file_is_smaller_and_samples_alike(trained, run, tmp_path):
    run("export", trained, "--out", small := tmp_path / "small.safetensors", "--precision", "float16")
    assert small.stat().st_size < 0.6 * (trained / "model.safetensors").stat().st_size
    assert_close(*(ss.load(one).sample(4, precision="float32").int() for one in (small, trained)), rtol=0, atol=1)


def test_a_program_runs_without_sigmaspace_at_any_batch_size(trained, run, tmp_path):
    run("export", trained, "--out", program := tmp_path / "model.pt2")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_SIGMASPACE, program])
    expected = ss.load(trained, device="cpu").denoiser(torch.ones(2, 1, 8, 8), 0.7, label=torch.ones(2).long())
    assert_close(torch.tensor(json.loads(printed)), expected)
    with zipfile.ZipFile(program) as archive:
        assert not any(archive.read(name).startswith((b"PK\3\4", b"\x80\x02")) for name in archive.namelist())


@pytest.mark.parametrize("recipe", ["vp", "iddpm", "flow", "vdm"])
def test_every_recipe_can_be_a_program(tmp_path, recipe):
    model = train(VECTORS, tmp_path, steps=5, recipe=recipe, net="mlp:width=32,blocks=1")
    ss.export(model, tmp_path / "model.pt2")
    x, sigma = torch.randn(3, 2, generator=seeded()), torch.tensor([0.1, 1.0, 3.0])
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(x, sigma), model.denoiser(x, sigma))


@pytest.mark.parametrize("recipe", ["edm", "iddpm"])
def test_a_diffusers_folder_holds_the_same_denoiser(tmp_path, pictures, recipe):
    model = train(pictures, tmp_path / "run", steps=2, batch=4, net="diffusers:width=8", paper=True, recipe=recipe)
    ss.export(model, tmp_path / "folder")
    pipe = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "folder")
    assert pipe(num_inference_steps=2).images[0].size == (8, 8)
    x, sigma = torch.randn(2, 1, 8, 8, generator=seeded()), torch.tensor([0.3, 2.0])
    assert_close(
        ss.load(tmp_path / "folder", device="cpu").denoiser(x, sigma), model.denoiser(x, sigma), rtol=0, atol=1e-4
    )


def test_our_own_network_is_refused_a_diffusers_folder(trained, refused, tmp_path):
    assert "--net diffusers --paper" in refused("export", trained, "--out", tmp_path / "folder")
