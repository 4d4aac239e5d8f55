"""A tiny diffusers checkpoint of random weights, and a mark for tests that need a recent diffusers."""

import diffusers
import pytest
import torch
from packaging.version import Version

OLD = Version(diffusers.__version__) < Version("0.43")
recent = pytest.mark.skipif(OLD, reason="This uses what the oldest supported diffusers lacks.")


def checkpoint(folder, outputs=1, kind="DDPM", embedding="positional", pipeline="DDPM", saving=None, **options):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = diffusers.UNet2DModel(
        4, 1, outputs, layers_per_block=1, norm_num_groups=2, time_embedding_type=embedding, **blocks
    )
    scheduler = getattr(diffusers, f"{kind}Scheduler")(**({"clip_sample": False} if kind == "DDPM" else {}) | options)
    pipe = getattr(diffusers, f"{pipeline}Pipeline")(unet.eval(), scheduler)
    pipe.save_pretrained(folder, **saving or {})
    return pipe
