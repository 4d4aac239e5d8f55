import json

import diffusers
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from exact import MEAN, ORACLE, STD, seeded
from torch.testing import assert_close

import sigmaspace as ss

CIFAR = "google/ddpm-cifar10-32"


def checkpoint(folder, outputs=1, **scheduler):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = diffusers.UNet2DModel(4, 1, outputs, layers_per_block=1, norm_num_groups=2, **blocks)
    pipeline = diffusers.DDPMPipeline(unet.eval(), diffusers.DDPMScheduler(clip_sample=False, **scheduler))
    pipeline.save_pretrained(folder)
    return pipeline


def with_oracle(model, error=0.0):
    """Puts in a network that is exact for the oracle but for a constant error."""

    class Exact(torch.nn.Module):
        def forward(self, scaled, t):
            sigma = model.schedule.sigma(t)
            x = scaled / model.schedule.s(t)[:, None]
            return model.denoiser.preconditioning.from_denoised(ORACLE(x, sigma), x, sigma) + error

    model.denoiser.network, model.codec = Exact(), ss.Codec((1,))
    return model


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prediction_type": "v_prediction", "beta_schedule": "scaled_linear"},
        {"prediction_type": "sample", "beta_schedule": "squaredcos_cap_v2"},
        {"beta_schedule": "sigmoid"},
        {"trained_betas": np.linspace(0.001, 0.03, 600).tolist(), "num_train_timesteps": 600},
        {"outputs": 2, "variance_type": "learned_range"},
        {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_clean_estimate_is_diffusers_own(tmp_path, options):
    pipeline, model = checkpoint(tmp_path, **options), ss.load(tmp_path, device="cpu")
    scaled = torch.randn(2, 1, 4, 4, generator=seeded())
    for t in (0, 17, 500):
        signal = pipeline.scheduler.alphas_cumprod[t].double()
        expected = pipeline.scheduler.step(pipeline.unet(scaled, t).sample, t, scaled).pred_original_sample
        sigma = (1 / signal - 1).sqrt().float().expand(2)
        assert_close(model.denoiser(scaled / signal.sqrt().float(), sigma), expected, rtol=1e-4, atol=1e-4)


def test_zero_terminal_snr_is_sampled_with_v_and_refused_with_noise(tmp_path):
    checkpoint(tmp_path / "v", prediction_type="v_prediction", rescale_betas_zero_snr=True)
    samples = with_oracle(ss.load(tmp_path / "v", device="cpu")).sample(4000)
    assert (float(samples.mean()), float(samples.std())) == pytest.approx((MEAN, STD), abs=0.025)
    checkpoint(tmp_path / "noise", rescale_betas_zero_snr=True)
    with pytest.raises(ss.InputError, match="zero SNR"):
        ss.load(tmp_path / "noise")


def test_a_small_error_is_not_blown_up_at_the_end_of_a_cosine_table(tmp_path, run):
    checkpoint(tmp_path, beta_schedule="squaredcos_cap_v2")
    model = with_oracle(ss.load(tmp_path, device="cpu"), error=1e-3)
    noise = torch.randn(4000, *model.codec.shape, generator=torch.Generator().manual_seed(0))
    samples = model.sample(noise=(noise - noise.mean()) / noise.std(), steps=20)
    assert (float(samples.mean()), float(samples.std())) == pytest.approx((MEAN, STD), abs=0.025)
    assert "starts at sigma 160, below the model's top of 2.029e+04" in run(
        "sample", tmp_path, "--out", tmp_path / "s.npy"
    )


@pytest.mark.parametrize(
    ("betas", "steps"), [("squaredcos_cap_v2", 20), ("scaled_linear", 100), ("linear", 1000), ("linear", 1001)]
)
def test_no_two_steps_share_a_timestep(tmp_path, betas, steps):
    checkpoint(tmp_path, beta_schedule=betas)
    model, times = with_oracle(ss.load(tmp_path, device="cpu")), []
    model.denoiser.network.register_forward_pre_hook(lambda _, inputs: times.append(inputs[1]))
    model.sample(1, steps=steps, solver="ddim")
    assert len(times) == steps
    assert (torch.cat(times).diff() < 0).all()


def test_an_unknown_scheduler_is_refused_by_name(tmp_path):
    checkpoint(tmp_path)
    (tmp_path / "scheduler/scheduler_config.json").write_text(json.dumps({"_class_name": "LCMScheduler"}))
    with pytest.raises(ss.InputError, match="LCMScheduler cannot be read"):
        ss.load(tmp_path)


def test_missing_weights_are_refused(tmp_path):
    checkpoint(tmp_path)
    file = tmp_path / "unet/diffusion_pytorch_model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    del weights["conv_out.bias"]
    safetensors.torch.save_file(weights, file)
    with pytest.raises(ss.InputError, match=r"lacks 1 tensors, such as conv_out\.bias"):
        ss.load(tmp_path)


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
