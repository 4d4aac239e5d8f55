"""Autoguidance (Karras et al. 2024, arXiv 2406.02507) by a preconditioning's own skip, which costs nothing."""

from torch import Tensor, nn

from sigmaspace.errors import InputError
from sigmaspace.maths.denoiser import Denoise, Denoiser
from sigmaspace.maths.preconditioning import NO_BOOST
from sigmaspace.maths.tensors import at_least_float32


def boosted(denoiser: Denoise, boost: float) -> Denoise:
    """M + boost (D - M), where the network of the denoiser D corrects its preconditioning's skip M."""
    if boost == 1:
        return denoiser
    if not isinstance(denoiser, Denoiser):
        raise InputError(f"A boost {NO_BOOST}")
    reason = denoiser.preconditioning.refusal("boost")
    if reason is not None:
        raise InputError(f"A boost {reason}")
    return denoiser.with_network(Amplified(denoiser.network, boost))


class Amplified(nn.Module):
    """A network whose output is multiplied by a factor."""

    def __init__(self, network: nn.Module, factor: float) -> None:
        super().__init__()
        self.network = network
        self.factor = factor

    def forward(self, x: Tensor, c_noise: Tensor, **condition: Tensor) -> Tensor:
        return self.factor * at_least_float32(self.network(x, c_noise, **condition))
