"""Data and networks so small that every job can be run on an emulated device."""

import numpy as np
import torch

import sigmaspace as ss

RECIPES = ["edm", "vp", "ve", "iddpm", "flow", "vdm"]
_random = np.random.default_rng(0)
LABELS = ["dark", "bright"] * 32
IMAGES = (np.tile([90, 160], 32)[:, None, None] + _random.integers(-20, 21, (64, 6, 6))).astype(np.uint8)
TABLE = _random.normal(size=(64, 3)) @ [[1.0, 0.8, 0.0], [0.0, 0.6, 0.5], [0.0, 0.0, 1.0]]
UNET, MLP = "unet:width=8,multipliers=[1]", "mlp:width=32,blocks=1"
FLOAT32 = {"precision": "float32"}


def train(data, out, **options):
    """The rate is high, so that a few steps take the network's output well away from zero."""
    usual = {"steps": 30, "batch": 8, "lr": 0.01, "holdout": 0, "snapshots": 0, "quiet": True, **FLOAT32}
    # The MLP is several times quicker to emulate, so only some recipes have the U-Net.
    convolutional = data.ndim > 2 and options.get("recipe", "edm") in ("edm", "vdm")
    network = {} if "init" in options else {"net": UNET if convolutional else MLP}
    return ss.train(data, out, **usual | network | options)


def save_ddpm(folder):
    """A diffusers checkpoint for `IMAGES`, with random weights."""
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        unet = diffusers.UNet2DModel(6, 1, 1, layers_per_block=1, norm_num_groups=2, add_attention=False, **blocks)
    # With gentle betas, an untrained network's samples stay within the range of a pixel.
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler(100, beta_end=0.005)).save_pretrained(folder)


def shaken(network, amount=0.1):
    """The network in eval mode, with noise on its weights, so that no layer is still zero."""
    for index, parameter in enumerate(network.parameters()):
        parameter.data += amount * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(index))
    return network.eval()
