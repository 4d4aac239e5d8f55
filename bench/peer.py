"""Training with diffusers: cut down and sped up to suit a few minutes on a CPU, or at a usual size on a GPU."""

import time
from typing import NamedTuple

import diffusers
import numpy as np
import torch
from diffusers.training_utils import EMAModel

import sigmaspace as ss
from sigmaspace.devices import autocast, find_precision, seeded

WARMUP_STEPS = 30


class Setup(NamedTuple):
    """The widths of a `UNet2DModel`'s levels and its blocks in each, and how it is trained and sampled."""

    widths: tuple[int, ...]
    blocks: int
    groups: int
    batch: int
    rate: float
    sampling_batch: int


FOR_SMALL_PICTURES = Setup((16, 32, 64), blocks=1, groups=4, batch=32, rate=2e-3, sampling_batch=100)
FOR_PHOTOGRAPHS = Setup((16, 16, 32, 64, 64), blocks=1, groups=4, batch=4, rate=1e-3, sampling_batch=4)
FOR_A_GPU = Setup((64, 128, 128, 256, 256), blocks=2, groups=32, batch=32, rate=4e-4, sampling_batch=100)


class Peer(NamedTuple):
    setup: Setup
    device: torch.device
    flip: bool = False

    def train_and_sample(self, data: np.ndarray, seconds: float, count: int, evals: int) -> tuple[torch.Tensor, int]:
        """Samples in the data's own form, and how many examples were trained on."""
        codec = ss.Codec.pixels((1 if data.ndim == 3 else 3, *data.shape[1:3]))
        noising = diffusers.DDPMScheduler(beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction")
        with seeded(0, self.device):
            unet = self._unet(codec.shape)
            steps = self._fit(unet, noising, codec.encode(data), seconds)
            images = self._sample(unet.eval(), noising, count, evals)
        return codec.decode(2 * torch.from_numpy(images).movedim(-1, 1) - 1), steps * self.setup.batch

    def _unet(self, shape: tuple[int, ...]) -> diffusers.UNet2DModel:
        channels, *size = shape
        levels = len(self.setup.widths)
        unet = diffusers.UNet2DModel(
            tuple(size),
            channels,
            channels,
            down_block_types=["DownBlock2D"] * levels,
            up_block_types=["UpBlock2D"] * levels,
            block_out_channels=self.setup.widths,
            layers_per_block=self.setup.blocks,
            norm_num_groups=self.setup.groups,
        )
        return unet.to(self.device, memory_format=torch.channels_last)

    def _in_precision(self) -> object:
        return autocast(self.device, find_precision(None, self.device, (3, 32, 32)))

    def _fit(self, unet: torch.nn.Module, noising: diffusers.DDPMScheduler, data: torch.Tensor, seconds: float) -> int:
        batch, rate = self.setup.batch, self.setup.rate
        optimizer = torch.optim.AdamW(unet.parameters(), rate, (0.9, 0.99), fused=True)
        average = EMAModel(unet.parameters(), use_ema_warmup=True, power=0.75)
        data = data.to(self.device)
        steps = 0
        began = time.monotonic()
        while (spent := (time.monotonic() - began) / seconds) < 1:
            steps += 1
            optimizer.param_groups[0]["lr"] = rate * min(steps / WARMUP_STEPS, 1) * min((1 - spent) / 0.6, 1)
            y = data[torch.randint(len(data), [batch], device=self.device)]
            if self.flip:
                y = torch.cat([y[: batch // 2].flip(-1), y[batch // 2 :]])
            noise = torch.randn_like(y)
            t = torch.randint(1000, [batch], device=self.device)
            with self._in_precision():
                output = unet(noising.add_noise(y, noise, t), t).sample
            (output - noising.get_velocity(y, noise, t)).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            average.step(unet.parameters())
        average.copy_to(unet.parameters())
        return steps

    def _sample(self, unet: torch.nn.Module, noising: diffusers.DDPMScheduler, count: int, evals: int) -> np.ndarray:
        scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
            noising.config, algorithm_type="sde-dpmsolver++", timestep_spacing="linspace"
        )
        pipe = diffusers.DDPMPipeline(unet, scheduler)
        pipe.set_progress_bar_config(disable=True)
        batch = self.setup.sampling_batch
        with self._in_precision():
            images = [pipe(batch, num_inference_steps=evals, output_type="np").images for _ in range(0, count, batch)]
        return np.concatenate(images)[:count]
