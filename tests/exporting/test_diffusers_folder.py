import diffusers
import numpy as np
import pytest
import torch
from checkpoints import checkpoint
from exact import seeded
from runs import train
from torch.testing import assert_close

import sigmaspace as ss

pytestmark = pytest.mark.usefixtures("blank_previews")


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


def test_our_own_network_is_refused_a_diffusers_folder(refused, tmp_path):
    network = ss.networks.MLP((1, 4, 4), width=8, blocks=1)
    ss.Model(ss.Denoiser(network), ss.Codec.pixels((1, 4, 4))).save(tmp_path / "model.safetensors")
    assert "Only diffusers' own U-Net" in refused(
        "export", tmp_path / "model.safetensors", "--out", tmp_path / "folder"
    )


def test_a_mixture_is_refused_a_diffusers_folder(tmp_path, pictures, refused):
    train(pictures, tmp_path / "run", steps=1, batch=4, net="mlp:width=8,blocks=1")
    assert "--net diffusers --paper" in refused("export", tmp_path / "run", "--out", tmp_path / "folder")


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


def test_a_run_is_not_hidden_under_a_pipeline(tmp_path, refused):
    checkpoint(tmp_path / "original")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text("{}")
    assert "is a run" in refused("export", tmp_path / "original", "--out", tmp_path / "run", "--overwrite")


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
