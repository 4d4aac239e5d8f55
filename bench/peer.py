"""Training with diffusers, cut down and sped up to suit a few minutes."""

import time

import diffusers
import numpy as np
import torch
from diffusers.training_utils import EMAModel

import sigmaspace as ss
from bench.page import DEVICE, PRECISION
from sigmaspace.devices import autocast, seeded

BATCH, RATE, WARMUP_STEPS = 32, 2e-3, 30


def train_and_sample(data: np.ndarray, seconds: float, count: int, evals: int) -> tuple[torch.Tensor, int]:
    """Samples in the data's own form, and how many examples were trained on."""
    codec = ss.Codec.pixels((1 if data.ndim == 3 else 3, *data.shape[1:3]))
    with seeded(0, DEVICE):
        blocks = {"down_block_types": ["DownBlock2D"] * 3, "up_block_types": ["UpBlock2D"] * 3}
        small = {"block_out_channels": [16, 32, 64], "layers_per_block": 1, "norm_num_groups": 4}
        unet = diffusers.UNet2DModel(codec.shape[1], codec.shape[0], codec.shape[0], **blocks, **small)
        noising = diffusers.DDPMScheduler(beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction")
        steps = _fit(unet.to(DEVICE, memory_format=torch.channels_last), noising, codec.encode(data), seconds)
        scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
            noising.config, algorithm_type="sde-dpmsolver++", timestep_spacing="linspace"
        )
        pipe = diffusers.DDPMPipeline(unet.eval(), scheduler)
        pipe.set_progress_bar_config(disable=True)
        images = [pipe(100, num_inference_steps=evals, output_type="np").images for _ in range(count // 100)]
    return codec.decode(2 * torch.from_numpy(np.concatenate(images)).movedim(-1, 1) - 1), steps * BATCH


def _fit(unet: diffusers.UNet2DModel, noising: diffusers.DDPMScheduler, data: torch.Tensor, seconds: float) -> int:
    optimizer = torch.optim.AdamW(unet.parameters(), RATE, (0.9, 0.99), fused=True)
    average, steps, began = EMAModel(unet.parameters(), use_ema_warmup=True, power=0.75), 0, time.monotonic()
    while (spent := (time.monotonic() - began) / seconds) < 1:
        steps += 1
        optimizer.param_groups[0]["lr"] = RATE * min(steps / WARMUP_STEPS, 1) * min((1 - spent) / 0.6, 1)
        y = data[torch.randint(len(data), [BATCH])].to(DEVICE)
        noise, t = torch.randn_like(y), torch.randint(1000, [BATCH], device=DEVICE)
        with autocast(DEVICE, PRECISION):
            output = unet(noising.add_noise(y, noise, t), t).sample
        (output - noising.get_velocity(y, noise, t)).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        average.step(unet.parameters())
    average.copy_to(unet.parameters())
    return steps
