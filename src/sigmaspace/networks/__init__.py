"""Network architectures for the raw network F(x, c_noise, label) inside a denoiser.

`UNet`, `Pyramid`, `DiT` and `MLP` are initialised to output zero.
"""

from sigmaspace.networks.diffusers_unet import DiffusersUNet
from sigmaspace.networks.dit import DiT
from sigmaspace.networks.mlp import MLP
from sigmaspace.networks.pyramid import Pyramid
from sigmaspace.networks.unet import UNet

__all__ = ["MLP", "DiT", "DiffusersUNet", "Pyramid", "UNet"]
