"""Pipelines of a UNet2DModel and a scheduler."""

import json

import diffusers
import huggingface_hub
import numpy as np
import pytest
import torch
from checkpoints import checkpoint
from exact import seeded
from torch.testing import assert_close

import sigmaspace as ss

CIFAR = "google/ddpm-cifar10-32"


@pytest.mark.usefixtures("blank_previews")
def test_an_imported_checkpoint_can_be_fine_tuned(tmp_path):
    checkpoint(tmp_path / "start")
    data, before = np.full((8, 4, 4), 200, np.uint8), ss.load(tmp_path / "start", device="cpu")
    ss.train(data, tmp_path / "run", init=tmp_path / "start", steps=30, batch=8, lr=0.01, quiet=True)
    x, sigma = before.codec.encode(data) + torch.randn(8, 1, 4, 4, generator=seeded()), torch.ones(8)
    old, new = (
        (model.denoiser(x, sigma) - model.codec.encode(data)).square().mean()
        for model in (before, ss.load(tmp_path / "run", device="cpu"))
    )
    assert new < old / 4


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("unet", {"block_out_channels": [1_000_000]}, "do not fit its config.json"),
        ("unet", {"layers_per_block": 10**9}, "at most .* layers_per_block"),
        ("unet", {"sample_size": 10**6}, "sample_size must be"),
        ("unet", {"sample_size": "4"}, "sample_size must be"),
        ("unet", {"in_channels": 0}, "does not describe a network"),
        ("unet", {"norm_eps": "small"}, "does not describe a network"),
        ("unet", {"down_block_types": ["Other"]}, "Other does not exist"),
        ("scheduler", {"num_train_timesteps": 10**11}, "num_train_timesteps must be"),
        ("scheduler", {"beta_end": "high"}, "cannot build this DDPMScheduler"),
        ("scheduler", {"prediction_type": None}, "cannot be read"),
        ("scheduler", {"_class_name": ["a", "b"]}, "cannot be read"),
        ("scheduler", {"_class_name": "EDMEulerScheduler", "sigma_max": -1}, "EDM"),
    ],
    ids=str,
)
def test_a_config_that_cannot_work_is_refused_before_it_takes_memory(tmp_path, part, changes, message):
    checkpoint(tmp_path)
    file = next(tmp_path.glob(f"{part}/*config.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(ss.InputError, match=message):
        ss.load(tmp_path)


@pytest.mark.slow
def test_the_published_checkpoint_samples_as_diffusers_ddim_does():
    try:
        folder = huggingface_hub.snapshot_download(CIFAR, allow_patterns=["*.json", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"The Hugging Face Hub cannot be reached ({type(error).__name__}).")
    unet = diffusers.UNet2DModel.from_pretrained(folder)
    scheduler = diffusers.DDIMScheduler.from_pretrained(folder, clip_sample=False, timestep_spacing="trailing")
    scheduler.set_timesteps(5)
    x = noise = torch.randn(1, 3, 32, 32, generator=seeded())
    with torch.no_grad():
        for t in scheduler.timesteps:
            x = scheduler.step(unet(x, t).sample, t, x).prev_sample
    model = ss.load(CIFAR, device="cpu")
    grid = ss.grids.Listed(model.schedule.sigmas[scheduler.timesteps])
    ours = model.sample(noise=noise, solver="ddim", grid=grid, precision="float32")
    assert_close(ours.float(), ((x.movedim(1, -1) + 1) * 127.5).clamp(0, 255), rtol=0, atol=0.6)


def test_a_pipeline_with_other_components_is_refused_by_their_names(tmp_path):
    index = {"_class_name": "LDMPipeline", "unet": ["a", "b"], "vqvae": ["a", "b"], "safety_checker": [None, None]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(ss.InputError, match=r"This LDMPipeline also needs its vqvae\. Only pipelines of a UNet2DModel"):
        ss.load(tmp_path)
