"""Networks F(x, c_noise, label). Our own start by outputting zero."""

from sigmaspace.networks.diffusers_unet import DiffusersUNet
from sigmaspace.networks.dit import DiT
from sigmaspace.networks.mlp import MLP
from sigmaspace.networks.unet import UNet

__all__ = ["MLP", "DiT", "DiffusersUNet", "UNet"]
