"""Networks F(x, c_noise, label). Each starts by outputting zero."""

from sigmaspace.networks.dit import DiT
from sigmaspace.networks.mlp import MLP
from sigmaspace.networks.unet import UNet

__all__ = ["MLP", "DiT", "UNet"]
