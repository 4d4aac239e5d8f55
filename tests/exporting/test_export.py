import json
import subprocess
import sys
import zipfile

import diffusers
import numpy as np
import pytest
import torch
from checkpoints import checkpoint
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


def drawn(folder):
    pipe = diffusers.DiffusionPipeline.from_pretrained(folder)
    pipe.set_progress_bar_config(disable=True)
    return torch.as_tensor(pipe(batch_size=2, num_inference_steps=4, generator=seeded(), output_type="np").images)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "options",
    [
        {"outputs": 2, "variance_type": "learned_range"},
        {"variance_type": "fixed_large", "timestep_spacing": "trailing"},
        {"thresholding": True, "prediction_type": "v_prediction", "rescale_betas_zero_snr": True},
        {"kind": "DDIM", "pipeline": "DDIM", "clip_sample_range": 0.5},
        {"kind": "DPMSolverMultistep", "use_karras_sigmas": True},
        {"kind": "EDMEuler", "pipeline": "ConsistencyModel", "rho": 3.0},
        {"kind": "FlowMatchEulerDiscrete", "shift": 2.0},
    ],
    ids=lambda options: "-".join(options),
)
def test_an_imported_model_is_exported_as_it_came(tmp_path, options):
    checkpoint(tmp_path / "original", **options)
    ss.load(tmp_path / "original").save(tmp_path / "model.safetensors")
    ss.export(ss.load(tmp_path / "model.safetensors"), tmp_path / "exported")
    assert_close(drawn(tmp_path / "exported"), drawn(tmp_path / "original"), rtol=0, atol=1e-4)


def test_a_fine_tuned_model_keeps_its_checkpoints_scheduler(tmp_path):
    checkpoint(tmp_path / "original", outputs=2, variance_type="learned_range")
    ss.train(np.zeros((4, 4, 4), np.uint8), tmp_path / "run", init=tmp_path / "original", steps=1, batch=2, quiet=True)
    ss.export(ss.load(tmp_path / "run"), tmp_path / "exported")
    config = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "exported").scheduler.config
    assert (config.variance_type, config.clip_sample) == ("learned_range", False)
    assert_close(drawn(tmp_path / "exported"), drawn(tmp_path / "original"), rtol=0, atol=0.2)


@pytest.mark.parametrize(
    ("options", "remembered"),
    [
        ({"outputs": 2, "variance_type": "learned"}, False),
        ({"kind": "FlowMatchEulerDiscrete"}, False),
        ({"kind": "EulerDiscrete", "prediction_type": "v_prediction", "timestep_type": "continuous"}, False),
        ({"kind": "UniPCMultistep", "outputs": 2}, True),
        ({"kind": "HeunDiscrete", "beta_schedule": "exp"}, True),
    ],
    ids=str,
)
def test_without_a_scheduler_that_runs_a_plain_one_holds_the_same_denoiser(tmp_path, options, remembered):
    checkpoint(tmp_path / "original", **options)
    model = ss.load(tmp_path / "original", device="cpu")
    if not remembered:  # as in a file of format version 1
        model.denoiser.network.origin = None
    ss.export(model, tmp_path / "exported")
    assert drawn(tmp_path / "exported").shape == (2, 4, 4, 1)
    x, sigma = torch.randn(2, 1, 4, 4, generator=seeded()), torch.tensor([0.3, 2.0])
    exported = ss.load(tmp_path / "exported", device="cpu")
    assert_close(exported.denoiser(x, sigma), model.denoiser(x, sigma), rtol=0, atol=1e-4)


@pytest.mark.parametrize("saving", [{}, {"max_shard_size": "10KB"}], ids=str)
def test_the_checkpoint_that_was_imported_is_never_replaced(tmp_path, refused, saving):
    checkpoint(tmp_path, saving=saving)
    before = contents(tmp_path)
    assert "never replaced" in refused("export", tmp_path, "--out", tmp_path, "--overwrite")
    assert contents(tmp_path) == before


def test_a_run_is_not_hidden_under_a_pipeline(tmp_path, trained, refused):
    checkpoint(tmp_path)
    assert "is a run" in refused("export", tmp_path, "--out", trained, "--overwrite")


def test_an_export_replaces_only_an_earlier_export_and_only_once_it_is_written(tmp_path, run, refused, monkeypatch):
    checkpoint(first := tmp_path / "first")
    checkpoint(second := tmp_path / "second", outputs=2, variance_type="learned_range")
    run("export", first, "--out", out := tmp_path / "out")
    (mine := out / "unet/diffusion_pytorch_model-00001-of-00002.safetensors").write_bytes(b"mine")
    (out / "config.json").write_text("{}")
    assert "--overwrite" in refused("export", second, "--out", out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("os.fsync", lambda _: 1 / 0)
        ss.export(ss.load(second), out, overwrite=True)
    assert_close(drawn(out), drawn(first), rtol=0, atol=1e-4)
    run("export", second, "--out", out, "--overwrite")
    assert_close(drawn(out), drawn(second), rtol=0, atol=1e-4)
    assert mine.read_bytes() == b"mine"
    assert ss.load(out).denoiser.network.unet.config.out_channels == 2
